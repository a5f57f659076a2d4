"""Writes a collection as one Parquet file."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue, Details
from flyrank.core.collection.rows import Rows
from flyrank.indexer.exchange import tables

_GROUP_ROWS = 16_384


def dump(rows: Rows, catalogue: Catalogue, file: BinaryIO, report: Callable[[int], None]) -> int:
    """Returns the number of items. It takes no lock, and sees the catalogue as it was at first."""
    catalogue.database.execute("BEGIN")
    own, schema, written = list(catalogue.columns()), _schema(rows, catalogue), 0
    others = [name for name in schema.names if name != tables.VECTOR]
    # Vectors do not compress, and trying takes longer than all the rest.
    packing = {"use_dictionary": others, "write_statistics": others}
    compression = dict.fromkeys(others, "zstd")
    with pq.ParquetWriter(file, schema, compression=compression, **packing) as writer:
        for start in range(0, rows.manifest.rows, _GROUP_ROWS):
            items = rows.items[start : start + _GROUP_ROWS].tolist()
            details, copies = catalogue.details(items), _copies(catalogue, items)
            kept = [place for place, item in enumerate(items) if item in details]
            if kept:
                records = (_record(items[n], details[items[n]], copies, own) for n in kept)
                numbers = pa.array(rows.vectors[start + np.array(kept)].reshape(-1))
                vectors = pa.FixedSizeListArray.from_arrays(numbers, rows.manifest.dimension)
                columns = [*map(list, zip(*records, strict=True)), vectors]
                writer.write_table(pa.table(columns, schema=schema))
            written += len(kept)
            report(start + len(items))
    return written


def _schema(rows: Rows, catalogue: Catalogue) -> Any:
    fields = [pa.field(*each) for each in tables.DUMPED.items()]
    for name, column_type in catalogue.columns().items():
        clashes = name in (*tables.DUMPED, tables.VECTOR) or name.startswith(tables.OWN)
        arrow_type, stated = tables.ARROW_TYPES[column_type], {tables.TYPE: column_type}
        fields.append(pa.field(tables.OWN * clashes + name, arrow_type, metadata=stated))
    fields.append(pa.field(tables.VECTOR, pa.list_(pa.float16(), rows.manifest.dimension)))
    model = rows.manifest.model
    named = model and not model.is_fitted_to_photos  # no other collection would have what it fitted
    return pa.schema(fields, {tables.MODEL: msgspec.json.encode(model)} if named else None)


def _copies(catalogue: Catalogue, items: list[int]) -> dict[int, list[bytes]]:
    paths = defaultdict(list)
    for item, folder, name in catalogue.database.execute(
        """SELECT id, folder, files.name FROM items JOIN files USING (key)
           WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id, folder, files.name""",
        [json.dumps(items)],
    ):
        paths[item].append(folder + name)
    return dict(paths)


def _record(
    item: int, details: Details, copies: dict[int, list[bytes]], own: list[str]
) -> tuple[Any, ...]:
    """In the order of `tables.DUMPED`, and then the own columns."""
    place = details.place
    return (
        item,
        *files.as_text(place.path),
        [files.readable(path) for path in copies.get(item, ()) if path != place.path],
        place.offline,
        details.kind,
        *place.seconds,
        details.width,
        details.height,
        details.size,
        details.date,
        details.date_overridden,
        details.key,
        *map(details.columns.get, own),
    )
