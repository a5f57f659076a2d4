"""Attaches a sheet's rows to the files that they name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue, beneath
from flyrank.core.collection.schema import as_folder, split
from flyrank.indexer.exchange import annotations
from flyrank.indexer.exchange.sheets import Row, Sheet
from flyrank.indexer.writer import Writer
from flyrank_protocol.errors import BadInput

Matches = dict[bytes, bytes | None]  # content keys, each with a path unless it was imported


class Outcome(NamedTuple):
    annotated: int
    columns: list[str]
    left_out: list[tuple[int, str]]  # lines, and why


def annotate(writer: Writer, sheet: Sheet, root: bytes | None, strip: str) -> Outcome:
    """All or nothing, but for the rows that it returns as left out."""
    named = [_without(strip, row.texts[sheet.path_column]) for row in sheet.rows]
    home = as_folder(os.path.realpath(bytes(sheet.file.parent)))
    matches = _match(writer.catalogue, named, root, home)
    taken: dict[bytes, tuple[Row, bytes | None]] = {}
    left_out = []
    for row, name in zip(sheet.rows, named, strict=True):
        if len(found := matches.get(name, {})) != 1:
            left_out.append((row.line, f"{name!r} {_mismatch(name, found)}"))
            continue
        ((key, path),) = found.items()
        first, first_path = taken.setdefault(key, (row, path))
        if _own(first, sheet) == _own(row, sheet):
            continue
        if first_path == path:
            raise BadInput(f"Lines {first.line} and {row.line} of {sheet.file} differ on {name!r}.")
        left_out.append((row.line, f"{name!r} is a copy of the file on line {first.line}"))
    if not taken:
        example = f" (line {left_out[0][0]}: {left_out[0][1]})" if left_out else ""
        raise BadInput(f"No row of {sheet.file} names a file of the collection{example}.")
    rows, paths = zip(*taken.values(), strict=True)
    columns, dates = sheet.read(rows)
    if not columns:
        raise BadInput(f"{sheet.file} has no column besides its paths.")
    annotations.store(writer, list(taken), columns, dates, paths)
    writer.commit()
    return Outcome(len(taken), [column.name for column in columns], left_out)


def _without(start: str, path: str) -> str:
    start = start.replace("\\", "/").rstrip("/").lower() + "/"
    fits = start != "/" and path[: len(start)].replace("\\", "/").lower() == start
    return path[len(start) :] if fits else path


def _mismatch(name: str, found: Matches) -> str:
    if found:
        return f"matches {len(found):,} files; give more of its path, or --root"
    if re.match(r"[a-zA-Z]:[\\/]|\\\\", name):
        return "matches nothing; take the Windows drive or share off its start with --strip"
    return "matches nothing"


def _own(row: Row, sheet: Sheet) -> list[str]:
    return [text for place, text in enumerate(row.texts) if place != sheet.path_column]


def _match(
    catalogue: Catalogue, names: Sequence[str], root: bytes | None, home: bytes
) -> dict[str, Matches]:
    """As written, if it can. Else by the end of a path, in any case and either Unicode form."""
    query, real = catalogue.database.execute, cache(lambda f: as_folder(os.path.realpath(f)))
    matches: dict[str, Matches] = defaultdict(dict)
    loose: dict[str, list[str]] = defaultdict(list)
    for name in filter(None, set(names)):
        text = unquote(name.removeprefix("file://")) if name.startswith("file://") else name
        folder, last = split(beneath(root or home, os.path.expanduser(text).encode()))
        for place in (folder, last), (real(folder), last):
            found = query("SELECT key FROM files WHERE folder = ? AND name = ?", place).fetchone()
            if found and found[0]:
                matches[name] = {found[0]: b"".join(place)}
        imported = b"name:" + name.encode()
        if (
            name not in matches
            and query("SELECT 1 FROM items WHERE key = ?", [imported]).fetchone()
        ):
            matches[name] = {imported: None}
        if name not in matches:
            whole = root or text.startswith(("/", "~"))
            loose[_folded(files.readable(real(folder) + last) if whole else text)].append(name)
    depths = {tail.count("/") + 1 for tail in loose}
    for key, shown, path in _everything(catalogue) if loose else ():
        parts = _folded(files.readable(shown)).split("/")
        for depth in depths:
            for name in loose.get("/".join(parts[-depth:]), ()):
                matches[name].setdefault(key, path)
    return matches


def _everything(catalogue: Catalogue) -> Iterator[tuple[bytes, bytes, bytes | None]]:
    query = catalogue.database.execute
    for key, folder, name in query("SELECT key, folder, name FROM files WHERE key IS NOT NULL"):
        yield key, folder + name, folder + name
    for key, base, name in query(
        "SELECT key, folder, name FROM items LEFT JOIN bases ON bases.id = base WHERE name NOTNULL"
    ):
        yield key, beneath(base, name) if base else name, None


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")
