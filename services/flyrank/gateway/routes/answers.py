"""What a settled query gives."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, replace

from flyrank.gateway.answers import exports
from flyrank.gateway.answers.answer import View
from flyrank.gateway.items.library import Library
from flyrank.gateway.queries.registry import Queries
from flyrank.gateway.routes.table import Attachment, Parameters, Route
from flyrank_protocol import api


class Revision(Parameters):
    revision: Annotated[int, Meta(ge=0, le=2**40)] | None = None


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
        return [
            Route(f"GET {query}/results", self.results),
            Route(f"GET {query}/matches", self.matches),
            Route(f"GET {query}/weights", self.weights),
            Route(f"POST {query}/questions", self.questions),
            Route(f"GET {query}/export", self.export, "*/*", access="signature"),
        ]

    async def results(self, query: str, wanted: PageRequest) -> api.Page:
        """A page of a revision's results, or of what is folded into one tile."""
        with self._queries.using(query) as live:
            answer, revision = await live.answer(wanted.revision, paging=True), live.revision
            results = await answer.results(wanted.offset, wanted.limit, wanted.tile)
            grown = await answer.grown(wanted.offset) if wanted.tile is None else {}
            more = {str(item): count for item, count in grown.items()}
            return api.Page(query, revision, wanted.offset, results, more)

    async def matches(self, query: str, wanted: Revision) -> api.Matches:
        """The cut-off, and how many items reach it."""
        with self._queries.using(query) as live:
            answer = await live.answer(wanted.revision)
            return await answer.matches(await live.teaching.seen())

    async def weights(self, query: str, wanted: Revision) -> api.Weights:
        """The weights that give the scores."""
        with self._queries.using(query) as live:
            return await (await live.answer(wanted.revision)).weights()

    async def questions(self, query: str, body: api.Asking | None) -> api.Results:
        """The unlabelled items whose labels would teach most. None comes twice."""
        with self._queries.using(query) as live:
            return api.Results(await live.ask((body or api.Asking()).count))

    async def export(self, query: str, wanted: ExportRequest) -> Attachment:
        """The results as CSV or JSON Lines, or their files as a ZIP archive."""
        given = {n: v for n, v in asdict(wanted).items() if n in View._fields and v is not None}
        with self._queries.using(query) as live:
            answer = await live.answer(wanted.revision)
            view = View.of(replace(answer.query, **given))
            export = await exports.Export.of(self._library, answer, view, wanted.limit)
        name = f"flyrank-{'best' if view.show == 'all' else view.show}.{wanted.format}"
        return Attachment(export.chunks(wanted.format), exports.MEDIA_TYPES[wanted.format], name)
