import json
import os
import subprocess
import sys

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.pipeline import code_in, upload, wait_for
from support.wire import Wire, connect


def test_the_manuals_client_is_fifteen_lines_and_works(server):
    script = code_in("docs/clients.md", "python", "import json, socket")
    assert len([line for line in script.splitlines() if line]) <= 15
    command = [sys.executable, "-c", script, server.collection, "tram", "snow"]
    printed = subprocess.check_output(command, text=True, env=os.environ).splitlines()
    best = {text: server.search(text=text)["results"][0]["path"] for text in ("tram", "snow")}
    assert sorted(printed) == sorted(f"{text} {path}" for text, path in best.items())


def test_every_route_answers_as_over_http(server):
    def without_times(reply):
        return {n: v for n, v in reply.items() if n not in ("seconds", "query", "indexing")}

    with Wire(server) as wire:
        opened = wire.ask(
            "POST", "/v1/queries", {"text": "red", "positives": [{"item": 3}], "fold": True}
        )
        query = f"/v1/queries/{opened['body']['query']}"
        wire.ask("POST", f"{query}/save", {"name": "by wire/ü"})
        names = {
            "query": opened["body"]["query"],
            "item": 3,
            "concept": "by%20wire%2F%C3%BC",
            "key": "k",
        }
        paths = server.request("GET", "/openapi.json").json()["paths"]
        readable = [path.format(**names) for path, methods in paths.items() if "get" in methods]
        readable += [f"{query}/results?offset=5&limit=7", f"{query}/results?limit=0", "/nowhere"]
        for path in sorted(set(readable) - {f"{query}/events", "/metrics"}):
            ours, theirs = wire.ask("GET", path), server.request("GET", path)
            assert ours["status"] == theirs.status, path
            if theirs.headers["Content-Type"] == "application/json":
                body = ours.get("body") or {"error": ours["error"]}
                assert without_times(json.loads(json.dumps(body))) == without_times(theirs.json())
            else:
                assert ours["body"] == theirs.body, path
        assert (
            wire.ask("PUT", "/v1/search")["status"]
            == server.request("PUT", "/v1/search").status
            == 405
        )
        assert wire.ask("POST", "/v1/labels", "item,label\n3,yes")["body"]["positives"] == [
            {"item": 3}
        ]
        assert len(wire.ask("POST", f"{query}/questions")["body"]["results"]) == 10
        assert wire.ask("DELETE", query)["status"] == 204
        assert wire.ask("DELETE", f"/v1/concepts/{names['concept']}")["status"] == 204


def test_queries_share_a_connection_and_none_waits_for_another(server, commons, photos):
    commons.held_from = 0
    photo = photos / "blue-011.jpg"
    with Wire(server) as wire:
        slow = wire.start("POST", "/v1/search", {"positives": [{"url": commons.image_url(0)}]})
        quick = wire.ask("POST", "/v1/search", {"positives": [{"image": photo.read_bytes()}]})
        assert quick["body"]["results"] == server.search(positives=[upload(photo)])["results"]
        wire.send(id=slow, path="/v1/status")
        assert "still being answered" in next(wire.replies)["error"]["message"]

        opened = wire.ask("POST", "/v1/queries", {"text": "red", "keep": False})
        path = f"/v1/queries/{opened['body']['query']}"
        events = wire.start("GET", f"{path}/events")
        wire.start("PATCH", path, {"tick": [{"item": 2}]})
        of_stream = (reply["body"] for reply in wire.replies if reply["id"] == events)
        ranking = next(each for each in of_stream if each["revision"] == 2 and each["settled"])
        assert ranking["results"] == server.search(text="red", positives=[{"item": 2}])["results"]
        wire.send(id=events, cancel=True)
        assert next(wire.replies) == {"id": events, "status": 499}
        wire.ask("DELETE", path)
        commons.gate.set()
        assert next(wire.replies).items() >= {"id": slow, "status": 200}.items()


def test_each_request_is_counted_once_and_a_connection_is_not(server):
    def count(name, **labels):
        return server.metric(f"flyrank_{name}", port="tcp", **labels)

    wait_for(lambda: not count("connections"), "earlier connections' end")
    before = count("requests_total"), count("requests_total", status="404")
    with Wire(server) as wire:
        for path in ("/v1/status", "/v1/status", "/v1/items/999999"):
            wire.ask("GET", path)
    wait_for(lambda: not count("connections"), "its end")
    assert count("requests_total") - before[0] == 3
    assert count("requests_total", status="404") - before[1] == 1


