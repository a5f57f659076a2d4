"""Removes a folder from a collection on purpose."""

import os
from typing import NamedTuple

from flyrank.core import files
from flyrank.core.collection.catalogue import beneath
from flyrank.core.collection.schema import UNDER, as_path, split, under
from flyrank.indexer.ledger import Ledger
from flyrank.indexer.rules import literal
from flyrank.indexer.writer import Writer
from flyrank_protocol.errors import BadInput

_MOST_DEAD = 0.01  # of the rows; for fewer, copying all the others is not worth the space


class Forgotten(NamedTuple):
    files: int
    items: int
    excluded: bool  # it lies in a folder that is still indexed, and would have come back


def forget(writer: Writer, folder: bytes) -> Forgotten:
    """Content that also has a file elsewhere keeps its items."""
    run, within = writer.database.execute, under(folder)
    dropped = run(f"DELETE FROM files WHERE {UNDER} AND key IS NOT NULL", within).rowcount
    others = sum(
        run(f"DELETE FROM {table} WHERE {UNDER}", within).rowcount
        for table in ("files", "roots", "mounts", "rules")
    )
    run("DELETE FROM offline WHERE path >= :folder AND path < :past", within)
    Ledger(writer.catalogue).recount_offline()
    _remove_imported(writer, folder)
    items = _erase_removed(writer, folder)
    dead = writer.mask_of("SELECT item FROM removed WHERE last_folder IS NULL")
    due = dead.sum() > _MOST_DEAD * len(dead)
    if not (dropped or others or items or due):
        raise BadInput(f"The collection holds nothing from {files.readable(as_path(folder))}.")
    excluded = bool(dropped) and _keep_out(writer, folder)
    writer.commit()
    if due:
        writer.drop_rows(dead)
        writer.commit()
        run("VACUUM")
    return Forgotten(dropped, items, excluded)


def _remove_imported(writer: Writer, folder: bytes) -> None:
    named = writer.database.execute(
        """SELECT items.id, folder, name FROM bases CROSS JOIN items ON base = bases.id
           WHERE NOT EXISTS (SELECT 1 FROM files WHERE key = items.key)"""
    )
    inside = [[item, folder] for item, *place in named if beneath(*place).startswith(folder)]
    writer.database.executemany("INSERT OR REPLACE INTO removed VALUES (?, ?)", inside)


def _erase_removed(writer: Writer, folder: bytes) -> int:
    """All that is known of the items that were last there. Only their rows are left."""
    run, within = writer.database.execute, under(folder)
    last_there = "last_folder >= :folder AND last_folder < :past"
    chosen = f"SELECT item FROM removed WHERE {last_there}"
    for (item,) in run(chosen, within):
        writer.layout.thumbnail(item).unlink(missing_ok=True)
    for table in ("annotations", "videos"):
        run(
            f"DELETE FROM {table} WHERE key IN (SELECT key FROM items WHERE id IN ({chosen}))",
            within,
        )
    run(f"DELETE FROM items WHERE id IN ({chosen})", within)
    return run(f"UPDATE removed SET last_folder = NULL WHERE {last_there}", within).rowcount


def _keep_out(writer: Writer, folder: bytes) -> bool:
    if inside := os.path.isdir(folder) and folder.startswith(tuple(writer.catalogue.roots())):
        parent, name = split(as_path(folder))
        rule = [parent, literal(name)]
        writer.database.execute("INSERT OR REPLACE INTO rules VALUES (?, ?, 0)", rule)
    return inside
