"""The files that an import reads: .npy, Parquet, and folders of either."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import BadInput

CHUNK_ROWS = 4096
_VECTOR_NAMES = "vector", "embedding", "img_emb", "image_embedding", "emb"


class Wanted(NamedTuple):
    vectors: Path
    names: Path | None = None
    root: Path | None = None
    vector_column: str | None = None
    name_column: str | None = None
    encoding: str = "utf-8"


class Chunk(NamedTuple):
    start: int
    vectors: NDArray[Any]
    table: Any  # the same rows' other columns, if there are any


class NpyShard:
    model: ModelSpec | None = None

    def __init__(self, path: Path, beside: Path | None = None) -> None:
        self.path, self.table_path, self.schema = path, beside, None
        self.rows, self.dimension = self._open().shape
        if beside:
            from flyrank.indexer.exchange.tables import open_table

            with open_table(beside) as table:
                self.schema, described = table.schema_arrow, table.metadata.num_rows
            if described != self.rows:
                raise BadInput(f"{beside} has {described:,} rows, and {path} has {self.rows:,}.")

    def chunks(self) -> Iterator[Chunk]:
        vectors, start = self._open(), 0
        for table in _batches(self.table_path) if self.table_path else ():
            yield Chunk(start, _numbers(vectors[start : start + len(table)]), table)
            start += len(table)
        for first in range(start, self.rows, CHUNK_ROWS):
            yield Chunk(first, _numbers(vectors[first : first + CHUNK_ROWS]), None)

    def _open(self) -> NDArray[Any]:
        try:
            vectors = np.lib.format.open_memmap(self.path, "r")
        except OSError as error:
            raise BadInput(f"{self.path} cannot be read ({error.strerror}).") from error
        except ValueError as error:
            raise BadInput(f"{self.path} is not a whole .npy file of numbers ({error}).") from error
        if vectors.ndim != 2 or not (vectors.dtype.kind in "fiu" or vectors.dtype == "V2"):
            raise BadInput(
                f"{self.path} must hold one row of numbers a vector, "
                f"and holds {vectors.dtype} of shape {vectors.shape}."
            )
        return np.asarray(vectors)


class ParquetShard:
    def __init__(self, path: Path, vector_column: str | None) -> None:
        from flyrank.indexer.exchange import tables

        self.path = self.table_path = path
        with tables.open_table(path) as table:
            schema, self.rows = table.schema_arrow, table.metadata.num_rows
            fitting = [field.name for field in schema if tables.holds_vectors(field)]
            usual = fitting if len(fitting) == 1 else _VECTOR_NAMES
            if not (column := tables.choose(path, fitting, vector_column, usual)):
                raise BadInput(
                    f"{path} has several columns of vectors ({', '.join(fitting)}): "
                    "choose one with --vector-column."
                    if fitting
                    else f"{path} has no column that holds a list of numbers in each row."
                )
            first = next(table.iter_batches(1, columns=[column]), None)
        self._column, self.schema = column, schema.remove(schema.get_field_index(column))
        self.dimension = int(tables.as_matrix(first[0])[1][0]) if first else 0
        self.model = None
        if stated := (schema.metadata or {}).get(tables.MODEL):
            try:
                self.model = msgspec.json.decode(stated, type=ModelSpec)
            except msgspec.DecodeError as error:
                raise BadInput(f"{path} names its model wrongly ({error}).") from error

    def chunks(self) -> Iterator[Chunk]:
        from flyrank.indexer.exchange.tables import as_matrix

        start = 0
        for table in _batches(self.path):
            numbers, lengths = as_matrix(table[self._column])
            if (wrong := lengths != self.dimension).any():
                raise BadInput(
                    f"Row {start + wrong.argmax()} of {self.path} has {lengths[wrong][0]} numbers, "
                    f"and the first has {self.dimension}, so nothing was imported."
                )
            yield Chunk(start, numbers.reshape(len(table), -1), table)
            start += len(table)


Shard = NpyShard | ParquetShard


def find_shards(wanted: Wanted) -> list[Shard]:
    path = wanted.vectors
    if not path.is_dir():
        is_table = path.suffix.lower() in (".parquet", ".pq")
        return [ParquetShard(path, wanted.vector_column) if is_table else NpyShard(path)]
    # clip-retrieval writes img_emb/img_emb_N.npy, and beside it metadata/metadata_N.parquet.
    home = path.absolute().parent if path.name == "img_emb" else path
    arrays = _in_order(home / "img_emb", ".npy") or _in_order(path, ".npy")
    tables = _in_order(home / "metadata", ".parquet") or _in_order(path, ".parquet")
    if not (arrays or tables):
        raise BadInput(f"The folder {path} holds no .npy or .parquet files.")
    if not arrays:
        return [ParquetShard(table, wanted.vector_column) for table in tables]
    if not tables:
        return [NpyShard(array) for array in arrays]
    if [_numbers_in(each.stem)[-1:] for each in arrays] != [
        _numbers_in(t.stem)[-1:] for t in tables
    ]:
        raise BadInput(
            f"The {len(arrays)} .npy files of {path} and its {len(tables)} Parquet files "
            "are not numbered alike, so their rows cannot be paired."
        )
    return [NpyShard(*pair) for pair in zip(arrays, tables, strict=True)]


def _in_order(folder: Path, suffix: str) -> list[Path]:
    """Part 2 before part 10."""
    found = [each for each in folder.glob(f"*{suffix}") if not each.name.startswith(".")]
    return sorted(found, key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), each.name))


def _numbers_in(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def _batches(path: Path) -> Iterator[Any]:
    from flyrank.indexer.exchange.tables import open_table

    with open_table(path) as table:
        # A group at a time, or the reader holds on to all that it has read.
        for group in range(table.num_row_groups):
            yield from table.iter_batches(CHUNK_ROWS, [group])


def _numbers(stored: NDArray[Any]) -> NDArray[Any]:
    """NumPy saves bfloat16 as two nameless bytes: the upper half of a float32."""
    stored = np.ascontiguousarray(stored)
    if stored.dtype == "V2":
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored
