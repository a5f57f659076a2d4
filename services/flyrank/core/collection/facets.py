"""What filters ask of the catalogue, for many items at once: arrays in the order of their ids."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Integers, Mask
from flyrank.core.collection.catalogue import DATE, Catalogue
from flyrank.core.collection.schema import STILL, UNDER, as_folder, under
from flyrank_protocol.api import Cell

_ITEMS_AT_ONCE = 4096
_DIGITS = [place for place, letter in enumerate("1978-05-23T12:00:00") if letter.isdigit()]
_MOST_SUBFOLDERS = 500


class Column(NamedTuple):
    cells: list[Cell | None]  # as they were stored, before any widening; few come twice
    places: NDArray[np.int32]  # of each item's cell among them


def as_number(date: str, filler: str) -> int:
    """1978-05 as 19780500000000, or with nines."""
    return int(re.sub(r"\D", "", date).ljust(14, filler))


def dates(catalogue: Catalogue, items: range) -> Integers:
    """Filled with zeros, and 0 for none."""
    found = np.zeros(len(items), np.int64)
    for places, text in _described(catalogue, items, f"coalesce({DATE}, '')", "LEFT JOIN"):
        letters = np.array(text.encode().split(b","), "S19").view(np.uint8).reshape(-1, 19)
        found[places] = (letters[:, _DIGITS] & 15) @ 10 ** np.arange(len(_DIGITS))[::-1]
    return found


def column(catalogue: Catalogue, items: range, name: str) -> Column:
    query = "SELECT CAST(id AS TEXT) FROM columns WHERE name = ?"
    (number,) = catalogue.database.execute(query, [name]).fetchone()
    # Told apart as JSON, because Python takes 1, 1.0 and True for one key.
    field = "cell", msgspec.Raw, msgspec.Raw(b"null")
    row: Any = msgspec.defstruct("Row", [field], rename={"cell": number}, gc=False)
    seen, found = {b"null": 0}, np.zeros(len(items), np.int32)
    for places, text in _described(catalogue, items, "cells", "CROSS JOIN"):
        rows = msgspec.json.decode(f"[{text}]", type=list[row])
        found[places] = [seen.setdefault(bytes(each.cell), len(seen)) for each in rows]
    return Column(msgspec.json.decode(b"[%s]" % b",".join(seen)), found)


def joined(parts: Sequence[Column]) -> Column:
    starts = accumulate((len(part.cells) for part in parts), initial=0)
    places = [part.places + start for part, start in zip(parts, starts, strict=False)]
    return Column([cell for part in parts for cell in part.cells], np.concatenate(places))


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


def _described(
    catalogue: Catalogue, items: range, wanted: str, join: str
) -> Iterator[tuple[Integers, str]]:
    """Some places in the range at a time, with what is wanted of those items between commas."""
    query = f"""SELECT group_concat(id), group_concat({wanted})
                FROM items {join} annotations USING (key) WHERE id >= ? AND id < ?"""
    for start in items[::_ITEMS_AT_ONCE]:
        stop = min(start + _ITEMS_AT_ONCE, items.stop)
        ids, text = catalogue.database.execute(query, [start, stop]).fetchone()
        if ids:
            yield _numbers(ids) - items.start, text or ""


def _mask(catalogue: Catalogue, size: int, query: str, parameters: Mapping[str, Any]) -> Mask:
    found = catalogue.database.execute(f"SELECT group_concat(id) FROM ({query})", parameters)
    items, mask = _numbers(found.fetchone()[0] or ""), np.zeros(size, np.bool_)
    mask[items[items < size]] = True
    return mask


def _numbers(text: str) -> Integers:
    """They come as one text, which spares Python a step for each row."""
    return np.fromstring(text, np.int64, sep=",")
