"""The bus: each process binds a PULL inbox under its own name, and two of them also publish."""

import logging
from collections.abc import Iterator
from pathlib import Path

import zmq
from msgspec import DecodeError

from flyrank_protocol.messages import Message, decode, encode

Socket = zmq.Socket[bytes]
Context = zmq.Context[Socket]

PUBLISHER_OF = {"ranker": "trainer", "gateway": "ranker"}

log = logging.getLogger(__name__)


def drain(socket: Socket) -> Iterator[Message]:
    """Every message that waits. ZeroMQ signals only the first of several, so read to the end."""
    while True:
        try:
            yield decode(socket.recv(zmq.NOBLOCK))
        except zmq.Again:
            return
        except DecodeError as error:
            log.warning("ignored a malformed message: %s", error)


class Bus:
    """One process's sockets, over `ipc://` in a private folder."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._context: Context = zmq.Context()
        self._outboxes: dict[str, Socket] = {}
        self._publisher: Socket | None = None
        self.inboxes = [self._open(zmq.PULL, name, bind=True)]
        if name in PUBLISHER_OF:
            subscriber = self._open(zmq.SUB, f"{PUBLISHER_OF[name]}.pub", bind=False)
            subscriber.subscribe(b"")
            self.inboxes.append(subscriber)
        if name in PUBLISHER_OF.values():
            self._publisher = self._open(zmq.XPUB, f"{name}.pub", bind=True)

    def connect(self, peer: str) -> Socket:
        if peer not in self._outboxes:
            self._outboxes[peer] = self._open(zmq.PUSH, peer, bind=False)
        return self._outboxes[peer]

    def push(self, peer: str, message: Message) -> None:
        """Never blocks: the gateway asks again for whatever goes missing."""
        try:
            self.connect(peer).send(encode(message), zmq.NOBLOCK)
        except zmq.Again:
            log.debug("dropped a message for the %s, which is not reading", peer)

    def publish(self, message: Message) -> None:
        assert self._publisher
        self._publisher.send(encode(message))

    def wait_for_subscriber(self) -> None:
        """Until a subscription has arrived, whatever is published is thrown away."""
        if self._publisher:
            self._publisher.recv()

    def close(self) -> None:
        self._context.destroy()

    def _open(self, kind: int, name: str, *, bind: bool) -> Socket:
        socket = self._context.socket(kind)
        socket.linger = 0
        socket.reconnect_ivl = 20
        socket.hwm = 4096  # above what the gateway ever has in flight
        (socket.bind if bind else socket.connect)(f"ipc://{self._folder / name}")
        return socket
