"""Which file or name each item is, and which files were skipped."""

import json
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from flyrank.core import files
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.rows import Rows
from flyrank_protocol.api import Status
from flyrank_protocol.errors import Unavailable

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS segment (rows INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB NOT NULL UNIQUE, name BLOB
);
CREATE TABLE IF NOT EXISTS files (
    path BLOB PRIMARY KEY, size INTEGER, modified INTEGER, item INTEGER, skip_reason TEXT
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS files_by_item ON files (item);
CREATE TABLE IF NOT EXISTS removed (item INTEGER PRIMARY KEY);

-- An item is removed for exactly as long as no file has its content.
CREATE TRIGGER IF NOT EXISTS file_came AFTER INSERT ON files
BEGIN DELETE FROM removed WHERE item = new.item; END;
CREATE TRIGGER IF NOT EXISTS file_went AFTER DELETE ON files
WHEN old.item IS NOT NULL AND NOT EXISTS (SELECT 1 FROM files WHERE item = old.item)
BEGIN INSERT INTO removed VALUES (old.item); END;

INSERT INTO segment SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM segment);
"""


class Named(NamedTuple):
    path: bytes
    is_file: bool  # an import's name is never opened, even if it looks like a path


class Catalogue:
    def __init__(self, layout: Layout) -> None:
        try:
            self.database = sqlite3.connect(
                f"{layout.catalogue.absolute().as_uri()}?mode=rw", uri=True
            )
            self.database.execute("SELECT rows FROM segment")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_IOERR", "SQLITE_FULL")):
                raise Unavailable(
                    f"The collection in {layout.folder} cannot be opened ({error}), "
                    "most likely because its disk is full."
                ) from error
            raise layout.damaged(f"its catalogue cannot be read: {error}") from error

    def names(self, items: Iterable[int]) -> dict[int, Named]:
        """One path or name for each item that still has one."""
        found = self.database.execute(
            """SELECT id, name, (SELECT min(path) FROM files WHERE item = items.id)
               FROM items WHERE id IN (SELECT value FROM json_each(?))""",
            [json.dumps(list(items))],
        )
        return {item: Named(path or name, not name) for item, name, path in found if path or name}

    def paths(self, item: int) -> list[bytes]:
        found = self.database.execute("SELECT path FROM files WHERE item = ? ORDER BY path", [item])
        return [path for (path,) in found]

    def roots(self) -> list[bytes]:
        return [path for (path,) in self.database.execute("SELECT path FROM roots ORDER BY path")]

    def skipped(self) -> list[tuple[bytes, str]]:
        return self.database.execute(
            "SELECT path, skip_reason FROM files WHERE item IS NULL ORDER BY path"
        ).fetchall()

    def status(self, rows: Rows) -> Status:
        manifest = rows.manifest
        skipped = self.database.execute("SELECT count(*) FROM files WHERE item IS NULL")
        return Status(
            items=rows.count,
            skipped=skipped.fetchone()[0],
            folders=[files.readable(root) for root in self.roots()],
            model=manifest.model.id if manifest.model else None,
            dimension=manifest.dimension,
            codes=manifest.codes.kind if manifest.codes else "exact",
        )

    def close(self) -> None:
        self.database.close()
