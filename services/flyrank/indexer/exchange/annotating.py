"""Attaches a sheet's rows to the files that they name."""

import os
from pathlib import Path
from typing import NamedTuple

from flyrank.core.collection.schema import as_folder
from flyrank.core.sheets.paths import match, mismatch
from flyrank.core.sheets.sheet import Row, Sheet
from flyrank.indexer.exchange import annotations
from flyrank.indexer.writing.writer import Writer
from flyrank_protocol.errors import BadInput


class Outcome(NamedTuple):
    annotated: int
    columns: list[str]
    left_out: list[tuple[int, str]]  # lines, and why


def annotate(writer: Writer, sheet: Sheet, root: bytes | None, strip: str) -> Outcome:
    """All or nothing, but for the rows that it returns as left out."""
    named = [row.texts[sheet.path_column] for row in sheet.rows]
    if strip:
        named = [_without(strip, name) for name in named]
    assert isinstance(sheet.file, Path)
    home = as_folder(os.path.realpath(bytes(sheet.file.parent)))
    matches = match(writer.catalogue, named, root, home)
    taken: dict[bytes, tuple[Row, bytes | None]] = {}
    left_out = []
    for row, name in zip(sheet.rows, named, strict=True):
        if len(found := matches.get(name, ())) != 1:
            left_out.append((row.line, f"{name!r} {mismatch(name, found)}"))
            continue
        ((key, path),) = found
        first, first_path = taken.setdefault(key, (row, path))
        if first is row or _own(first, sheet) == _own(row, sheet):
            continue
        if first_path == path:
            raise BadInput(f"Lines {first.line} and {row.line} of {sheet.file} differ on {name!r}.")
        left_out.append((row.line, f"{name!r} is a copy of the file on line {first.line}"))
    del matches, named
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


def _own(row: Row, sheet: Sheet) -> list[str]:
    return [text for place, text in enumerate(row.texts) if place != sheet.path_column]
