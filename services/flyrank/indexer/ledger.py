"""Writes down which file has which content."""

import os
from collections.abc import Iterable

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.schema import split
from flyrank.indexer.folders import TRY_AGAIN, Stamp
from flyrank.indexer.survey import Survey
from flyrank.indexer.writer import NewItem

_AT = "folder = ? AND name = ?"


class Ledger:
    def __init__(self, catalogue: Catalogue) -> None:
        self.to_read: dict[bytes, Stamp] = {}  # the most urgent first
        self._catalogue = catalogue
        self._one, self._many = catalogue.database.execute, catalogue.database.executemany

    def enter(self, survey: Survey) -> None:
        """Do all that needs no reading."""
        self._many("INSERT INTO roots VALUES (?)", ([root] for root in set(survey.new_roots)))
        self._many("INSERT OR REPLACE INTO rules VALUES (?, ?, ?)", survey.new_rules)
        if survey.mounts is not None:
            self._one("DELETE FROM mounts")
            self._many("INSERT INTO mounts VALUES (?, ?)", survey.mounts.items())
        if survey.offline is not None:
            self._one("DELETE FROM offline")
            rows = ((path, *rest) for path, rest in survey.offline.items())
            self._many("INSERT INTO offline VALUES (?, ?, ?)", rows)
        vacated = {
            self._one(f"SELECT size, modified FROM files WHERE {_AT}", split(path)).fetchone()
            for path in (*survey.gone, *survey.to_read)
        }
        to_read = [each for each in survey.to_read.items() if not self._follow_move(*each)]
        self.drop(survey.gone)
        if len(to_read) < len(survey.to_read):
            self.recount_offline()
        # A renamed file is out of the results until it is read, so those do not wait their turn.
        to_read.sort(key=lambda file: (file[1][:2] not in vacated, -file[1].modified, file[0]))
        self.to_read = dict(to_read)

    def set_file(
        self,
        path: bytes,
        stamp: Stamp,
        key: bytes | None,
        reason: str | None = None,
        needs: str | None = None,
    ) -> None:
        self.drop([path])
        self._one(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [*split(path), *stamp, key, reason, needs],
        )
        if key:
            self._carry_annotation(path, key)

    def set_unread(self, path: bytes, stamp: Stamp, reason: str | None, needs: str | None) -> None:
        """The fault is not the content's, so the file keeps any items that it had."""
        had = self._one(f"SELECT key FROM files WHERE {_AT}", split(path)).fetchone()
        self.set_file(path, stamp if needs else TRY_AGAIN, had and had[0], reason, needs)

    def set_homeless(self, key: bytes, path: bytes) -> None:
        """Remove a content's items, unless another file has it."""
        self._one(
            """INSERT OR IGNORE INTO removed SELECT id, :folder FROM items WHERE key = :key
               AND name IS NULL AND NOT EXISTS (SELECT 1 FROM files WHERE key = :key)""",
            {"key": key, "folder": split(path)[0]},
        )

    def set_video(self, key: bytes, seconds_apart: float, *, seekable: bool) -> None:
        self._one(
            """INSERT INTO videos VALUES (?, ?, ?, 0)
               ON CONFLICT DO UPDATE SET seekable = seekable AND excluded.seekable""",
            [key, seconds_apart, seekable],
        )

    def set_whole(self, key: bytes) -> None:
        self._one("UPDATE videos SET whole = 1 WHERE key = ?", [key])

    def describe(self, items: Iterable[NewItem]) -> None:
        """Items that came from an import, or from an older format, may lack these."""
        self._many(
            """UPDATE items SET width = ?, height = ?, size = ?, taken = ?
               WHERE key = ? AND start = ?""",
            ((each.width, each.height, each.size, each.taken, *each.identity) for each in items),
        )

    def recount_offline(self) -> None:
        for (path,) in self._one("SELECT path FROM offline WHERE files").fetchall():
            count = self._catalogue.count_files(path)
            self._one("UPDATE offline SET files = ? WHERE path = ?", [count, path])

    def drop(self, paths: Iterable[bytes]) -> None:
        self._many(f"DELETE FROM files WHERE {_AT}", map(split, paths))

    def _follow_move(self, path: bytes, stamp: Stamp) -> bool:
        """Moving a folder leaves its files as they were, so terabytes need not be read again."""
        folder, name = split(path)
        twin = self._one(
            """SELECT folder, key FROM files INDEXED BY files_by_identity
               WHERE size = ? AND modified = ? AND changed = ? AND identity = ? AND name = ?
               AND folder != ? AND key IS NOT NULL AND reason IS NULL""",
            [*stamp, name, folder],
        ).fetchone()
        if twin:
            if not os.path.lexists(twin[0] + name):  # perhaps in a root that now seems offline
                self.drop([twin[0] + name])
            self.set_file(path, stamp, twin[1])
        return bool(twin)

    def _carry_annotation(self, path: bytes, key: bytes) -> None:
        """It follows a file that is moved, and stays at the path of one that is edited."""
        if own := self._one("SELECT path FROM annotations WHERE key = ?", [key]).fetchone():
            there = f"SELECT 1 FROM files WHERE {_AT} AND key = ?"
            settled = own[0] and own[0] not in self.to_read
            if settled and self._one(there, [*split(own[0]), key]).fetchone():
                return
        elif not self._one(
            "INSERT INTO annotations SELECT ?, NULL, date, cells FROM annotations WHERE path = ?",
            [key, path],
        ).rowcount:
            return
        self._one("UPDATE annotations SET path = NULL WHERE path = ?", [path])
        self._one("UPDATE annotations SET path = ? WHERE key = ?", [path, key])
