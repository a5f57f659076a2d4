"""A fixed place for the bus, for processes that may come back on any machine."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import zmq

from flyrank_protocol.errors import Unavailable
from flyrank_protocol.roles import publishes
from flyrank_protocol.sockets import Context, Ports, Socket, encrypt, guard, new_socket


@contextmanager
def relay(host: str, names: Sequence[str], secret: bytes) -> Iterator[Ports]:
    """Passes messages on until the block ends. ZeroMQ does that by itself, outside Python."""
    context: Context = zmq.Context()
    authenticator, ports = guard(context, secret), {}

    def listen(kind: int) -> tuple[Socket, int]:
        encrypt(socket := new_socket(context, kind), secret, server=True)
        # Or a machine that has vanished would go on getting its share of the messages.
        socket.heartbeat_ivl, socket.heartbeat_timeout = 1000 * (kind == zmq.PUSH), 3000
        try:
            socket.bind(f"tcp://{host}:*")
        except zmq.ZMQError as error:
            socket.close()
            raise Unavailable(f"The bus cannot listen on {host} ({error}).") from error
        return socket, int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def pass_on(one: Socket, other: Socket) -> None:
        with one, other, suppress(zmq.ContextTerminated):
            zmq.proxy(one, other)

    kinds = dict.fromkeys(names, (zmq.PULL, zmq.PUSH))
    kinds |= {f"{name}.pub": (zmq.XPUB, zmq.XSUB) for name in names if publishes(name)}
    try:
        for name, pair in kinds.items():
            (for_others, their_port), (for_owner, its_port) = map(listen, pair)
            ports[name] = their_port, its_port
            threading.Thread(target=pass_on, args=(for_others, for_owner), daemon=True).start()
        yield ports
    finally:
        authenticator.stop()
        context.term()
