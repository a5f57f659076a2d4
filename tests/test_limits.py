import asyncio
import gzip
import json
import resource
import shutil
import struct
import time
import zlib
from contextlib import ExitStack, suppress

import msgpack
import pytest

from flyrank.gateway.dispatch.lanes import Lane
from flyrank_protocol import limits
from flyrank_protocol.client import connect as connect_client
from flyrank_protocol.errors import Busy
from support.pipeline import frozen, serve, upload, wait_for
from support.wire import Wire, connect


@pytest.fixture(scope="module")
def own(indexed, tmp_path_factory):
    collection = shutil.copytree(indexed, tmp_path_factory.mktemp("limited") / "collection")
    with serve(collection) as server:
        server.wait_until_indexed()
        processes = server.processes()
        yield server
        assert server.processes() == processes


def peak_megabytes(server):
    with open(f"/proc/{server.processes()['gateway'].pid}/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) // 1024


def head(server, length, path="/v1/search"):
    lines = f"POST {path} HTTP/1.1", "Host: a", f"Authorization: Bearer {server.token}"
    return "\r\n".join(
        [*lines, f"Content-Length: {length}", "Expect: 100-continue", "", ""]
    ).encode()


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(own):
    with connect(own.url) as raw:
        raw.sendall(head(own, limits.MAX_BODY_BYTES + 1))
        assert raw.recv(1000).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("path", "make", "status", "cause"),
    [
        ("search", lambda: b" " * 2**29, 413, "256 MB"),
        ("search", lambda: b'{"positives":[{"vector":[' + b"1," * 2**26, 413, "16,000,000 values"),
        ("search", lambda: b'{"positives":[' + b'{"item":1},' * 2**23, 413, "100,000 objects"),
        ("search", lambda: b'{"filter":' + b"[" * 2**24, 400, "Expected `object | null`"),
        ("labels", lambda: b"item,label\n" + b"1\n" * 2**26, 413, "16,000,000 values"),
    ],
    ids=["bytes", "values", "objects", "nesting", "lines"],
)
def test_a_small_upload_cannot_unfold_into_much_memory(own, path, make, status, cause):
    headers = {"Authorization": f"Bearer {own.token}", "Content-Encoding": "gzip"}
    reply = own.request("POST", f"/v1/{path}", gzip.compress(make(), 1), headers)
    assert (reply.status, cause in reply.json()["error"]["message"]) == (status, True), reply.body
    assert peak_megabytes(own) < 700


@pytest.mark.parametrize(
    ("start", "part", "status", "cause"),
    [
        (b"\xc6\xff\xff\xff\xff", bytes(2**20), 413, "256 MB"),
        (b"\xdc\x40\x00", (b"\xdc\x40\x00" + bytes(2**14)) * 64, 413, "16,000,000 values"),
        (b"\xdd\xff\xff\xff\xff", b"\0", 400, "exceeds max_array_len"),
        (b"", b"\x91" * 2000, 400, "nested"),
    ],
    ids=["bytes", "values", "length", "nesting"],
)
def test_an_endless_message_is_cut_off(own, start, part, status, cause):
    with Wire(own) as wire:
        with suppress(ConnectionError):
            wire.socket.sendall(start)
            for _ in range(258):
                wire.socket.sendall(part)
        reply = next(wire.replies)
    assert (reply["status"], cause in reply["error"]["message"]) == (status, True), reply
    assert peak_megabytes(own) < 700
    wait_for(lambda: not own.metric("flyrank_held_bytes"), "its memory to be freed")


def test_large_bodies_together_are_limited_and_clicks_go_on(own):
    with ExitStack() as stack, own.live(text="red", keep=False) as (path, _):
        for _ in range(limits.MAX_HELD_BYTES // limits.MAX_BODY_BYTES):
            (raw := stack.enter_context(connect(own.url))).sendall(
                head(own, limits.MAX_BODY_BYTES - 100)
            )
            assert raw.recv(1000).startswith(b"HTTP/1.1 100")
        reply = own.request("POST", "/v1/search", {"text": "red " * 10_000})
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert own.call("PATCH", path, {"tick": [{"item": 1}]})["revision"] == 2
    wait_for(lambda: not own.metric("flyrank_held_bytes"), "the room to be freed")


def test_uploads_are_let_go_as_soon_as_they_are_answered_or_refused(own, request):
    large = upload(bytes(20 * 2**20))
    before = own.metric("flyrank_memory_bytes", process="gateway")
    for _ in range(8):
        request.addfinalizer((idle := Wire(own)).__exit__)
        assert idle.ask("POST", "/v1/search", {"positives": [large]})["status"] == 422
        assert own.search(text="red", positives=[large])["examples"]["failed"]
        assert own.request("POST", "/v1/search", {"positives": [large]}).status == 422
        assert own.request("POST", "/v1/search", {"positives": [large], "k": 0}).status == 400
        with own.live(text="red", keep=False) as (path, _):
            assert own.request("PATCH", path, {"tick": [large, {"key": "none"}]}).status == 404
    assert own.metric("flyrank_memory_bytes", process="gateway") < before + 130 * 2**20


def test_a_picture_of_too_many_pixels_fails_alone(own):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0))
    bomb = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6)))
    (failed,) = own.search(text="red", positives=[upload(bomb)])["examples"]["failed"]
    assert "limit of 1,000 megapixels" in failed["reason"]


