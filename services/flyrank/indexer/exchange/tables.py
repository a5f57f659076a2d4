"""Parquet's columns as flyrank's, and the ones that a dump has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flyrank.core.sheets.cells import Column
from flyrank_protocol.api import ColumnType
from flyrank_protocol.errors import BadInput

MODEL = b"flyrank.model"  # in a dump's metadata
TYPE = b"flyrank.type"  # in an own column's
OWN = "column:"  # before an own column's name, where a dump has one of that name itself
DUMPED = {
    "item": pa.int64(),
    "path": pa.string(),
    "path_bytes": pa.binary(),
    "copies": pa.list_(pa.string()),
    "offline": pa.bool_(),
    "kind": pa.string(),
    "start": pa.float64(),
    "end": pa.float64(),
    "width": pa.int64(),
    "height": pa.int64(),
    "file_bytes": pa.int64(),
    "date": pa.string(),
    "date_overridden": pa.bool_(),
    "content_key": pa.binary(),
}
VECTOR = "vector"
ARROW_TYPES = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "date": pa.string(),  # a bare year is a date too
    "text": pa.string(),
}


@contextmanager
def open_table(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise BadInput(f"{path} cannot be read ({error.strerror}).") from error
        raise BadInput(f"{path} is not a whole Parquet file ({str(error).strip()}).") from error


def is_dump(schema: Any) -> bool:
    """By its columns, which outlast a filtering in pandas."""
    return {"content_key", "path"} <= set(schema.names)


def holds_vectors(field: Any) -> bool:
    kind = field.type
    listed = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if not (listed or pa.types.is_fixed_size_list(kind)):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def choose(path: Path, names: Sequence[str], named: str | None, usual: Sequence[str]) -> str | None:
    if named and named not in names:
        raise BadInput(f"{path} has no column {named!r} that fits; it has {', '.join(names)}.")
    return named or next((name for name in usual if name in names), None)


def as_matrix(column: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The numbers of all rows in one line, and each row's count of them."""
    lengths = column.value_lengths().fill_null(0).to_numpy()
    return column.flatten().to_numpy(zero_copy_only=False), lengths


def own_type(field: Any) -> ColumnType | None:
    """None for what has no place in a cell, such as a list."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if (field.metadata or {}).get(TYPE) == b"date":
        return "date"
    tests: list[tuple[ColumnType, bool]] = [
        ("boolean", pa.types.is_boolean(kind)),
        ("integer", pa.types.is_integer(kind) and kind != pa.uint64()),
        ("number", pa.types.is_floating(kind) or pa.types.is_decimal(kind)),
        ("date", pa.types.is_date(kind) or pa.types.is_timestamp(kind)),
        (
            "text",
            kind in (pa.string(), pa.large_string(), pa.string_view(), pa.uint64(), pa.null()),
        ),
    ]
    return next((name for name, fits in tests if fits), None)


def own_column(path: Path, table: Any, name: str) -> Column:
    field, values = table.schema.field(name), table[name]
    column_type = own_type(field)
    assert column_type
    try:
        if pa.types.is_timestamp(field.type):
            moments = values.cast(pa.timestamp("s", field.type.tz), safe=False).to_pylist()
            cells = [each and each.isoformat()[:19] for each in moments]
        else:
            cells = values.cast(ARROW_TYPES[column_type]).to_pylist()
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise BadInput(f"The column {name!r} of {path} cannot be read ({error}).") from error
    return Column(name.removeprefix(OWN), column_type, cells)
