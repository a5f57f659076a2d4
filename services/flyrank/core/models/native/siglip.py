"""The two towers, one input at a time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flyrank.core.arrays import Floats, Halves
from flyrank.core.models.native import attention, dense, sparse, storage
from flyrank.core.models.native.dense import Dense
from flyrank.core.models.native.merging import merge
from flyrank.core.models.native.products import product
from flyrank.core.models.native.sparse import Sparse
from flyrank.core.models.spec import TowerKind


class Mlp(NamedTuple):
    widen: Dense
    narrow: Dense | Sparse

    def add_to(self, tokens: Floats, threads: int) -> None:
        if isinstance(narrow := self.narrow, Sparse):
            hidden = _apply(self.widen, tokens, dense.STORE, threads)
            sparse.add_activated(hidden, narrow.panels, narrow.bias, tokens, threads)
        else:
            hidden = _apply(self.widen, tokens, dense.GELU, threads)
            dense.multiply(hidden, narrow, dense.ADD, tokens, threads)


class Layer(NamedTuple):
    mix: Dense  # to queries, keys and values
    unmix: Dense
    mlp: Mlp
    heads: int
    merged: int  # how many tokens it merges away

    def attend(self, tokens: Floats, sizes: Floats, last: Floats, threads: int) -> Floats:
        """Add to the `last` tokens what they gather. Returns the attention that each token drew."""
        mixed = _apply(self.mix, tokens, dense.STORE, threads)
        gathered = np.empty_like(last)
        received = np.empty((self.heads, len(tokens)), np.float32)
        attention.attend(mixed[-len(last) :], mixed, sizes, gathered, received, threads)
        dense.multiply(gathered, self.unmix, dense.ADD, last, threads)
        return np.asarray(received.sum(axis=0))


class Pooling(NamedTuple):
    """Attention with one constant query: so pool the tokens first, and project only the result.

    It stays in float32, because nothing after it would average its rounding out.
    """

    epsilon: float
    probes: Floats  # heads x inputs
    values: Floats  # heads x a head's outputs x inputs
    unmix: Floats
    bias: Floats
    mlp: Mlp

    def __call__(self, tokens: Floats, sizes: Floats, threads: int) -> Floats:
        tokens = tokens - tokens.mean(axis=1, keepdims=True)
        tokens /= np.sqrt(np.square(tokens).mean(axis=1, keepdims=True) + self.epsilon)
        # einsum, because a BLAS product would wake threads that belong to other pictures.
        scores = np.einsum("hi,ti->ht", self.probes, tokens)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True)) * sizes
        pooled = np.einsum("ht,ti->hi", weights / weights.sum(axis=1, keepdims=True), tokens)
        gathered = np.einsum("hoi,hi->ho", self.values, pooled).reshape(1, -1)
        vector: Floats = np.einsum("oi,ti->to", self.unmix, gathered) + self.bias
        self.mlp.add_to(vector, threads)
        return vector.ravel()


class ImageWeights(NamedTuple):
    patches: Floats  # outputs x rows x columns x colours, for bytes as Pillow has them
    positions: Floats
    layers: list[Layer]
    pooling: Pooling

    def embed(self, pixels: NDArray[np.uint8], threads: int) -> Floats:
        size = self.patches.shape[1]
        side = len(pixels) // size
        grid = pixels[: side * size, : side * size].reshape(side, size, side, -1).swapaxes(1, 2)
        squares = grid.astype(np.float32, order="C").reshape(side * side, -1)
        tokens = product(squares, self.patches.reshape(len(self.patches), -1), False)
        tokens += self.positions
        sizes, drawn = np.ones(len(tokens), np.float32), np.zeros(len(tokens), np.float32)
        for layer in self.layers:
            drawn += layer.attend(tokens, sizes, tokens, threads)
            if layer.merged:
                tokens, sizes, drawn = merge(tokens, sizes, drawn, layer.merged)
            layer.mlp.add_to(tokens, threads)
        return self.pooling(tokens, sizes, threads)


class TextWeights(NamedTuple):
    words: Halves
    positions: Floats
    layers: list[Layer]
    head: Dense

    def embed(self, words: NDArray[np.int64], threads: int) -> Floats:
        tokens = self.words[words] + self.positions
        sizes = np.ones(len(tokens), np.float32)
        for layer in self.layers:
            wanted = tokens[-1:] if layer is self.layers[-1] else tokens  # the head reads no more
            layer.attend(tokens, sizes, wanted, threads)
            layer.mlp.add_to(wanted, threads)
        return _apply(self.head, wanted, dense.STORE, threads).ravel()


def _apply(layer: Dense, values: Floats, ending: int, threads: int) -> Floats:
    out = np.empty((len(values), len(layer.panels) * dense.PANEL), np.float32)
    dense.multiply(values, layer, ending, out, threads)
    return out


def load(folder: Path, kind: TowerKind) -> ImageWeights | TextWeights:
    """The weights stay mapped from their file, so processes share them and start at once."""
    # Once it has freed a block this large, glibc keeps smaller ones, and layers reuse their pages.
    np.empty(2**24, np.uint8)
    if kind == "image":
        return storage.load(folder / kind, ImageWeights)
    return storage.load(folder / kind, TextWeights)
