"""faiss at its best: several indexes, each swept for its quickest setting at a recall of 0.99.

It gets every advantage that a careful user could give it. Rows are centred, and reduced to the
same principal components as flyrank's. Settings are chosen on the very queries that are timed.
"""

from typing import NamedTuple

import common  # isort: skip

import faiss
import numpy as np

RECALL = 0.99
LONGEST = 16_000  # rows rescored
IMPLEMENTATIONS = 0, 11, 15  # faiss's choice, one query at a time, and threads within a query
_CHUNK = 100_000


class Setting(NamedTuple):
    name: str
    index: object
    lists: object
    probes: int
    rescored: int
    implementation: int = 0

    def __call__(self, queries):
        self.lists.nprobe, self.lists.implem = self.probes, self.implementation
        self.index.k_factor = self.rescored / common.K
        return self.index.search(queries, common.K)[1]

    def __str__(self):
        return f"{self.name}, {self.probes} lists, {self.rescored} rescored"


class Rival:
    def __init__(self, vectors, factories):
        self._vectors, width = vectors, vectors.shape[1]
        self._exact = faiss.index_factory(width, "SQfp16", faiss.METRIC_INNER_PRODUCT)
        self._exact.codes.resize(vectors.nbytes)  # at once, or growing it would double its memory
        self._exact.codes.resize(0)
        for start in range(0, len(vectors), _CHUNK):
            self._exact.add_sa_codes(vectors[start : start + _CHUNK].view(np.uint8))
        sample = vectors[:: max(len(vectors) // 160_000, 1)].astype(np.float32)
        self._mean = sample.mean(axis=0)
        sample -= self._mean
        rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((384, 384)))[0]
        self._basis = (np.linalg.eigh(sample.T @ sample)[1][:, -384:] @ rotation).astype(np.float32)
        self._sample, self._centres = sample @ self._basis, {}
        self._indexes = {factory: self._build(factory) for factory in factories}

    def settings(self, queries, truths):
        """For each kind of query, and for `all` of them, the settings that reach the recall."""
        found = {kind: [] for kind in [*queries, "all"]}
        for name, (index, lists) in self._indexes.items():
            left = dict.fromkeys(found, 3)  # more lists than that never pay
            ladder = np.unique((lists.nlist * 2 ** np.arange(-8, 0.1, 0.5)).clip(1).astype(int))
            for probes in ladder.tolist():
                lists.nprobe, lists.implem = probes, 0
                lengths = {kind: _needed(index, queries[kind], truths[kind]) for kind in queries}
                for kind, length in [*lengths.items(), ("all", max(lengths.values()))]:
                    if length <= LONGEST and left[kind]:
                        found[kind].append(Setting(name, index, lists, probes, length))
                        left[kind] -= 1
                if not any(left.values()):
                    break
        return found

    def _build(self, factory):
        lists = faiss.index_factory(384, factory, faiss.METRIC_INNER_PRODUCT)
        if lists.nlist not in self._centres:
            means = faiss.Kmeans(384, lists.nlist, niter=10, min_points_per_centroid=1)
            means.train(self._sample)
            self._centres[lists.nlist] = means.centroids
        lists.quantizer.add(self._centres[lists.nlist])
        lists.train(self._sample[:: len(self._sample) // 20_000 + 1].copy())
        for start in range(0, len(self._vectors), _CHUNK):
            lists.add((self._vectors[start : start + _CHUNK] - self._mean) @ self._basis)
        reduction = faiss.LinearTransform(*self._basis.shape, False)
        faiss.copy_array_to_vector(self._basis.T.ravel(), reduction.A)
        reduction.is_trained = True
        return faiss.IndexRefine(faiss.IndexPreTransform(reduction, lists), self._exact), lists


def _needed(index, queries, truths):
    """The shortest shortlist with enough recall, and a little more for ties at its end."""
    found = index.base_index.search(queries, LONGEST)[1]
    hits = np.mean([np.isin(*pair).cumsum() for pair in zip(found, truths, strict=True)], axis=0)
    return max(int(np.searchsorted(hits, RECALL * common.K + 0.02)) + 1, common.K)


def quickest(settings, batches, summary):
    """The setting with the lowest `summary` of its seconds over the batches."""

    def best(choices, count):
        # Batch by batch, so that a slow moment falls on all alike.
        times = [[common.seconds_of(each, batch) for each in choices] for batch in batches]
        return [choices[place] for place in np.argsort(summary(times, axis=0))[:count]]

    ways = [each._replace(implementation=n) for each in best(settings, 3) for n in IMPLEMENTATIONS]
    return best(ways, 1)[0]
