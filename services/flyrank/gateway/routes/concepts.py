"""Saved concepts and drafts."""

from aiohttp import web
from msgspec import Struct

from flyrank.core.concepts import records
from flyrank.core.concepts.store import Store
from flyrank.core.sheets.labels import read_labels
from flyrank.gateway.backend import Backend
from flyrank.gateway.routes.table import Route, json_response, parameters, read, read_bytes
from flyrank_protocol import api

_LINES = "application/jsonl"


class Encoding(Struct):
    encoding: api.Name = "utf-8"


class ConceptRoutes:
    def __init__(self, backend: Backend) -> None:
        self._run, self._library = backend.concepts.run, backend.library

    def routes(self) -> list[Route]:
        concept = "/v1/concepts/{concept}"
        return [
            Route("GET", "/v1/concepts", self.concepts, api.Concepts),
            Route("POST", "/v1/concepts", self.import_concepts, api.Concepts, _LINES, status=201),
            Route("GET", concept, self.concept_file, _LINES),
            Route("PATCH", concept, self.change_concept, api.Concept, api.ConceptChange),
            Route("DELETE", concept, self.delete_concept, None, status=204),
            Route("POST", "/v1/labels", self.labels, api.SheetLabels, "text/csv", Encoding),
        ]

    async def concepts(self, _: web.Request) -> web.Response:
        """The saved concepts and then the drafts, newest first."""
        return json_response(api.Concepts(await self._run(Store.summaries)))

    async def import_concepts(self, request: web.Request) -> web.Response:
        """Add the concepts of a file. None that is there is replaced."""
        found = records.from_lines((await read_bytes(request)).split(b"\n"), "the file")
        return json_response(api.Concepts(await self._run(Store.adopt, found)), 201)

    async def concept_file(self, request: web.Request) -> web.Response:
        """A concept as one file, for another collection."""
        concept = await self._run(Store.read, request.match_info["concept"])
        return web.Response(body=records.as_line(concept), content_type=_LINES)

    async def change_concept(self, request: web.Request) -> web.Response:
        """Rename a concept, or mark all that the collection holds now as seen."""
        change, concept = await read(request, api.ConceptChange), request.match_info["concept"]
        seen = self._library.newest() if change.seen else None
        return json_response(await self._run(Store.change, concept, change.name, seen))

    async def delete_concept(self, request: web.Request) -> web.Response:
        """Delete a concept or a draft, with its labels."""
        await self._run(Store.delete, request.match_info["concept"])
        return web.Response(status=204)

    async def labels(self, request: web.Request) -> web.Response:
        """The items that a CSV file labels, ready for a query. Nothing is stored."""
        content, encoding = await read_bytes(request), parameters(request, Encoding).encoding
        return json_response(await self._library.aside(read_labels, content, encoding))
