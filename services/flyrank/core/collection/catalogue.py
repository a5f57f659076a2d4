"""Reads what each item is, where its files lie, and which files were skipped."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from flyrank.core import files
from flyrank.core.collection import hosts
from flyrank.core.collection.manifest import Layout, Manifest
from flyrank.core.collection.schema import STILL, UNDER, as_path, split, under
from flyrank.core.media.formats import MissingExtra
from flyrank_protocol import api
from flyrank_protocol.errors import Unavailable

_PATHS = (
    "SELECT CAST(folder || name AS BLOB) FROM files WHERE key = items.key ORDER BY folder, name"
)
_PLACE = f"id, key, ({_PATHS} LIMIT 1), name, base, start, stop"
DATE = """coalesce(date, taken, (
    SELECT strftime('%Y-%m-%dT%H:%M:%S', min(modified) / 1000000000, 'unixepoch', 'localtime')
    FROM files WHERE key = items.key AND size >= 0))"""


class Place(NamedTuple):
    """Where an item is shown to be."""

    path: bytes  # one in reach, if there is any; or an import's name
    has_file: bool  # an import's name is opened only under the root that came with it
    start: int | None  # a moment's, in milliseconds
    end: int | None
    offline: bool

    @property
    def seconds(self) -> tuple[float | None, float | None]:
        if self.start is None or self.end is None:
            return None, None
        return self.start / 1000, self.end / 1000


class Details(NamedTuple):
    key: bytes
    place: Place
    kind: api.Kind
    width: int | None
    height: int | None
    size: int | None
    date: str | None
    date_overridden: bool
    columns: dict[str, api.Cell]


class Original(NamedTuple):
    path: bytes
    stamp: tuple[int, int] | None = None  # its size and modification time when it was read
    within: bytes = b"/"  # no link may lead out of this

    def is_unchanged(self, status: os.stat_result) -> bool:
        return self.stamp in (None, (status.st_size, status.st_mtime_ns))


class Skipped(NamedTuple):
    path: bytes
    reason: str
    needs_extra: bool


def connect(layout: Layout, *, writable: bool = False) -> sqlite3.Connection:
    try:
        address = layout.catalogue_address("rw" if writable else "ro")
        database = hosts.connect(layout.folder, address, uri=True)
        database.execute("SELECT count(*) FROM items WHERE id = 0")
        return database
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_IOERR", "SQLITE_FULL")):
            raise Unavailable(
                f"The collection in {layout.folder} cannot be opened ({error}), "
                "most likely because its disk is full."
            ) from error
        raise layout.damaged(f"its catalogue cannot be read: {error}") from error


class Catalogue:
    def __init__(self, layout: Layout, database: sqlite3.Connection | None = None) -> None:
        self.layout = layout
        self.database = database or connect(layout)

    def places(self, items: Iterable[int]) -> dict[int, Place]:
        """For each item that still has a path or a name."""
        return {item: place for item, _, place, _ in self._look_up(items, _PLACE)}

    def details(self, items: Iterable[int]) -> dict[int, Details]:
        wanted = f"{_PLACE}, width, height, size, {DATE}, date, cells"
        columns = {str(number): (name, kind) for number, name, kind in self._columns()}
        found = {}
        for item, key, place, row in self._look_up(
            items, wanted, "LEFT JOIN annotations USING (key)"
        ):
            width, height, size, date, own_date, cells = row
            own = {}
            for number, cell in msgspec.json.decode(cells).items() if cells else ():
                name, column_type = columns[number]
                own[name] = widened(cell, column_type)
            still: api.Kind = "photo" if place.has_file or width else "vector"
            kind = still if place.start is None else "video"
            found[item] = Details(key, place, kind, width, height, size, date, bool(own_date), own)
        return found

    def identities(self, items: Iterable[int]) -> dict[int, tuple[tuple[bytes, int | None], bytes]]:
        """What each is known by in any collection, and its path."""
        found = self._look_up(items, _PLACE)
        return {item: ((key, place.start), place.path) for item, key, place, _ in found}

    def item_at(self, key: bytes, start: int | None) -> int | None:
        """A still, or the moment of a video that holds a time."""
        time = STILL if start is None else start
        found = self.database.execute(
            "SELECT id, stop FROM items WHERE key = ? AND start <= ? ORDER BY start DESC LIMIT 1",
            [key, time],
        ).fetchone()
        return found[0] if found and (found[1] is None or time < found[1]) else None

    def items_near(self, key: bytes, start: int | None) -> list[int]:
        """As `item_at`, with the next moment too unless one starts right there; nearest first."""
        time = STILL if start is None else start
        found = self.database.execute(
            """SELECT * FROM (SELECT ?2 - start, id FROM items WHERE key = ?1 AND start <= ?2
                              ORDER BY start DESC LIMIT 1)
               UNION ALL
               SELECT * FROM (SELECT start - ?2, id FROM items WHERE key = ?1 AND start > ?2
                              ORDER BY start LIMIT 1) ORDER BY 1""",
            [key, time],
        ).fetchall()
        return [item for away, item in found if not away] or [item for _, item in found]

    def key_of(self, item: int) -> bytes | None:
        found = self.database.execute("SELECT key FROM items WHERE id = ?", [item]).fetchone()
        return found[0] if found else None

    def newest(self, last: int) -> tuple[int, bytes]:
        """The item that came last, up to an id, and its key."""
        query = "SELECT id, key FROM items WHERE id <= ? ORDER BY id DESC LIMIT 1"
        return self.database.execute(query, [last]).fetchone() or (0, b"")

    def videos(self, items: list[int]) -> dict[int, bytes]:
        """The keys of those that are moments."""
        listed = "id IN (SELECT value FROM json_each(?))"
        query = f"SELECT id, key FROM items WHERE {listed} AND start != {STILL}"
        return dict(self.database.execute(query, [json.dumps(items)]))

    def originals(self, item: int) -> list[Original]:
        copies = self.database.execute(
            """SELECT folder, files.name, files.size, modified FROM items JOIN files USING (key)
               WHERE id = ? ORDER BY folder, files.name""",
            [item],
        )
        found = [Original(folder + name, (size, time)) for folder, name, size, time in copies]
        imported = self.database.execute(
            "SELECT folder, name FROM items JOIN bases ON bases.id = base WHERE items.id = ?",
            [item],
        )
        return found or [Original(beneath(base, name), within=base) for base, name in imported]

    def with_several_files(self) -> list[int]:
        """One item for each content that lies at more than one path."""
        query = """SELECT min(id) FROM items WHERE key IN
                   (SELECT key FROM files GROUP BY key HAVING count(*) > 1) GROUP BY key"""
        return [item for (item,) in self.database.execute(query)]

    def position(self, item: int) -> int | None:
        """Of a moment's frame in its file."""
        found = self.database.execute("SELECT position FROM items WHERE id = ?", [item]).fetchone()
        return found[0] if found else None

    def count_files(self, path: bytes) -> int:
        """Those with items, under a folder or at a file's path."""
        folder, name = split(path)
        where = "folder = :folder AND name = :name" if name else UNDER
        query = f"SELECT count(key) FROM files WHERE {where}"
        return int(self.database.execute(query, {**under(folder), "name": name}).fetchone()[0])

    def commits(self) -> int:
        return int(self.database.execute("SELECT commits FROM state").fetchone()[0])

    def roots(self) -> list[bytes]:
        return [folder for (folder,) in self.database.execute("SELECT * FROM roots ORDER BY 1")]

    def columns(self) -> dict[str, api.ColumnType]:
        return {name: column_type for _, name, column_type in self._columns()}

    def offline(self) -> list[api.Offline]:
        found = self.database.execute("SELECT * FROM offline WHERE files ORDER BY path")
        return [api.Offline(files.readable(as_path(path)), *rest) for path, *rest in found]

    def skipped(self) -> Iterator[Skipped]:
        found = self.database.execute(
            """SELECT CAST(folder || name AS BLOB), reason, needs
               FROM files INDEXED BY files_skipped WHERE reason IS NOT NULL
               UNION ALL SELECT path, reason, NULL FROM offline WHERE NOT files ORDER BY 1"""
        )
        for path, reason, needs in found:
            yield Skipped(as_path(path), str(MissingExtra(needs)) if needs else reason, bool(needs))

    def status(self, manifest: Manifest, items: int) -> api.Status:
        skipped, waiting, unlisted = self.database.execute(
            """SELECT count(*), count(needs), (SELECT count(*) FROM offline WHERE NOT files)
               FROM files WHERE reason IS NOT NULL"""
        ).fetchone()
        return api.Status(
            items=items,
            skipped=skipped + unlisted,
            waiting={str(MissingExtra("")): waiting} if waiting else {},
            folders=[files.readable(as_path(root)) for root in self.roots()],
            offline=self.offline(),
            columns=self.columns(),
            model=manifest.model.id if manifest.model else None,
            dimension=manifest.dimension,
            reads_text=manifest.reads_text,
            codes=manifest.codes.kind if manifest.codes else "exact",
            row_bytes=manifest.codes.row_bytes if manifest.codes else 2 * manifest.dimension,
        )

    def close(self) -> None:
        self.database.close()

    def _columns(self) -> list[tuple[int, str, api.ColumnType]]:
        query = "SELECT id, name, coalesce(type, 'text') FROM columns ORDER BY id"
        return self.database.execute(query).fetchall()

    def _look_up(
        self, items: Iterable[int], wanted: str, join: str = ""
    ) -> Iterator[tuple[int, bytes, Place, list[Any]]]:
        found = self.database.execute(
            f"""SELECT {wanted} FROM items {join} WHERE id IN (SELECT value FROM json_each(?))
                AND id NOT IN (SELECT item FROM removed)""",
            [json.dumps(list(items))],
        )
        any_offline = self.database.execute("SELECT 1 FROM offline WHERE files").fetchone()
        for item, key, path, name, base, start, end, *rest in found.fetchall():
            begin = None if start == STILL else start
            if path:
                place = Place(path, True, begin, end, False)
                yield item, key, self._in_reach(item, place) if any_offline else place, rest
            elif name:
                yield item, key, Place(name, base is not None, begin, end, False), rest

    def _in_reach(self, item: int, place: Place) -> Place:
        if not self._is_offline(place.path):
            return place
        other = next((p for p, *_ in self.originals(item) if not self._is_offline(p)), None)
        return place._replace(path=other) if other else place._replace(offline=True)

    def _is_offline(self, path: bytes) -> bool:
        # No entry lies under another, so only the nearest one before the path can hold it.
        query = "SELECT max(path) FROM offline WHERE path <= ?"
        (away,) = self.database.execute(query, [path]).fetchone()
        return bool(away) and (path == away or (not split(away)[1] and path.startswith(away)))


def beneath(base: bytes, name: bytes) -> bytes:
    """The path that an import's name stands for, even one that was written on Windows."""
    return os.path.normpath(os.path.join(base, name.replace(b"\\", b"/")))


def widened(cell: Any, column_type: api.ColumnType) -> api.Cell:
    """A column's type may have grown since the cell was stored."""
    return str(cell) if column_type == "text" else float(cell) if column_type == "number" else cell
