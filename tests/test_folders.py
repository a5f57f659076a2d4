"""Folders as they change. `scan` is the command's own code, in this process to be quick."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flyrank.cli import indexing
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.rules import Rule, Rules
from flyrank.indexer.survey import Request
from support import made, videos
from support.pipeline import flyrank, names_of, refusal, serve, status, wait_for
from support.stored import contents, details


@pytest.fixture
def library(tmp_path):
    return made.write_photos(tmp_path / "library", 2)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "collection"


@pytest.fixture
def scan(home, tiny_model, capsys):
    def run(*folders, exclude=None, include=None, into=home):
        indexing.index(Settings(into, str(tiny_model)), Request.of(folders, exclude, include))
        return capsys.readouterr().out

    return run


def put(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        seed = int.from_bytes(path.encode())
        (folder / path).write_bytes(made.encoded(made.picture("red", seed)))


def listed(home, folder):
    return sorted(str(Path(path).relative_to(folder)) for path in contents(home))


def offline(home):
    return sorted(name for name, each in details(home).items() if each.place.offline)


@pytest.mark.parametrize("how", ["missing", "empty", "placeholder"])
def test_a_root_that_is_away_loses_nothing(how, scan, library, home, tmp_path):
    put(library, "2019/a.jpg")
    scan(library)
    before = contents(home)
    library.rename(tmp_path / "away")
    if how != "missing":
        library.mkdir()
    if how == "placeholder":
        (library / "NOT MOUNTED.txt").write_text("The NAS is off.")
    for _ in range(2):
        printed = scan(library)
        assert f"Offline: {library} " in printed and "3 files kept" in printed
        assert (contents(home), len(offline(home))) == (before, 3)
    shutil.copytree(tmp_path / "away", library, dirs_exist_ok=True)
    assert scan().startswith("0 new")
    assert (contents(home), offline(home)) == (before, [])


def test_an_inner_mount_goes_offline_but_an_emptied_folder_does_not(scan, library, home, mount):
    put(mount(library / "nas"), "a.jpg", "b.jpg", "c.jpg")
    put(library, "plain/d.jpg")
    scan(library)
    subprocess.run(["umount", library / "nas"], check=True)
    (library / "plain" / "d.jpg").unlink()
    assert "nas is not mounted; 3 files kept" in scan()
    assert (offline(home), "d.jpg" in details(home)) == (["a.jpg", "b.jpg", "c.jpg"], False)
    put(library, "nas/stray.jpg")
    assert "0 gone" in scan() and "0 gone" in scan()
    shutil.rmtree(library / "nas")
    assert "nas is missing" in scan()
    put(mount(library / "nas"), "a.jpg", "b.jpg")
    assert scan() == "0 new, 2 moved or copied, 2 unchanged, 2 gone, 0 skipped.\n"


def test_a_link_to_a_disk_that_is_away_is_offline_and_a_deleted_one_is_gone(
    scan, library, home, tmp_path
):
    put(disk := tmp_path / "disk", "folder/a.jpg", "b.jpg")
    (library / "folder").symlink_to(disk / "folder")
    (library / "b.jpg").symlink_to(disk / "b.jpg")
    scan(library)
    disk.rename(tmp_path / "unplugged")
    assert "0 gone, 0 skipped" in scan()
    assert offline(home) == ["a.jpg", "b.jpg"]
    for name in ("folder", "b.jpg"):
        (library / name).unlink()
    assert scan() == "0 new, 0 moved or copied, 2 unchanged, 2 gone, 0 skipped.\n"


def test_a_bind_mount_counts_as_a_mount(scan, library, home, tmp_path):
    put(tmp_path, "disk/a.jpg")
    (inner := library / "my disk").mkdir()
    if subprocess.run(["mount", "--bind", tmp_path / "disk", inner], check=False).returncode:
        pytest.skip("mounting needs root")
    try:
        scan(library)
    finally:
        subprocess.run(["umount", inner], check=True)
    scan()
    assert offline(home) == ["a.jpg"]


def test_links_can_be_forgotten_by_their_own_names(scan, library, home, tmp_path):
    put(disk := tmp_path / "disk", "folder/a.jpg", "b.jpg")
    for name in ("folder", "b.jpg"):
        (library / name).symlink_to(disk / name)
    (tmp_path / "shortcut").symlink_to(library)
    scan(library)
    shutil.rmtree(disk)
    scan()
    for name in ("folder", "b.jpg"):
        assert "1 file and 1 item" in flyrank("forget", home, tmp_path / "shortcut" / name).stdout
    assert scan() == "0 new, 0 moved or copied, 2 unchanged, 0 gone, 0 skipped.\n"


def test_a_root_that_was_emptied_on_purpose_is_not_offline(scan, library, home, tmp_path):
    put(inbox := tmp_path / "inbox", "a.jpg")
    scan(library, inbox)
    (inbox / "a.jpg").rename(library / "b.jpg")
    assert "Offline" not in scan()
    assert scan(exclude=["*.jpg"]) == "0 new, 0 moved or copied, 0 unchanged, 3 gone, 0 skipped.\n"


def test_a_copy_in_reach_is_shown_before_one_that_is_offline(scan, library, home, tmp_path):
    scan(library, shutil.copytree(library, backup := tmp_path / "backup"))
    shutil.rmtree(backup)
    scan()
    assert {each.place for each in details(home).values()} == {
        (bytes(path), True, None, None, False) for path in library.iterdir()
    }


def test_a_root_that_was_renamed_leaves_nothing_offline(scan, library, home, tmp_path):
    scan(library)
    assert scan(renamed := library.rename(tmp_path / "renamed")).startswith("0 new, 2 moved")
    assert listed(home, renamed) == ["green-001.jpg", "red-000.jpg"]


def test_an_unreadable_folder_is_reported_and_passed(scan, library, home, monkeypatch):
    def refuse(path, *rest, opener=os.open, **options):  # as root, permissions would not
        if os.fsdecode(path).endswith(("/known/", "/new/")):
            raise PermissionError(errno.EACCES, "Permission denied")
        return opener(path, *rest, **options)

    put(library, "known/a.jpg")
    scan(library)
    put(library, "new/b.jpg", "other/c.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        skip, away, summary = scan().splitlines()
    assert skip == f"Skipped {library}/new: cannot be listed (Permission denied)"
    assert away.startswith(f"Offline: {library}/known cannot be listed (Permission denied); 1 file")
    assert summary == "1 new, 0 moved or copied, 2 unchanged, 0 gone, 1 skipped."
    assert scan() == "1 new, 0 moved or copied, 4 unchanged, 0 gone, 0 skipped.\n"


def test_linked_files_count_once_and_loops_end(scan, library, home, tmp_path):
    put(tmp_path, "library/real/a.jpg", "outside/b.jpg", "neighbour/c.jpg")
    links = {"alias": "real", "loop": ".", "real/up": "../..", "link.jpg": "real/a.jpg"}
    for name, target in (links | {"out": "../outside", "out too": "../outside"}).items():
        (library / name).symlink_to(target)
    (tmp_path / "outside" / "back").symlink_to(library)
    os.link(library / "red-000.jpg", library / "hard.jpg")
    assert scan(library).startswith("4 new, 2 moved or copied")
    assert {"real/a.jpg", "out/b.jpg"} < set(listed(home, library))
    assert scan().startswith("0 new, 0 moved or copied, 6 unchanged, 0 gone")


def test_clutter_is_left_out_unless_asked_for(scan, library):
    apple = "Photos Library.photoslibrary"
    put(library, ".hidden.jpg", "._a.jpg", ".Trash-1000/b.jpg", "@eaDir/c.jpg/SYNOPHOTO_THUMB.jpg")
    put(library, "#recycle/d.jpg", "$RECYCLE.BIN/e.jpg", "MVI_1.THM", "Previews.lrdata/f.jpg")
    put(library, f"{apple}/resources/derivatives/g.jpeg", f"{apple}/originals/0/h.jpeg")
    scan(library, into=(home := library / "index"))
    put(home, "derived/thumbnails/0/1.jpg")
    scan(library, into=home)
    usual = [f"{apple}/originals/0/h.jpeg", "green-001.jpg", "red-000.jpg"]
    assert listed(home, library) == usual
    scan(include=[".hidden*", "#recycle"], into=home)
    assert listed(home, library) == ["#recycle/d.jpg", ".hidden.jpg", *usual]


def test_exclusions_last_until_they_are_taken_back(scan, library, home):
    put(library, "2019/a.jpg", "2019/Private/b.jpg")
    assert "4 new" in scan(library)
    assert "2 gone" in scan(library, exclude=["private", "green-*"])
    for folders in ([], [library], [library / "2019"]):
        scan(*folders)
        assert listed(home, library) == ["2019/a.jpg", "red-000.jpg"]
    assert scan(library, include=["private"]).startswith("0 new, 1 moved")


@pytest.mark.parametrize(
    ("glob", "matches", "others"),
    [
        ("*.gif", ["a.GIF", "x/a.gif"], ["a.gif.jpg"]),
        ("IMG*.png", ["x/IMG_1.png"], ["IMG 2019/a.png"]),
        ("raw/", ["raw", "x/raw"], ["straw"]),
        ("x/raw", ["x/raw", "y/x/raw"], ["raw", "xx/raw"]),
        ("**/raw/*", ["raw/a.jpg", "x/raw/a.jpg"], ["straw/a.jpg"]),
        ("/raw", ["raw"], ["x/raw"]),
        ("./raw", ["raw"], ["x/raw"]),
        ("/ph[o]tos (1)/raw", ["raw"], ["x/raw"]),
    ],
)
def test_globs(glob, matches, others):
    rules = Rules([Rule(b"/photos (1)/", glob.encode(), include=False)])
    for path in matches + others:
        folder, name = os.path.split(f"/photos (1)/{path}".encode())
        assert rules.admits_file(folder + b"/", name) == (path in others)
        assert rules.admits_file(b"/elsewhere/", name)


def test_a_hidden_folder_added_by_name_survives_its_parents_scan(scan, library):
    scan(hidden := made.write_photos(library / ".hidden", 3, first=10))
    assert scan(library).startswith("2 new, 0 moved or copied, 3 unchanged, 0 gone")
    shutil.rmtree(hidden)
    assert "3 gone" in scan(library)


PLACES = st.sampled_from([f"{folder}{name}.jpg" for folder in ("", "x/", "x/y/") for name in "ab"])
CHANGES = st.tuples(st.sampled_from(["write", "delete", "move", "folder"]), PLACES, PLACES)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(CHANGES, min_size=1, max_size=6), min_size=2, max_size=3))
def test_after_any_changes_a_content_has_one_item_and_each_file_its_own(
    scan, tmp_path_factory, rounds
):
    place = tmp_path_factory.mktemp("changes")
    library, item_of = made.write_photos(place / "library", 1), {}
    for changes in rounds:
        for change, one, other in changes:
            (library / "x" / "y").mkdir(parents=True, exist_ok=True)
            if change == "write":
                made.picture("blue", len(other) + ord(other[-5])).save(library / one)
            elif change == "delete":
                (library / one).unlink(missing_ok=True)
            elif change == "folder":
                shutil.rmtree(library / "z", ignore_errors=True)
                (library / "x").rename(library / "z")
            elif (library / one).exists():
                (library / one).replace(library / other)
        scan(library, into=place / "collection")
        found = contents(place / "collection")
        assert set(found) == set(map(str, library.rglob("*.jpg")))
        for path, (item, _) in found.items():
            assert item_of.setdefault(Path(path).read_bytes(), item) == item
    assert sorted(item_of.values()) == list(range(1, len(item_of) + 1))


def test_a_server_follows_its_folders(index, library, home, tmp_path):
    def shown():
        return set(names_of(client.search(text="red")))

    index(library)
    with serve(home, "--exclude", "not * this.jpg") as client:
        client.wait_until_indexed()
        put(library, "not even this.jpg", "new/deep/a.jpg")
        (library / "red-000.jpg").unlink()
        (library / "green-001.jpg").rename(library / "renamed.jpg")
        wait_for(lambda: shown() == {"a.jpg", "renamed.jpg"}, "the changes")
        assert client.request("GET", "/v1/items/2").status == 404

        with client.live(text="red") as (_, rankings):
            library.rename(tmp_path / "away")
            next(each for each in rankings if all(r.get("offline") for r in each["results"]))
            assert client.status()["offline"][0]["files"] == 2
            assert "out of reach" in client.request("GET", "/v1/items/1/file").body.decode()
            assert "2 of these are offline" in flyrank("search", home, "red").stderr
            (tmp_path / "away").rename(library)
            next(each for each in rankings if not any(r.get("offline") for r in each["results"]))

        index(more := made.write_photos(tmp_path / "more", 1, first=9))
        put(more, "b.jpg")
        wait_for(lambda: "b.jpg" in shown(), "a file in a folder that was added meanwhile")
        assert max(item for item, _ in contents(home).values()) == 5


def test_a_busy_server_sees_deletions_and_gives_way_to_a_command(tiny_model, home, tmp_path):
    small, large = made.write_photos(tmp_path / "small", 3, 9000), tmp_path / "large"
    videos.write(made.write_photos(large, 1) / "0.mp4", map(videos.shot, range(500)), rate=1)
    os.utime(large / "0.mp4", (0, 0))
    content = (large / "0.mp4").read_bytes()
    for copy in range(1, 200):  # minutes of work, each file being new by its last bytes
        (large / f"{copy}.mp4").write_bytes(content + bytes(copy))
        os.utime(large / f"{copy}.mp4", (0, 0))
    with serve(home, small, large, "--model", tiny_model) as client:
        wait_for(lambda: client.status()["items"] > 4, "the first moments")
        (small / "red-9000.jpg").unlink()
        wait_for(lambda: client.request("GET", "/v1/items/3").status == 404, "the deletion")
        assert client.status()["indexing"]["running"]
        assert flyrank("forget", home, large).stdout.startswith("Forgot")
        state = client.wait_until_indexed()
        assert (state["items"], state["folders"]) == (2, [str(small)])


def test_forgetting_frees_the_space_and_keeps_the_rest(collection, index, photos, tmp_path):
    def size():
        return sum(path.stat().st_size for path in collection.rglob("*") if path.is_file())

    before = contents(collection)
    more = made.write_photos(tmp_path / "more", 1000, first=100)
    shutil.copy(photos / "red-000.jpg", more)
    with serve(collection) as client:
        ranking, at_first = client.search(positives=[{"item": 7}])["results"], size()
        index(more)
        assert client.request("GET", "/v1/items/500/thumbnail").status == 200
        shutil.rmtree(more)
        assert flyrank("forget", collection, more).stdout == "Forgot 1,001 files and 1,000 items.\n"
        assert client.search(positives=[{"item": 7}])["results"] == ranking
        assert client.request("GET", "/v1/items/500/thumbnail").status == 404
        processes = [client.worker(name) for name in ("ranker", "trainer")]
        wait_for(
            lambda: not any("000001" in m.path for p in processes for m in p.memory_maps()),
            "the old segment to be let go",
        )
    assert (contents(collection), status(collection)["folders"]) == (before, [str(photos)])
    assert size() <= at_first + 50_000
    assert "holds nothing from" in refusal("forget", collection, more)
    index(made.write_photos(more, 1, first=100))
    assert contents(collection)[str(more / "green-100.jpg")][0] > 1090


def test_a_forgotten_subfolder_stays_out_until_it_is_named(scan, library, home):
    put(library, "ex [2019]/a.jpg", "ex [2019] not/b.jpg")
    scan(library)
    assert "stays out" in flyrank("forget", home, library / "ex [2019]").stdout
    assert scan(library) == "0 new, 0 moved or copied, 3 unchanged, 0 gone, 0 skipped.\n"
    assert scan(library / "ex [2019]").startswith("1 new")
    assert "4 unchanged, 0 gone" in scan(library)


def test_a_folder_that_is_included_again_stays_in(index, tmp_path):
    hidden = made.write_photos(tmp_path / "photos" / ".old", 2)
    index(hidden.parent, "--include", ".old")
    flyrank("forget", tmp_path / "collection", hidden)
    index("--include", ".old")
    assert index().stdout.startswith("0 new, 0 moved or copied, 2 unchanged, 0 gone")
