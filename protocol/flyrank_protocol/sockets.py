"""The bus: each process binds a PULL inbox under its own name, and two of them also publish."""

import logging
import socket as inet
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import zmq
from msgspec import DecodeError

from flyrank_protocol.errors import BadInput, Unavailable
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
        except (DecodeError, ValueError, RecursionError) as error:
            log.warning("ignored a malformed message: %s", error)


class Network(NamedTuple):
    """Where each process listens, when they share no folder. One that publishes takes two ports."""

    addresses: Mapping[str, tuple[str, int]]
    secret: bytes  # a CURVE key, which they all have

    def callback(self, _domain: str, key: bytes) -> bool:
        """For ZeroMQ's authenticator. Without one, CURVE encrypts but lets any client in."""
        return key == zmq.curve_public(self.secret)

    def secure(self, socket: Socket, name: str, *, bind: bool) -> str:
        """Returns the address for a socket of that name."""
        process, _, publishes = name.partition(".")
        if process not in self.addresses:
            raise BadInput(f"No --peer gives the address of the {process}.")
        host, port = self.addresses[process]
        socket.curve_secretkey, socket.curve_publickey = self.secret, zmq.curve_public(self.secret)
        if bind:
            socket.curve_server, host = True, inet.gethostbyname(host)
        else:
            socket.curve_serverkey = zmq.curve_public(self.secret)
        # A host that vanishes closes no connection.
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = socket.tcp_keepalive_cnt = 3
        socket.tcp_maxrt, socket.reconnect_ivl_max = 30_000, 500
        return f"tcp://{host}:{port + bool(publishes)}"


class Bus:
    """One process's sockets: over `ipc://` in a private folder, or over TCP with CURVE."""

    def __init__(self, place: Path | Network, name: str) -> None:
        self._place = place
        self._context: Context = zmq.Context()
        if isinstance(place, Network):
            from zmq.auth.thread import ThreadAuthenticator

            self._guard = ThreadAuthenticator(self._context)
            self._guard.start()
            self._guard.configure_curve_callback(credentials_provider=place)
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
        if isinstance(self._place, Network):
            self._guard.stop()
        self._context.destroy()

    def _open(self, kind: int, name: str, *, bind: bool) -> Socket:
        socket = self._context.socket(kind)
        socket.linger = 0
        socket.reconnect_ivl = 20
        socket.hwm = 4096  # above what the gateway ever has in flight
        try:
            if isinstance(self._place, Network):
                address = self._place.secure(socket, name, bind=bind)
            else:
                address = f"ipc://{self._place / name}"
            (socket.bind if bind else socket.connect)(address)
        except (zmq.ZMQError, OSError) as error:
            raise Unavailable(f"The bus cannot open the socket of the {name} ({error}).") from error
        return socket
