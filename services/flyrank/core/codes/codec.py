"""The default codes: a row's cell, and its way from that cell's centre in 384 times 2 bits.

Both live among the top principal components. A random rotation shares the error evenly among the
bits, which also makes its size known for any query (Gao and Long, "RaBitQ").
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Halves, Integers, widened
from flyrank.core.mapped import take

KIND = "cells2"
COMPONENTS = 384
COLUMNS = COMPONENTS // 4  # bytes a row; byte j has components 4j to 4j + 3, low bits first
MIDDLE = 1.5  # a level stands for its distance from this
LEVEL_ERROR = 0.33  # the deviation of a level's rounding, in units of its row's scale
BLOCK = 64  # rows stored together, field by field
NO_ROW = 2**32 - 1
LAYOUT = np.dtype(
    [
        ("levels", np.uint8, (COLUMNS, BLOCK)),
        ("scale", np.float16, BLOCK),
        ("outside", np.float16, BLOCK),  # the row's length outside the components
        ("cell", np.uint16, BLOCK),
        ("row", np.uint32, BLOCK),
    ]
)
BLOCK_BYTES = LAYOUT.itemsize
SCALES, OUTSIDES, CELLS, ROWS = (COLUMNS * BLOCK + 2 * BLOCK * field for field in range(4))

Blocks = NDArray[np.void]

_FIT_ROWS = 32_768
_ROWS_A_CELL = 512  # in larger cells, the few rows of a rare thing can go unnoticed
_MOST_CELLS = 4096
_CELL_FIT_ROWS = 131_072
_CELL_COMPONENTS = 192
_SKETCH = 32
_CHUNK = 2048
_CACHED_ROWS = 512


class Codec(NamedTuple):
    mean: Floats
    basis: Floats  # dimension x components, strongest first
    rotation: Floats  # components x COMPONENTS
    gains: Floats  # lift the weaker of the first components, so that cells part along them too
    seeds: Floats  # a row's cell is the nearest of these, after the gains
    centres: NDArray[np.int8]  # cells x COMPONENTS
    centre_unit: Floats
    # Takes a query to COMPONENTS, then to a sketch whose length is the deviation of its product
    # with a row's part outside them, for each unit of that part's length.
    projection: Halves
    usual_outside: Floats  # 999 rows in 1,000 have less than this length outside the components

    def for_queries(self) -> tuple[Any, ...]:
        """What `estimates.project` needs, in the types that Numba takes."""
        return self.mean, self.projection.view(np.uint16), self.centres, self.centre_unit[()]

    def encode(self, vectors: Halves, first_row: int) -> Blocks:
        """For whole blocks of rows."""
        principal, outside = _project(vectors, self.mean, self.basis)
        cells = _nearest(principal[:, : len(self.gains)] * self.gains, self.seeds)
        rest = principal @ self.rotation - self.centres[cells] * self.centre_unit
        energy = np.einsum("ij,ij->i", rest, rest)
        # Components are near Gaussian, and its best four even levels lie one deviation apart.
        step = np.sqrt(energy / COMPONENTS)[:, None]
        levels = (rest > -step).view(np.uint8) + (rest > 0) + (rest > step)
        overlap = np.einsum("ij,ij->i", rest, levels - np.float32(MIDDLE))
        scales = energy / np.maximum(overlap, np.float32(1e-30))  # so that products are unbiased
        fours = levels.view(np.uint32)
        packed = (fours | fours >> 6 | fours >> 12 | fours >> 18).astype(np.uint8)
        blocks = np.empty(len(vectors) // BLOCK, LAYOUT)
        rows = np.arange(first_row, first_row + len(vectors))
        fields = {"levels": packed, "scale": scales, "outside": outside, "cell": cells, "row": rows}
        for name, values in fields.items():
            by_row(blocks, name)[:] = values.reshape(by_row(blocks, name).shape)
        return blocks


def by_row(blocks: Blocks, field: str) -> NDArray[np.generic]:
    """A view of one field, indexed by block and then by place in the block."""
    return np.moveaxis(blocks[field], -1, 1)


def fit(vectors: Halves) -> Codec:
    random = np.random.default_rng(0)
    mean, variances, directions = _principal_components(vectors)
    basis, weak = directions[:, :COMPONENTS].astype(np.float32), variances[COMPONENTS:].clip(1e-12)
    rotation = np.linalg.qr(random.standard_normal((COMPONENTS, COMPONENTS), np.float32))[0]
    rotation = rotation[: basis.shape[1]]
    sketch = random.choice([-1, 1], (_SKETCH, len(weak))) * np.sqrt(weak / weak.sum() / _SKETCH)
    projection = np.vstack([(basis @ rotation).T, sketch @ directions[:, COMPONENTS:].T])

    cells = min(len(vectors) // _ROWS_A_CELL + 1, _MOST_CELLS)
    chunks = _sample(vectors, min(_CELL_FIT_ROWS, max(_FIT_ROWS, 64 * cells)))
    gains = (variances[:_CELL_COMPONENTS] + 0.01 * variances.mean() + 1e-9) ** -0.125
    gains = gains.astype(np.float32)
    strongest = basis[:, : len(gains)] * gains
    seeds = _cluster([(widened(take(vectors, each)) - mean) @ strongest for each in chunks], cells)

    sums, sizes, outsides = np.zeros((cells, len(rotation)), np.float32), np.zeros((cells, 1)), []
    for chunk in chunks:
        principal, outside = _project(take(vectors, chunk), mean, basis)
        _add_to_cells(_nearest(principal[:, : len(gains)] * gains, seeds), principal, sums, sizes)
        outsides.append(outside)
    centres = (sums / sizes.clip(1)) @ rotation
    unit = np.abs(centres).max() / 127 + 1e-30
    return Codec(
        *(mean, basis, rotation, gains, seeds),
        centres=np.rint(centres / unit).astype(np.int8),
        centre_unit=np.asarray(unit, np.float32),
        projection=projection.astype(np.float16, order="C"),
        usual_outside=np.asarray(np.quantile(np.concatenate(outsides), 0.999) * 1.02 + 0.005),
    )


def _sample(vectors: Halves, most: int) -> list[Integers]:
    """Evenly spaced, so that the newest rows, which may be the reason for a fit, count too."""
    chosen = np.linspace(0, len(vectors) - 1, min(len(vectors), most), dtype=np.int64)
    return np.array_split(chosen, -(-len(chosen) // _CHUNK))


def _principal_components(vectors: Halves) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
    """The mean, then variances and their directions, strongest first."""
    chunks, count = _sample(vectors, _FIT_ROWS), min(len(vectors), _FIT_ROWS)
    mean = np.sum([widened(take(vectors, each)).sum(axis=0) for each in chunks], axis=0) / count
    centred = (widened(take(vectors, each)) - mean for each in chunks)
    scatter = sum((each.T @ each).astype(np.float64) for each in centred)
    variances, directions = np.linalg.eigh(scatter / count)
    return mean, variances[::-1], directions[:, ::-1]


def _project(vectors: Halves, mean: Floats, basis: Floats) -> tuple[Floats, Floats]:
    centred = widened(vectors)
    centred -= mean
    principal = centred @ basis
    loss = np.einsum("ij,ij->i", centred, centred) - np.einsum("ij,ij->i", principal, principal)
    return principal, np.sqrt(loss.clip(0))


def _cluster(chunks: list[Floats], count: int) -> Floats:
    """Lloyd's k-means."""
    random, share = np.random.default_rng(0), -(-count // len(chunks))
    seeds = np.vstack([random.choice(chunk, share, replace=False) for chunk in chunks])
    seeds = random.choice(seeds, count, replace=False)
    for _ in range(10):
        sums, sizes = np.zeros_like(seeds), np.zeros((count, 1))
        for chunk in chunks:
            _add_to_cells(_nearest(chunk, seeds), chunk, sums, sizes)
        np.divide(sums, sizes, out=seeds, where=sizes > 0)
    return seeds


def _nearest(points: Floats, seeds: Floats) -> Integers:
    """With a column of ones, the product itself takes each seed's length into account."""
    seeds = np.column_stack([seeds, np.einsum("ij,ij->i", seeds, seeds) / -2])
    points = np.column_stack([points, np.ones(len(points), np.float32)])
    parts = np.split(points, range(_CACHED_ROWS, len(points), _CACHED_ROWS))
    return np.concatenate([(part @ seeds.T).argmax(axis=1) for part in parts])


def _add_to_cells(
    cells: Integers, points: Floats, sums: Floats, sizes: NDArray[np.float64]
) -> None:
    places = cells[:, None] * points.shape[1] + np.arange(points.shape[1])
    np.add.at(sums.reshape(-1), places.reshape(-1), points.reshape(-1))  # quick only when flat
    sizes[:, 0] += np.bincount(cells, minlength=len(sizes))
