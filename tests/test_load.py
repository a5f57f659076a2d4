import asyncio
import json

import pytest

from flyrank.load.pacing import climb
from flyrank.load.plan import Plan
from flyrank_protocol.errors import Busy, Unusable
from flyrank_protocol.messages import Usage
from support import networks
from support.pipeline import flyrank, free_port, refusal, wait_for

BRIEF = "--rate", 20, "--growth", 1, "--steps", 2, "--seconds", 0.5


def load(stage, collection, *options):
    done = flyrank(f"load {stage}", collection, *BRIEF, "--json", *options)
    steps = json.loads(done.stdout)
    assert [(step["sent"], step["failed"]) for step in steps] == [(10, {})] * 2
    assert all(0 < step["p50"] <= step["p99"] and step["memory"] for step in steps)
    return done.stderr


@pytest.mark.parametrize(
    "options",
    [
        "fetcher",
        "fetcher --work=image",
        "featurizer",
        "featurizer --work=text",
        "trainer",
        "ranker",
    ],
)
def test_each_stage_is_loaded_alone(collection, options):
    assert "goodput/s" in load(options, collection)


def test_it_loads_a_gateway_of_its_own_and_leaves_a_running_one_alone(server, tmp_path):
    before = server.metric("flyrank_requests_total", route="search")
    printed = flyrank(
        "load gateway", server.collection, *BRIEF, "--tcp", "--plot", tmp_path / "a.svg"
    )
    assert server.metric("flyrank_requests_total", route="search") == before
    assert "20 requests" in printed.stdout
    assert "o p50, x p99" in printed.stdout
    assert "answers a second" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize("port", ["http", "tcp"])
def test_a_running_server_is_loaded_by_its_address_and_keeps_nothing(server, tmp_path, port):
    address = "--address", server.link if port == "http" else f"{server.tcp}#token={server.token}"
    concepts, queries = server.call("GET", "/v1/concepts"), server.metric("flyrank_open_queries")
    before = server.metric("flyrank_requests_total", port=port, route="change_query", status="200")
    assert "200 live queries, opened at once, all settled" in load(
        "gateway", tmp_path, *address, "--live", 200
    )
    assert (
        server.metric("flyrank_requests_total", port=port, route="change_query", status="200")
        == before + 21
    )
    load("gateway", tmp_path, *address, "--work", "image", "--heavy")
    wait_for(lambda: server.metric("flyrank_open_queries") <= queries, "its queries to close")
    assert server.call("GET", "/v1/concepts") == concepts


def test_a_model_that_reads_no_text_is_loaded_with_items(photos, tmp_path):
    networks.write("resnet", model := tmp_path / "resnet")
    flyrank("index", collection := tmp_path / "collection", photos, "--model", model)
    load("gateway", collection, "--live", 2)
    for stage in ("gateway", "featurizer"):
        done = flyrank(f"load {stage}", collection, "--work", "text", check=False)
        assert (done.returncode, "no model that takes --work text" in done.stderr) == (2, True)


def test_rude_clients_harm_nobody(collection):
    done = flyrank("load gateway", collection, *BRIEF, "--rate", 100, "--rude", 0.5, "--json")
    assert [(step["failed"], step["offered"] < 80) for step in json.loads(done.stdout)] == [
        ({}, True)
    ] * 2
    assert "error" not in done.stderr


def test_the_rate_does_not_follow_the_replies_and_the_run_ends():
    class Stubborn:
        async def send(self, number):
            if number % 4 == 0:
                await asyncio.Event().wait()
            if number % 4 == 1:
                raise Busy("Later.")
            if number % 4 == 2:
                raise Unusable("No.")
            return True

        async def usage(self):
            return Usage()

    async def run():
        return [step async for step in climb(Stubborn(), Plan(400, 2, 9, 0.25, 0.3))]

    (step,) = asyncio.run(run())
    assert (step.sent, step.refused) == (100, 25)
    assert step.failed == {"No.": 25, "No answer came within 0.3 s.": 25}


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("ranker --address=http://127.0.0.1:1/#token=a", 2, "only for the gateway"),
        ("trainer --work=text", 2, "takes as --work item"),
        ("gateway --address=ftp://127.0.0.1/#token=a", 2, "must be tcp://"),
        ("gateway --address=tcp://127.0.0.1:{port}#token=a", 1, "cannot be reached"),
        ("gateway --plot=a.gif", 2, "must end in"),
        ("ranker", 2, "no collection"),
    ],
)
def test_bad_options_get_their_cause(tmp_path, options, code, cause):
    assert cause in refusal(f"load {options.format(port=free_port())}", tmp_path, code=code)
