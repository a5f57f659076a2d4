import json
import os
import shutil
import sys
from contextlib import ExitStack, closing

import pytest

from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime.capacity import cores
from flyrank.indexer.decoder import Brief
from flyrank.indexer.decoders import Decoders, is_last
from flyrank.indexer.ledger import Ledger
from flyrank.indexer.reading import Skip
from flyrank.indexer.writing.writer import open_writer
from support import made, videos
from support.pipeline import flyrank, names_of, refusal, serve, upload, wait_for, with_start_up_code
from support.stored import contents


def test_newest_files_come_first(index, photos, tmp_path):
    done = index(photos)
    assert done.stdout == "90 new, 0 moved or copied, 0 unchanged, 0 gone, 0 skipped.\n"
    assert "90 of 90 files" in done.stderr
    found = contents(tmp_path / "collection")
    by_item = sorted(found, key=lambda path: found[path][0])
    assert by_item == sorted(found, key=os.path.getmtime, reverse=True)


def test_a_second_run_does_only_what_changed(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 6)
    index(folder)
    before = contents(tmp_path / "collection")
    assert index(folder).stdout.startswith("0 new, 0 moved or copied, 6 unchanged, 0 gone")

    (folder / "red-000.jpg").rename(folder / "moved.JPG")
    shutil.copy(folder / "green-001.jpg", folder / "copy.jpg")
    (folder / "blue-002.jpg").unlink()
    # Edited in place, with its size and its time kept.
    edited, was = folder / "red-003.jpg", (folder / "red-003.jpg").stat()
    edited.write_bytes(edited.read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))
    os.utime(edited, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert index(folder).stdout.startswith("1 new, 2 moved or copied, 3 unchanged, 2 gone")
    after = contents(tmp_path / "collection")
    assert set(after) == set(map(str, folder.iterdir()))
    assert after[f"{folder}/moved.JPG"] == before[f"{folder}/red-000.jpg"]
    assert after[f"{folder}/copy.jpg"] == before[f"{folder}/green-001.jpg"]
    assert after[f"{folder}/red-003.jpg"][0] == 7
    assert len(flyrank("search", tmp_path / "collection", "red").stdout.splitlines()) == 5


def test_bad_files_are_listed_with_reasons_and_stop_nothing(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 3)
    (folder / "words.jpg").write_text("not a picture")
    (folder / "cut.jpg").write_bytes((folder / "red-000.jpg").read_bytes()[:700])
    (folder / "dangling.png").symlink_to("nowhere")
    (folder / "loop").symlink_to(folder)
    (folder / "notes.txt").write_text("passed over")
    os.mkfifo(folder / "pipe.jpg")
    *skips, summary = index(folder).stdout.splitlines()
    assert summary == "3 new, 0 moved or copied, 0 unchanged, 0 gone, 3 skipped."
    reasons = ["cut.jpg: a damaged", "dangling.png: cannot be read", "words.jpg: not a JPEG"]
    assert all(reason in line for reason, line in zip(reasons, skips, strict=True))
    assert flyrank("status", tmp_path / "collection", "--skipped").stdout.splitlines() == skips

    made.picture("red", 50).save(folder / "words.jpg")
    assert index(folder).stdout.endswith(
        "1 new, 0 moved or copied, 4 unchanged, 0 gone, 2 skipped.\n"
    )


def test_a_server_answers_before_indexing_and_follows_it(tiny_model, photos, tmp_path):
    collection = tmp_path / "collection"
    flyrank("index", collection, made.write_photos(tmp_path / "one", 1, 500), "--model", tiny_model)
    (tmp_path / "one" / "blue-500.jpg").rename(tmp_path / "away.jpg")
    with ExitStack() as stack, ExitStack() as lock:
        writer = lock.enter_context(open_writer(collection))  # this holds the server's indexer back
        Ledger(writer.catalogue).drop([bytes(tmp_path / "one" / "blue-500.jpg")])
        writer.commit()
        client = stack.enter_context(serve(collection, photos))
        _, rankings = stack.enter_context(client.live(text="tram", k=1000))
        empty = next(rankings)
        assert (empty["settled"], empty["results"]) == (True, [])
        lock.close()
        assert "blue-089.jpg" in names_of(next(each for each in rankings if each["results"]))
        state = client.wait_until_indexed()
        assert (state["items"], state["indexing"]["done"], state["indexing"]["total"]) == (
            90,
            90,
            90,
        )


@pytest.mark.parametrize("verb", ["index", "serve"])
def test_folders_that_cannot_be_indexed_are_refused(verb, photos, tmp_path):
    collection = tmp_path / "collection"
    assert "does not exist" in refusal(verb, collection, photos, tmp_path / "missing")
    assert "holds no pictures" in refusal(verb, collection, tmp_path)
    assert "is a file" in refusal(verb, collection, photos / "red-000.jpg")
    assert "auto, cpu, cuda" in refusal(verb, collection, photos, "--device", "abacus")
    assert not collection.exists()


def test_another_model_a_newer_format_and_a_strangers_folder_are_refused(
    collection, photos, tiny_model, tmp_path
):
    other = made.write_tiny_model(tmp_path / "other", seed=1)
    for verb, argument in (("index", photos), ("search", "red"), ("serve", "--port=0")):
        line = refusal(verb, collection, argument, "--model", other)
        assert f"made with {tiny_model}, not with {other}" in line
    assert "holds other things" in refusal("index", other, photos, "--model", tiny_model)
    manifest = json.loads((collection / "manifest.json").read_text())
    (collection / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    assert "has format 99" in refusal("status", collection)
    assert "no collection in" in refusal("status", tmp_path / "nothing")


def test_dates_centuries_away_stop_nothing(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 2)
    os.utime(folder / "red-000.jpg", (0, 15e9))
    os.utime(folder / "green-001.jpg", (0, -11_644_473_600))
    assert index(folder).stdout.startswith("2 new")
    assert "2 unchanged" in index(folder).stdout


def test_content_counts_and_names_do_not(index, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    kinds = {"a.JPG": "HEIF", "b.heic": "JPEG", "c.Png": "WEBP", "d": "PNG", "e.html": "GIF"}
    for number, (name, kind) in enumerate(kinds.items()):
        (folder / name).write_bytes(made.encoded(made.picture("red", number), kind))
    (folder / "f.NEF").write_bytes(made.dng(made.picture("red", 9, (96, 64))))
    (folder / "script.ts").write_text("G" * 2000)
    assert index(folder).stdout == "6 new, 0 moved or copied, 0 unchanged, 0 gone, 0 skipped.\n"
    with serve(tmp_path / "collection") as client:
        for name in [*kinds, "f.NEF"]:
            ranking = client.search(positives=[upload(folder / name)])
            assert names_of(ranking)[0] == name
            address = f"/v1/items/{ranking['results'][0]['item']}"
            assert client.request("GET", f"{address}/thumbnail").body.startswith(b"\xff\xd8")
            sent_as = client.request("GET", f"{address}/file").headers["Content-Type"]
            assert sent_as == f"image/{kinds.get(name, 'tiff').lower()}".replace("heif", "heic")


def test_files_wait_for_a_missing_extra_and_a_server_takes_them_once_it_is_there(index, tmp_path):
    (missing := tmp_path / "missing").touch()
    options = with_start_up_code(
        tmp_path,
        f"""if True:
        import os, sys
        from importlib.machinery import PathFinder
        find = PathFinder.find_spec
        def find_unless_missing(name, *rest):
            if name not in ("av", "pillow_heif", "rawpy") or not os.path.exists({str(missing)!r}):
                return find(name, *rest)
        PathFinder.find_spec = staticmethod(find_unless_missing)""",
    )
    folder = made.write_photos(tmp_path / "photos", 1)
    (folder / "a.heic").write_bytes(made.encoded(made.picture("red", 1), "HEIF"))
    (folder / "b.dng").write_bytes(made.dng(made.picture("red", 2)))
    videos.write(folder / "c.mp4", [videos.shot(0)])
    advice = f"needs the media extra: {sys.executable} -m pip install 'flyrank[media]'"
    assert f"Skipped 3 files; each {advice}" in index(folder, **options).stdout
    assert index(folder, **options).stdout.endswith("4 unchanged, 0 gone, 3 skipped.\n")
    with serve(tmp_path / "collection", "--rescan-seconds", 1, **options) as client:
        assert client.wait_until_indexed()["waiting"] == {advice: 3}
        refused = client.request("POST", "/v1/search", {"positives": [upload(folder / "a.heic")]})
        assert advice in refused.json()["error"]["message"]
        missing.unlink()
        wait_for(lambda: client.status()["items"] == 4, "the files that waited")
        assert client.status()["skipped"] == 0


def with_fragile_decoders(tmp_path):
    return with_start_up_code(
        tmp_path,
        f"""if True:
        import ctypes, os, sys, time
        if "flyrank.indexer.decoder" in sys.orig_argv:
            from PIL import Image
            usual = Image.open
            def misbehave(file, **options):
                name = os.path.basename(file.name)
                open({str(tmp_path / "opened")!r}, "ab").write(name + b" ")
                times = open({str(tmp_path / "opened")!r}, "rb").read().count(name)
                if name == b"crash.jpg" or (name == b"once.jpg" and times == 1):
                    ctypes.string_at(0)
                while name == b"spin.jpg":
                    pass
                if name == b"sleep.jpg":
                    time.sleep(1000)
                return usual(file, **options)
            Image.open = misbehave""",
    )


def test_a_file_that_crashes_or_hangs_its_decoder_is_remembered(index, tmp_path):
    options = with_fragile_decoders(tmp_path)
    folder = made.write_photos(tmp_path / "photos", 4)
    for number, name in enumerate(["crash.jpg", "sleep.jpg", "spin.jpg"]):
        made.picture("red", 50 + number).save(folder / name)
    assert "\n4 new" in index(folder, "--decode-seconds", 2, **options).stdout
    listed = json.loads(flyrank("status", tmp_path / "collection", "--skipped", "--json").stdout)
    reasons = ["crashed its decoder", *["hung its decoder for 2 s"] * 2]
    assert [each["reason"] for each in listed] == reasons
    (tmp_path / "opened").unlink()
    assert index(folder, **options).stdout.endswith("7 unchanged, 0 gone, 3 skipped.\n")
    assert not (tmp_path / "opened").exists()
    assert index(folder, "--retry").stdout.startswith("3 new")


def test_a_decoder_that_dies_once_costs_no_file(index, tmp_path):
    folder = made.write_photos(tmp_path / "photos", 2)
    made.picture("red", 50).save(folder / "once.jpg")
    assert index(folder, **with_fragile_decoders(tmp_path)).stdout.startswith("3 new")
    assert (tmp_path / "opened").read_text().count("once.jpg") == 2


def test_files_read_in_runs_as_for_a_gpu_give_what_they_give_alone(indexed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", with_fragile_decoders(tmp_path)["env"]["PYTHONPATH"])
    folder, layout = made.write_photos(tmp_path / "photos", 30), Layout(indexed)
    paths = sorted(folder.glob("*.jpg"))
    for place, name in [(2, "crash.jpg"), (9, "sleep.jpg"), (20, "spin.jpg")]:
        paths.insert(place, folder / name)
        made.picture("red", 500 + place).save(folder / name)
    film = videos.write(folder / "a.mp4", videos.frames_of((videos.shot(n), 1) for n in range(9)))
    paths[14:14] = [film, folder / "gone.jpg"]
    for number in range(0, 30, 2):  # the others are known to the collection
        made.picture("blue", 600 + number).save(paths[-1].with_stem(f"new-{number}"))
        paths.insert(number, folder / f"new-{number}.jpg")
    brief = Brief(layout.read_manifest().model, 1, 2, layout.catalogue_address("ro"))

    def read(run):
        with closing(Decoders(brief)) as decoders:
            files = [(bytes(path), 0) for path in paths]
            return [*filter(None, decoders.read(files, 2 * cores() * run))]

    alone = read(1)
    assert sum(map(is_last, alone)) == len(paths) < len(alone) - 6
    assert sum(isinstance(each, Skip) and each.lasting for each in alone) == 3
    assert read(6) == alone


def test_a_rescan_opens_no_file_and_nor_does_a_moved_folder(index, tmp_path):
    options = with_start_up_code(
        tmp_path,
        f"""if True:
        import os, sys
        def note(event, details):
            if event == "open" and "/library/" in str(details[0]) and "." in str(details[0])[-6:]:
                os.mkdir({str(tmp_path / "opened")!r})
        sys.addaudithook(note)""",
    )
    folder = made.write_photos(tmp_path / "library" / "2019", 5).parent
    (folder / "notes.txt").write_text("no picture")
    index(folder)
    assert "5 unchanged" in index(folder, **options).stdout
    (folder / "2019").rename(folder / "2020")
    assert index(folder, **options).stdout.startswith("0 new, 5 moved")
    assert not (tmp_path / "opened").exists()
    (folder / "2020" / "red-000.jpg").touch()
    index(folder, **options)
    assert (tmp_path / "opened").exists()


def test_odd_names_come_back_as_they_are(index, tmp_path):
    (folder := tmp_path / os.fsdecode(b"ph\xf6tos")).mkdir()
    names = os.fsdecode(b"caf\xe9.jpg"), "-'雪\" 🚋.jpg", "two\nlines.jpg"
    paths = sorted(str(folder / name) for name in names)
    for number, name in enumerate(names):
        (folder / name).write_bytes(made.encoded(made.picture("red", number)))
    index(folder)
    with serve(collection := tmp_path / "collection", folder) as client:
        printed = flyrank("search", collection, "red", "--null").stdout
        assert sorted(printed.split("\0")[:-1]) == paths
        lines = flyrank("search", collection, "red")
        assert set(lines.stdout.splitlines()) > set(paths[:2])
        assert (len(lines.stdout.splitlines()), "--null" in lines.stderr) == (3, True)
        for item in (1, 2, 3):
            for part in ("file", "thumbnail"):
                assert client.request("GET", f"/v1/items/{item}/{part}").status == 200
        client.wait_until_indexed()
        videos.write(folder / os.fsdecode(b"new \xff.mp4"), [videos.shot(0)])
        wait_for(lambda: client.status()["items"] == 4, "a new file with an odd name")


def test_thumbnails_keep_to_their_cap_and_the_last_shown_stay(collection):
    def cached():
        return {int(path.stem) for path in (collection / "derived").glob("thumbnails/*/*")}

    for shown, kept in (([1, 2, 3, 1, 4], {3, 1, 4}), ([5], {1, 4, 5})):
        with serve(collection, "--thumbnail-megabytes", 0.013) as client:
            for item in shown:
                assert client.request("GET", f"/v1/items/{item}/thumbnail").status == 200
        assert cached() == kept
