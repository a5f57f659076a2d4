"""Takes in vectors made elsewhere. An import is all or nothing."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from flyrank.core import files
from flyrank.core.arrays import Halves, unit, widened
from flyrank.core.collection.catalogue import beneath
from flyrank.core.collection.rows import Rows
from flyrank.core.collection.schema import NAMED
from flyrank.core.sheets.cells import Column
from flyrank.core.sheets.text import read_lines
from flyrank.indexer.exchange import annotations
from flyrank.indexer.exchange.describing import Describer
from flyrank.indexer.exchange.sources import Chunk, Shard, Wanted, find_shards
from flyrank.indexer.folders import locate
from flyrank.indexer.writing.writer import Identity, NewItem, Writer
from flyrank_protocol.errors import BadInput

MAX_DIMENSION = 8192
_ROUNDING = 1e-3  # of float16, in a unit vector


class Import:
    """Vectors and their names, checked as far as that can be done without a collection."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._shards = [shard for shard in find_shards(wanted) if shard.rows]
        if not self._shards or not self._shards[0].dimension:
            raise BadInput(f"{wanted.vectors} holds no vectors.")
        first = self._shards[0]
        self.rows = sum(shard.rows for shard in self._shards)
        self.dimension, self.model = first.dimension, first.model
        if self.dimension > MAX_DIMENSION:
            raise BadInput(
                f"{first.path} has {self.dimension} dimensions; the limit is {MAX_DIMENSION}."
            )
        for shard in self._shards:
            if (shard.dimension, shard.model) != (self.dimension, self.model):
                raise BadInput(f"{shard.path} differs from {first.path} in dimension or model.")
        self._describers = [Describer(shard, wanted) for shard in self._shards]
        self.left_out = sorted({name for each in self._describers for name in each.left_out})
        self._root = wanted.root and locate(wanted.root)
        if self._root and not os.path.isdir(self._root):
            raise BadInput(f"The --root {wanted.root} is not a folder.")
        self.outside_root = 0
        # A pipe can be read only once, so it is checked as it comes.
        if wanted.names and (wanted.names.is_file() or not wanted.names.exists()):
            deque(self._each_name(wanted.names), maxlen=0)

    def write(self, writer: Writer, report: Callable[[int], None]) -> int:
        """Returns how many rows were new. The rest were there already, by name and vector."""
        before, done = writer.rows(), 0
        given = self._each_name(self._wanted.names) if self._wanted.names else None
        for shard, describer in zip(self._shards, self._describers, strict=True):
            for chunk, vectors in _read_ahead(shard):
                names = list(islice(given, len(vectors))) if given else None
                items = self._under_root(writer, describer.items(chunk, vectors, names))
                known = writer.items_with(item.identity for item in items)
                new = _new_rows(known, before, items, vectors, chunk.start, shard.path)
                _rebase(writer, [item for item in items if item.base and item.identity in known])
                writer.add_items([items[row] for row in new], vectors[new])
                _annotate(writer, items, describer.columns(chunk), describer.own_dates(chunk), new)
                report(done := done + len(vectors))
        deque(given or (), maxlen=0)
        writer.commit()
        return writer.manifest.rows - before.manifest.rows

    def _under_root(self, writer: Writer, items: list[NewItem]) -> list[NewItem]:
        if not (root := self._root):
            return items
        run = writer.database.execute
        run("INSERT OR IGNORE INTO bases VALUES (NULL, ?)", [root])
        (base,) = run("SELECT id FROM bases WHERE folder = ?", [root]).fetchone()
        inside = [_stays_within(root, item.name or b"") for item in items]
        self.outside_root += inside.count(False)
        return [e._replace(base=base) if fits else e for e, fits in zip(items, inside, strict=True)]

    def _each_name(self, path: Path) -> Iterator[bytes]:
        count = 0
        for count, name in enumerate(read_names(path, self._wanted.encoding), 1):
            if count <= self.rows:
                yield name
        if count != self.rows:
            raise BadInput(
                f"{path} has {count:,} names, and {self._wanted.vectors} has {self.rows:,} vectors."
            )


def read_names(path: Path, encoding: str) -> Iterator[bytes]:
    """One name a line. Blank lines may follow the last, but between names they would shift rows."""
    blank = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not (name := line.strip()):
            blank = blank or number
        elif blank:
            raise BadInput(f"Line {blank} of {path} is blank, and each row needs a name.")
        elif len(name) > 2 and name[0] == name[-1] == '"':  # from Excel, or "Copy as path"
            yield name[1:-1].replace('""', '"').encode()
        else:
            yield name.encode()


def _stays_within(root: bytes, name: bytes) -> bool:
    plain = b".." not in name and name[:1] not in b"/\\."  # which spares most names the rest
    return plain or beneath(root, name).startswith(root)


def _read_ahead(shard: Shard) -> Iterator[tuple[Chunk, Halves]]:
    """Another core reads and scales the next chunk, while this one writes the catalogue."""
    scaled = ((chunk, _unit_rows(chunk, shard.path)) for chunk in shard.chunks())
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, scaled, None)
        while ready := coming.result():
            coming = thread.submit(next, scaled, None)
            yield ready


def _unit_rows(chunk: Chunk, path: Path) -> Halves:
    raw = chunk.vectors
    as_is = np.zeros(len(raw), np.bool_)
    if raw.dtype == np.float16:  # what is of unit length already comes through bit for bit
        wide = widened(raw)
        if (as_is := abs(np.sqrt(np.einsum("ij,ij->i", wide, wide)) - 1) < _ROUNDING).all():
            return raw
    with np.errstate(all="ignore"):
        vectors = unit(raw)
    if (broken := np.isnan(vectors).any(axis=1)).any():
        row = int(broken.argmax())
        fault = "holds NaN or infinity" if raw[row].any() else "is all zeros"
        raise BadInput(f"Row {chunk.start + row} of {path} {fault}, so nothing was imported.")
    halves = vectors.astype(np.float16)
    halves[as_is] = raw[as_is]
    return halves


def _annotate(
    writer: Writer,
    items: list[NewItem],
    columns: list[Column],
    dates: list[str | None] | None,
    new: list[int],
) -> None:
    """Only the new rows, since the others' cells may have been edited."""
    columns = [each._replace(cells=[each.cells[row] for row in new]) for each in columns]
    dates = dates and [dates[row] for row in new]
    annotations.store(writer, [items[row].key for row in new], columns, dates)


def _rebase(writer: Writer, items: list[NewItem]) -> None:
    """So that a root can be given later, or moved."""
    writer.database.executemany(
        "UPDATE items SET base = ? WHERE key = ? AND start = ? AND name IS NOT NULL",
        ((item.base, *item.identity) for item in items),
    )


def _new_rows(
    known: dict[Identity, int],
    before: Rows,
    items: list[NewItem],
    vectors: Halves,
    start: int,
    path: Path,
) -> list[int]:
    new: dict[Identity, int] = {}
    for row, item in enumerate(items):
        if (identity := item.identity) not in known and identity not in new:
            new[identity] = row
        elif item.key.startswith(NAMED):  # other keys come from the content, and cannot clash
            at = before.find(np.array([known.get(identity, -1)]))
            if not len(at):
                fault = "comes twice"
            elif np.abs(before.vectors[at[0]] - vectors[row]).max() > _ROUNDING:
                fault = "already has another vector"
            else:
                continue
            raise BadInput(
                f"The name {files.readable(item.name or b'')!r}, for row {start + row} of {path}, "
                f"{fault}, so nothing was imported."
            )
    return list(new.values())
