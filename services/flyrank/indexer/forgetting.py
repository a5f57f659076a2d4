"""Removes a folder, or a file, from a collection on purpose."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flyrank.core import files
from flyrank.core.collection.catalogue import beneath
from flyrank.core.collection.schema import UNDER, as_folder, split, under
from flyrank.indexer.ledger import TO_ANOTHER_PATH, Ledger
from flyrank.indexer.rules import literal
from flyrank.indexer.writing.writer import Writer
from flyrank_protocol.errors import BadInput

_MOST_DEAD = 0.01  # of the rows; for fewer, copying all the others is not worth the space
_THERE = "({0} = :path OR {0} >= :folder AND {0} < :past)"


class Forgotten(NamedTuple):
    files: int
    items: int
    excluded: bytes | None  # it lies in a folder that is still indexed, and would have come back


def forget(writer: Writer, given: Path) -> Forgotten:
    """Content that also has a file elsewhere keeps its items."""
    found = next(filter(None, (_drop(writer, path) for path in _spellings(given))), None)
    dead = writer.mask_of("SELECT item FROM removed WHERE last_path IS NULL")
    due = dead.sum() > _MOST_DEAD * len(dead)
    if not (found or due):
        shown = files.readable(next(_spellings(given)))
        raise BadInput(f"The collection holds nothing from {shown}.")
    writer.commit()
    if due:
        writer.drop_rows(dead)
        writer.commit()
        writer.database.execute("VACUUM")
    return found or Forgotten(0, 0, None)


def _spellings(given: Path) -> Iterator[bytes]:
    """A root is stored with its links resolved, and what lies in it by the links' own names."""
    path = Path(os.path.abspath(given.expanduser()))
    for start in (*reversed(path.parents), path):
        yield bytes(Path(os.path.realpath(start), path.relative_to(start)))


def _drop(writer: Writer, path: bytes) -> Forgotten | None:
    run, (parent, name) = writer.database.execute, split(path)
    place = {**under(as_folder(path)), "path": path, "parent": parent, "name": name}
    dropped = writer.catalogue.count_files(as_folder(path)) or writer.catalogue.count_files(path)
    entries = [
        *(f"{table} WHERE {UNDER}" for table in ("files", "roots", "mounts", "rules")),
        "files WHERE folder = :parent AND name = :name",
        f"offline WHERE {_THERE.format('path')}",
    ]
    changes = sum(run(f"DELETE FROM {entry}", place).rowcount for entry in entries)
    run(f"{TO_ANOTHER_PATH} WHERE {_THERE.format('path')}", place)
    Ledger(writer.catalogue).recount_offline()
    _remove_imported(writer, as_folder(path))
    items = _erase_removed(writer, place)
    inside = path.startswith(tuple(writer.catalogue.roots()))
    if excluded := dropped and inside and os.path.lexists(path):
        run("INSERT OR REPLACE INTO rules VALUES (?, ?, 0)", [parent, literal(name)])
    return Forgotten(dropped, items, path if excluded else None) if changes or items else None


def _remove_imported(writer: Writer, folder: bytes) -> None:
    named = writer.database.execute(
        """SELECT items.id, folder, name FROM bases CROSS JOIN items ON base = bases.id
           WHERE NOT EXISTS (SELECT 1 FROM files WHERE key = items.key)"""
    )
    inside = [[item, folder] for item, *place in named if beneath(*place).startswith(folder)]
    writer.database.executemany("INSERT OR REPLACE INTO removed VALUES (?, ?)", inside)


def _erase_removed(writer: Writer, place: dict[str, bytes]) -> int:
    """All that is known of the items that were last there. Only their rows are left."""
    run, last_there = writer.database.execute, _THERE.format("last_path")
    chosen = f"SELECT item FROM removed WHERE {last_there}"
    items = {item for (item,) in run(chosen, place)}
    for thumbnail in writer.layout.thumbnails.glob("*/*.jpg") if items else ():
        if thumbnail.stem.isdecimal() and int(thumbnail.stem) in items:
            thumbnail.unlink(missing_ok=True)
    if items:
        writer.layout.sketches.unlink(missing_ok=True)
    keys = f"SELECT key FROM items WHERE id IN ({chosen})"
    for table in ("annotations", "videos"):
        run(f"DELETE FROM {table} WHERE key IN ({keys})", place)
    run(f"DELETE FROM items WHERE id IN ({chosen})", place)
    run("DELETE FROM bases WHERE id NOT IN (SELECT DISTINCT base FROM items WHERE base NOTNULL)")
    run(f"UPDATE removed SET last_path = NULL WHERE {last_there}", place)
    return len(items)
