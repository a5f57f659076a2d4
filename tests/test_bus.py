import shutil
from contextlib import closing
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from zmq.utils.monitor import recv_monitor_message

from flyrank.core.arrays import unit
from flyrank.core.runtime.turns import Turns
from flyrank_protocol import messages
from flyrank_protocol.sockets import Bus, Network
from support.pipeline import free_port, serve, upload

INBOXES = "gateway", "fetcher-1", "featurizer", "trainer", "ranker", "indexer"
_VECTOR = unit(np.arange(1, 129)).tobytes()
_FRAME = {"path": b"/no/such/file"}
_SOUND = [
    {"type": "Download", "url": "no address"},
    {"type": "Decode", "image": b"bytes", "crop": [0, 0, 1, 1]},
    {"type": "Decode", "image": _FRAME},
    {"type": "MakePicture", "frame": _FRAME, "side": 100},
    {"type": "MakeClip", "frame": _FRAME, "milliseconds": 100},
    {"type": "EmbedPixels", "pixels": bytes(32 * 32 * 3)},
    {"type": "EmbedText", "text": "red"},
    {"type": "Train", "text": _VECTOR, "positives": _VECTOR, "negatives": b"", "outside": [0]}
    | {"excluded": b"", "limit": 5, "unwanted": b"", "within": None},
    {"type": "Select", "weights": _VECTOR, "bias": 0, "excluded": b"", "limit": 5}
    | {"within": None, "least": None, "sample": 0},
    {"type": "Embedded", "vector": _VECTOR, "seconds": {"unheard of": 1}},
    {"type": "Downloaded", "job": 1, "size": 1, "retry_after": None},
    {"type": "Cancel", "job": 1, "query": ""},
    {"type": "GiveWay", "busy": False},
    {"type": "Heartbeat", "worker": "stranger", "instance": "a", "pid": 1, "device": "cpu"},
]
_ODD_VECTORS = [
    np.full(128, each, np.float32).tobytes() for each in (0, np.nan, np.inf, 1e30, 1e-30)
]
_ODD = st.one_of(
    st.sampled_from([None, -1, 0, 2**31, 2**62, 2**64 - 1, [], [7], [0, 0], [0, 0, 0, 0], {}]),
    st.sampled_from([*_ODD_VECTORS, _VECTOR * 2, b"\xff" * 8, {"path": b"a\0b", "start": 0}]),
    st.floats(),
    st.binary(max_size=9),
    st.text("ab \0[", max_size=4),  # none can name a host
)


@st.composite
def _twisted(draw):
    message = draw(st.sampled_from(_SOUND))
    changes = st.dictionaries(st.sampled_from(sorted(message.keys() - {"type"})), _ODD, max_size=2)
    return msgpack.packb(message | draw(changes) | {"job": draw(st.integers(0, 2**40))})


@pytest.fixture(scope="module")
def exposed(indexed, tmp_path_factory):
    """A server of its own, and a socket into each of its processes."""
    collection = shutil.copytree(indexed, tmp_path_factory.mktemp("exposed") / "collection")
    with serve(collection, "--fetchers", 1) as server, zmq.Context() as context:
        folder = Path(server.worker("ranker").environ()["FLYRANK_BUS"])
        sockets = [context.socket(zmq.PUSH) for _ in INBOXES]
        for socket, name in zip(sockets, INBOXES, strict=True):
            socket.connect(f"ipc://{folder / name}")
        yield server, sockets, server.processes()
        context.destroy(linger=0)


@settings(max_examples=150)
@given(
    st.lists(_twisted(), min_size=4, max_size=10),
    st.integers(0, 60),
    st.binary(max_size=20) | st.just(b"\x81\xa1a" + b"\x91" * 100_000),
)
def test_no_message_on_the_bus_ends_a_process(exposed, photos, twisted, cut, noise):
    server, sockets, processes = exposed
    for socket in sockets:
        for message in (*twisted, noise, twisted[0][:cut] + noise):
            socket.send(message)
        socket.send_multipart([twisted[0][:cut], twisted[0][cut:]])
    ranking = server.search(text="red", positives=[upload(photos / "red-003.jpg")])
    assert ranking["examples"]["used"] == 1
    assert server.processes() == processes, server.log()[-3000:]
    assert "Traceback" not in server.log()


@pytest.mark.parametrize("stranger", ["no key", "another key"])
def test_over_tcp_only_those_with_the_key_are_heard(stranger):
    addresses = {name: ("127.0.0.1", free_port()) for name in ("featurizer", "fetcher-1")}
    public, secret = zmq.curve_keypair()
    network = Network(addresses, secret)
    with (
        closing(Bus(network, "featurizer")) as ours,
        closing(Bus(network, "fetcher-1")) as friend,
        zmq.Context() as context,
        context.socket(zmq.PUSH) as outsider,
        outsider.get_monitor_socket() as events,
    ):
        outsider.linger = 0
        if stranger == "another key":
            outsider.curve_publickey, outsider.curve_secretkey = zmq.curve_keypair()
            outsider.curve_serverkey = public
        outsider.connect(f"tcp://127.0.0.1:{addresses['featurizer'][1]}")
        outsider.send(messages.encode(messages.EmbedText("outsider")))
        while (event := recv_monitor_message(events)["event"]) != zmq.EVENT_DISCONNECTED:
            assert event != zmq.EVENT_HANDSHAKE_SUCCEEDED
        outsider.disable_monitor()
        friend.push("featurizer", messages.EmbedText("friend"))
        assert messages.decode(ours.inboxes[0].recv()).text == "friend"


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=40))
def test_queries_take_turns_and_keep_their_own_order(queries):
    turns = Turns("wait")
    for job, query in enumerate(queries):
        turns.add(messages.EmbedText("", job=job, query=query))
    taken = [turns.take(lambda waiting: waiting[:1], 0)[0] for _ in queries]
    places = [queries[: each.job].count(each.query) for each in taken]
    assert places == sorted(places)
    assert sorted(each.job for each in taken) == list(range(len(queries)))
