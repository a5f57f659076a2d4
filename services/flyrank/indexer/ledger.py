"""Writes down which file has which content."""

import os
from collections.abc import Iterable, Sequence

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.schema import split
from flyrank.indexer.folders import TRY_AGAIN, Stamp, mark
from flyrank.indexer.survey import Survey
from flyrank.indexer.writing.writer import NewItem

_AT = "folder = ? AND name = ?"
# For annotations whose path no longer has their content: any other that does, or else none.
TO_ANOTHER_PATH = """UPDATE annotations SET path =
    (SELECT CAST(folder || name AS BLOB) FROM files WHERE key = annotations.key LIMIT 1)"""


class Ledger:
    def __init__(self, catalogue: Catalogue) -> None:
        self.to_read: dict[bytes, Stamp] = {}  # the most urgent first
        self._catalogue = catalogue
        self._one, self._many = catalogue.database.execute, catalogue.database.executemany
        # No other writer can add any meanwhile. Without, each file is spared three statements.
        self._annotated = bool(self._one("SELECT 1 FROM annotations LIMIT 1").fetchall())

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
        self.to_read = survey.to_read
        to_read = [each for each in survey.to_read.items() if not self._follow_move(*each)]
        self.drop(survey.gone)
        if survey.to_read or survey.gone:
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
        folder, name = split(path)
        self._one(f"DELETE FROM files WHERE {_AT}", [folder, name])
        self._one(
            "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [folder, name, *stamp, mark(name, *stamp[:3]), key, reason, needs],
        )
        if key and self._annotated:
            self._place_annotation(path, key)

    def set_unread(self, path: bytes, stamp: Stamp, reason: str | None, needs: str | None) -> None:
        """The fault is not the content's, so the file keeps any items that it had."""
        had = self._one(f"SELECT key FROM files WHERE {_AT}", split(path)).fetchone()
        self.set_file(path, stamp if needs else TRY_AGAIN, had and had[0], reason, needs)

    def set_homeless(self, key: bytes, path: bytes) -> None:
        """Remove a content's items, unless another file has it."""
        self._one(
            """INSERT OR IGNORE INTO removed SELECT id, :path FROM items WHERE key = :key
               AND name IS NULL AND NOT EXISTS (SELECT 1 FROM files WHERE key = :key)""",
            {"key": key, "path": path},
        )

    def set_video(self, key: bytes, seconds_apart: float) -> None:
        self._one("INSERT OR IGNORE INTO videos VALUES (?, ?, 0)", [key, seconds_apart])

    def set_whole(self, key: bytes) -> None:
        self._one("UPDATE videos SET whole = 1 WHERE key = ?", [key])

    def describe(self, items: Iterable[NewItem]) -> None:
        """Items that came from an import, or from an older format, may lack these."""
        self._many(
            """UPDATE items SET width = ?, height = ?, size = ?, taken = ?, position = ?
               WHERE key = ? AND start = ?""",
            ((i.width, i.height, i.size, i.taken, i.position, *i.identity) for i in items),
        )

    def inherit_annotation(self, path: bytes, key: bytes) -> None:
        """Content never seen before, at an annotated path, is taken for an edit of that file."""
        if self._annotated:
            self._one(
                """INSERT OR IGNORE INTO annotations
                   SELECT ?, NULL, date, cells FROM annotations WHERE path = ?""",
                [key, path],
            )

    def recount_offline(self) -> None:
        for (path,) in self._one("SELECT path FROM offline WHERE files").fetchall():
            if count := self._catalogue.count_files(path):
                self._one("UPDATE offline SET files = ? WHERE path = ?", [count, path])
            else:
                self._one("DELETE FROM offline WHERE path = ?", [path])

    def drop(self, paths: Sequence[bytes]) -> None:
        self._many(f"DELETE FROM files WHERE {_AT}", map(split, paths))
        self._many(f"{TO_ANOTHER_PATH} WHERE path = ?", ([p] for p in paths))

    def _follow_move(self, path: bytes, stamp: Stamp) -> bool:
        """Moving a folder leaves its files as they were, so terabytes need not be read again."""
        same = "FROM files WHERE identity = :identity AND size = :size AND modified = :modified"
        folder, name = split(path)
        twin = self._one(
            f"""SELECT folder, name, key {same} AND name = :name AND changed = :changed
                AND folder != :folder AND key IS NOT NULL AND reason IS NULL""",
            {**stamp._asdict(), "folder": folder, "name": name},
        ).fetchone()
        # It may have come from a root that now seems offline, or that was not scanned.
        earlier = twin or self._one(f"SELECT folder, name {same}", stamp._asdict()).fetchone()
        if earlier and not os.path.lexists(earlier[0] + earlier[1]):
            self.drop([earlier[0] + earlier[1]])
        if twin:
            self.set_file(path, stamp, twin[2])
        return bool(twin)

    def _place_annotation(self, path: bytes, key: bytes) -> None:
        """It belongs to the content, and notes one of its paths, for the case of an edit."""
        own = self._one("SELECT path FROM annotations WHERE key = ?", [key]).fetchone()
        self._one(f"{TO_ANOTHER_PATH} WHERE path = ? AND key != ?", [path, key])
        if own and (own[0] is None or own[0] in self.to_read):
            self._one("UPDATE annotations SET path = ? WHERE key = ?", [path, key])
