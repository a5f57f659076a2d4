"""Keeps a live query in the concept store."""

import asyncio
from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from flyrank.core.collection.manifest import Layout
from flyrank.core.concepts.records import Concept, Fields, Identity, Label
from flyrank.core.concepts.store import Store
from flyrank_protocol import api


class Concepts:
    """The store on a thread of its own, since every change waits for the disk."""

    def __init__(self, layout: Layout) -> None:
        self._store = Store(layout)
        self._thread = ThreadPoolExecutor(1)

    async def run[T](self, method: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, method, self._store, *arguments)


class Keeper:
    """Writes what has changed. A query becomes a draft with its first label or question.

    A named concept takes labels at once, but words, filter and cut-off only when it is saved.
    """

    def __init__(self, concepts: Concepts, opened: Concept | None, left_out: Container[str] = ()):
        """`left_out` names the fields that cannot apply here. They stay unless they are set."""
        self._left_out = left_out
        self.concept = opened.id if opened else None
        self._concepts = concepts
        self._fields = opened.query if opened else Fields()
        self._labels = {label.key: label for label in opened.labels} if opened else {}

    async def write(
        self,
        query: api.Query,
        labels: dict[str, Label],
        asked: Sequence[Identity] = (),
        *,
        saving: bool = False,
    ) -> None:
        if not query.keep or not (self.concept or labels or asked or saving):
            return
        fields = kept_fields(query)
        if saving:
            changed = {n: v for n, v in asdict(fields).items() if v or n not in self._left_out}
        else:
            changed = {n: v for n, v in asdict(fields).items() if v != getattr(self._fields, n)}
        new = [label for key, label in labels.items() if self._labels.get(key) != label]
        removed = self._labels.keys() - labels.keys()
        if not (changed or new or removed or asked):
            return
        run, changes = self._concepts.run, (changed, saving, new, removed, asked)
        updated = await run(Store.update, self.concept, *changes) if self.concept else False
        if not updated:
            draft = Concept(query=fields, labels=list(labels.values()), asked=list(asked))
            await run(Store.create, draft)
            self.concept = draft.id
        self._fields, self._labels = fields, labels


def kept_fields(query: api.Query) -> Fields:
    """Looking at only the new items is no part of a concept."""
    lasting = query.filter and replace(query.filter, new=False)
    query = replace(query, filter=None if lasting == api.Filter() else lasting)
    return msgspec.convert(query, Fields, from_attributes=True)
