"""One statement for many rows, which is several times as quick as one for each."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import batched, chain
from typing import Any

_ROWS = 512


def for_each(
    database: sqlite3.Connection, statement: str, rows: Iterable[Sequence[Any]]
) -> list[Any]:
    """In the statement, {} is a table of those rows, whose columns are column1, column2 and on."""
    found = []
    for some in batched(rows, _ROWS, strict=False):
        table = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        values = [*chain.from_iterable(some)]
        found += database.execute(statement.replace("{}", f"(VALUES {table})"), values).fetchall()
    return found
