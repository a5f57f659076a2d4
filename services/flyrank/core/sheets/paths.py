"""Finds the files that a sheet names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from urllib.parse import unquote

from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue, beneath
from flyrank.core.collection.schema import as_folder, split

Matches = dict[bytes, bytes | None]  # content keys, each with a path unless it was imported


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
