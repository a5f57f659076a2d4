"""Turns a filter into the set of items that the ranker may give."""

import asyncio
import operator
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flyrank.core.arrays import Integers, Mask, pack_bits
from flyrank.core.collection import facets
from flyrank.core.collection.rows import Rows
from flyrank.core.sheets import cells, dates
from flyrank.gateway.items.facets import Facets
from flyrank.gateway.items.library import Library
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput

_REST = 5  # times its making: a collection that is being indexed changes every two seconds
_OPERATORS: dict[api.Operator, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "contains": operator.contains,
}


class Scope(NamedTuple):
    bits: bytes
    generation: int
    rested_at: float

    def is_due(self, rows: Rows) -> bool:
        return self.generation < rows.manifest.generation and time.monotonic() >= self.rested_at


class Filters:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.facets = Facets(library)

    async def scope(self, wanted: api.Filter, seen: int) -> Scope:
        rows, started = self._library.latest(), time.monotonic()
        passing = np.ones(rows.last_item + 1, np.bool_)
        passing[: seen + 1] = not wanted.new
        if wanted.since or wanted.until:
            passing &= _between(await self.facets.dates(rows), wanted.since, wanted.until)
        if wanted.kind:
            passing &= await self.facets.mask(rows, facets.moments) == (wanted.kind == "video")
        if wanted.folders:
            passing &= np.logical_or.reduce([await self._folder(rows, f) for f in wanted.folders])
        for condition in wanted.where:
            passing &= await self._meeting(rows, condition)
        rested_at = started + (1 + _REST) * (time.monotonic() - started)
        return Scope(pack_bits(passing), rows.manifest.generation, rested_at)

    async def _folder(self, rows: Rows, folder: str) -> Mask:
        if (
            "\0" in folder
            or not (mask := await self.facets.mask(rows, facets.in_folder, folder)).any()
        ):
            raise BadInput(f"The collection holds nothing from the folder {folder}.")
        return mask

    async def _meeting(self, rows: Rows, condition: api.Condition) -> Mask:
        types = self._library.catalogue.columns()
        alike = [name for name in types if name.casefold() == condition.column.casefold()]
        if not alike:
            known = f"it has {', '.join(types)}" if types else "`flyrank annotate` adds some"
            raise BadInput(f"The collection has no column {condition.column!r}: {known}.")
        name = condition.column if condition.column in alike else alike[0]
        _test(condition, types[name])  # refused before the reading
        column = await self.facets.column(rows, name)
        test = _test(condition, self._library.catalogue.columns()[name])  # it may have widened
        passing = await asyncio.to_thread(np.fromiter, map(test, column.cells), np.bool_)
        if 0 < len(few := np.flatnonzero(passing)) <= 4:  # comparing is quicker than looking up
            return np.asarray(np.logical_or.reduce([column.places == n for n in few.tolist()]))
        return passing.take(column.places)


def _between(numbers: Integers, since: str | None, until: str | None) -> Mask:
    """An item that is dated 1978 may be from any day of that year."""
    first = facets.as_number(_date(since), "0") if since else 1
    last = facets.as_number(_date(until), "9") if until else 10**14
    if first > last:
        raise BadInput(f"The filter's since, {since}, is later than its until, {until}.")
    passing = numbers >= first
    if since:
        for coarser in {first // unit * unit for unit in (10**10, 10**8, 10**6)} - {first}:
            passing |= numbers == coarser  # its year, month or day
    return passing & (numbers <= last) if until else passing


def _date(text: str) -> str:
    try:
        return dates.parse(text)
    except ValueError:
        raise BadInput(f"{text!r} is no date like 1978, 1978-05 or 1978-05-23.") from None


def _test(condition: api.Condition, kind: api.ColumnType) -> Callable[[Any], bool]:
    """An empty cell differs from every value, and is neither less nor more."""
    compare, name = _OPERATORS[condition.op], f"The column {condition.column!r}"
    if condition.value is None:
        if condition.op not in ("=", "!="):
            raise BadInput(f"{name} needs a value after {condition.op}.")
        return lambda cell: compare(cell, None)
    if condition.op == "contains" and kind != "text":
        raise BadInput(f"{name} holds {kind}s, and only text can contain something.")
    try:
        value: Any = cells.as_type(condition.value, kind)
    except ValueError:
        raise BadInput(f"{name} holds {kind}s, and {condition.value!r} is not one.") from None
    value = cells.folded(value) if kind == "text" else value

    def test(cell: Any) -> bool:
        if cell is None:
            return condition.op == "!="
        if kind == "date":
            return compare(cell[: len(value)], value[: len(cell)])
        return compare(cells.folded(str(cell)) if kind == "text" else cell, value)

    return test
