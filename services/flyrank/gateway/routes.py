"""The HTTP API's handlers, and the one table that routing, access and OpenAPI all read."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import prometheus_client
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from msgspec.structs import asdict, replace

from flyrank.core.runtime.settings import Settings
from flyrank.gateway.inputs import Backend
from flyrank.gateway.queries import Queries
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, NotFound

T = TypeVar("T")

_KEEP_ALIVE_SECONDS = 15
_MEDIA_HEADERS = {
    "Cache-Control": "private, max-age=86400",
    # No script runs. The origin stays, or the browser's own player could not load a video.
    "Content-Security-Policy": "sandbox allow-same-origin allow-downloads",
}


class PageRequest(msgspec.Struct):
    revision: Annotated[int, msgspec.Meta(ge=0)] | None = None
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**40)] = 0
    limit: api.Count = 100


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    reply: type | str | None  # a JSON body's type, or another body's media type
    body: type | None = None
    parameters: type | None = None
    status: int = 200
    access: Literal["token", "signature", "open"] = "token"


class _ThisFile(web.FileResponse):
    """Left to itself, aiohttp would send a.jpg.gz for a.jpg."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        headers = request.headers.copy()
        headers.popall("Accept-Encoding", None)
        return await super().prepare(request.clone(headers=headers))


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json"
    )


def item_id(request: web.Request) -> int:
    text = request.match_info["item"]
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise NotFound(f"The collection has no item {text[:40]!r}.")
    return int(text)


class Handlers:
    def __init__(self, backend: Backend, queries: Queries, settings: Settings) -> None:
        self._settings = settings.as_environment()
        self._library = backend.library
        self._workers = backend.workers
        self._queries = queries

    def routes(self) -> list[Route]:
        query, item = "/v1/queries/{query}", "/v1/items/{item}"
        return [
            Route("POST", "/v1/search", self.search, api.Ranking, api.Query),
            Route("POST", "/v1/queries", self.open_query, api.Ranking, api.Query, status=201),
            Route("PATCH", query, self.change_query, api.Ranking, api.QueryChange),
            Route("DELETE", query, self.close_query, None, status=204),
            Route("GET", f"{query}/events", self.events, "text/event-stream"),
            Route("GET", f"{query}/results", self.results, api.Page, parameters=PageRequest),
            Route("GET", item, self.item, api.Item),
            Route("GET", f"{item}/thumbnail", self.thumbnail, "image/jpeg", access="signature"),
            Route("GET", f"{item}/file", self.file, "*/*", access="signature"),
            Route("GET", f"{item}/vector", self.vector, api.ItemVector),
            Route("GET", "/v1/status", self.status, api.Status),
            Route("GET", "/healthz", self.health, api.Health, access="open"),
            Route("GET", "/metrics", self.metrics, "text/plain", access="open"),
        ]

    async def search(self, request: web.Request) -> web.Response:
        """A query's settled ranking or, once its budget is spent, the best so far."""
        return json_response(await self._queries.search(await _read(request, api.Query)))

    async def open_query(self, request: web.Request) -> web.Response:
        """Open a live query."""
        query = await _read(request, api.Query)
        return json_response(
            self._queries.open(query, give_up_after=query.budget).best_so_far(), 201
        )

    async def change_query(self, request: web.Request) -> web.Response:
        """Replace some of a live query's fields, which starts its next revision."""
        change = asdict(await _read(request, api.QueryChange))
        given = {field: value for field, value in change.items() if value is not msgspec.UNSET}
        with self._queries.using(request.match_info["query"]) as live:
            query = replace(live.query, **given)
            live.change(query, give_up_after=query.budget)
            return json_response(live.best_so_far())

    async def close_query(self, request: web.Request) -> web.Response:
        """Close a live query."""
        with self._queries.using(request.match_info["query"]) as live:
            self._queries.close(live)
        return web.Response(status=204)

    async def events(self, request: web.Request) -> web.StreamResponse:
        """The current ranking, then one each time it changes. A slow reader skips ahead."""
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        with self._queries.using(request.match_info["query"]) as live:
            await response.prepare(request)
            sent = None
            while not live.closed:
                if live.ranking and live.ranking is not sent:
                    sent = live.ranking
                    await response.write(
                        b"event: ranking\ndata: %s\n\n" % msgspec.json.encode(sent)
                    )
                    continue
                try:
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        await live.news()
                except TimeoutError:
                    await response.write(b":\n\n")
        return response

    async def results(self, request: web.Request) -> web.Response:
        """A page of a revision's settled ranking."""
        try:
            page = msgspec.convert(dict(request.query), PageRequest, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"The page is not valid: {error}.") from error
        with self._queries.using(request.match_info["query"]) as live:
            revision = live.revision if page.revision is None else page.revision
            return json_response(await live.page(revision, page.offset, page.limit))

    async def item(self, request: web.Request) -> web.Response:
        """An item's paths, and all else that is known of it."""
        return json_response(self._library.item(item_id(request)))

    async def thumbnail(self, request: web.Request) -> web.Response:
        """A small, upright JPEG of an item."""
        jpeg = await self._library.thumbnail(item_id(request))
        return web.Response(body=jpeg, content_type="image/jpeg", headers=_MEDIA_HEADERS)

    async def file(self, request: web.Request) -> web.FileResponse:
        """An item's original file, whole or by ranges."""
        found = await self._library.file(item_id(request))
        headers = {"Content-Type": found.media_type, **_MEDIA_HEADERS}
        return _ThisFile(os.fsdecode(found.path), headers=headers)

    async def vector(self, request: web.Request) -> web.Response:
        """An item's stored vector."""
        item = item_id(request)
        return json_response(api.ItemVector(item, self._library.vectors([item])[0].tolist()))

    async def status(self, _: web.Request) -> web.Response:
        """The collection, the workers, and how far indexing is."""
        live = {"indexing": self._workers.indexing, "workers": self._workers.describe()}
        return json_response(replace(self._library.status(), settings=self._settings, **live))

    async def health(self, _: web.Request) -> web.Response:
        """200 once every worker has reported ready, and 503 until then."""
        ready = self._workers.ready.is_set()
        return json_response(api.Health(ready), 200 if ready else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        """Prometheus metrics for the whole pipeline."""
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)


async def _read(request: web.Request, kind: type[T]) -> T:
    if (request.content_length or 0) > api.MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(api.MAX_BODY_BYTES, request.content_length or 0)
    body = await request.read()
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"The query is not valid: {error}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if b"NaN" in body or b"Infinity" in body:  # as Python's json module writes them
            raise BadInput(
                "The body is not valid JSON: numbers cannot be NaN or infinite."
            ) from None
        raise BadInput(f"The body is not valid JSON ({error}).") from error
