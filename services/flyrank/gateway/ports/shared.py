"""What both ports do alike: limit their connections, and account for each request."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from types import TracebackType

from flyrank.gateway import metrics
from flyrank.gateway.routes.table import Route
from flyrank_protocol.errors import Busy, FlyrankError
from flyrank_protocol.limits import MAX_CONNECTIONS

CROWDED = Busy(f"{MAX_CONNECTIONS:,} connections are open, which is the limit.")
GONE = 499
LINGER_SECONDS = 1  # closing on unread data resets a connection, and the refusal may go unread

log = logging.getLogger(__name__)


async def accept(
    listener: socket.socket,
    port: str,
    protocol: Callable[[], asyncio.BaseProtocol],
    count: Callable[[], int],
    refusal: bytes,
    idle_seconds: float,
) -> asyncio.Server:
    """Past the limit of connections, each further one is sent `refusal` and closed."""
    # Connections inherit these. With the last ones, the system drops a peer that is gone, or
    # never reads.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        milliseconds = int(min(1000 * idle_seconds, 2**31 - 1))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    metrics.CONNECTIONS.labels(port).set_function(count)

    def admit() -> asyncio.BaseProtocol:
        if count() < MAX_CONNECTIONS:
            return protocol()
        metrics.REQUESTS.labels(port, "none", CROWDED.status).inc()
        return _Refusal(refusal)

    return await asyncio.get_running_loop().create_server(admit, sock=listener, backlog=1024)


class _Refusal(asyncio.Protocol):
    def __init__(self, words: bytes) -> None:
        self._words = words

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        transport.write(self._words)
        asyncio.get_running_loop().call_later(LINGER_SECONDS, transport.abort)


class Account:
    """Around one request. It counts it, and turns whatever ends it into `error`."""

    def __init__(self, port: str) -> None:
        self.route: Route | None = None
        self.error: FlyrankError | None = None
        self._port, self._started = port, time.perf_counter()

    def __enter__(self) -> Account:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        name = self.route.handler.__name__ if self.route else "none"
        if isinstance(error, FlyrankError):
            self.error = error.bare()
        elif isinstance(error, Exception) and not isinstance(error, ConnectionError | TimeoutError):
            log.error("failed to answer %s", name, exc_info=error)
            self.error = FlyrankError("The server met a bug, which its log describes.")
        if self.error or error:
            status = self.error.status if self.error else GONE
        elif self.route:
            status = self.route.status
            metrics.REQUEST_SECONDS.labels(name).observe(time.perf_counter() - self._started)
        else:  # a connection that ended well, whose requests have their own accounts
            return False
        metrics.REQUESTS.labels(self._port, name, status).inc()
        return isinstance(error, Exception)
