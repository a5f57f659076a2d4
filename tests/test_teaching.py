"""Unwanted words, crops, single labels, and taking files away."""

import io
import os
import shutil
import zipfile

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flyrank.core.sheets.cells import as_text_cell, from_text_cell
from support import made, videos
from support.pipeline import flyrank, items_of, names_of, refusal, serve, settled, upload


def halves(size=(96, 64)):
    """Red on the left, blue on the right."""
    both = Image.new("RGB", (2 * size[0], size[1]))
    both.paste(made.picture("red", 3, size))
    both.paste(made.picture("blue", 5, size), (size[0], 0))
    return both


def test_unwanted_words_push_their_like_down(server):
    def places(**query):
        ranked = items_of(server.search(positives=[{"item": snowy[0]}, {"item": other}], **query))
        return np.mean([ranked.index(item) for item in snowy])

    ranked = items_of(server.search(text="snow"))
    snowy, other = ranked[:15], ranked[-1]
    assert places(unwanted=["snow"]) > places() + 3
    assert places(unwanted=[" ", "snow", "snow "]) == places(unwanted=["snow"])


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_crop_is_of_the_upright_picture(server, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    example = upload(made.encoded(made.stored_as(halves(), orientation), "PNG", exif=exif))
    for crop, name in ([0, 0, 0.5, 1], "red-003.jpg"), ([0.5, 0, 1, 1], "blue-005.jpg"):
        assert names_of(server.search(positives=[example | {"crop": crop}]))[0] == name


def test_any_example_can_be_cropped_and_shown(server, commons, tmp_path):
    commons.images = [made.encoded(halves(), "PNG")]
    (tmp_path / "both.png").write_bytes(commons.images[0])
    found = flyrank("search", server.collection, "--like", f"{tmp_path}/both.png@.5,0,1,1", "-k", 1)
    assert found.stdout.endswith("blue-005.jpg\n")
    assert "from 0 to 1" in refusal("search", server.collection, "--like", "a.png@0,0,50,100")
    with server.live(positives=[{"url": commons.image_url(0), "crop": [0.25, 0, 1, 1]}]) as live:
        path, rankings = live
        settled(rankings)
        (key,) = (label["key"] for label in server.call("GET", path)["labels"])
        change = {"tick": [{"key": key, "crop": [1 / 3, 0, 1, 1]}], "clear": [{"key": key}]}
        server.call("PATCH", path, change)
        assert names_of(settled(rankings, 2))[0] == "blue-005.jpg"
        server.call("PATCH", path, {"positives": [{"item": 1, "crop": [0, 0, 0.25, 0.5]}]})
        settled(rankings, 3)
        (label,) = server.call("GET", path)["labels"]
        shown = server.request("GET", f"{path}/examples/{label['key']}").body
        assert Image.open(io.BytesIO(shown)).size == (24, 32)
    empty = {"positives": [{"item": 1, "crop": [0.5, 0, 0.5, 1]}]}
    assert "needs some area" in server.request("POST", "/v1/search", empty).body.decode()


@given(st.lists(st.tuples(st.sampled_from(["tick", "cross", "clear"]), st.integers(1, 4))))
def test_single_labels_add_up_to_the_whole_query_and_to_its_draft(server, steps):
    last = {item: step for step, item in steps}
    sides = [[{"item": i} for i, step in last.items() if step == s] for s in ("tick", "cross")]
    expected = server.search(text="dog", positives=sides[0], negatives=sides[1])["results"]
    with server.live(text="dog") as (path, _):
        for step, item in steps:
            server.call("PATCH", path, {step: [{"item": item}]})
        assert server.call("GET", f"{path}/results")["results"] == expected
        if concept := server.call("GET", path)["concept"]:
            assert server.search(concept=concept["concept"])["results"] == expected
        assert concept or not any(sides)


def test_a_page_of_crosses_and_no_tick_gives_no_matches(server):
    with server.live(text="tram", k=10, keep=False) as (path, rankings):
        page = [{"item": item} for item in items_of(settled(rankings))]
        guess = server.call("GET", f"{path}/matches")
        assert (guess["basis"], 0 < guess["count"] < 45) == ("guess", True)
        server.call("PATCH", path, {"cross": page, "show": "matches"})
        ranking = settled(rankings, 2)
        assert (ranking["results"], ranking["matches"]["count"]) == ([], 0)
        assert "until you tick one" in ranking["matches"]["note"]
        server.call("PATCH", path, {"tick": page[:1], "k": 100})
        assert page[0]["item"] in items_of(settled(rankings, 3))


def test_web_examples_have_their_credit_and_can_be_dropped(server, commons):
    commons.images = commons.images[:3]
    with server.live(text="tram", web=True) as (path, rankings):
        settled(rankings)
        first, *_ = server.call("GET", path)["labels"]
        assert (first["title"], first["credit"]["author"]) == ("Picture 0.jpg", "<Studio> 0")
        server.call("PATCH", path, {"dropped": [first["url"]]})
        assert settled(rankings, 2)["examples"]["used"] == 2
        server.call("POST", f"{path}/save", {"name": "web trams"})
        expected = settled(rankings, 3)["results"]
    commons.requests.clear()
    with server.live(concept="web trams") as (path, rankings):
        assert settled(rankings)["results"] == expected
        assert all(label["credit"]["licence"] for label in server.call("GET", path)["labels"])
    assert commons.requests == []


@given(st.text("=+-@'\t\r 0.e/a", max_size=6))
def test_no_cell_is_a_formula_and_each_reads_back(text):
    cell = as_text_cell(text)
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert from_text_cell(cell) == text


def test_files_are_copied_linked_or_zipped_and_none_is_overwritten(index, tmp_path):
    library, out = tmp_path / "library", tmp_path / "out"
    odd = os.fsdecode(b"caf\xe9\n.jpg")
    for number, name in enumerate(["2019/a.jpg", "2020/a.jpg", f"2020/{odd}", "2020/gone.jpg"]):
        (library / name).parent.mkdir(parents=True, exist_ok=True)
        made.picture("red", number).save(library / name, "JPEG")
    videos.write(library / "reel.mp4", videos.frames_of([(videos.shot(n), 1) for n in range(3)]))
    index(library)
    (library / "2020/gone.jpg").unlink()
    originals = {path.read_bytes() for path in library.rglob("*.*")}
    out.mkdir()
    (out / "a.jpg").write_text("mine")
    (out / "reel.mp4").symlink_to(tmp_path / "nowhere")

    def export(*arguments):
        return flyrank("export", tmp_path / "collection", *arguments, check=False)

    with serve(tmp_path / "collection") as client:
        client.wait_until_indexed()
        assert export(out, "red", "--copy", "-k", 99).stdout.startswith("4 files copied, 0 ")
        assert export(out, "red", "--copy", "-k", 99).stdout.startswith("0 files copied, 4 ")
        assert {p.read_bytes() for p in out.iterdir() if p.exists()} == {b"mine", *originals}
        assert not (tmp_path / "nowhere").exists()
        assert (out / odd).stat().st_mtime_ns == (library / "2020" / odd).stat().st_mtime_ns
        export(tmp_path / "links", "red", "--link", "-k", 99, "--folder", library / "2020")
        assert {p.resolve() for p in (tmp_path / "links").iterdir()} == {*library.glob("2020/*")}
        export(tmp_path / "all.zip", "red", "-k", 99)
        with zipfile.ZipFile(tmp_path / "all.zip") as archive:
            assert set(map(archive.read, archive.namelist())) == originals
        folded = client.search(text="red", fold=True, filter={"kind": "video"})["results"]
        assert [each["more"] for each in folded] == [2]
        assert client.call("GET", f"/v1/folders?under={library}")["folders"] == [
            str(library / year) for year in ("2019", "2020")
        ]
        shutil.move(library, tmp_path / "away")
        done = export(tmp_path / "more", "red", "--copy", "-k", 99)
        assert (done.returncode, "4 files could not be reached" in done.stderr) == (1, True)


@pytest.mark.parametrize("kind", videos.KINDS)
def test_a_clip_starts_at_its_moment_in_every_format(kind, tmp_path):
    from flyrank.core.media.video import clips, moments

    shots = [(videos.shot(number), 1) for number in range(5)]
    with videos.write(tmp_path / kind, videos.frames_of(shots), kind).open("rb") as file:
        moment = list(moments.moments(file, 1, 64))[2]
        clip = clips.make(file, moment.start, moment.position, 1500)
    with av.open(io.BytesIO(clip)) as container:
        frames = list(container.decode(video=0))
    next_shot = min(frames, key=lambda frame: abs(moment.start / 1000 + frame.time - 3.3))
    assert frames[-1].time == pytest.approx(1.46, abs=0.15)
    assert len(frames) >= (15 if kind == "h264.avi" else 36)  # which stores no order of showing
    assert videos.distance(frames[0].to_image(), videos.shot(2)) < 8
    assert videos.distance(next_shot.to_image(), videos.shot(3)) < 8


def test_a_clips_sound_is_in_step(tmp_path):
    from flyrank.core.media.video import clips

    time = np.arange(5 * 44_100) / 44_100
    beep = (np.sin(3000 * time) * (abs(time - 3.25) < 0.25)).astype(np.float32)

    def add_sound(video):
        stream = video.container.add_stream("pcm_s16le", 44_100, layout="mono")
        frame = av.AudioFrame.from_ndarray(beep[None], "flt", "mono")
        frame.sample_rate, frame.pts = 44_100, 0
        video.container.mux([*stream.encode(frame), *stream.encode()])

    path = videos.write(tmp_path / "a.mov", [videos.shot(0)] * 125, "prores.mov", prepare=add_sound)
    with path.open("rb") as file, av.open(io.BytesIO(clips.make(file, 2000, None, 2000))) as clip:
        sound = np.hstack([frame.to_ndarray()[0] for frame in clip.decode(audio=0)])
    loud = np.flatnonzero(abs(sound) > 0.2) / 48_000
    assert (loud[0], loud[-1]) == pytest.approx((1, 1.5), abs=0.05)
