"""Stores a user's own columns."""

from collections.abc import Sequence
from itertools import repeat

import msgspec

from flyrank.core.sheets.cells import Column
from flyrank.indexer.writing.writer import Writer
from flyrank_protocol.api import Cell
from flyrank_protocol.errors import BadInput

MAX_COLUMNS = 1000


def store(
    writer: Writer,
    keys: Sequence[bytes],
    columns: Sequence[Column],
    dates: Sequence[Cell | None] | None = None,
    paths: Sequence[bytes | None] | None = None,
) -> None:
    """An empty cell clears what was there. Columns that are not given stay, and so may dates."""
    if not columns:
        return
    numbers = [str(_number(writer, column)) for column in columns]
    rows = zip(*(column.cells for column in columns), strict=True)
    changes = (msgspec.json.encode(dict(zip(numbers, row, strict=True))).decode() for row in rows)
    writer.database.executemany(
        f"""INSERT INTO annotations VALUES (?1, ?2, ?3, json_patch('{{}}', ?4))
            ON CONFLICT DO UPDATE SET path = coalesce(?2, path), cells = json_patch(cells, ?4),
                date = {"date" if dates is None else "?3"}""",
        zip(keys, paths or repeat(None), dates or repeat(None), changes, strict=False),
    )


def _number(writer: Writer, column: Column) -> int:
    """Of a column that is made if need be, and whose type grows to hold both old and new."""
    run = writer.database.execute
    found = run("SELECT id, type FROM columns WHERE name = ?", [column.name]).fetchone()
    if not found:
        made = run("INSERT INTO columns VALUES (NULL, ?, NULL)", [column.name]).lastrowid or 0
        if made > MAX_COLUMNS:
            raise BadInput(f"A collection takes up to {MAX_COLUMNS:,} columns of your own.")
        found = made, None
    number, before = found
    if any(cell is not None for cell in column.cells):
        both = {before or column.type, column.type}
        wider = "number" if both == {"integer", "number"} else "text"
        grown = column.type if len(both) == 1 else wider
        run("UPDATE columns SET type = ? WHERE id = ?", [grown, number])
    return int(number)