def test_open_queries_and_requests_on_a_connection_are_limited(own):
    query = {"positives": [{"item": 1}], "k": 1, "keep": False}
    with Wire(own) as wire, Wire(own) as other:
        paths = []
        while len(paths) < limits.MAX_OPEN_QUERIES:
            paths.append(f"/v1/queries/{wire.ask('POST', '/v1/queries', query)['body']['query']}")
            wire.ask("GET", f"{paths[-1]}/results?limit=1")
        reply = wire.ask("POST", "/v1/search", query)
        assert (reply["status"], reply["retry_after"]) == (429, 1)
        assert "2,000 queries are open" in reply["error"]["message"]
        for path in paths[: limits.MAX_REQUESTS_AT_ONCE + 1]:
            last = other.start("GET", f"{path}/events")
        assert next(each for each in other.replies if each["status"] == 429)["id"] == last
        for path in paths:
            wire.ask("DELETE", path)
    assert own.search(**query)["settled"]


@pytest.mark.parametrize("port", ["http", "tcp"])
def test_connections_are_limited(own, port):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1], most)
    )
    address = own.url if port == "http" else own.tcp

    def count():
        if port == "tcp":
            return own.metric("flyrank_connections", port=port)
        with Wire(own) as wire:
            text = wire.ask("GET", "/metrics")["body"].decode()
        return float(text.partition('flyrank_connections{port="http"} ')[2].split()[0])

    wait_for(lambda: count() == 0, "earlier ones to go")
    with ExitStack() as stack:
        for number in range(1, limits.MAX_CONNECTIONS + 1):
            raw = stack.enter_context(connect(address))
            raw.sendall(msgpack.packb({"token": own.token}) * (port == "tcp"))
            if not number % 512:
                wait_for(lambda number=number: count() == number, "them to be accepted")
        if port == "http":
            reply = own.request("GET", "/v1/status")
            assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
            assert "4,096 connections" in reply.json()["error"]["message"]
        else:
            with Wire(own) as wire:
                assert next(wire.replies).items() >= {"status": 429, "retry_after": 1}.items()
    wait_for(lambda: count() == 0, "them to go")
    assert own.search(text="red")["settled"]


def test_clients_that_stall_or_never_read_are_dropped_with_all_they_hold(collection):
    body = json.dumps({"positives": [{"item": 1}]}).encode()
    request = {"method": "POST", "path": "/v1/search", "body": {"positives": [{"item": 1}]}}
    with serve(collection, "--idle-seconds", 1) as server, ExitStack() as stack:
        hello = msgpack.packb({"token": server.token})
        server.search(text="red")
        handles = (gateway := server.processes()["gateway"]).num_fds()
        for address, data in [
            (server.url, b""),
            (server.url, head(server, 100)[:30]),
            (server.url, head(server, 100) + b"{"),
            (server.url, (head(server, len(body)) + body) * 600),
            (server.tcp, b""),
            (server.tcp, hello + b"\x84\xa2id"),
            (server.tcp, hello + b"".join(msgpack.packb(request | {"id": n}) for n in range(600))),
        ]:
            stack.enter_context(connect(address)).sendall(data)
        server.call("POST", "/v1/queries", {"text": "red"})
        wait_for(lambda: gateway.num_fds() > handles + 3, "them to be accepted")
        wait_for(lambda: gateway.num_fds() <= handles, "them to be dropped")
        wait_for(lambda: not server.metric("flyrank_open_queries"), "their queries to close")
        assert server.metric("flyrank_held_bytes") == 0


def test_a_burst_is_queued_and_a_standing_queue_is_refused(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(
        "flyrank.gateway.dispatch.lanes.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )

    async def offer(lane, job):
        with suppress(Busy):
            lane.admit()
            lane.add(job, str(job))
            return True
        return False

    async def check():
        lane, waiting, taken = Lane("test"), [], []
        for job in range(2000):  # two come for each that is answered, in 10 ms
            taken.append(await offer(lane, job))
            await asyncio.sleep(0)
            waiting += [job] * taken[-1]
            if job % 2:
                now[0] += 0.01
                lane.remove(waiting.pop(0), answered=True)
        assert all(taken[:200])
        assert (sum(taken[1000:]), len(waiting) <= 11) == (pytest.approx(500, abs=2), True)

    asyncio.run(check())


def test_an_overloaded_server_refuses_new_queries_but_not_clicks_and_the_client_waits(collection):
    query = {"positives": [{"item": 1}], "keep": False}
    with serve(collection) as server, Wire(server) as wire, server.live(**query) as (path, _):
        server.search(**query)
        with frozen(server.supervisor()), frozen(server.worker("ranker")):
            while (reply := wire.ask("POST", "/v1/queries", query))["status"] == 201:
                time.sleep(0.002)
            assert "more queries than it can answer" in reply["error"]["message"]
            assert server.request("POST", "/v1/search", query).headers["Retry-After"] == "1"
            assert server.request("PATCH", path, {"tick": [{"item": 2}]}).status == 200
            with pytest.raises(Busy):
                connect_client(collection, patience=0).search(like=1)
        assert connect_client(collection).search(like=1).settled
        wait_for(lambda: not server.metric("flyrank_unsettled_queries"), "all to settle")
        assert server.metric("flyrank_failed_queries_total") == 0
