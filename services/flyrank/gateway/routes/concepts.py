"""Saved concepts and drafts."""

import io

from flyrank.core.concepts import records
from flyrank.core.concepts.store import Store
from flyrank.core.sheets.labels import read_labels
from flyrank.gateway.backend import Backend
from flyrank.gateway.room import check_counts
from flyrank.gateway.routes.table import Media, Parameters, Route
from flyrank_protocol import api

_LINES = "application/jsonl"


class Encoding(Parameters):
    encoding: api.Name = "utf-8"


class ConceptRoutes:
    def __init__(self, backend: Backend) -> None:
        self._run, self._library = backend.concepts.run, backend.library

    def routes(self) -> list[Route]:
        concept = "/v1/concepts/{concept}"
        return [
            Route("GET /v1/concepts", self.concepts),
            Route("POST /v1/concepts", self.import_concepts, takes=_LINES, status=201),
            Route(f"GET {concept}", self.concept_file, _LINES),
            Route(f"PATCH {concept}", self.change_concept),
            Route(f"DELETE {concept}", self.delete_concept, status=204),
            Route("POST /v1/labels", self.labels, takes="text/csv"),
        ]

    async def concepts(self) -> api.Concepts:
        """The saved concepts and then the drafts, newest first."""
        return api.Concepts(await self._run(Store.summaries))

    async def import_concepts(self, body: bytes) -> api.Concepts:
        """Add the concepts of a file. None that is there is replaced."""
        found = records.from_lines(io.BytesIO(_bounded(body)), "the file")
        return api.Concepts(await self._run(Store.adopt, found))

    async def concept_file(self, concept: str) -> Media:
        """A concept as one file, for another collection."""
        return Media(records.as_line(await self._run(Store.read, concept)), _LINES)

    async def change_concept(self, concept: str, body: api.ConceptChange) -> api.Concept:
        """Rename a concept, or mark all that the collection holds now as seen."""
        seen = self._library.newest() if body.seen else None
        return await self._run(Store.change, concept, body.name, seen)

    async def delete_concept(self, concept: str) -> None:
        """Delete a concept or a draft, with its labels."""
        await self._run(Store.delete, concept)

    async def labels(self, wanted: Encoding, body: bytes) -> api.SheetLabels:
        """The items that a CSV file labels, ready for a query. Nothing is stored."""
        return await self._library.aside(read_labels, _bounded(body), wanted.encoding)


def _bounded(file: bytes) -> bytes:
    """A line takes as much memory as several cells."""
    check_counts(sum(map(file.count, b",;\t|")) + 4 * max(map(file.count, b"\r\n")))
    return file
