"""Asking, and changing what is asked."""

from contextlib import suppress

from flyrank.core.concepts.store import Store
from flyrank.gateway.backend import Backend
from flyrank.gateway.queries.keeping import kept_fields
from flyrank.gateway.queries.registry import Queries
from flyrank.gateway.routes.table import Events, Media, Route
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound


class QueryRoutes:
    def __init__(self, backend: Backend, queries: Queries) -> None:
        self._backend, self._queries = backend, queries

    def routes(self) -> list[Route]:
        query = "/v1/queries/{query}"
        return [
            Route("POST /v1/search", self.search),
            Route("POST /v1/queries", self.open_query, status=201),
            Route(f"GET {query}", self.describe_query),
            Route(f"PATCH {query}", self.change_query),
            Route(f"DELETE {query}", self.close_query, status=204),
            Route(f"GET {query}/events", self.events, "text/event-stream"),
            Route(f"GET {query}/examples/{{key}}", self.example, "image/jpeg", access="signature"),
            Route(f"POST {query}/save", self.save),
        ]

    async def search(self, body: api.Query) -> api.Ranking:
        """A query's settled ranking or, once its budget is spent, the best so far."""
        return await self._queries.search(body)

    async def open_query(self, body: api.Query) -> api.Ranking:
        """Open a live query."""
        return (await self._queries.open(body, lasting=True)).best_so_far()

    async def describe_query(self, query: str) -> api.QueryState:
        """A live query's fields, its examples as they stand, and its concept."""
        with self._queries.using(query) as live:
            concept, stored, run = None, None, self._backend.concepts.run
            if kept_in := live.teaching.keeper.concept:
                with suppress(NotFound):  # deleted meanwhile
                    concept = await run(Store.summary, kept_in)
                    stored = await run(Store.fields, kept_in) if concept.name else None
            fields, labels = live.teaching.told.query, live.inputs.describe()
            edited = stored not in (None, kept_fields(fields))
            signature = self._backend.library.sign(live.id)
            return api.QueryState(query, live.revision, fields, labels, concept, edited, signature)

    async def change_query(self, query: str, body: api.QueryChange) -> api.Ranking:
        """Change a live query's fields or labels, which starts its next revision."""
        return await self._queries.change(query, body)

    async def close_query(self, query: str) -> None:
        """Close a live query. Its draft or concept stays."""
        with self._queries.using(query) as live:
            self._queries.close(live)

    async def events(self, query: str) -> Events:
        """The current ranking, then one each time it changes. A slow reader skips ahead."""
        with self._queries.using(query) as live:
            return Events(live.rankings())

    async def example(self, query: str, key: str) -> Media:
        """What was embedded of an example that is not an item."""
        with self._queries.using(query) as live:
            if not (jpeg := live.inputs.picture(key)):
                raise NotFound("The query has no picture with that key.")
        return Media(jpeg, "image/jpeg")

    async def save(self, query: str, body: api.Naming) -> api.Concept:
        """Store a live query as it stands, under a name."""
        with self._queries.using(query) as live:
            return await live.save(body.name)
