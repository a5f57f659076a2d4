import base64
import csv
import io
import json
import os
import zipfile

import pytest
from playwright.sync_api import expect

from support import made, videos
from support.pipeline import flyrank, frozen, names_of, serve, wait_for


def shown(page):
    script = "tiles => tiles.map(tile => tile.title.split('/').pop())"
    return page.locator("#grid > li").evaluate_all(script)


def tile(page, place):
    return page.locator("#grid > li").nth(place)


def search(page, server, text):
    page.get_by_role("searchbox").fill(text)
    expected = names_of(server.search(text=text))
    wait_for(lambda: shown(page)[:12] == expected[:12], "the ranking")
    return expected


def stored(page, server, ticks, crosses):
    """The concept of the address, once it has so many labels."""

    def look():
        concepts = server.call("GET", "/v1/concepts")["concepts"]
        address = page.evaluate("location.hash")
        found = [each for each in concepts if each["concept"] in address]
        return found and (found[0]["ticks"], found[0]["crosses"]) == (ticks, crosses) and found[0]

    return wait_for(look, "the labels to be stored")


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("dialog").get_by_text(name, exact=True).click()
    return download.value.path().read_bytes()


def test_typing_ranks_and_the_grid_scrolls_to_the_end(page, server, commons):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(server.link)
    expect(page.locator("#collection")).to_have_text("90 items")
    expect(page.get_by_role("heading", name="Name a thing")).to_be_visible()
    page.get_by_role("searchbox").press_sequentially("red tram")
    expected = names_of(server.search(text="red tram"))
    wait_for(lambda: shown(page)[:60] == expected[:60], "the ranking")
    wait_for(lambda: tile(page, 0).locator("img").evaluate("i => i.naturalWidth"), "a photo")
    page.evaluate("scrollTo(0, 1e6)")
    wait_for(lambda: shown(page) == expected, "the second page")
    assert "token" not in page.url
    assert all(url.startswith(server.url) and server.token not in url for url in asked)
    assert commons.requests == []


def test_a_link_may_carry_a_search_beside_its_token(page, server):
    page.goto(f"{server.link}&text=red")
    expected = names_of(server.search(text="red"))
    wait_for(lambda: shown(page)[:60] == expected[:60], "the ranking")
    assert page.url.endswith("/#text=red")


def test_reload_and_back_keep_the_words_and_the_labels(page, server):
    page.goto(server.link)
    first = search(page, server, "blue")
    page.get_by_role("searchbox").press("Enter")
    second = search(page, server, "green snow")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("blue")
    wait_for(lambda: shown(page)[:12] == first[:12], "the first ranking")
    page.go_forward()
    wait_for(lambda: shown(page)[:12] == second[:12], "the second ranking")
    page.get_by_role("button", name=f"Right: {second[3]}").click()
    stored(page, server, 1, 0)
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 right, 0 wrong")
    page.get_by_role("button", name=second[3], exact=True).click()
    page.get_by_role("button", name="More like this").click()
    expect(page.get_by_role("searchbox")).to_have_value("")
    wait_for(lambda: shown(page)[:1] == [second[3]], "its like")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("green snow")
    expect(page.get_by_role("button", name=f"Right: {second[3]}", pressed=True)).to_be_attached()


def test_a_saved_concept_keeps_its_words_until_it_is_updated(page, server):
    def saved():
        return server.call("GET", "/v1/concepts/blues")["query"]

    box = page.get_by_role("searchbox")
    page.goto(server.link)
    page.get_by_label("From", exact=True).fill("last year")
    box.press_sequentially("blue")
    expect(page.get_by_role("alert")).to_contain_text("filters were cleared")
    expect(box).to_have_value("blue")
    page.get_by_label("Name of the concept").fill("blues")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#kept")).to_contain_text("kept in")
    box.press("End")
    box.press_sequentially(" dog")
    expect(page.locator("#kept")).to_contain_text("Update keeps")
    page.reload()
    expect(box).to_have_value("blue dog")
    assert saved() == {"text": "blue"}
    page.get_by_role("button", name="Update").click()
    wait_for(lambda: saved() == {"text": "blue dog"}, "the update")
    search(page, server, "tram")
    expect(page.get_by_label("Name of the concept")).to_have_value("")
    page.go_back()
    expect(box).to_have_value("blue dog")


