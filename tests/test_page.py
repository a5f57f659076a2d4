import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import made, videos
from support.pipeline import frozen, names_of, serve, wait_for

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    installed = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        path = next(installed, playwright.chromium.executable_path)
        if not os.path.exists(path) and not os.environ.get("CI"):
            pytest.skip("no Chromium is installed")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
        assert errors == []


def shown(page):
    return page.get_by_role("img").evaluate_all("images => images.map(image => image.alt)")


def test_typing_ranks_and_more_can_be_shown(page, server, commons):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(server.link)
    expect(page.locator("#collection")).to_have_text("90 items")
    page.get_by_role("searchbox").press_sequentially("red tram")
    expected = names_of(server.search(text="red tram"))
    wait_for(lambda: shown(page) == expected[:60], "the ranking")
    wait_for(
        lambda: page.get_by_role("img").first.evaluate("image => image.naturalWidth"), "a photo"
    )
    page.get_by_role("button", name="Show more").click()
    wait_for(lambda: shown(page) == expected, "the second page")
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    assert "token" not in page.url
    assert all(url.startswith(server.url) and server.token not in url for url in asked)

    page.reload()
    expect(page.locator("#collection")).to_have_text("90 items")
    assert commons.requests == []


def test_the_grid_re_ranks_as_web_examples_arrive(page, server, commons):
    commons.images, commons.held_from = commons.images[:12], 1
    page.goto(server.link)
    page.get_by_role("switch", name="web examples").check()
    page.get_by_role("searchbox").fill("tram")
    expect(page.get_by_role("status")).to_contain_text("press Enter")
    before = shown(page)
    assert commons.requests == []
    page.get_by_role("searchbox").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Learning… · 1 of 12 web examples")
    commons.gate.set()
    expect(page.get_by_role("status")).to_contain_text("ms · 12 of 12 web examples")
    assert shown(page) != before
    assert all(name.startswith("green") for name in shown(page)[:30])

    commons.images = []
    page.get_by_role("searchbox").fill("snow")
    page.get_by_role("searchbox").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("found no images")


def test_without_the_token_it_says_what_is_needed(page, server):
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_contain_text("access token")


def test_it_searches_while_indexing_shows_how_far_and_keeps_names_as_text(
    page, tiny_model, tmp_path
):
    folder, name = tmp_path / "photos", '<img src=x onerror="throw 1">.jpg'
    old = made.write_photos(folder, 1) / "red-000.jpg"
    for copy in range(20_000):
        os.link(old, folder / f"copy-{copy}.jpg")
    made.picture("blue", 1).save(folder / name)
    with serve(tmp_path / "collection", folder, "--model", tiny_model) as client:
        indexer = client.worker("indexer")
        wait_for(lambda: client.status()["indexing"]["done"], "the first batch")
        with frozen(indexer):
            page.goto(client.link)
            expect(page.locator("#collection")).to_contain_text("of 20,002")
            expect(page.get_by_role("progressbar")).to_be_visible()
            page.get_by_role("searchbox").fill("blue")
            expect(page.get_by_role("img", name=name)).to_be_visible()
            assert page.get_by_role("img").count() == 2
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_a_moment_shows_its_times_plays_from_there_and_is_marked_offline(page, index, tmp_path):
    (folder := tmp_path / "archive").mkdir()
    shots = [(videos.BLACK, 65), (videos.shot(0), 30)]
    videos.write(folder / "reel.webm", videos.frames_of(shots, 2), "vp9.webm", rate=2)
    index(folder)
    with serve(tmp_path / "collection") as client:
        page.goto(client.link)
        page.get_by_role("searchbox").fill("red")
        expect(page.get_by_role("listitem")).to_have_text("1:05\u20131:35")
        with page.expect_popup() as opened:
            page.get_by_role("link").click()
        player = opened.value.locator("video")
        wait_for(lambda: player.evaluate("video => video.readyState >= 2"), "the video")
        assert 65 <= player.evaluate("video => video.currentTime") < 95
        folder.rename(tmp_path / "away")
        expect(page.get_by_role("listitem")).to_contain_text("offline")
        expect(page.get_by_role("alert")).to_contain_text("1 file offline")
