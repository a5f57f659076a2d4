"""Keeps the codes in step with the rows, a chunk at a time."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from flyrank.core import files
from flyrank.core.arrays import Halves
from flyrank.core.codes import codec, stored
from flyrank.core.codes.codec import BLOCK, LAYOUT, Blocks
from flyrank.core.codes.stored import Grouping, Stored
from flyrank.core.collection.choice import MAX_CODED_DIMENSION, PUBLISHED, Choice
from flyrank.core.collection.manifest import Codes, Layout
from flyrank.core.collection.rows import Rows
from flyrank.core.mapped import map_file
from flyrank.core.runtime.capacity import cores

FEWEST_ROWS = 16_384  # below this, an exact scan is as quick
MOST_DRIFT = 0.005  # of all rows; 2% of foreign rows already costs recall
MOST_UNGROUPED = 1 / 64  # of all rows: every query scans them
_CHUNK_BLOCKS = 32
_MOST_THREADS = 8  # each takes 60 MB


@contextmanager
def update_codes(rows: Rows, anew: Choice | None = None) -> Iterator[Codes | None]:
    """Write the codes that are missing. Older ones go once the block has published these."""
    if (kind := (anew or rows.manifest.choice).kind) in PUBLISHED:
        from flyrank.indexer.writing import recoding

        codes = recoding.fit(rows, anew) if anew else recoding.up_to_date(rows)
    else:
        suited = rows.count >= FEWEST_ROWS and rows.manifest.dimension <= MAX_CODED_DIMENSION
        codes = _up_to_date(rows) if kind != "exact" and suited else None
    yield codes
    for path in (rows.layout.derived / "codes").glob("[!.]*"):  # NFS hides what is still open
        if codes is None or path.stem != codes.name:
            path.unlink()


def _up_to_date(rows: Rows) -> Codes:
    total, current = rows.manifest.rows, stored.load(rows.layout, rows.manifest.codes)
    if current and total < 2 * current.codes.fitted_rows and (current := _extend(rows, current)):
        codes = current.codes
        if codes.rows - codes.grouped_rows <= max(MOST_UNGROUPED * total, FEWEST_ROWS // 4):
            return codes
        return _regroup(rows.layout, current)
    codes = Codes(codec.KIND, secrets.token_hex(8), rows=0, fitted_rows=total)
    rows.layout.codes(codes).parent.mkdir(parents=True, exist_ok=True)
    nothing = Grouping(np.zeros(1, np.int64), np.empty((2, 0), np.float32))
    fresh = _extend(rows, Stored(codes, codec.fit(rows.vectors), nothing, np.empty(0, LAYOUT)))
    assert fresh
    return _regroup(rows.layout, fresh)


def _extend(rows: Rows, before: Stored) -> Stored | None:
    """Only whole blocks are added, so nothing changes under a reader. None if the rows drifted."""
    codes, end = before.codes, rows.manifest.rows // BLOCK * BLOCK
    if end == codes.rows:
        return before
    drifted, path = codes.drifted_rows, rows.layout.codes(codes)
    with path.open("ab") as file:
        file.truncate(before.blocks.nbytes)
        for blocks in _encoded(before.codec, rows.vectors[:end], codes.rows):
            file.write(blocks.tobytes())
            newer = blocks["outside"][blocks["row"] >= codes.fitted_rows]
            drifted += int((newer > before.codec.usual_outside).sum())
            if drifted > MOST_DRIFT * rows.manifest.rows:
                return None
        files.make_durable(file)
    count = len(before.blocks) + (end - codes.rows) // BLOCK
    codes = replace(codes, rows=end, drifted_rows=drifted)
    return before._replace(codes=codes, blocks=map_file(path, LAYOUT, (count,)))


def _encoded(fitted: codec.Codec, vectors: Halves, first: int) -> Iterator[Blocks]:
    """A chunk for each core, since only the products would use several by themselves."""
    step, count = _CHUNK_BLOCKS * BLOCK, min(cores(), _MOST_THREADS)
    starts = range(first, len(vectors), step)
    with threadpool_limits(cores() // count, "blas"), ThreadPoolExecutor(count) as threads:
        for some in (starts[at : at + 8 * count] for at in range(0, len(starts), 8 * count)):
            yield from threads.map(lambda at: fitted.encode(vectors[at : at + step], at), some)


def _regroup(layout: Layout, before: Stored) -> Codes:
    """Into new files."""
    from flyrank.core.codes.grouping import regroup  # with Numba, which a small job need not load

    codes = replace(before.codes, name=secrets.token_hex(8), grouped_rows=before.codes.rows)
    with layout.codes(codes).open("w+b") as file:

        def allocate(count: int) -> Blocks:
            # Written out first, because a full disk kills a process that writes through a map.
            for start in range(0, count, _CHUNK_BLOCKS):
                file.write(bytes(min(count - start, _CHUNK_BLOCKS) * LAYOUT.itemsize))
            file.flush()
            return np.memmap(file, LAYOUT, "r+")

        grouped, grouping = regroup(before.blocks, len(before.codec.centres), allocate)
        assert isinstance(grouped, np.memmap)
        grouped.flush()
        files.make_durable(file)
    files.replace(layout.codec(codes), stored.to_bytes(before.codec, grouping))
    return codes