def test_questions_in_the_large_view_go_on_and_undo_goes_back(page, server):
    title, seen = page.locator("#viewer-title"), []
    page.goto(server.link)
    search(page, server, "red dog")
    page.get_by_role("radio", name="Ask me").click()
    expect(page.locator("#grid > li")).to_have_count(6)
    tile(page, 0).get_by_role("button").first.click()
    for _ in range(14):
        seen.append(
            wait_for(lambda: (name := title.text_content()) not in seen and name, "the next")
        )
        page.keyboard.press("y")
    stored(page, server, 14, 0)
    page.keyboard.press("u")
    expect(title).to_have_text(seen[-1])
    stored(page, server, 13, 0)


def test_our_dog_tick_cross_undo_by_date_and_copy(page, server):
    page.goto(server.link)
    search(page, server, "dog")
    on_screen = shown(page)[:12]
    ours = on_screen[0].split("-")[0]
    wrong = [name for name in shown(page) if not name.startswith(ours)][:5]
    right = [name for name in shown(page) if name.startswith(ours)][:6]
    tile(page, 1).hover()
    for name in right:
        page.get_by_role("button", name=f"Right: {name}").click()
    for name in wrong:
        page.get_by_role("button", name=f"Wrong: {name}").click()
    stored(page, server, 6, 5)
    expect(page.get_by_role("status").first).to_contain_text("11 examples")
    assert shown(page)[:12] == on_screen
    names = shown(page)
    assert len(set(names)) == len(names)
    for _ in range(2):
        page.get_by_role("button", name="Undo").click()
    concept = stored(page, server, 6, 3)["concept"]

    page.get_by_label("Order").select_option("newest")
    matches = names_of(server.search(concept=concept, order="newest"))
    wait_for(lambda: shown(page) == matches, "the matches")
    assert matches == sorted(matches, key=lambda name: name[-7:], reverse=True)
    assert {*right} <= {*matches}
    expect(page.locator("#count")).to_have_text(str(len(matches)))
    expect(page.locator("#basis")).to_contain_text("a guess")
    page.get_by_role("slider").press("End")
    expect(page.locator("#count")).to_have_text("87")
    page.get_by_role("button", name="Let flyrank choose").click()
    expect(page.locator("#count")).to_have_text(str(len(matches)))
    page.get_by_role("button", name="Export").click()
    with zipfile.ZipFile(io.BytesIO(downloaded(page, "The files, as ZIP"))) as archive:
        assert archive.namelist() == matches
    expect(page.locator("#command")).to_contain_text(f"--copy --concept {concept}")


def test_an_engineer_answers_by_keyboard_and_takes_labels_and_weights(page, server):
    page.goto(server.link)
    search(page, server, "snow")
    page.get_by_role("radio", name="Ask me").click()
    answers = {}

    def question():
        name = page.evaluate("document.activeElement.closest('.tile')?.title.split('/').pop()")
        return name not in answers and name

    for _ in range(24):
        name = wait_for(question, "the next question")
        answers[name] = name.startswith("blue")
        page.keyboard.press("y" if answers[name] else "n")
    stored(page, server, sum(answers.values()), 24 - sum(answers.values()))
    names = shown(page)
    assert len(set(names)) == len(names)
    expect(page.locator("#basis")).to_contain_text("learnt from your labels")
    expect(page.locator("#count")).to_have_text("30")
    page.get_by_role("button", name="Export").click()
    page.get_by_label("What I have labelled").check()
    rows = [json.loads(line) for line in downloaded(page, "JSON Lines").splitlines()]
    assert {row["path"].split("/")[-1]: bool(row["label"]) for row in rows} == answers
    assert len(json.loads(downloaded(page, "Weights"))["w"]) == 128


def test_pictures_are_dropped_pasted_picked_cropped_and_removed(page, server, photos):
    def hand_over(event, name):
        page.evaluate(
            """([event, name, content]) => {
                const data = new DataTransfer();
                const bytes = Uint8Array.from(atob(content), c => c.charCodeAt());
                data.items.add(new File([bytes], name));
                const how = { bubbles: true, dataTransfer: data, clipboardData: data };
                const Kind = event === "drop" ? DragEvent : ClipboardEvent;
                document.body.dispatchEvent(new Kind(event, how));
            }""",
            [event, name, base64.b64encode((photos / name).read_bytes()).decode()],
        )

    page.goto(server.link)
    expect(tile(page, 0)).to_be_visible()
    hand_over("drop", "red-000.jpg")
    wait_for(lambda: shown(page)[:1] == ["red-000.jpg"], "its own copy")
    hand_over("paste", "red-003.jpg")
    broken = {"name": "<b>broken.jpg", "mimeType": "image/jpeg", "buffer": b"no picture"}
    page.locator("#pictures").set_input_files([broken])
    expect(page.locator("#examples")).to_contain_text("<b>broken.jpgnot a JPEG")
    page.get_by_role("button", name="Remove <b>broken.jpg").click()
    page.get_by_role("button", name="Right example: red-003.jpg").click()
    page.get_by_role("button", name="Choose a part").click()
    expect(page.locator("#stage .frame")).to_have_css("--aspect", "1.5")  # it has loaded
    box = page.locator("#stage img").bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 4)
    page.mouse.up()
    page.get_by_role("button", name="Not this part").click()
    concept = server.call("GET", f"/v1/concepts/{stored(page, server, 2, 1)['concept']}")
    assert concept["labels"][-1]["crop"] == pytest.approx([0, 0, 0.5, 0.25], abs=0.01)
    expect(page.locator("#tally")).to_have_text("2 right, 1 wrong")
    page.get_by_role("button", name="Undo").click()
    stored(page, server, 2, 0)


