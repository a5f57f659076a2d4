"""The bus: each process binds a PULL inbox under its own name, and two kinds also publish."""

import logging
import socket as inet
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import zmq
from msgspec import DecodeError

from flyrank_protocol.errors import BadInput, Unavailable
from flyrank_protocol.messages import Message, decode, encode
from flyrank_protocol.roles import publishes, role_of

Socket = zmq.Socket[bytes]
Context = zmq.Context[Socket]
Ports = dict[str, tuple[int, int]]  # of a relay, by socket: for the others, and for its owner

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


def new_socket(context: Context, kind: int) -> Socket:
    socket = context.socket(kind)
    socket.linger, socket.reconnect_ivl = 0, 20
    socket.hwm = 4096  # above what the gateway ever has in flight
    return socket


def encrypt(socket: Socket, secret: bytes, *, server: bool) -> None:
    """With the CURVE key that all processes have."""
    socket.curve_secretkey, socket.curve_publickey = secret, zmq.curve_public(secret)
    if server:
        socket.curve_server = True
    else:
        socket.curve_serverkey = zmq.curve_public(secret)
    # A host that vanishes closes no connection.
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = socket.tcp_keepalive_cnt = 3
    socket.tcp_maxrt, socket.reconnect_ivl_max = 30_000, 500


def guard(context: Context, secret: bytes) -> Any:
    """An authenticator, to be stopped later. Without one, CURVE encrypts but lets any client in."""
    from zmq.auth.thread import ThreadAuthenticator

    (authenticator := ThreadAuthenticator(context)).start()
    provider = SimpleNamespace(callback=lambda _domain, key: key == zmq.curve_public(secret))
    authenticator.configure_curve_callback(credentials_provider=provider)
    return authenticator


class Network(NamedTuple):
    """Where each process listens, when they share no folder. One that publishes takes two ports."""

    addresses: Mapping[str, tuple[str, int]]
    secret: bytes

    def attach(self, socket: Socket, name: str, *, own: bool) -> None:
        process, _, suffix = name.partition(".")
        if process not in self.addresses:
            raise BadInput(f"No --peer gives the address of the {process}.")
        host, port = self.addresses[process]
        encrypt(socket, self.secret, server=own)
        if own:
            socket.bind(f"tcp://{inet.gethostbyname(host)}:{port + bool(suffix)}")
        else:
            socket.connect(f"tcp://{host}:{port + bool(suffix)}")


class Relayed(NamedTuple):
    """No process listens: each connects to a relay."""

    host: str
    ports: Ports
    secret: bytes

    def attach(self, socket: Socket, name: str, *, own: bool) -> None:
        encrypt(socket, self.secret, server=False)
        socket.connect(f"tcp://{self.host}:{self.ports[name][own]}")


class Bus:
    """One process's sockets: over `ipc://` in a private folder, or over TCP with CURVE."""

    def __init__(
        self, place: Path | Network | Relayed, name: str, rankers: Sequence[str] = ("ranker",)
    ) -> None:
        self._place = place
        self._context: Context = zmq.Context()
        self._guard = guard(self._context, place.secret) if isinstance(place, Network) else None
        self._outboxes: dict[str, Socket] = {}
        self.inboxes = [self._open(zmq.PULL, [name], own=True)]
        if followed := {"gateway": rankers, "ranker": ["trainer"]}.get(role_of(name)):
            subscriber = self._open(zmq.SUB, [f"{each}.pub" for each in followed], own=False)
            subscriber.subscribe(b"")
            self.inboxes.append(subscriber)
        self._publisher = (
            self._open(zmq.XPUB, [f"{name}.pub"], own=True) if publishes(name) else None
        )

    def connect(self, peer: str) -> Socket:
        if peer not in self._outboxes:
            self._outboxes[peer] = self._open(zmq.PUSH, [peer], own=False)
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
        if self._guard:
            self._guard.stop()
        self._context.destroy()

    def _open(self, kind: int, names: Sequence[str], *, own: bool) -> Socket:
        socket = new_socket(self._context, kind)
        for name in names:
            try:
                if isinstance(self._place, Path):
                    (socket.bind if own else socket.connect)(f"ipc://{self._place / name}")
                else:
                    self._place.attach(socket, name, own=own)
            except (zmq.ZMQError, OSError) as error:
                raise Unavailable(
                    f"The bus cannot open the socket of the {name} ({error})."
                ) from error
        return socket
