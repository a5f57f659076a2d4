"""Codes on disk: blocks grouped by cell, and behind them newer ones in the order of their rows."""

import io
import zipfile
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes.codec import BLOCK, COMPONENTS, KIND, LAYOUT, NO_ROW, Blocks, Codec
from flyrank.core.collection.manifest import Codes, Layout
from flyrank.core.mapped import map_file


class Grouping(NamedTuple):
    starts: Integers  # each cell's first block, and then the first that is in no cell's group
    radii: Floats  # two rows: the root mean square of each cell's scales, and of its outsides


class Stored(NamedTuple):
    codes: Codes
    codec: Codec
    grouping: Grouping
    blocks: Blocks


def blank(dimension: int) -> Stored:
    """One cell with one block that holds no row, in the types of real codes."""
    blocks, nothing = np.zeros(1, LAYOUT), np.zeros((), np.float32)
    blocks["row"] = NO_ROW
    blocks.flags.writeable = False
    codec = Codec(*[nothing] * len(Codec._fields))._replace(  # type: ignore[arg-type]
        mean=np.zeros(dimension, np.float32),
        centres=np.zeros((1, COMPONENTS), np.int8),
        projection=np.zeros((COMPONENTS, dimension), np.float16),
    )
    grouping = Grouping(np.arange(2), np.zeros((2, 1), np.float32))
    return Stored(Codes(KIND, "blank", rows=0, fitted_rows=0), codec, grouping, blocks)


def to_bytes(codec: Codec, grouping: Grouping) -> bytes:
    file = io.BytesIO()
    np.savez(file, **codec._asdict(), **grouping._asdict())
    return file.getvalue()


def load(layout: Layout, codes: Codes | None, earlier: Stored | None = None) -> Stored | None:
    """None if there are no codes, or their files are lost: they are only derived."""
    if codes is None or codes.kind != KIND:
        return None
    try:
        if earlier and earlier.codes.name == codes.name:
            if earlier.codes == codes:
                return earlier
            codec, grouping = earlier.codec, earlier.grouping
        else:
            with np.load(layout.codec(codes)) as arrays:
                codec = Codec(*(arrays[name] for name in Codec._fields))
                grouping = Grouping(*(arrays[name] for name in Grouping._fields))
        count = int(grouping.starts[-1]) + (codes.rows - codes.grouped_rows) // BLOCK
        return Stored(codes, codec, grouping, map_file(layout.codes(codes), LAYOUT, (count,)))
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return None
