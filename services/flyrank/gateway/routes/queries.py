"""Asking, and changing what is asked."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from flyrank.core.concepts.store import Store
from flyrank.gateway.backend import Backend
from flyrank.gateway.keeping import kept_fields
from flyrank.gateway.queries import Queries
from flyrank.gateway.routes.table import Route, jpeg_response, json_response, read
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound

_KEEP_ALIVE_SECONDS = 15


class QueryRoutes:
    def __init__(self, backend: Backend, queries: Queries) -> None:
        self._backend, self._queries = backend, queries

    def routes(self) -> list[Route]:
        query = "/v1/queries/{query}"
        return [
            Route("POST", "/v1/search", self.search, api.Ranking, api.Query),
            Route("POST", "/v1/queries", self.open_query, api.Ranking, api.Query, status=201),
            Route("GET", query, self.describe_query, api.QueryState),
            Route("PATCH", query, self.change_query, api.Ranking, api.QueryChange),
            Route("DELETE", query, self.close_query, None, status=204),
            Route("GET", f"{query}/events", self.events, "text/event-stream"),
            Route("GET", query + "/examples/{key}", self.example, "image/jpeg", access="signature"),
            Route("POST", f"{query}/save", self.save, api.Concept, api.Naming),
        ]

    async def search(self, request: web.Request) -> web.Response:
        """A query's settled ranking or, once its budget is spent, the best so far."""
        return json_response(await self._queries.search(await read(request, api.Query)))

    async def open_query(self, request: web.Request) -> web.Response:
        """Open a live query."""
        live = await self._queries.open(await read(request, api.Query), lasting=True)
        return json_response(live.best_so_far(), 201)

    async def describe_query(self, request: web.Request) -> web.Response:
        """A live query's fields, its examples as they stand, and its concept."""
        with self._queries.using(request.match_info["query"]) as live:
            concept, stored, run = None, None, self._backend.concepts.run
            if kept_in := live.teaching.keeper.concept:
                with suppress(NotFound):  # deleted meanwhile
                    concept = await run(Store.summary, kept_in)
                    stored = await run(Store.fields, kept_in) if concept.name else None
            fields, labels = live.teaching.told.query, live.inputs.describe()
            edited = stored not in (None, kept_fields(fields))
            signature = self._backend.library.sign(live.id)
            return json_response(
                api.QueryState(live.id, live.revision, fields, labels, concept, edited, signature)
            )

    async def change_query(self, request: web.Request) -> web.Response:
        """Change a live query's fields or labels, which starts its next revision."""
        change = await read(request, api.QueryChange)
        with self._queries.using(request.match_info["query"]) as live:
            await live.change(change)
            return json_response(live.best_so_far())

    async def close_query(self, request: web.Request) -> web.Response:
        """Close a live query. Its draft or concept stays."""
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

    async def example(self, request: web.Request) -> web.Response:
        """What was embedded of an example that is not an item."""
        with self._queries.using(request.match_info["query"]) as live:
            if not (jpeg := live.inputs.picture(request.match_info["key"])):
                raise NotFound("The query has no picture with that key.")
        return jpeg_response(jpeg)

    async def save(self, request: web.Request) -> web.Response:
        """Store a live query as it stands, under a name."""
        naming = await read(request, api.Naming)
        with self._queries.using(request.match_info["query"]) as live:
            return json_response(await live.save(naming.name))
