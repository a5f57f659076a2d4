"""Finds the files that a sheet names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from urllib.parse import unquote

from flyrank.core import files
from flyrank.core.collection.bulk import for_each
from flyrank.core.collection.catalogue import Catalogue, beneath
from flyrank.core.collection.schema import NAMED, as_folder

# Content keys, each with a path unless it was imported.
Matches = Sequence[tuple[bytes, bytes | None]]

_NAMES_AT_ONCE = 16_384


def mismatch(name: str, found: Matches) -> str:
    if found:
        return f"matches {len(found):,} files; give more of its path, or --root"
    if re.match(r"[a-zA-Z]:[\\/]|\\\\", name):
        return "matches nothing; take the Windows drive or share off its start with --strip"
    return "matches nothing"


def match(
    catalogue: Catalogue, names: Sequence[str], root: bytes | None, home: bytes
) -> dict[str, Matches]:
    """As written, if it can. Else by the end of a path, in any case and either Unicode form."""
    matches: dict[str, Matches] = {}
    tails: dict[str, tuple[str, ...]] = {}
    folders = cache(partial(_folders, root or home))
    rest = iter(dict.fromkeys(filter(None, names)))
    while some := {name: _parts(name) for name in islice(rest, _NAMES_AT_ONCE)}:
        places = {
            name: [(folder, last.encode()) for folder in folders(start)]
            for name, (start, last) in some.items()
        }
        matches |= _imported(catalogue, some) | _indexed(catalogue, places)
        for name, (start, last) in some.items():
            if name not in matches:
                whole = root or (start + last).startswith(("/", "~"))
                tail = _folded((files.readable(folders(start)[-1]) if whole else start) + last)
                tails[tail] = (*tails.get(tail, ()), name)
    return matches | _ending_in(catalogue, tails) if tails else matches


def _parts(name: str) -> tuple[str, str]:
    """Up to its last slash, and the rest."""
    text = unquote(name.removeprefix("file://")) if name.startswith("file://") else name
    start, slash, last = text.replace("\\", "/").rpartition("/")
    return start + slash, last


def _folders(base: bytes, start: str) -> list[bytes]:
    """As it is spelt, and then without links."""
    folder = beneath(base, os.path.expanduser(start).encode())
    return [*dict.fromkeys(map(as_folder, [folder, os.path.realpath(folder)]))]


def _imported(catalogue: Catalogue, names: Iterable[str]) -> dict[str, Matches]:
    keys = {NAMED + name.encode(): name for name in names}
    query = "SELECT key FROM {} CROSS JOIN items ON key = column1"
    return {keys[key]: ((key, None),) for (key,) in for_each(catalogue.database, query, zip(keys))}


def _indexed(
    catalogue: Catalogue, places: dict[str, list[tuple[bytes, bytes]]]
) -> dict[str, Matches]:
    query = """SELECT column1, key, CAST(folder || name AS BLOB) FROM {}
               CROSS JOIN files ON folder = column2 AND name = column3 WHERE key NOTNULL"""
    asked = ((name, *place) for name, own in places.items() for place in own)
    return {name: ((key, path),) for name, key, path in for_each(catalogue.database, query, asked)}


def _ending_in(catalogue: Catalogue, tails: dict[str, tuple[str, ...]]) -> dict[str, Matches]:
    found: dict[str, list[tuple[bytes, bytes | None]]] = defaultdict(list)
    depths = {tail.count("/") + 1 for tail in tails}
    for key, shown, path in _everything(catalogue):
        parts = _folded(files.readable(shown)).split("/")
        for depth in depths:
            if (tail := "/".join(parts[-depth:])) in tails:
                found[tail].append((key, path))
    # Of a content's several paths, the first stays.
    return {
        name: own if len(own) == 1 else [*dict(reversed(own)).items()]
        for tail, own in found.items()
        for name in tails[tail]
    }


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
