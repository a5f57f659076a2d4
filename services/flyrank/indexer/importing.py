"""Takes in vectors made elsewhere. An import is all or nothing."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flyrank.core import files
from flyrank.core.arrays import Halves, unit
from flyrank.indexer.writer import Writer
from flyrank_protocol.errors import BadInput

MAX_DIMENSION = 8192
_CHUNK_ROWS = 4096


class Import:
    """A vector file and its names, checked as far as that can be done without a collection."""

    def __init__(self, path: Path, names: Path | None) -> None:
        self._path, self._names = path, names
        self._vectors = _open_vectors(path)
        self.rows, self.dimension = self._vectors.shape
        # A pipe can be read only once, so it is checked as it comes.
        if names and (names.is_file() or not names.exists()):
            deque(self._each_name(names), maxlen=0)

    def write(self, writer: Writer, report: Callable[[int], None]) -> int:
        """Returns how many rows were new. The rest were there already, by name and vector."""
        before = writer.rows()
        for start, vectors, names, keys in self._chunks():
            known = writer.items_with(keys)
            new: dict[bytes, int] = {}
            for row, key in enumerate(keys):
                if key in new or key in known:
                    at = before.find(np.array([known.get(key, -1)]))
                    if not len(at):
                        raise self._bad_name(start + row, names[row], "comes twice")
                    if not np.array_equal(before.vectors[at[0]], vectors[row]):
                        raise self._bad_name(start + row, names[row], "already has another vector")
                else:
                    new[key] = row
            rows = list(new.values())
            writer.add_items(list(new), vectors[rows], [names[row] for row in rows])
            report(start + len(vectors))
        writer.commit()
        return writer.manifest.rows - before.manifest.rows

    def _chunks(self) -> Iterator[tuple[int, Halves, list[bytes], list[bytes]]]:
        given = self._names and self._each_name(self._names)
        stem = os.fsencode(self._path.name)
        for start in range(0, self.rows, _CHUNK_ROWS):
            vectors = self._unit_rows(start)
            if given:
                names = list(islice(given, len(vectors)))
                keys = [b"name:" + name for name in names]
            else:
                # Files of one name are common (part.npy, again and again), so content tells apart.
                names = [b"%s#%d" % (stem, start + row) for row in range(len(vectors))]
                keys = [
                    b"row:%d:%s" % (start + row, hashlib.sha256(vector).digest()[:16])
                    for row, vector in enumerate(vectors)
                ]
            yield start, vectors, names, keys
        deque(given or (), maxlen=0)

    def _each_name(self, path: Path) -> Iterator[bytes]:
        count = 0
        for count, name in enumerate(_read_names(path), 1):
            if count <= self.rows:
                yield name
        if count != self.rows:
            raise BadInput(
                f"{path} has {count:,} names, and {self._path} has {self.rows:,} vectors."
            )

    def _unit_rows(self, start: int) -> Halves:
        raw = np.ascontiguousarray(self._vectors[start : start + _CHUNK_ROWS])
        with np.errstate(all="ignore"):
            vectors = unit(raw)
        if (broken := np.isnan(vectors).any(axis=1)).any():
            row = int(broken.argmax())
            fault = "holds NaN or infinity" if raw[row].any() else "is all zeros"
            raise BadInput(f"Row {start + row} of {self._path} {fault}, so nothing was imported.")
        return vectors.astype(np.float16)

    def _bad_name(self, row: int, name: bytes, fault: str) -> BadInput:
        return BadInput(
            f"The name {files.readable(name)!r}, for row {row} of {self._path}, {fault}, "
            "so nothing was imported."
        )


def _open_vectors(path: Path) -> NDArray[Any]:
    try:
        vectors = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror}).") from error
    except ValueError as error:
        raise BadInput(f"{path} is not a whole .npy file of numbers ({error}).") from error
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or 0 in vectors.shape:
        raise BadInput(
            f"{path} must hold one row of numbers a vector, "
            f"and holds {vectors.dtype} of shape {vectors.shape}."
        )
    if vectors.shape[1] > MAX_DIMENSION:
        raise BadInput(f"{path} has {vectors.shape[1]} dimensions; the limit is {MAX_DIMENSION}.")
    return np.asarray(vectors)


def _read_names(path: Path) -> Iterator[bytes]:
    """One name a line. Blank lines may follow the last, but between names they would shift rows."""
    blank = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError
                if not (name := line.strip()):
                    blank = blank or number
                elif blank:
                    raise BadInput(f"Line {blank} of {path} is blank, and each row needs a name.")
                else:
                    yield name.encode()
    except UnicodeError as error:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror}).") from error
