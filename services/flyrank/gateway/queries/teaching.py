"""What a query has been told, and how a change is checked and stored before it counts."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace

from flyrank.core.concepts.records import Concept
from flyrank.core.concepts.store import Store
from flyrank.gateway.backend import Backend
from flyrank.gateway.items.filters import Scope
from flyrank.gateway.queries import restoring
from flyrank.gateway.queries.examples import NO_MODEL, NO_TEXT, SIDES, Sources
from flyrank.gateway.queries.inputs import Inputs
from flyrank.gateway.queries.keeping import Keeper
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput
from flyrank_protocol.limits import MAX_TERMS

_EMPTY = "The query is empty: give it a text or a positive example."
_NO_UNWANTED = "This collection's model reads no text, so it takes no unwanted words."
_UNDOABLE = 100
_EXAMPLE_BYTES = 4096  # its objects, and its part of a job


class Told(NamedTuple):
    query: api.Query  # without its examples
    sources: Sources
    scope: Scope | None = None
    notes: Mapping[str, str] = {}  # by the field of a concept that is left out, until it is set


class Teaching:
    def __init__(self, backend: Backend, inputs: Inputs) -> None:
        self.told = Told(api.Query(), {})
        self.keeper = Keeper(backend.concepts, None)
        self.asked: set[int] = set()
        self._backend, self._library, self._inputs = backend, backend.library, inputs
        self._removed: Sources = {}
        self._looked_at = -1  # the generation in which absent items were last looked for

    async def open(self, query: api.Query) -> None:
        """Beside a concept, examples, unwanted words and conditions add, and the rest replaces."""
        fields = {n: v for n, v in _given(query).items() if n in api.QueryChange.__struct_fields__}
        self.told = Told(api.Query(keep=query.keep), {})
        if query.concept:
            await self._reopen(await self._backend.concepts.run(Store.read, query.concept))
            own = self.told.query
            fields |= {
                "tick": fields.pop("positives", []),
                "cross": fields.pop("negatives", []),
                "unwanted": own.unwanted + query.unwanted,
                "filter": _both(own.filter, query.filter),
            }
        await self.change(api.QueryChange(**fields), may_be_empty=bool(query.concept))

    async def change(self, change: api.QueryChange, *, may_be_empty: bool) -> None:
        """One that is refused, or cannot be stored, changes nothing."""
        before = self.told
        fields = {n: v for n, v in asdict(change).items() if v is not UNSET and n not in SIDES}
        query = self._checked(replace(before.query, **fields))
        had = self._removed | self._inputs.found
        sources = await self._backend.examples.changed(before.sources, change, had)
        notes = {name: note for name, note in before.notes.items() if not getattr(query, name)}
        told = Told(query, sources, before.scope, notes)
        if not may_be_empty:
            self.check_not_empty(told)
        if query.web and not query.text:
            raise BadInput("Web examples need a text to search the web for.")
        if query.filter != before.query.filter or (query.filter and query.filter.new):
            told = told._replace(scope=await self._scope(query.filter))
        await self.keeper.write(query, self._inputs.labels(sources))
        self._removed |= {key: each for key, each in before.sources.items() if key not in sources}
        self._removed = dict(list(self._removed.items())[-_UNDOABLE:])
        self.told = told

    def check_not_empty(self, told: Told) -> None:
        if not any(each.label.positive for each in told.sources.values()):
            if not told.query.text:
                raise BadInput(_EMPTY)
            if not (told.query.web or self._library.reads_text()):
                raise BadInput(NO_TEXT)

    async def save(self, name: str) -> api.Concept:
        """The web examples in use become its own, so that it opens alike and with no download."""
        if not self.told.query.keep:
            raise BadInput("A query that was opened with keep false cannot be saved.")
        run = self._backend.concepts.run
        await run(Store.check_name, name, self.keeper.concept)
        query = replace(self.told.query, web=False, dropped=[])
        sources = self._inputs.used_from_web() | self.told.sources
        await self.keeper.write(query, self._inputs.labels(sources), saving=True)
        self.told = self.told._replace(query=query, sources=sources)
        first_time = await self.seen() is None
        seen = self._library.newest() if first_time else None
        return await run(Store.change, self.keeper.concept, name, seen)

    async def write(self, asked: Iterable[int] = ()) -> None:
        """Also what has been embedded since the last change."""
        self.asked.update(asked := list(asked))
        identities = [
            identity for identity, _ in self._library.catalogue.identities(asked).values()
        ]
        await self.keeper.write(self.told.query, self._inputs.labels(self.told.sources), identities)

    async def seen(self) -> int | None:
        """The last item that is not new. In another collection, or a re-indexed one, all are."""
        concept, run = self.keeper.concept, self._backend.concepts.run
        if not (seen := await run(Store.seen, concept) if concept else None):
            return None
        return seen[0] if self._library.catalogue.key_of(seen[0]) == seen[1] else 0

    def size(self) -> int:
        """About the bytes that its examples take, those kept for undoing included."""
        labels = [each.label for each in (*self.told.sources.values(), *self._removed.values())]
        given = sum(len(e.picture or b"") + len(e.vector or b"") + len(e.crops) for e in labels)
        return (
            given
            + self._inputs.size()
            + _EXAMPLE_BYTES * len(labels)
            + len(self.told.query.text or "")
        )

    def is_behind(self) -> bool:
        return bool(self.told.scope and self.told.scope.is_due(self._library.latest()))

    async def catch_up(self) -> bool:
        """With a collection that has changed. Returns whether any label has found its item."""
        if self.is_behind():
            scope = await self._scope(self.told.query.filter)
            self.told = self.told._replace(scope=scope)
        if self._looked_at == (generation := self._library.latest().manifest.generation):
            return False
        self._looked_at, sources = generation, self.told.sources
        absent = [each.label for each in sources.values() if each.item is None]
        found = restoring.find_items(absent, self._backend.examples, self._library, sources)
        now = (found.get(key, source) for key, source in sources.items())
        self.told = self.told._replace(sources={source.label.key: source for source in now})
        return bool(found)

    async def _reopen(self, concept: Concept) -> None:
        fields, notes, scope = concept.query, {}, None
        try:
            scope = await self._scope(fields.filter)
        except BadInput as error:
            notes["filter"] = f"The concept's filter is left out. {error}"
            fields = replace(fields, filter=None)
        if self._library.latest().manifest.model is None and (fields.text or fields.unwanted):
            notes["text"] = f"The concept's words are left out. {NO_MODEL}"
            fields = replace(fields, text=None, unwanted=[], web=False)
        if fields.unwanted and not self._library.reads_text():
            notes["unwanted"] = f"The concept's unwanted words are left out. {_NO_UNWANTED}"
            fields = replace(fields, unwanted=[])
        sources = await restoring.restore(concept.labels, self._backend.examples, self._library)
        self.told = Told(replace(self.told.query, **asdict(fields)), sources, scope, notes)
        left_out = _given(concept.query).keys() - _given(fields).keys()
        self.keeper = Keeper(self._backend.concepts, replace(concept, query=fields), left_out)
        self.asked = set(filter(None, (self._library.catalogue.item_at(*e) for e in concept.asked)))

    def _checked(self, query: api.Query) -> api.Query:
        unwanted = list(dict.fromkeys(filter(None, map(str.strip, query.unwanted))))
        query = replace(query, text=(query.text or "").strip() or None, unwanted=unwanted)
        if max(len(unwanted), len(query.filter.where if query.filter else ())) > MAX_TERMS:
            raise BadInput(
                f"With its concept's own, a query takes up to {MAX_TERMS} unwanted words, "
                "and as many conditions."
            )
        if (query.text or unwanted) and self._library.latest().manifest.model is None:
            raise BadInput(NO_MODEL)
        if unwanted and not self._library.reads_text():
            raise BadInput(_NO_UNWANTED)
        return replace(query, filter=None) if query.filter == api.Filter() else query

    async def _scope(self, wanted: api.Filter | None) -> Scope | None:
        if wanted is None:
            return None
        if (seen := await self.seen() if wanted.new else 0) is None:
            raise BadInput("Only a saved concept has new items.")
        return await self._backend.filters.scope(wanted, seen)


def _given(struct: Struct) -> dict[str, Any]:
    defaults = asdict(type(struct)())
    return {name: value for name, value in asdict(struct).items() if value != defaults[name]}


def _both(kept: api.Filter | None, given: api.Filter | None) -> api.Filter | None:
    if not (kept and given):
        return kept or given
    where = tuple(dict.fromkeys(kept.where + given.where))
    return replace(kept, **_given(replace(given, where=where)))
