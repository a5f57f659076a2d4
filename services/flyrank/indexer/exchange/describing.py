"""What each row of an import is called, and what else its file says of it."""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

from flyrank.core.arrays import Halves
from flyrank.core.collection.schema import NAMED, STILL
from flyrank.core.sheets import dates
from flyrank.core.sheets.cells import Column
from flyrank.indexer.exchange.sources import Chunk, Shard, Wanted
from flyrank.indexer.writing.writer import NewItem
from flyrank_protocol.errors import BadInput

_NAME_COLUMNS = "path", "image_path", "file", "filename", "file_name", "name", "key", "id", "url"


class Describer:
    def __init__(self, shard: Shard, wanted: Wanted) -> None:
        self._shard = shard
        self._name_column: str | None = None
        self._own: list[Any] = []
        self._is_dump = False
        self.left_out: list[str] = []  # columns that no cell can hold
        if shard.schema is None:
            if wanted.name_column:
                raise BadInput(f"{shard.path} has no columns, so --name-column cannot apply.")
            return
        from flyrank.indexer.exchange import tables

        if not wanted.names:
            plain = [field.name for field in shard.schema if tables.own_type(field)]
            self._name_column = tables.choose(shard.path, plain, wanted.name_column, _NAME_COLUMNS)
        self._is_dump = tables.is_dump(shard.schema)
        taken = {self._name_column, *(tables.DUMPED if self._is_dump else ())}
        others = [field for field in shard.schema if field.name not in taken]
        self._own = [field for field in others if tables.own_type(field)]
        self.left_out = [field.name for field in others if not tables.own_type(field)]

    def items(self, chunk: Chunk, vectors: Halves, names: list[bytes] | None) -> list[NewItem]:
        if names := names or self._names(chunk):
            keys = [NAMED + name for name in names]
        else:
            # Files of one name are common (part.npy, again and again), so content tells apart.
            stem, rows = os.fsencode(self._shard.path.name), list(enumerate(vectors, chunk.start))
            names = [b"%s#%d" % (stem, row) for row, _ in rows]
            keys = [b"row:%d:%s" % (row, hashlib.sha256(v).digest()[:16]) for row, v in rows]
        if chunk.table is None:
            return [NewItem(key, name=name) for key, name in zip(keys, names, strict=True)]
        facts = [_values(chunk, name, int) for name in ("width", "height", "file_bytes")]
        taken = self._dates(chunk)
        starts: list[int] = [STILL] * len(keys)
        stops: list[int | None] = [None] * len(keys)
        if self._is_dump:
            keys = [
                own or key
                for own, key in zip(_values(chunk, "content_key", bytes), keys, strict=True)
            ]
            stops = [_milliseconds(each) for each in _values(chunk, "end", float)]
            times = map(_milliseconds, _values(chunk, "start", float))
            starts = [STILL if each is None else each for each in times]
        return [
            NewItem(*row) for row in zip(keys, starts, stops, *facts, taken, names, strict=True)
        ]

    def columns(self, chunk: Chunk) -> list[Column]:
        return [self._column(chunk, field.name) for field in self._own]

    def own_dates(self, chunk: Chunk) -> list[str | None] | None:
        """Those of a dump that came from a sheet, and that the files' own must not replace."""
        if not self._is_dump:
            return None
        overridden = _values(chunk, "date_overridden", bool)
        return [
            date if own else None for date, own in zip(self._dates(chunk), overridden, strict=True)
        ]

    def _column(self, chunk: Chunk, name: str) -> Column:
        from flyrank.indexer.exchange.tables import own_column

        return own_column(self._shard.table_path or self._shard.path, chunk.table, name)

    def _dates(self, chunk: Chunk) -> list[str | None]:
        if "date" not in chunk.table.schema.names or "date" in self.left_out:
            return [None] * len(chunk.table)
        return [_date(str(cell)) if cell else None for cell in self._column(chunk, "date").cells]

    def _names(self, chunk: Chunk) -> list[bytes] | None:
        if not self._name_column:
            return None
        names = chunk.table[self._name_column].cast("string").cast("binary").to_pylist()
        if not all(names):
            row = chunk.start + [bool(name) for name in names].index(False)
            raise BadInput(
                f"Row {row} of {self._shard.table_path} has nothing in {self._name_column!r}, "
                "and each row needs a name."
            )
        exact = _values(chunk, "path_bytes", bytes)
        return [raw or name for raw, name in zip(exact, names, strict=True)]


def _values(chunk: Chunk, column: str, kind: type) -> list[Any]:
    """None for each row that has no such value."""
    if column not in chunk.table.schema.names:
        return [None] * len(chunk.table)
    values = chunk.table[column].to_pylist()
    if kind is int:  # pandas turns integers into floats as soon as one is missing
        return [int(v) if isinstance(v, int | float) and 0 <= v < 2**63 else None for v in values]
    return [value if isinstance(value, kind) else None for value in values]


def _milliseconds(seconds: float | None) -> int | None:
    return round(seconds * 1000) if seconds is not None and 0 <= seconds < 2**40 else None


@lru_cache(4096)
def _date(text: str) -> str | None:
    with suppress(ValueError):
        return dates.parse(text)
    return None
