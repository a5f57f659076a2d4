"""Adds rows to a collection, and commits whatever was changed.

A commit goes vectors, then catalogue, then manifest, each durable before the next names it. So
after a kill the catalogue is the truth: the next writer drops vectors past it, and brings the
manifest up to it.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.arrays import Halves, Integers, Mask
from flyrank.core.collection.bulk import for_each
from flyrank.core.collection.catalogue import Catalogue, connect
from flyrank.core.collection.choice import Choice
from flyrank.core.collection.manifest import Layout, Manifest
from flyrank.core.collection.rows import Rows, pack_removed
from flyrank.core.collection.schema import STILL
from flyrank.indexer.writing.coding import update_codes
from flyrank.indexer.writing.revisions import Revisions
from flyrank.indexer.writing.storage import storage_errors, write_lock

_CHUNK_ROWS = 16_384

Identity = tuple[bytes, int]  # an item's `key` and `start`


class NewItem(NamedTuple):
    """A row of `items`."""

    key: bytes
    start: int = STILL
    stop: int | None = None
    width: int | None = None
    height: int | None = None
    size: int | None = None
    taken: str | None = None
    name: bytes | None = None
    base: int | None = None
    position: int | None = None

    @property
    def identity(self) -> Identity:
        return self.key, self.start


@contextmanager
def open_writer(folder: Path) -> Iterator[Writer]:
    """Whatever the block leaves uncommitted is dropped."""
    with storage_errors(folder), write_lock(folder), ExitStack() as stack:
        yield Writer(Layout(folder), stack)


class Writer:
    def __init__(self, layout: Layout, stack: ExitStack) -> None:
        self.layout = layout
        self.manifest = layout.read_manifest()
        # Closed last, a reader leaves SQLite's side files in place. A full disk has no room for
        # new ones, and then nothing could open the collection.
        stack.enter_context(closing(connect(layout)))
        self.database = stack.enter_context(closing(connect(layout, writable=True)))
        self.database.execute("PRAGMA synchronous = FULL")
        self.database.execute("PRAGMA cache_size = -65536")
        self.catalogue = Catalogue(layout, self.database)
        self._segment, self._rows = self._committed()
        if (self._segment, self._rows) < (self.manifest.segment, self.manifest.rows):
            raise layout.damaged("its catalogue is older than its manifest")
        self.rows()  # refuses files that are too short, before truncating would pad them
        stack.callback(self._tidy)
        self._revisions = Revisions(self.database)
        self._committed_changes = self.database.total_changes
        self._publish(revises=self.manifest.commit != self.catalogue.commits())
        self._tidy()

    def rows(self) -> Rows:
        """Every row so far, committed or not."""
        return Rows(self.layout, self._current())

    def items_with(self, identities: Iterable[Identity]) -> dict[Identity, int]:
        query = (
            "SELECT key, start, id FROM {} CROSS JOIN items ON key = column1 AND start = column2"
        )
        return {
            (key, start): item for key, start, item in for_each(self.database, query, identities)
        }

    def add_items(self, new: Sequence[NewItem], vectors: Halves) -> None:
        last = self.database.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()[0] or 0
        items = np.arange(last + 1, last + 1 + len(new), dtype=np.int64)
        # Python is slow to bind a None, and an import has little else.
        fields = {
            "id": items.tolist(),
            **dict(zip(NewItem._fields, zip(*new, strict=True), strict=False)),
        }
        given = {name: cells for name, cells in fields.items() if cells.count(None) < len(new)}
        # To abort only itself, a statement would keep a journal in the temporary folder.
        statement = f"INSERT OR FAIL INTO items ({', '.join(given)}) SELECT * FROM {{}}"
        for_each(self.database, statement, zip(*given.values(), strict=True))
        self._append(vectors, items)

    def drop_rows(self, dropped: Mask) -> None:
        """Copy the others into a new segment. The old one goes once that is published."""
        old = self.rows()
        self._segment, self._rows = f"{int(self._segment) + 1:06}", 0
        for start in range(0, len(dropped), _CHUNK_ROWS):
            kept = start + np.flatnonzero(~dropped[start : start + _CHUNK_ROWS])
            self._append(old.vectors[kept], old.items[kept])
        self.database.execute(
            "DELETE FROM removed WHERE item IN (SELECT value FROM json_each(?))",
            [json.dumps(old.items[dropped].tolist())],
        )

    def commit(self) -> bool:
        """Returns whether there was anything to commit."""
        if self.database.total_changes == self._committed_changes:
            self.database.rollback()  # a statement that changed nothing has still begun one
            return False
        for path in self._segment_files():
            with path.open("ab") as file:
                files.make_durable(file)
        self.database.execute(
            "UPDATE state SET segment = ?, rows = ?, commits = commits + 1",
            [self._segment, self._rows],
        )
        revises = self._revisions.take()
        self.database.commit()
        self._committed_changes = self.database.total_changes
        self._publish(revises=revises)
        return True

    def recode(self, choice: Choice) -> None:
        """The old codes serve until the new ones are whole, and stay if those cannot be made."""
        with update_codes(Rows(self.layout, self.manifest), choice) as codes:
            self._write(replace(self.manifest, choice=choice, codes=codes))

    def mask_of(self, query: str) -> Mask:
        """The rows of the items that a query gives."""
        items = np.array([item for (item,) in self.database.execute(query)], np.int64)
        mask = np.zeros(self._rows, np.bool_)
        mask[self.rows().find(items)] = True
        return mask

    def _append(self, vectors: Halves, items: Integers) -> None:
        contents = vectors.tobytes(), items.tobytes()
        for path, content in zip(self._segment_files(), contents, strict=True):
            with path.open("ab") as file:
                file.write(content)
        self._rows += len(items)

    def _segment_files(self) -> tuple[Path, Path]:
        return self.layout.vectors(self._current()), self.layout.items(self._current())

    def _current(self) -> Manifest:
        codes = self.manifest.codes if self._segment == self.manifest.segment else None
        return replace(
            self.manifest, segment=self._segment, rows=self._rows, removed=b"", codes=codes
        )

    def _committed(self) -> tuple[str, int]:
        segment, rows = self.database.execute("SELECT segment, rows FROM state").fetchone()
        return segment, rows

    def _tidy(self) -> None:
        """Drop whatever neither the catalogue nor the manifest names."""
        self.database.rollback()
        self._segment, self._rows = self._committed()
        vectors, items = self._segment_files()
        vectors.parent.mkdir(exist_ok=True)
        for path, row_bytes in ((vectors, 2 * self.manifest.dimension), (items, 8)):
            with path.open("ab") as file:
                file.truncate(self._rows * row_bytes)
        for path in vectors.parent.glob("[!.]*"):  # NFS hides what is still open
            if path.stem not in (self._segment, self.manifest.segment):
                path.unlink()
        for draft in self.layout.folder.glob(f"{self.layout.manifest.name}.*.draft"):
            draft.unlink()
        with suppress(sqlite3.OperationalError):  # on a full disk, the log just stays
            self.database.execute("PRAGMA busy_timeout = 100")
            self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.database.execute("PRAGMA busy_timeout = 5000")

    def _publish(self, *, revises: bool) -> None:
        removed = pack_removed(self.mask_of("SELECT item FROM removed"))
        revised = self.manifest.generation + 1 if revises else self.manifest.revised
        # Rows first: they can be searched, exactly, while their codes are still being made.
        self._write(replace(self._current(), removed=removed, revised=revised))
        with update_codes(Rows(self.layout, self.manifest)) as codes:
            self._write(replace(self.manifest, codes=codes, commit=self.catalogue.commits()))

    def _write(self, manifest: Manifest) -> None:
        if manifest != self.manifest:
            manifest = replace(manifest, generation=manifest.generation + 1)
            self.layout.write_manifest(manifest)
            self.manifest = manifest
