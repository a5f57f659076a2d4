import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from flyrank_protocol.servers import find_server
from support import made
from support.pipeline import (
    Client,
    command,
    flyrank,
    frozen,
    is_alive,
    refusal,
    serve,
    settled,
    upload,
    wait_for,
    with_start_up_code,
)


def test_a_worker_that_dies_mid_query_is_replaced_and_the_ranking_is_the_same(collection, photos):
    query = {"text": "tram", "positives": [upload(photos / "red-003.jpg"), {"item": 7}]}
    with serve(collection, "--fetchers", 1) as client, ThreadPoolExecutor(1) as threads:
        expected = client.search(**query)["results"]
        for name in ("fetcher-1", "featurizer", "trainer", "ranker"):
            victim = client.worker(name)
            with frozen(victim):  # so that the query's work is surely lost with it
                answer = threads.submit(client.search, **query)
                wait_for(
                    lambda: b"open_queries 1.0" in client.request("GET", "/metrics").body, "it"
                )
                victim.kill()
            assert answer.result()["results"] == expected
            assert client.worker(name).pid != victim.pid

        for name in ("indexer", "gateway"):
            victim = client.processes()[name]
            victim.kill()
            wait_for(lambda name=name: f"The {name} died" in client.log(), f"the {name}'s restart")
        # The same address and token, with no refused connection in between.
        assert client.search(**query)["results"] == expected
        assert client.wait_until_indexed()["items"] == 90


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_behind(collection, tmp_path, number):
    photo = made.write_photos(tmp_path / "more", 1, first=500) / "blue-500.jpg"
    for copy in range(3000):
        os.link(photo, photo.with_stem(f"copy-{copy}"))
    with serve(collection, photo.parent) as client:
        names = client.processes()
        wait_for(names["indexer"].children, "the decoders")
        family = client.supervisor().children(recursive=True)
        bus = Path(names["ranker"].environ()["FLYRANK_BUS"])
        client.process.send_signal(number)
        assert client.process.wait(30) == (-number if number == signal.SIGKILL else 0)
        wait_for(lambda: not any(map(is_alive, family)), "every process to end", 30)
    assert len(names) == 7
    assert not bus.exists()
    assert find_server(collection) is None


def test_a_port_in_use_is_refused_before_anything_is_made(tmp_path, photos):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal("serve", tmp_path / "new", photos, "--port", port, code=1)
    assert f"Port {port} on 127.0.0.1 is in use" in line
    assert not (tmp_path / "new").exists()


def test_a_second_server_is_pointed_to_the_first(server):
    assert f"already served at {server.url}" in refusal(
        "serve", server.collection, "--port", 0, code=1
    )


def test_damage_or_a_worker_that_cannot_start_gets_one_sentence(collection):
    os.truncate(next((collection / "vectors").glob("*.float16")), 100)
    assert "vectors are missing or cut short" in refusal("serve", collection, "--port", 0)
    assert "could not start: The collection in" in refusal("search", collection, "red", code=1)


def test_each_process_can_be_run_by_another_supervisor(collection, server, tmp_path_factory):
    bus = tmp_path_factory.mktemp("bus")
    environment = os.environ | {
        "FLYRANK_PORT": "0",
        "FLYRANK_FETCHERS": "1",
        "FLYRANK_BUS": str(bus),
    }
    with ExitStack() as stack:
        for name in ("gateway", "fetcher", "featurizer", "trainer", "ranker"):
            arguments = command("run", collection, name)
            process = subprocess.Popen(arguments, env=environment, stdin=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
        wait_for(lambda: find_server(collection), "the gateway")
        paths = flyrank("search", collection, "tram").stdout.splitlines()
        assert paths == [result["path"] for result in server.search(text="tram")["results"]]
        assert len(Client(collection).status()["workers"]) == 4
        assert "already running" in refusal("run", collection, "ranker", env=environment)
    assert "no service 'sorter'" in refusal("run", collection, "sorter")


def test_after_a_death_a_stalled_download_holds_up_nobody(collection, photos, commons, web_options):
    commons.held_from = 0
    stalled = {"text": "red", "positives": [{"url": commons.image_url(0)}]}
    with serve(collection, *web_options) as client, client.live(**stalled) as (_, slow):
        wait_for(lambda: commons.requests, "the download")
        with (
            frozen(victim := client.worker("featurizer")),
            client.live(positives=[upload(photos / "red-003.jpg")]) as (_, quick),
        ):
            victim.kill()
            assert settled(quick)["examples"]["used"] == 1
        commons.gate.set()
        assert settled(slow)["examples"]["used"] == 1
    assert len(commons.requests) == 1


def test_a_new_fetcher_does_not_download_what_was_meant_for_the_dead_one(
    collection, commons, web_options
):
    with serve(collection, *web_options, "--fetchers", 1) as client:
        with frozen(client.supervisor()):  # so that the query comes while it is dead
            (victim := client.worker("fetcher-1")).kill()
            wait_for(lambda: not is_alive(victim), "its death")
            opened = client.call(
                "POST", "/v1/queries", {"positives": [{"url": commons.image_url(0)}]}
            )
        assert client.call("GET", f"/v1/queries/{opened['query']}/results")["results"]
    assert len(commons.requests) == 1


def test_workers_start_no_blas_threads_to_spin_beside_a_query(tmp_path):
    script = f"""
import sys, threadpoolctl
from flyrank.cli.main import main
sys.argv = ["flyrank", "run", "trainer", "--collection", {str(tmp_path)!r}]
try:
    main()
finally:
    import numpy
    print([pool["num_threads"] for pool in threadpoolctl.threadpool_info()])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert done.stdout == b"[1]\n", done.stderr


def test_a_gateway_that_is_stopped_while_it_starts_leaves_no_traceback(collection, tmp_path):
    options = with_start_up_code(
        tmp_path,
        f"""if True:
        import os, signal, socket, sys
        if "gateway" in sys.orig_argv and not os.path.exists({str(tmp_path / "stopped")!r}):
            def stop():  # while its event loop is half made
                os.mkdir({str(tmp_path / "stopped")!r})
                signal.raise_signal(signal.SIGTERM)
            socket.socketpair = stop""",
    )
    assert flyrank("search", collection, "red", "-k", 1, **options).stdout
    assert (tmp_path / "stopped").exists()
