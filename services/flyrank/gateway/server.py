"""The gateway process."""

import asyncio
import fcntl
import gc
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import msgspec
from aiohttp import web

from flyrank.core import files
from flyrank.core.concepts.store import Store
from flyrank.core.runtime.settings import Settings
from flyrank.gateway.access import Access
from flyrank.gateway.app import make_app
from flyrank.gateway.backend import Backend
from flyrank.gateway.commons import Commons
from flyrank.gateway.examples import Examples
from flyrank.gateway.filters import Filters
from flyrank.gateway.keeping import Concepts
from flyrank.gateway.library import Library
from flyrank.gateway.permits import Hosts
from flyrank.gateway.queries import Queries
from flyrank.gateway.routes.answers import AnswerRoutes
from flyrank.gateway.routes.concepts import ConceptRoutes
from flyrank.gateway.routes.health import HealthRoutes
from flyrank.gateway.routes.items import ItemRoutes
from flyrank.gateway.routes.queries import QueryRoutes
from flyrank.gateway.routes.table import Route
from flyrank.gateway.workers import Workers
from flyrank_protocol.api import Announcement
from flyrank_protocol.client import ANNOUNCEMENT
from flyrank_protocol.sockets import Bus


async def serve(settings: Settings, bus: Bus, listener: socket.socket, home: Path) -> None:
    """Answer until SIGTERM. `home` is the folder for the token and the announcement."""
    access = Access(home)
    workers = Workers(bus, settings.workers)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        library, hosts = Library(settings, access, workers), Hosts()
        shared = Examples(library, hosts), Filters(library), Concepts(library.catalogue.layout)
        backend = Backend(library, workers, hosts, Commons(settings, session), *shared)
        queries = Queries(backend, settings.idle_seconds)
        app = make_app(_routes(backend, queries, settings), access)
        # No access log: signed URLs and search words are nobody else's business.
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        gc.freeze()  # or a full collection would stall a query now and then
        main = asyncio.current_task()
        assert main
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, main.cancel)
        try:
            await workers.ready.wait()
            with _announced(home, Announcement(_url(listener), access.token)):
                await queries.tend()
        except asyncio.CancelledError:
            queries.close_all()
        finally:
            await runner.cleanup()
            await backend.concepts.run(Store.close)  # which leaves them all in the one file


def _routes(backend: Backend, queries: Queries, settings: Settings) -> list[Route]:
    return [
        *QueryRoutes(backend, queries).routes(),
        *AnswerRoutes(backend.library, queries).routes(),
        *ConceptRoutes(backend).routes(),
        *ItemRoutes(backend.library).routes(),
        *HealthRoutes(backend, settings).routes(),
    ]


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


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
