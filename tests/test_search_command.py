import json
import os
import socket
import subprocess
import sys

from support.pipeline import command, flyrank, refusal


def test_it_prints_paths_or_the_ranking(server, photos, commons):
    like, unlike = photos / "blue-002.jpg", photos / "red-000.jpg"
    arguments = "--like", like, "--unlike", unlike, "--unlike", commons.image_url(0), "-k", 5
    paths = flyrank("search", server.collection, *arguments).stdout.splitlines()
    ranking = json.loads(flyrank("search", server.collection, *arguments, "--json").stdout)
    assert paths == [result["path"] for result in ranking["results"]]
    assert (paths[0], len(paths), ranking["examples"]["used"]) == (str(like), 5, 3)


def test_what_went_wrong_goes_to_standard_error_by_its_own_name(server, commons, tmp_path):
    (broken := tmp_path / "broken.jpg").write_text("no")
    commons.images = []
    done = flyrank("search", server.collection, "red", "--web", "--like", broken)
    assert len(done.stdout.splitlines()) == 90
    assert f"Left out {broken}: not a JPEG" in done.stderr
    assert "found no images" in done.stderr
    assert f"{broken}: not a JPEG" in refusal("search", server.collection, "--like", broken)


def test_bad_searches_are_refused(server, tmp_path):
    assert "empty" in refusal("search", server.collection, " ")
    assert "missing.jpg cannot be read" in refusal(
        "search", server.collection, "--like", "missing.jpg"
    )
    assert "more than 0" in refusal("search", server.collection, "red", "--budget", "nan")
    assert "no collection" in refusal("search", tmp_path / "nothing", "red")


def test_with_no_server_it_starts_its_own_and_trusts_no_stale_announcement(collection, server):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        stale = {"url": f"http://127.0.0.1:{stranger.getsockname()[1]}", "token": "secret"}
        (collection / "gateway.json").write_text(json.dumps(stale))
        paths = flyrank("search", collection, "tram").stdout.splitlines()
    assert paths == [result["path"] for result in server.search(text="tram")["results"]]
    assert json.loads((collection / "gateway.json").read_text()) == stale


def test_against_a_server_it_imports_nothing_heavy_and_takes_settings_from_variables(server):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "flyrank", "search", "red"],
        env=os.environ | {"FLYRANK_COLLECTION": str(server.collection)},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"numpy", "aiohttp", "zmq", "PIL", "rich"}


def test_its_own_settings_are_never_dropped_for_a_running_servers(server, commons, tmp_path):
    (deep := tmp_path / ("long" * 25)).mkdir()  # too long a place for the private server's sockets
    arguments = "red", "--web", "--provider-url", f"{commons.url}/mirror"
    done = flyrank("search", server.collection, *arguments, env=os.environ | {"TMPDIR": str(deep)})
    assert "HTTP 404" in done.stderr
    assert [path for path, *_ in commons.requests] == ["/mirror"]


def test_a_reader_that_has_gone_is_no_error_worth_printing(server):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run(
            command("search", server.collection, "red", "-k", 3),
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            stdout=closed,
            stderr=subprocess.PIPE,
            check=False,
        )
    assert (done.returncode, done.stderr) == (141, b"")
