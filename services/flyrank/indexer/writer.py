"""The only code that changes a collection.

A commit goes vectors, then catalogue, then manifest, each durable before the next names it. So
after a kill the catalogue is the truth: the next writer drops vectors past it, and brings the
manifest up to it.
"""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np
from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.arrays import Halves
from flyrank.core.collection.catalogue import SCHEMA, Catalogue
from flyrank.core.collection.manifest import Layout, Manifest, pack_removed
from flyrank.core.collection.rows import Rows
from flyrank.core.models.spec import ModelSpec
from flyrank.indexer.coding import update_codes
from flyrank.indexer.folders import Stamp
from flyrank_protocol.errors import BadInput, Unavailable

log = logging.getLogger(__name__)


def create(folder: Path, model: ModelSpec | None, dimension: int) -> None:
    """Make an empty collection, unless there is one that holds something."""
    layout = Layout(folder)
    if layout.manifest.exists():
        _rebind(folder, model, dimension)
        return
    manifest = Manifest(model=model, dimension=dimension)
    with _storage_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours = ("write.lock", layout.catalogue.name, layout.manifest.name)
        strangers = sorted(name for name in os.listdir(folder) if not name.startswith(ours))
        if strangers and not layout.manifest.exists():
            raise BadInput(
                f"{folder} is no collection, and holds other things ({strangers[0]}): "
                "give --collection a new or empty folder."
            )
        folder.chmod(0o700)
        with _write_lock(folder):
            if not layout.manifest.exists():
                with closing(sqlite3.connect(layout.catalogue)) as database:
                    database.executescript(SCHEMA)
                layout.write_manifest(manifest)


def _rebind(folder: Path, model: ModelSpec | None, dimension: int) -> None:
    """Give a collection another model, provided that it holds no row and nothing serves it."""

    def served() -> NoReturn:
        raise BlockingIOError

    manifest = Layout(folder).read_manifest()
    if manifest.rows or (manifest.model, manifest.dimension) == (model, dimension):
        return
    with (
        suppress(BlockingIOError),
        files.lock(Layout(folder).serve_lock, served),
        open_writer(folder) as writer,
    ):
        if not writer.manifest.rows:
            writer.layout.write_manifest(replace(writer.manifest, model=model, dimension=dimension))


@contextmanager
def open_writer(folder: Path) -> Iterator["Writer"]:
    """Whatever the block leaves uncommitted is dropped."""
    with _storage_errors(folder), _write_lock(folder), ExitStack() as stack:
        yield Writer(Layout(folder), stack)


class Writer:
    def __init__(self, layout: Layout, stack: ExitStack) -> None:
        self.layout = layout
        self.manifest = layout.read_manifest()
        self.catalogue = stack.enter_context(closing(Catalogue(layout)))
        self._database = self.catalogue.database
        self._database.execute("PRAGMA synchronous = FULL")
        self._database.execute("PRAGMA cache_size = -65536")
        self._rows = self._committed_rows()
        if self._rows < self.manifest.rows:
            raise layout.damaged("its catalogue is older than its manifest")
        self.rows()  # refuses files that are too short, before truncating would pad them
        layout.vectors(self.manifest).parent.mkdir(exist_ok=True)
        self._vectors = stack.enter_context(layout.vectors(self.manifest).open("ab", buffering=0))
        self._items = stack.enter_context(layout.items(self.manifest).open("ab", buffering=0))
        stack.callback(self._drop_uncommitted)
        self._drop_uncommitted()
        self._publish()

    def rows(self) -> Rows:
        """Every row so far, committed or not."""
        return Rows(self.layout, replace(self.manifest, rows=self._rows, removed=b""))

    def add_root(self, root: bytes) -> None:
        self._database.execute("INSERT OR IGNORE INTO roots VALUES (?)", [root])

    def files_under(self, root: bytes) -> dict[bytes, Stamp]:
        start = root.rstrip(b"/")
        found = self._database.execute(
            "SELECT path, size, modified FROM files WHERE path = ? OR path > ? AND path < ?",
            [root, start + b"/", start + b"0"],  # "0" is the byte after "/"
        )
        return {path: Stamp(size, modified) for path, size, modified in found}

    def items_with(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        marks = ",".join("?" * len(keys))
        return dict(
            self._database.execute(f"SELECT key, id FROM items WHERE key IN ({marks})", keys)
        )

    def add_items(
        self, keys: Sequence[bytes], vectors: Halves, names: Sequence[bytes] | None = None
    ) -> None:
        last = self._database.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()[0] or 0
        items = np.arange(last + 1, last + 1 + len(keys), dtype=np.int64)
        self._database.executemany(
            "INSERT INTO items VALUES (?, ?, ?)",
            zip(items.tolist(), keys, names or repeat(None), strict=False),
        )
        files.write_all(self._vectors, vectors.tobytes())
        files.write_all(self._items, items.tobytes())
        self._rows += len(keys)

    def set_file(
        self, path: bytes, stamp: Stamp, item: int | None = None, skip_reason: str | None = None
    ) -> None:
        self.drop_files([path])
        self._database.execute(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?)", [path, *stamp, item, skip_reason]
        )

    def drop_files(self, paths: Iterable[bytes]) -> None:
        self._database.executemany("DELETE FROM files WHERE path = ?", ([path] for path in paths))

    def commit(self) -> None:
        files.make_durable(self._vectors)
        files.make_durable(self._items)
        self._database.execute("UPDATE segment SET rows = ?", [self._rows])
        self._database.commit()
        self._publish()

    def _drop_uncommitted(self) -> None:
        self._database.rollback()
        rows = self._committed_rows()
        self._vectors.truncate(rows * self.manifest.dimension * 2)
        self._items.truncate(rows * 8)

    def _committed_rows(self) -> int:
        return int(self._database.execute("SELECT rows FROM segment").fetchone()[0])

    def _publish(self) -> None:
        gone = np.array([item for (item,) in self._database.execute("SELECT item FROM removed")])
        removed = np.zeros(self._rows, np.bool_)
        removed[self.rows().find(gone.astype(np.int64))] = True
        # Rows first: they can be searched, exactly, while their codes are still being made.
        self._write(replace(self.manifest, rows=self._rows, removed=pack_removed(removed)))
        with update_codes(Rows(self.layout, self.manifest)) as codes:
            self._write(replace(self.manifest, codes=codes))

    def _write(self, manifest: Manifest) -> None:
        if manifest != self.manifest:
            self.manifest = replace(manifest, generation=manifest.generation + 1)
            self.layout.write_manifest(self.manifest)


def _write_lock(folder: Path) -> BinaryIO:
    return files.lock(
        folder / "write.lock", lambda: log.info("Waiting for another writer of this collection.")
    )


@contextmanager
def _storage_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        raise Unavailable(
            f"The collection in {folder} cannot be written ({cause}); what it held is kept."
        ) from error
