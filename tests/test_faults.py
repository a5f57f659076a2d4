import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from flyrank_protocol.client import connect
from support import faults, made
from support.pipeline import serve, upload, wait_for
from support.wire import Wire

# Gives real workers a weakness for one picture or text, as a decoder's or a driver's bug would.
WEAKNESS = """
import signal, sys, time

def weaken(owner, name, content_of):
    original = getattr(owner, name)
    def weak(*arguments):
        if b"CRASH" in content_of(*arguments):
            signal.raise_signal(signal.SIGSEGV)
        while b"HANG" in content_of(*arguments):
            time.sleep(1)
        return original(*arguments)
    setattr(owner, name, weak)

if any(word.startswith("fetcher-") for word in sys.orig_argv):
    from flyrank.fetcher import pictures
    weaken(pictures, "example", lambda image, *_: image[-5:])
elif "featurizer" in sys.orig_argv:
    from flyrank.featurizer.service import Featurizer
    def content(_, jobs):
        starts = {getattr(job, "pixels", b"")[:3] for job in jobs}
        return b"CRASH" * (b"\\xff\\0\\xff" in starts) + b"HANG" * (b"\\0\\xff\\xff" in starts)
    weaken(Featurizer, "handle", content)
"""


def test_under_kills_and_freezes_every_query_settles_as_if_undisturbed(
    collection, photos, commons, web_options
):
    urls = [commons.picture_url(number) for number in range(6)]
    jobs = faults.make_jobs(sorted(photos.iterdir()), urls, ["tram", "dog", "snow"])
    with serve(collection, *web_options) as server:
        compared, wrong = faults.disturb(server, jobs, faults=12)
        assert wrong == []
        assert compared > 60
        assert server.metric("flyrank_worker_restarts_total") == 12
        assert server.metric("flyrank_retries_total", reason="death") > 0
        assert server.log().count("died (frozen)") == 6


def flat(colour):
    return made.encoded(Image.new("RGB", (64, 64), colour), "PNG")


@pytest.fixture(scope="module")
def weak_server(indexed, tmp_path_factory, web_options):
    folder = tmp_path_factory.mktemp("weak")
    (folder / "sitecustomize.py").write_text(WEAKNESS)
    collection = shutil.copytree(indexed, folder / "collection")
    environment = os.environ | {"PYTHONPATH": str(folder), "FLYRANK_DECODE_SECONDS": "2"}
    with serve(collection, *web_options, "--stuck-seconds", 5, env=environment) as server:
        yield server


@pytest.mark.parametrize(
    ("poisons", "worker"),
    [
        ([flat("red") + b"CRASH", flat("blue") + b"CRASH"], "fetcher"),
        ([flat("red") + b"HANG"], "fetcher"),
        ([flat("magenta")], "featurizer"),
        ([flat("cyan")], "featurizer"),
    ],
    ids=["two that crash a fetcher", "hangs a fetcher", "crashes the model", "hangs the model"],
)
def test_an_input_that_kills_a_worker_twice_fails_only_itself(weak_server, photos, poisons, worker):
    server, sound = weak_server, [upload(path) for path in sorted(photos.glob("red-*"))]
    expected = server.search(text="tram", positives=sound)
    before = server.metric("flyrank_worker_restarts_total")
    bad = [upload(each) for each in poisons]
    with ThreadPoolExecutor(1) as threads:
        neighbour = threads.submit(server.search, text="tram", positives=sound)
        ranking = server.search(text="tram", positives=[*bad[:1], *sound, *bad[1:]])
    assert ranking["results"] == neighbour.result()["results"] == expected["results"]
    reasons = [each["reason"] for each in ranking["examples"]["failed"]]
    assert len(reasons) == len(poisons)
    assert all(worker in reason and "died each time" in reason for reason in reasons)
    # Two poisons may share their first death.
    deaths = server.metric("flyrank_worker_restarts_total") - before
    assert len(poisons) < deaths <= 2 * len(poisons)


def test_a_killed_gateway_comes_back_with_its_concepts_and_clients_go_on(collection, photos):
    def teach(live):
        live.tick([4, photos / "red-003.jpg"])
        live.cross(9)
        live.change(text="snow", k=20)

    with (
        serve(collection) as server,
        connect(collection) as client,
        ThreadPoolExecutor() as threads,
    ):
        with client.open("dog", like=7) as saved:
            saved.save("dogs")
            dogs = saved.settled().results
        with client.open("tram", keep=False) as undisturbed:
            teach(undisturbed)
            before = undisturbed.settled().results
            undisturbed.tick(5)
            after = undisturbed.settled().results
        kept, unkept = client.open("tram"), client.open("tram", keep=False)
        teach(kept)
        teach(unkept)
        for number in (signal.SIGKILL, signal.SIGSTOP):
            watching = kept.rankings(forever=True)
            next(each for each in watching if each.settled)
            (gateway := server.processes()["gateway"]).send_signal(number)
            waiting = threads.submit(client.search, concept="dogs")
            assert next(each for each in watching if each.settled).results == before
            assert unkept.settled().results == before
            assert waiting.result().results == dogs
            assert server.processes()["gateway"].pid != gateway.pid
        kept.tick(5)
        unkept.tick(5)
        assert kept.settled().results == unkept.settled().results == after
        assert [(each.name, each.ticks) for each in client.concepts()] == [("dogs", 1), (None, 3)]
        with Wire(server) as wire:
            assert wire.ask("GET", "/v1/concepts")["body"]["concepts"][0]["name"] == "dogs"


def test_a_client_follows_a_whole_server_to_its_new_port(collection):
    with serve(collection) as first:
        client = connect(collection)
        live = client.open("tram", like=3)
        expected = live.settled().results
    with ThreadPoolExecutor(1) as threads:
        again = threads.submit(live.settled)
        with serve(collection) as second:
            assert again.result().results == expected
            assert second.token == first.token
            wait_for(lambda: second.metric("flyrank_open_queries") == 1, "its one query")
