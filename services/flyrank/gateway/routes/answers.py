"""What a settled query gives."""

import logging
from contextlib import suppress
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from flyrank.gateway import exports
from flyrank.gateway.answer import View
from flyrank.gateway.library import Library
from flyrank.gateway.queries import Queries
from flyrank.gateway.routes.table import Route, json_response, parameters, read
from flyrank_protocol import api
from flyrank_protocol.errors import FlyrankError

log = logging.getLogger(__name__)


class Revision(Struct):
    revision: Annotated[int, Meta(ge=0)] | None = None


class PageRequest(Revision):
    offset: Annotated[int, Meta(ge=0, le=2**40)] = 0
    limit: api.Count = 100
    tile: api.ItemId | None = None


class ExportRequest(Revision):
    format: exports.Format = "csv"
    limit: Annotated[int, Meta(ge=1, le=2**40)] | None = None
    show: api.Show | None = None
    order: api.Order | None = None
    fold: bool | None = None


class AnswerRoutes:
    def __init__(self, library: Library, queries: Queries) -> None:
        self._library, self._queries = library, queries

    def routes(self) -> list[Route]:
        query = "/v1/queries/{query}"
        export = Route("GET", f"{query}/export", self.export, "*/*", parameters=ExportRequest)
        return [
            Route("GET", f"{query}/results", self.results, api.Page, parameters=PageRequest),
            Route("GET", f"{query}/matches", self.matches, api.Matches, parameters=Revision),
            Route("GET", f"{query}/weights", self.weights, api.Weights, parameters=Revision),
            Route("POST", f"{query}/questions", self.questions, api.Results, api.Asking),
            export._replace(access="signature"),
        ]

    async def results(self, request: web.Request) -> web.Response:
        """A page of a revision's results, or of what is folded into one tile."""
        page = parameters(request, PageRequest)
        with self._queries.using(request.match_info["query"]) as live:
            answer, revision = await live.answer(page.revision, paging=True), live.revision
            results = await answer.results(page.offset, page.limit, page.tile)
            grown = await answer.grown(page.offset) if page.tile is None else {}
            return json_response(api.Page(live.id, revision, page.offset, results, grown))

    async def matches(self, request: web.Request) -> web.Response:
        """The cut-off, and how many items reach it."""
        with self._queries.using(request.match_info["query"]) as live:
            answer = await live.answer(parameters(request, Revision).revision)
            return json_response(await answer.matches(await live.teaching.seen()))

    async def weights(self, request: web.Request) -> web.Response:
        """The weights that give the scores."""
        with self._queries.using(request.match_info["query"]) as live:
            answer = await live.answer(parameters(request, Revision).revision)
            return json_response(await answer.weights())

    async def questions(self, request: web.Request) -> web.Response:
        """The unlabelled items whose labels would teach most. None comes twice."""
        asking = await read(request, api.Asking, if_empty=b"{}")
        with self._queries.using(request.match_info["query"]) as live:
            return json_response(api.Results(await live.ask(asking.count)))

    async def export(self, request: web.Request) -> web.StreamResponse:
        """The results as CSV or JSON Lines, or their files as a ZIP archive."""
        wanted = parameters(request, ExportRequest)
        given = {n: v for n, v in asdict(wanted).items() if n in View._fields and v is not None}
        with self._queries.using(request.match_info["query"]) as live:
            answer = await live.answer(wanted.revision)
            view = View.of(replace(answer.query, **given))
            export = await exports.Export.of(self._library, answer, view, wanted.limit)
            name = f"flyrank-{'best' if view.show == 'all' else view.show}.{wanted.format}"
            response = web.StreamResponse()
            response.headers["Content-Type"] = exports.MEDIA_TYPES[wanted.format]
            response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
            await response.prepare(request)
            try:
                with suppress(ConnectionError):
                    async for chunk in export.chunks(wanted.format):
                        await response.write(chunk)
            except (FlyrankError, OSError) as error:
                log.warning("an export was cut off: %s", error)
                if request.transport:  # so that a part cannot pass for the whole
                    request.transport.abort()
        return response
