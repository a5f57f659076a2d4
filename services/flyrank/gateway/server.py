"""The gateway process."""

import asyncio
import fcntl
import gc
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec

from flyrank.core import files
from flyrank.core.concepts.store import Store
from flyrank.core.runtime import capacity
from flyrank.core.runtime.settings import Settings
from flyrank.gateway import providers
from flyrank.gateway.access import Access
from flyrank.gateway.backend import Backend
from flyrank.gateway.dispatch.permits import Hosts
from flyrank.gateway.dispatch.workers import Workers
from flyrank.gateway.items.filters import Filters
from flyrank.gateway.items.library import Library
from flyrank.gateway.items.pictures import Pictures
from flyrank.gateway.ports.http import HttpPort
from flyrank.gateway.ports.tcp import TcpPort
from flyrank.gateway.queries.examples import Examples
from flyrank.gateway.queries.finding import Finder
from flyrank.gateway.queries.keeping import Concepts
from flyrank.gateway.queries.registry import Queries
from flyrank.gateway.room import Room
from flyrank.gateway.routes.answers import AnswerRoutes
from flyrank.gateway.routes.concepts import ConceptRoutes
from flyrank.gateway.routes.health import HealthRoutes
from flyrank.gateway.routes.items import ItemRoutes
from flyrank.gateway.routes.queries import QueryRoutes
from flyrank.gateway.routes.table import Route
from flyrank_protocol.api import Announcement
from flyrank_protocol.servers import ANNOUNCEMENT
from flyrank_protocol.sockets import Bus

_TEND_SECONDS = 0.5


class Listeners(NamedTuple):
    http: socket.socket
    tcp: socket.socket


async def serve(
    settings: Settings, bus: Bus, listeners: Listeners, home: Path, pulse: Callable[[], None]
) -> None:
    """Answer until SIGTERM. `home` is the folder for the token and the announcement."""
    capacity.allow_open_files()
    access = Access(home)
    async with AsyncExitStack() as stack:
        session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        backend = _backend(settings, access, bus, await stack.enter_async_context(session))
        # Closing the store leaves all concepts in the one file.
        stack.push_async_callback(backend.concepts.run, Store.close)
        queries = Queries(backend, settings.idle_seconds)
        served = _routes(backend, queries, settings), access, backend.room, settings.idle_seconds
        await stack.enter_async_context(HttpPort(*served).open(listeners.http))
        await stack.enter_async_context(TcpPort(*served).open(listeners.tcp))
        stack.callback(queries.close_all)
        gc.freeze()  # or a full collection would stall a query now and then
        gc.set_threshold(10_000)  # a ranking alone makes hundreds of objects, and no garbage
        main = asyncio.current_task()
        assert main
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, main.cancel)
        url, tcp = _address("http", listeners.http), _address("tcp", listeners.tcp)
        with suppress(asyncio.CancelledError):
            await backend.workers.roster.ready.wait()
            with _announced(home, Announcement(url, access.token, tcp)):
                while True:
                    pulse()
                    await asyncio.sleep(_TEND_SECONDS)
                    queries.tend()


def _backend(
    settings: Settings, access: Access, bus: Bus, session: aiohttp.ClientSession
) -> Backend:
    workers, hosts = Workers(bus, settings.workers), Hosts()
    library = Library(settings, access)
    return Backend(
        library=library,
        workers=workers,
        room=Room(),
        finder=Finder(settings, providers.choose(settings, session), library, hosts),
        examples=Examples(library, hosts),
        filters=Filters(library),
        concepts=Concepts(library.catalogue.layout),
    )


def _routes(backend: Backend, queries: Queries, settings: Settings) -> list[Route]:
    return [
        *QueryRoutes(backend, queries).routes(),
        *AnswerRoutes(backend.library, queries).routes(),
        *ConceptRoutes(backend).routes(),
        *ItemRoutes(backend.library, Pictures(settings, backend.library, backend.workers)).routes(),
        *HealthRoutes(backend, settings).routes(),
    ]


def _address(scheme: str, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


@contextmanager
def _announced(home: Path, announcement: Announcement) -> Iterator[None]:
    """The file is locked before it appears, and its lock tells clients that we still run."""
    path, draft = home / ANNOUNCEMENT, home / f"{ANNOUNCEMENT}.draft"
    with files.open_private(draft, "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(announcement))
        file.flush()
        os.replace(draft, path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
