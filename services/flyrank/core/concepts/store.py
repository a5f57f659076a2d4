"""The user's own work. Each change is on the disk before its call returns."""

import secrets
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from typing import Any

from msgspec import json, msgpack
from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.collection import hosts
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.schema import STILL
from flyrank.core.concepts.records import VERSION, Concept, Fields, Identity, Label, check_version
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, NotFound, Taken, Unavailable

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS concepts (
    id TEXT PRIMARY KEY, name TEXT UNIQUE, query TEXT NOT NULL, changed TEXT NOT NULL,
    seen_item INTEGER, seen_key BLOB
);
CREATE TABLE IF NOT EXISTS labels (
    concept TEXT NOT NULL REFERENCES concepts ON DELETE CASCADE, key TEXT NOT NULL,
    positive INTEGER NOT NULL, label BLOB NOT NULL, UNIQUE (concept, key)
);
CREATE INDEX IF NOT EXISTS labels_by_side ON labels (concept, positive);
CREATE TABLE IF NOT EXISTS asked (
    concept TEXT REFERENCES concepts ON DELETE CASCADE, key BLOB, start INTEGER,
    PRIMARY KEY (concept, key, start)
) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""
_SUMMARY = """SELECT id, name, json_extract(query, '$.text'),
    (SELECT count(*) FROM labels WHERE concept = id AND positive = 1) AS ticks,
    (SELECT count(*) FROM labels WHERE concept = id AND positive = 0) AS crosses,
    changed FROM concepts"""

Seen = tuple[int, bytes] | None