def test_web_examples_arrive_with_their_credit_and_can_be_removed(page, server, commons):
    commons.images, commons.held_from = commons.images[:12], 1
    summary = page.locator("#summary")
    page.goto(server.link)
    page.get_by_role("switch", name="Web examples").check()
    before = search(page, server, "tram")
    expect(summary).to_contain_text("press Enter")
    assert commons.requests == []
    page.get_by_role("searchbox").press("Enter")
    expect(summary).to_have_text("Learning… · 1 of 12 examples")
    expect(page.locator("#examples img")).to_have_count(1)
    commons.gate.set()
    expect(summary).to_contain_text("ms · 12 examples")
    assert shown(page) != before[:60]
    assert all(name.startswith("green") for name in shown(page)[:30])
    expect(page.locator("#examples li").first).to_contain_text("Picture 0.jpg<Studio> 0 · CC0")
    page.get_by_role("button", name="Remove Picture 0.jpg").click()
    expect(summary).to_contain_text("ms · 11 examples")

    commons.images = []
    page.get_by_role("searchbox").fill("snow")
    page.get_by_role("searchbox").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("found no images")


def test_without_the_token_it_says_what_is_needed(page, server):
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_contain_text("access token")


def test_on_a_phone_all_fits_and_a_tap_moves_no_tile(browser, server):
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    with browser.new_context(**phone, color_scheme="dark") as context:
        (page := context.new_page()).goto(server.link)
        before = search(page, server, "dog")
        page.get_by_role("button", name=f"Wrong: {before[0]}").tap()
        page.get_by_role("button", name="Show the new ranking").wait_for()
        assert shown(page)[:6] == before[:6]
        page.get_by_role("button", name="Show the new ranking").tap()
        wait_for(lambda: before[0] not in shown(page), "the new ranking")
        page.get_by_role("button", name="Teach, filter, save").tap()
        expect(page.get_by_label("From", exact=True)).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 23, 26)"


