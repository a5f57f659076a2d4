"""Keeps what filters have read of the catalogue, so that moving one costs only comparisons."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

import numpy as np

from flyrank.core.arrays import Integers, Mask
from flyrank.core.collection import facets
from flyrank.core.collection.rows import Rows
from flyrank.core.runtime.capacity import cores
from flyrank.gateway.items.library import Library

_KEPT = 24
_MOST_THREADS = 4
_FEWEST_A_THREAD = 50_000


class _Read(NamedTuple):
    generation: int
    size: int
    task: asyncio.Task[Any]

    def has_failed(self) -> bool:
        return self.task.done() and bool(self.task.exception())


class Facets:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._kept: OrderedDict[Any, _Read] = OrderedDict()

    def dates(self, rows: Rows) -> Awaitable[Integers]:
        return self._growing(rows, facets.dates, np.concatenate)

    def column(self, rows: Rows, name: str) -> Awaitable[facets.Column]:
        return self._growing(rows, facets.column, facets.joined, name)

    def mask(self, rows: Rows, read: Callable[..., Mask], *arguments: str) -> Awaitable[Mask]:
        size, key = rows.last_item + 1, (read, *arguments)
        return self._keep(rows, key, lambda _: self._library.aside(read, size, *arguments))

    def _growing[T](
        self, rows: Rows, read: Callable[..., T], join: Callable[[list[T]], T], *arguments: str
    ) -> Awaitable[T]:
        """While no older item has changed, only the new ones are read."""
        size = rows.last_item + 1

        async def make(before: _Read | None) -> T:
            parts, first = [], 0
            if before and before.size <= size and rows.manifest.revised <= before.generation:
                parts, first = [await before.task], before.size
            step = max((size - first) // min(cores(), _MOST_THREADS) + 1, _FEWEST_A_THREAD)
            shares = (range(start, min(start + step, size)) for start in range(first, size, step))
            parts += await asyncio.gather(
                *(self._library.aside(read, s, *arguments) for s in shares)
            )
            return join(parts)

        return self._keep(rows, (read, *arguments), make)

    def _keep[T](
        self, rows: Rows, key: Any, make: Callable[[_Read | None], Coroutine[Any, Any, T]]
    ) -> Awaitable[T]:
        if (read := self._kept.pop(key, None)) and read.has_failed():
            read = None
        if not read or read.generation != rows.manifest.generation:
            task = asyncio.create_task(make(read))
            read = _Read(rows.manifest.generation, rows.last_item + 1, task)
        self._kept[key] = read
        if len(self._kept) > _KEPT:
            self._kept.popitem(last=False)
        return asyncio.shield(read.task)
