"""The default codes: 384 half-whitened, rotated principal components, at 2 bits each.

A query need not look like a row, and SVM weights do not. Half-whitening shares the spread of the
variances between the row and the query, which makes the error of their product least.
"""

import io
import zipfile
from typing import NamedTuple, Protocol

import numpy as np

from flyrank.core.arrays import Bytes, Floats, Halves, Integers, Mask
from flyrank.core.collection.rows import Rows, map_file

KIND = "rotated2"
COMPONENTS = 384
COLUMNS = COMPONENTS // 4  # bytes a row; byte j has components 4j to 4j + 3, low bits first
BLOCK = 64  # rows stored together, column by column, and then each row's float32 scale
SCALES = COLUMNS * BLOCK
BLOCK_BYTES = SCALES + 4 * BLOCK
MIDDLE = 1.5  # a level stands for its distance from this

_FIT_ROWS = 32_768


class Scanner(Protocol):
    """A device's kernel."""

    def load(self, name: str, blocks: Bytes, kept: Mask | None) -> None:
        """Take the blocks to scan. Under one name, blocks are only ever added."""

    def shortlist(self, queries: Floats, count: int) -> list[Integers]:
        """For each projected query, the `count` kept rows with the best codes, best first."""


class Codec(NamedTuple):
    mean: Floats
    basis: Floats  # dimension x kept components
    row_rotation: Floats  # kept components x COMPONENTS
    query_projection: Floats  # dimension x COMPONENTS
    usual_loss: Floats  # 999 rows in 1,000 have less than this squared length outside the basis

    def encode(self, vectors: Halves) -> tuple[Bytes, int]:
        """The blocks for whole blocks of rows, and how many rows the basis suits badly."""
        principal, loss = _project(vectors, self.mean, self.basis)
        rotated = principal @ self.row_rotation
        energy = np.einsum("ij,ij->i", rotated, rotated)
        # Components are near Gaussian, and its best four even levels lie one deviation apart.
        step = np.sqrt(energy / COMPONENTS)[:, None]
        levels = (rotated > -step).view(np.uint8) + (rotated > 0) + (rotated > step)
        overlap = np.einsum("ij,ij->i", rotated, levels - np.float32(MIDDLE))
        scales = energy / np.maximum(overlap, np.float32(1e-30))  # so that products are unbiased
        fours = levels.view(np.uint32)
        packed = (fours | fours >> 6 | fours >> 12 | fours >> 18).astype(np.uint8)
        columns = packed.reshape(-1, BLOCK, COLUMNS).transpose(0, 2, 1).reshape(-1, SCALES)
        blocks = np.hstack([columns, scales.reshape(-1, BLOCK).view(np.uint8)])
        return blocks, int((loss > self.usual_loss).sum())

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **self._asdict())
        return file.getvalue()


class Stored(NamedTuple):
    codec: Codec
    blocks: Bytes


def fit(rows: Rows) -> Codec:
    # Evenly spaced, so that the newest rows, which may be the reason for this fit, count too.
    chosen = np.linspace(0, len(rows.vectors) - 1, min(len(rows.vectors), _FIT_ROWS), dtype=int)
    sample = rows.vectors[chosen].astype(np.float32)
    mean = sample.mean(axis=0)
    sample -= mean
    variances, directions = np.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
    variances += 0.01 * variances.mean() + 1e-12
    basis, spread = directions[:, -COMPONENTS:], variances[-COMPONENTS:] ** 0.25
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((COMPONENTS, COMPONENTS)))[0]
    rotation = rotation[: len(spread)]
    _, loss = _project(rows.vectors[chosen], mean, basis.astype(np.float32))
    usual_loss = np.quantile(loss, 0.999) + 1e-4
    parts = mean, basis, rotation / spread[:, None], (basis * spread) @ rotation, usual_loss
    return Codec(*(np.asarray(part, np.float32, order="C") for part in parts))


def load(rows: Rows) -> Stored | None:
    """None if there are no codes, or their files are lost: they are only derived."""
    codes = rows.manifest.codes
    if codes is None or codes.kind != KIND:
        return None
    try:
        with np.load(rows.layout.codec(codes)) as arrays:
            codec = Codec(*(arrays[name] for name in Codec._fields))
        shape = codes.rows // BLOCK, BLOCK_BYTES
        return Stored(codec, map_file(rows.layout.codes(codes), np.uint8, shape))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def plain_scores(blocks: Bytes, queries: Floats) -> Floats:
    """What every scan kernel approximates, for projected queries."""
    packed = blocks[:, :SCALES].reshape(-1, COLUMNS, BLOCK).transpose(0, 2, 1)
    levels = (packed[..., None] >> np.array([0, 2, 4, 6]) & 3).reshape(-1, COMPONENTS)
    scales = blocks[:, SCALES:].copy().view(np.float32).ravel()
    return np.asarray(queries @ (levels - MIDDLE).T * scales, np.float32)


def _project(vectors: Halves, mean: Floats, basis: Floats) -> tuple[Floats, Floats]:
    centred = vectors.astype(np.float32)
    centred -= mean
    principal = centred @ basis
    loss = np.einsum("ij,ij->i", centred, centred) - np.einsum("ij,ij->i", principal, principal)
    return principal, loss
