"""What filters ask of the catalogue, for all items at once: arrays of `size`, by item id."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Integers, Mask
from flyrank.core.collection.catalogue import FILE_DATE, Catalogue, widened
from flyrank.core.collection.schema import STILL, UNDER, as_folder, under
from flyrank_protocol.api import Cell

_ITEMS_AT_ONCE = 2**20
_MOST_SUBFOLDERS = 500


class Column(NamedTuple):
    cells: list[Cell | None]  # each once
    places: NDArray[np.int32]  # of each item's cell among them


def as_number(date: str, filler: str) -> int:
    """1978-05 as 19780500000000, or with nines."""
    return int(re.sub(r"\D", "", date).ljust(14, filler))


def dates(catalogue: Catalogue, size: int) -> Integers:
    """Filled with zeros, and 0 for none."""
    found = np.zeros(size, np.int64)
    # Each source overrides the one before, and costs only as much as it holds.
    for date, source in [
        (FILE_DATE, "items WHERE taken ISNULL AND EXISTS (SELECT 1 FROM files)"),
        ("taken", "items WHERE taken NOTNULL"),
        ("date", "annotations CROSS JOIN items USING (key) WHERE date NOTNULL"),
    ]:
        digits = f"replace(replace(replace({date}, '-', ''), 'T', ''), ':', '')"
        table = source.partition(" ")[0]
        query = f"""SELECT group_concat(id || ',' || substr({digits} || '0000000000', 1, 14))
                    FROM {source} AND {table}.rowid BETWEEN ? AND ? AND +id < ?"""
        (last,) = catalogue.database.execute(f"SELECT max(rowid) FROM {table}").fetchone()
        for start in range(1, (last or 0) + 1, _ITEMS_AT_ONCE):
            pairs = _numbers(catalogue, query, [start, start + _ITEMS_AT_ONCE - 1, size])
            found[pairs[::2]] = pairs[1::2]
    return found


def moments(catalogue: Catalogue, size: int) -> Mask:
    return _mask(catalogue, size, f"SELECT id FROM items WHERE start != {STILL}", {})


def with_files(catalogue: Catalogue, size: int) -> Mask:
    query = """SELECT id FROM files JOIN items USING (key)
               UNION ALL SELECT id FROM items WHERE base NOTNULL"""
    return _mask(catalogue, size, query, {})


def in_folder(catalogue: Catalogue, size: int, folder: str) -> Mask:
    """A path from the top or from an indexed folder, or the start of imported names."""
    spelled = re.sub(rb"\\x([89a-f][0-9a-f])", lambda m: bytes([int(m[1], 16)]), folder.encode())
    given = os.path.normpath(spelled)
    homes = [
        *catalogue.roots(),
        *(b for (b,) in catalogue.database.execute("SELECT folder FROM bases")),
    ]
    paths = {given, os.path.realpath(given)} if given.startswith(b"/") else {given}
    paths |= {os.path.normpath(os.path.join(home, given)) for home in homes}
    name = r"replace(name, '\', '/')"
    plain = f"iif({name} LIKE './%', substr({name}, 3), {name})"
    whole = f"iif({name} LIKE '/%', '', (SELECT folder FROM bases WHERE id = base)) || {plain}"
    # The first test on a name is only there to spare most rows the others.
    query = f"""SELECT id FROM files JOIN items USING (key) WHERE {UNDER}
                UNION ALL SELECT id FROM items WHERE name NOTNULL AND (instr(name, :last)
                    OR base IN (SELECT id FROM bases WHERE instr(folder, :folder) = 1))
                AND (instr(CAST({plain} AS BLOB), :folder) = 1
                     OR instr(CAST({whole} AS BLOB), :folder) = 1)
                AND NOT EXISTS (SELECT 1 FROM files WHERE key = items.key)"""
    asked = (under(as_folder(path)) | {"last": os.path.basename(path)} for path in paths)
    masks = [_mask(catalogue, size, query, each) for each in asked]
    return np.asarray(np.logical_or.reduce(masks))


def column(catalogue: Catalogue, size: int, name: str) -> Column:
    run, column_type = catalogue.database.execute, catalogue.columns()[name]
    (number,) = run("SELECT id FROM columns WHERE name = ?", [name]).fetchone()
    found = run(
        "SELECT id, json_extract(cells, ?) FROM annotations JOIN items USING (key) WHERE id < ?",
        [f'$."{number}"', size],
    )
    seen: dict[Cell | None, int] = {None: 0}
    places = np.zeros(size, np.int32)
    while rows := found.fetchmany(65_536):
        places[[item for item, _ in rows]] = [seen.setdefault(cell, len(seen)) for _, cell in rows]
    return Column([None if cell is None else widened(cell, column_type) for cell in seen], places)


def subfolders(catalogue: Catalogue, folder: bytes) -> list[bytes]:
    found: list[bytes] = []
    query = "SELECT min(folder) FROM files WHERE folder > ? AND folder < ? AND key NOTNULL"
    after, past = folder, under(folder)["past"]
    while len(found) < _MOST_SUBFOLDERS:
        if not (inner := catalogue.database.execute(query, [after, past]).fetchone()[0]):
            break
        found.append(inner[: inner.index(b"/", len(folder))])
        after = found[-1] + b"0"
    return found


def _mask(catalogue: Catalogue, size: int, query: str, parameters: Mapping[str, Any]) -> Mask:
    items = _numbers(catalogue, f"SELECT group_concat(id) FROM ({query})", parameters)
    mask = np.zeros(size, np.bool_)
    mask[items[items < size]] = True
    return mask


def _numbers(catalogue: Catalogue, query: str, parameters: Any) -> Integers:
    """As one text, which spares Python a step for each row."""
    (text,) = catalogue.database.execute(query, parameters).fetchone()
    return np.fromstring(text or "", np.int64, sep=",")