def test_it_searches_while_indexing_keeps_names_as_text_and_reconnects(page, tiny_model, tmp_path):
    folder, name = tmp_path / "photos", '<img src=x onerror="throw 1">.jpg'
    old = made.write_photos(folder, 1) / "red-000.jpg"
    for copy in range(20_000):
        os.link(old, folder / f"copy-{copy}.jpg")
    made.picture("blue", 1).save(folder / name)
    with serve(tmp_path / "collection", folder, "--model", tiny_model) as client:
        indexer = client.worker("indexer")
        wait_for(lambda: client.status()["indexing"]["done"], "the first batch")
        with frozen(client.supervisor()), frozen(indexer):  # or it is replaced
            page.goto(client.link)
            expect(page.locator("#collection")).to_contain_text("of 20,002")
            expect(page.get_by_role("progressbar")).to_be_visible()
            search(page, client, "blue")
            expect(page.get_by_role("img", name=name)).to_be_visible()
            page.get_by_role("button", name=f"Right: {name}").click()
            stored(page, client, 1, 0)
    expect(page.get_by_role("alert")).to_contain_text("Reconnecting")
    page.get_by_role("button", name="Wrong: copy").click()
    page.get_by_role("button", name="New", exact=True).click()
    with serve(tmp_path / "collection", "--port", client.url.rpartition(":")[2]) as client:
        wait_for(lambda: client.call("GET", "/v1/concepts")["concepts"][0]["crosses"], "the cross")
        page.go_back()
        expect(page.locator("#tally")).to_have_text("1 right, 1 wrong")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_an_archivist_filters_plays_exports_and_sees_next_weeks_intake(page, index, tmp_path):
    (folder := tmp_path / "archive").mkdir()
    reel = [(videos.BLACK, 65), (videos.shot(0), 30)]
    videos.write(folder / "reel.webm", videos.frames_of(reel, 2), "vp9.webm", rate=2)
    tape = videos.frames_of([(videos.shot(number), 1) for number in (3, 1, 6)])
    videos.write(folder / "tape.mxf", tape, "mpeg2.mxf")
    videos.shot(9).save(folder / "still.tif")
    videos.shot(12).save(folder / "late.jpg")
    index(folder)
    dates = "path,date\nreel.webm,1978\ntape.mxf,1984-03\nstill.tif,1985\nlate.jpg,1986\n"
    (folder / "dates.csv").write_text(dates)
    flyrank("annotate", tmp_path / "collection", folder / "dates.csv")

    def plays(name):
        page.get_by_role("button", name=name).first.click()
        player = page.locator("video")
        wait_for(lambda: player.evaluate("v => v.readyState >= 2 && v.videoWidth"), "the video")
        source, time = player.evaluate("video => [video.currentSrc, video.currentTime]")
        page.keyboard.press("Escape")
        expect(player).to_have_count(0)
        return source, time

    with serve(tmp_path / "collection") as client:
        page.goto(client.link)
        page.locator("#pictures").set_input_files(folder / "late.jpg")
        expect(page.locator("#summary")).to_contain_text("1 example")
        page.get_by_label("From", exact=True).fill("1975")
        page.get_by_label("Until").fill("soon")
        page.get_by_label("Until").press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("'soon' is no date")
        page.get_by_label("Until").fill("1985")
        page.get_by_label("Until").press("Enter")
        everything = ["reel.webm", "still.tif", *["tape.mxf"] * 3]
        wait_for(lambda: sorted(shown(page)) == everything, "the filter")
        assert 65 <= plays("reel.webm 1:05\u20131:35")[1] < 95
        assert "/clip?" in plays("tape.mxf 0:00")[0]
        page.get_by_role("button", name="still.tif", exact=True).click()
        large = page.locator("#stage img")
        wait_for(lambda: large.evaluate("i => i.src.includes('preview') && i.naturalWidth"), "it")
        page.go_back()
        page.get_by_role("switch", name="Fold alike").check()
        wait_for(lambda: len(shown(page)) <= 3, "the tiles")
        more = page.get_by_role("button", name="others like").first
        others = int(more.text_content())
        more.click()
        expect(page.locator("#members > li")).to_have_count(1 + others)
        assert page.locator("#members img[alt^='tape.mxf']").count() == 3
        page.get_by_role("button", name="Close").click()
        page.get_by_role("switch", name="Fold alike").uncheck()
        page.get_by_role("button", name="Export").click()
        page.get_by_label("The best").check()
        rows = csv.DictReader(io.StringIO(downloaded(page, "CSV").decode("utf-8-sig")))
        times = {row["path"].split("/")[-1]: (row["in"], row["out"]) for row in rows}
        assert times["reel.webm"] == ("0:01:05.000", "0:01:35.000")
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Clear").click()
        page.get_by_label("Name of the concept").fill("<i>pickets")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.locator("#kept")).to_contain_text("kept in “<i>pickets”")

        page.get_by_role("button", name="New", exact=True).click()
        videos.shot(12).save(folder / "intake.png")
        expect(page.locator("#collection")).to_have_text("7 items")
        page.get_by_role("button", name="Saved").click()
        page.get_by_role("button", name="<i>pickets 1 tick").click()
        page.get_by_label("Only the 1 new").check()
        wait_for(lambda: shown(page) == ["intake.png"], "the intake")
        page.get_by_role("button", name="Mark as seen").click()
        expect(page.get_by_role("button", name="Mark as seen")).to_be_hidden()
        folder.rename(tmp_path / "away")
        expect(tile(page, 0)).to_contain_text("offline")
        expect(page.locator("#troubles")).to_contain_text("5 files offline")


def test_a_click_that_a_busy_server_refuses_is_sent_again(page, server):
    def refuse_once(route):
        if route.request.method == "PATCH" and not refused:
            refused.append(route.request.post_data_json)
            route.fulfill(status=429, json={"error": {"code": "busy", "message": "Try again."}})
        else:
            route.continue_()

    refused = []
    page.goto(server.link)
    names = search(page, server, "snow")
    page.route("**/v1/queries/*", refuse_once)
    page.get_by_role("button", name=f"Right: {names[0]}").click()
    stored(page, server, 1, 0)
    assert "tick" in refused[0]
    expect(page.get_by_text("Try again.")).to_have_count(0)