def test_a_client_that_hangs_up_takes_its_searches_along(server, commons):
    commons.held_from, before = 0, server.metric("flyrank_open_queries")
    with Wire(server) as wire:
        wire.start("POST", "/v1/search", {"positives": [{"url": commons.image_url(0)}]})
        wait_for(lambda: commons.requests, "the download")
    wait_for(lambda: server.metric("flyrank_open_queries") == before, "its end")


@pytest.mark.parametrize(
    "first",
    [
        msgpack.packb({"token": "wrong"}),
        msgpack.packb({"token": "x" * 100_000}),
        msgpack.packb({"id": 1, "path": "/v1/status"}),
        b"POST /v1/search HTTP/1.1\r\n\r\n",
    ],
    ids=["wrong", "huge", "none", "http"],
)
def test_nothing_is_answered_without_the_token(server, first):
    with Wire(server, greet=False) as wire:
        wire.socket.sendall(first + msgpack.packb({"id": 1, "path": "/v1/status"}))
        (reply,) = wire.replies
    assert (reply["id"], reply["status"]) == (None, 401)


@pytest.mark.parametrize(
    "body",
    [
        {"positives": [{"vector": [float("nan")] * 128}]},
        {"positives": [{"item": 1, "crop": [0, 0, float("nan"), 1]}]},
        {"text": "red", "budget": float("nan")},
        {"text": "red", "cutoff": float("inf")},
        {"text": "red", "filter": {"where": [{"column": "a", "op": "<", "value": float("nan")}]}},
        {"text": msgpack.ExtType(1, b"red")},
    ],
)
def test_what_json_cannot_say_is_refused(server, body):
    with Wire(server) as wire:
        assert wire.ask("POST", "/v1/search", body)["status"] == 400


@given(st.lists(st.integers(1, 60), min_size=1, max_size=30))
def test_messages_may_be_split_anywhere(server, sizes):
    requests = [{"id": n, "path": f"/v1/items/{n}"} for n in range(1, 6)]
    data = b"".join(map(msgpack.packb, [{"token": server.token}, *requests]))
    with Wire(server, greet=False) as wire:
        for size in sizes:
            wire.socket.sendall(data[:size])
            data = data[size:]
            server.request("GET", "/healthz")  # so that the gateway has read this part alone
        wire.socket.sendall(data)
        replies = [next(wire.replies) for _ in requests]
    assert sorted((each["id"], each["body"]["item"]) for each in replies) == [
        (n, n) for n in range(1, 6)
    ]


# No example has a url, and no text a colon, so that nothing here can name a host.
_FIELDS = "text k budget positives item image vector crop filter since where concept fold".split()
_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=8)
    | st.binary(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(_FIELDS), inner, max_size=3)
    ),
)
_REQUESTS = st.fixed_dictionaries(
    {
        "id": st.integers(0, 3) | _VALUES,
        "method": st.sampled_from(["POST", "GET"]),
        "path": st.sampled_from(
            ["/v1/search", "/v1/labels", "/v1/concepts", "/v1/folders?under=%ff%00"]
        )
        | st.text(),
        "body": _VALUES,
    }
).map(msgpack.packb)
_DAMAGED = st.builds(
    lambda data, place, noise: data[: place % len(data)] + noise + data[place % len(data) + 1 :],
    _REQUESTS,
    st.integers(0, 200),
    st.binary(max_size=5),
)


@settings(max_examples=300)
@given(
    st.lists(_REQUESTS | _DAMAGED | st.binary(max_size=30), min_size=1, max_size=5), st.booleans()
)
def test_no_stream_of_bytes_ends_the_gateway_or_meets_a_bug(server, parts, greet):
    before = server.processes()
    with Wire(server, greet=greet) as wire:
        wire.socket.sendall(b"".join(parts))
        assert server.request("GET", "/healthz").status == 200
        wire.socket.shutdown(1)
        assert all(reply["status"] < 500 for reply in wire.replies)
    assert server.processes() == before
    assert "Traceback" not in server.log()


def test_a_malformed_http_request_is_refused_and_not_logged(server):
    with connect(server.url) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {server.token}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    assert "Authorization" not in server.log()