class Store:
    """It needs nothing else of the collection, so it opens even where that is damaged."""

    def __init__(self, layout: Layout) -> None:
        self._path = layout.concepts

    def summaries(self) -> list[api.Concept]:
        """Named ones first, and then the drafts that hold a label; the newest first."""
        with self._transaction() as run:
            order = "ORDER BY name IS NULL, changed DESC"
            found = run(f"{_SUMMARY} WHERE name NOTNULL OR ticks OR crosses {order}")
            return [api.Concept(*row) for row in found]

    def summary(self, wanted: str) -> api.Concept:
        with self._transaction() as run:
            return api.Concept(*run(f"{_SUMMARY} WHERE id = ?", [self._id(wanted)]).fetchone())

    def read(self, wanted: str) -> Concept:
        with self._transaction():
            return self._read(self._id(wanted))

    def fields(self, wanted: str) -> Fields:
        with self._transaction() as run:
            (query,) = run("SELECT query FROM concepts WHERE id = ?", [self._id(wanted)]).fetchone()
            return json.decode(query, type=Fields)

    def seen(self, concept: str) -> Seen:
        """None for a draft too."""
        with self._transaction() as run:
            query = "SELECT seen_item, seen_key FROM concepts WHERE id = ? AND seen_item NOTNULL"
            return run(query, [concept]).fetchone()  # type: ignore[no-any-return]

    def create(self, concept: Concept) -> None:
        with self._transaction(writing=True):
            self._insert(concept)

    def update(
        self,
        concept: str,
        fields: Mapping[str, Any],
        even_if_named: bool,
        labels: Iterable[Label],
        removed: Iterable[str],
        asked: Iterable[Identity],
    ) -> bool:
        """Only the changes, so that two windows keep each other's work. False if it is gone."""
        with self._transaction(writing=True) as run:
            row = run("SELECT query, name FROM concepts WHERE id = ?", [concept]).fetchone()
            if not row:
                return False
            fields = fields if even_if_named or row[1] is None else {}
            query = json.encode(replace(json.decode(row[0], type=Fields), **fields)).decode()
            run("UPDATE concepts SET query = ?, changed = ? WHERE id = ?", [query, _now(), concept])
            for key in removed:
                run("DELETE FROM labels WHERE concept = ? AND key = ?", [concept, key])
            self._put(concept, labels, asked)
            return True

    def check_name(self, name: str, concept: str | None) -> str:
        """In the form in which it is stored."""
        if not 0 < len(name := _tidy(name)) <= 200:
            raise BadInput("A concept's name needs 1 to 200 characters, besides spaces.")
        with self._transaction():
            if self._find(name) not in (None, concept):
                raise Taken(f"There is already a concept called {name!r}.")
        return name

    def change(self, wanted: str, name: str | None, seen: Seen) -> api.Concept:
        """None leaves a part as it is."""
        concept = self.summary(wanted).concept
        name = None if name is None else self.check_name(name, concept)
        with self._transaction(writing=True) as run:
            run(
                """UPDATE concepts SET name = coalesce(?, name), seen_item = coalesce(?, seen_item),
                   seen_key = coalesce(?, seen_key) WHERE id = ?""",
                [name, *(seen or (None, None)), concept],
            )
        return self.summary(concept)

    def delete(self, wanted: str) -> None:
        with self._transaction(writing=True) as run:
            run("DELETE FROM concepts WHERE id = ?", [self._id(wanted)])

    def adopt(self, concepts: Iterable[Concept]) -> list[api.Concept]:
        """All or none. Nothing is replaced: one that differs from its namesake gets a number."""
        with self._transaction(writing=True):
            ids = [self._adopt(concept) for concept in concepts]
        return [self.summary(each) for each in ids]

    def close(self) -> None:
        if database := self.__dict__.pop("_database", None):
            database.close()

    def _adopt(self, concept: Concept) -> str:
        name = _tidy(concept.name or "")
        for number in count(1):
            numbered = f"{name[:190]} ({number})" if name and number > 1 else name
            if not (there := self._find(numbered or concept.id)):
                break
            if _gist(self._read(there)) == _gist(concept):
                return there
            if not name:
                break
        own = secrets.token_hex(8) if self._find(concept.id) else concept.id
        self._insert(replace(concept, id=own, name=numbered or None))
        return own

    def _read(self, concept: str) -> Concept:
        def rows(query: str) -> list[Any]:
            return self._database.execute(query, [concept]).fetchall()

        ((name, query, item, key),) = rows(
            "SELECT name, query, seen_item, seen_key FROM concepts WHERE id = ?"
        )
        labels = rows("SELECT label FROM labels WHERE concept = ? ORDER BY rowid")
        return Concept(
            id=concept,
            name=name,
            query=json.decode(query, type=Fields),
            seen=None if item is None else (item, key),
            asked=rows(f"SELECT key, nullif(start, {STILL}) FROM asked WHERE concept = ?"),
            labels=[msgpack.decode(label, type=Label) for (label,) in labels],
        )

    def _insert(self, concept: Concept) -> None:
        query, seen = json.encode(concept.query).decode(), concept.seen or (None, None)
        self._database.execute(
            "INSERT INTO concepts VALUES (?, ?, ?, ?, ?, ?)",
            [concept.id, concept.name, query, _now(), *seen],
        )
        self._put(concept.id, concept.labels, concept.asked)

    def _put(self, concept: str, labels: Iterable[Label], asked: Iterable[Identity]) -> None:
        self._database.executemany(
            "INSERT INTO labels VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET positive = excluded.positive, label = excluded.label",
            ((concept, label.key, label.positive, msgpack.encode(label)) for label in labels),
        )
        self._database.executemany(
            f"INSERT OR IGNORE INTO asked VALUES (?, ?, coalesce(?, {STILL}))",
            ((concept, *identity) for identity in asked),
        )

    def _id(self, wanted: str) -> str:
        if not (found := self._find(_tidy(wanted))):
            raise NotFound(f"There is no concept called {wanted!r}.")
        return found

    def _find(self, wanted: str) -> str | None:
        query = "SELECT id FROM concepts WHERE id = ?1 OR name = ?1 ORDER BY id != ?1"
        return next((row[0] for row in self._database.execute(query, [wanted]).fetchall()), None)

    @contextmanager
    def _transaction(self, *, writing: bool = False) -> Iterator[Any]:
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield self._database.execute
        except (OSError, sqlite3.DatabaseError) as error:
            raise Unavailable(
                f"The concepts in {self._path} cannot be {'written' if writing else 'read'} "
                f"({error}), so nothing was changed."
            ) from error

    @cached_property
    def _database(self) -> sqlite3.Connection:
        if not self._path.exists():  # closing the file would drop this process's locks on it
            files.open_private(self._path, "ab").close()
        database = hosts.connect(self._path.parent, self._path, timeout=30, isolation_level=None)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        check_version(version, str(self._path))
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            database.execute(f"PRAGMA {pragma}")
        if not version:
            database.executescript(_TABLES)
        return database


def _gist(concept: Concept) -> object:
    return concept.query, {(label.key, label.positive) for label in concept.labels}


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name.encode(errors="replace").decode()).split())


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
