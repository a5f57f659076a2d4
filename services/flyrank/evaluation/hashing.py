"""The slides' claims about binary hashing."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import linalg

from flyrank.core.arrays import Floats, Mask, unit
from flyrank.core.codes.published import cbe, ilh, svm
from flyrank.core.codes.published.hashes import Hash
from flyrank.core.collection.choice import MOST_LABELLED, Choice, completed
from flyrank.core.models.published import pca
from flyrank.evaluation.features import Features
from flyrank.evaluation.methods import codes_name, fit_codes
from flyrank.evaluation.report import Cell, Findings, Panel, Series, Table

THE_SLIDES = [
    *map(Choice, ("itq", "autoencoder", "circulant", "cbe")),
    *(Choice(kind, circulant=way) for kind in ("laplacian", "ilh") for way in (False, True)),
]
_BITS = 8, 16, 32, 64, 128
_QUERIES, _MOST_SEARCHED = 500, 20_000
_DIMENSIONS = [2**power for power in range(5, 14)]


def study(features: Features, choices: Sequence[Choice], k: int) -> Findings:
    data, random = features.data, np.random.default_rng(0)
    classes = data.labels[:, data.reported] == 1
    train, ranked = (
        random.permutation(np.flatnonzero(part & classes.any(axis=1)))[:most]
        for part, most in ((data.train, MOST_LABELLED), (~data.train, _MOST_SEARCHED))
    )
    points, k = features.take(features.rows[ranked]), min(k, len(ranked) - 1)
    same_class = classes[ranked[:_QUERIES]] @ classes[ranked].T
    truths = {"class precision": same_class, "true neighbours": _nearest(points, k)}
    panels = [Panel(f"By Hamming distance, at {k}", "bits", name, {}, True) for name in truths]
    bits = [count for count in _BITS if count <= features.dimension]
    for choice in choices:
        found = []
        for count in bits:
            sized = Choice(choice.kind, count, choice.circulant)
            coded = fit_codes(features, completed(sized, int(data.train.sum()), features.dimension))
            signs = np.unpackbits(np.vstack([*coded.encode(points)]), axis=1) - np.float32(0.5)
            found.append([_precision(signs, truth, k) for truth in truths.values()])
        for panel, values in zip(panels, zip(*found, strict=True), strict=True):
            panel.series[codes_name(choice)] = bits, values
    given = features.take(features.rows[train]), classes[train]
    plots = {
        "hamming-by-bits": panels,
        "cbe-and-circulant-svm": _to_given_codes(*given, points, same_class, k),
        "encoding-time": _encoding_times(),
    }
    tables = [_table(panel) for each in plots.values() for panel in each]
    uncoded = (
        f"The vectors themselves have a class precision of {_precision(points, same_class, k):.3f}."
    )
    return Findings(f"{data.about}; {features.name}", tables, plots, [uncoded])


def _to_given_codes(
    train: Floats, classes: Mask, points: Floats, same_class: Mask, k: int
) -> list[Panel]:
    """Each learns ILH's codes, in so few dimensions that the bits can reach them."""
    fitted = pca.components(train, dimension := min(_BITS[-1], train.shape[1]))
    train, points = pca.reduce(train, fitted), pca.reduce(points, fitted)
    bits, title = (
        [n for n in _BITS if n <= dimension],
        f"Fitted to ILH's codes, {dimension} dimensions",
    )
    panels = [Panel(title, "bits", name, {}, True) for name in ("wrong bits", "class precision")]
    learners: dict[str, Callable[[Floats, Floats], Hash]] = {
        "an SVM for each bit": partial(svm.fit, circulant=False, steps=120),
        "circulant SVM": partial(svm.fit, circulant=True, steps=120),
        "CBE": lambda x, z: Hash(cbe.to_codes(x, z), np.zeros(z.shape[1], np.float32)),
    }
    wanted = ilh.choose_codes(classes, bits[-1])
    for name, learn in learners.items():
        functions = [learn(train, np.ascontiguousarray(wanted[:, :count])) for count in bits]
        agreements = [each(train) * wanted[:, : len(each.bias)] for each in functions]
        panels[0].series[name] = bits, [float((a[a != 0] < 0).mean()) for a in agreements]
        panels[1].series[name] = (
            bits,
            [_precision(each(points), same_class, k) for each in functions],
        )
    return panels


def _encoding_times() -> list[Panel]:
    """With as many bits as dimensions, where the FFT has most to gain."""
    random, batches = np.random.default_rng(0), (1, 256)
    times: list[dict[str, list[float]]] = [{"dense": [], "FFT": []} for _ in batches]
    for dimension in _DIMENSIONS:
        weights, bias = random.standard_normal((2, dimension), np.float32)
        functions = Hash(linalg.circulant(weights), bias), Hash(weights, bias)
        for count, by_way in zip(batches, times, strict=True):
            points = random.standard_normal((count, dimension), np.float32)
            for function, own in zip(functions, by_way.values(), strict=True):
                best = min(timeit.repeat(partial(function.project, points), number=1, repeat=7))
                own.append(1e6 * best / count)
    series: list[Series] = [{way: (_DIMENSIONS, own) for way, own in e.items()} for e in times]
    return [
        Panel(f"Encoding {count} at a time", "dimensions", "µs a vector", each, True, True)
        for count, each in zip(batches, series, strict=True)
    ]


def _nearest(points: Floats, k: int) -> Mask:
    """For each query, which others are nearest. Codes often tie, and then chance decides."""
    nearness = unit(points[:_QUERIES]) @ unit(points).T
    nearness += np.random.default_rng(0).random(nearness.shape, np.float32) * np.float32(1e-5)
    np.fill_diagonal(nearness, -2)
    chosen = np.zeros(nearness.shape, np.bool_)
    np.put_along_axis(chosen, np.argpartition(-nearness, k - 1)[:, :k], True, axis=1)
    return chosen


def _precision(points: Floats, truth: Mask, k: int) -> float:
    return float(truth[_nearest(points, k)].mean())


def _table(panel: Panel) -> Table:
    xs = next(iter(panel.series.values()))[0]
    rows: list[list[Cell]] = [[name, *ys] for name, (_, ys) in panel.series.items()]
    return Table(f"{panel.title}: {panel.y}", [panel.x, *map(str, xs)], rows)
