"""The paper's Table I: where the examples come from, and what is ranked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Floats, Mask
from flyrank.core.collection.choice import completed
from flyrank.evaluation import batch_svm, measures
from flyrank.evaluation.features import Cache, Features
from flyrank.evaluation.labelling import LazyLabels
from flyrank.evaluation.methods import Gallery, Method
from flyrank.evaluation.report import Cell, Findings, Panel, Table
from flyrank.trainer.recipes import pool_rows
from flyrank_protocol.errors import BadInput


class Extras(NamedTuple):
    """The pictures besides the labelled set."""

    distractors: Path | None = None
    web: Mapping[str, Path] = {}  # a folder for each class
    pool: Path | None = None

    def folders(self) -> list[Path]:
        return [each for each in (self.distractors, *self.web.values(), self.pool) if each]

    def rows_in(self, folder: Path | None, features: Features) -> dict[int, Path]:
        """Without copies of the ranked pictures, which would be found for their own sake."""
        ranked = set(features.rows[~features.data.train].tolist())
        found = features.under(folder) if folder else {}
        return {row: path for row, path in found.items() if row not in ranked}


class Outcome(NamedTuple):
    hits: Mask
    whole: bool  # or else only its top is labelled
    unlabelled: int = 0  # among the top, where they count as wrong meanwhile


Outcomes = dict[str, list[Outcome]]  # by scenario, and then by class


def study(
    cache: Cache, methods: Sequence[Method], extras: Extras, labels: LazyLabels, k: int
) -> Findings:
    results: dict[str, Outcomes] = {}
    costs: dict[str, list[Cell]] = {}
    notes, trained = [], {}
    for method in methods:
        try:
            data = (features := cache.of(method.model)).data
            choice = completed(method.codes, int(data.train.sum()), features.dimension)
            distractors = extras.rows_in(extras.distractors, features)
            for row in features.rows.tolist():
                distractors.pop(row, None)
            gallery = Gallery(
                features, choice, np.array([*features.rows[~data.train], *distractors])
            )
        except BadInput as error:
            notes.append(f"{method.name} is left out. {error}")
            continue
        if method.model not in trained:
            trained[method.model] = dict(_train(features, extras))
        if extras.distractors and not distractors:
            raise BadInput(f"{extras.distractors} holds no picture besides the labelled ones.")
        judge = _Judge(features, distractors, labels, k)
        results[method.name] = {
            scenario: outcomes
            for source, weights in trained[method.model].items()
            for scenario, outcomes in judge.scenarios(source, gallery.scores(weights))
        }
        times = features.seconds and 1e3 * features.seconds, 1e6 * gallery.seconds or None
        costs[method.name] = [features.dimension, gallery.row_bytes, *times]
    if not results:
        raise BadInput(notes[0])
    classes = [data.classes[each] for each in data.reported]
    tables = [_summary(results, costs, k), *_by_class(results, classes, k)]
    return Findings(data.about, tables, dict(_curves(results, classes, k)), notes)


def _train(features: Features, extras: Extras) -> Iterator[tuple[str, Floats]]:
    data = features.data
    labels = data.labels[data.train][:, data.reported]
    yield "1", batch_svm.train(features.take(features.rows[data.train]), labels)
    if not extras.web:
        return
    names = [data.classes[each] for each in data.reported]
    found = [[*extras.rows_in(extras.web[name], features)] for name in names]
    pool = np.random.default_rng(0).permutation([*extras.rows_in(extras.pool, features)]).tolist()
    pool = pool[: pool_rows(features.dimension)]  # as many as the trainer would take
    for name, rows in zip([*names, "the pool"], [*found, pool], strict=True):
        if not rows:
            raise BadInput(f"There is no usable example for {name} that is not ranked too.")
    examples = np.unique(np.concatenate(found))
    against = {"3a": examples, "3b": np.array(pool)} if len(names) > 1 else {"3b": np.array(pool)}
    for scenario, negatives in against.items():
        # A picture that is an example of a class is not also one of its negatives.
        points = np.union1d(examples, negatives)
        others = np.where(np.isin(points, negatives), -1, 0)
        marks = np.array([np.where(np.isin(points, own), 1, others) for own in found], np.int8)
        if not (marks == -1).any(axis=1).all():
            raise BadInput(f"Scenario {scenario} has no negatives that are not examples too.")
        yield scenario, batch_svm.train(features.take(points), marks.T)


class _Judge:
    """Its scores are of the ranked part of the labelled set, and then of the distractors."""

    def __init__(
        self, features: Features, distractors: dict[int, Path], labels: LazyLabels, k: int
    ) -> None:
        data = features.data
        self._classes = [data.classes[each] for each in data.reported]
        self._known = data.labels[~data.train][:, data.reported].T
        self._others = [(features.keys[row], path) for row, path in distractors.items()]
        self._labels, self._k = labels, k

    def scenarios(self, source: str, scores: Floats) -> Iterator[tuple[str, list[Outcome]]]:
        if source == "1" or not self._others:
            pairs = zip(scores[:, : self._known.shape[1]], self._known, strict=True)
            yield source, [Outcome(measures.hits_in_order(*pair), True) for pair in pairs]
        if self._others:
            for scenario in ("2a", "2b") if source == "1" else (source,):
                yield (
                    scenario,
                    [self._lazily(*each, scenario == "2a") for each in enumerate(scores)],
                )

    def _lazily(self, number: int, scores: Floats, mixed: bool) -> Outcome:
        """Mixed with the labelled set, a distractor that shows the class is passed over."""
        known, hits, unlabelled = self._known[number], list[bool](), 0
        first = 0 if mixed else len(known)
        order = np.random.default_rng(0).permutation(np.arange(first, len(scores)))
        for place in order[np.argsort(-scores[order], kind="stable")]:
            if len(hits) == self._k:
                break
            if place < len(known):
                hits += [known[place] == 1] if known[place] else []
                continue
            shows_it = self._labels.of(self._classes[number], *self._others[place - len(known)])
            unlabelled += shows_it is None
            hits += [] if shows_it and mixed else [bool(shows_it)]
        return Outcome(np.array(hits, np.bool_), False, unlabelled)


def _summary(results: dict[str, Outcomes], costs: dict[str, list[Cell]], k: int) -> Table:
    rows: list[dict[str, Cell]] = []
    for name, outcomes in results.items():
        row: dict[str, Cell] = {"Method": name}
        for scenario, each in outcomes.items():
            precision = float(np.mean([measures.precision_at(one.hits, k) for one in each]))
            waiting = sum(one.unlabelled for one in each)
            row[f"[{scenario}] P@{k}"] = (
                f"{precision:.3f}, {waiting} to label" if waiting else precision
            )
            if each[0].whole:
                found = [measures.average_precision(one.hits) for one in each]
                row[f"[{scenario}] AP"] = float(np.mean(found))
        cost = zip(("Dimensions", "Bytes", "Model, ms", "Codes, µs"), costs[name], strict=True)
        rows.append(row | dict(cost))
    best = float(np.mean([min(one.hits.sum() / k, 1) for one in outcomes["1"]]))
    rows.append({"Method": "best possible", f"[1] P@{k}": best, "[1] AP": 1.0})
    columns = [*rows[0]]
    return Table("Means over the classes", columns, [[*map(row.get, columns)] for row in rows])


def _by_class(results: dict[str, Outcomes], classes: list[str], k: int) -> Iterator[Table]:
    precisions: defaultdict[str, list[list[Cell]]] = defaultdict(list)
    for name, outcomes in results.items():
        for scenario, each in outcomes.items():
            found = [measures.precision_at(one.hits, k) for one in each]
            precisions[f"Scenario {scenario}: precision at {k}"].append([name, *found])
            if each[0].whole:
                found = [measures.average_precision(one.hits) for one in each]
                precisions[f"Scenario {scenario}: average precision"].append([name, *found])
    best = [float(min(one.hits.sum() / k, 1)) for one in outcomes["1"]]
    precisions[f"Scenario 1: precision at {k}"].append(["best possible", *best])
    return (Table(title, ["Method", *classes], rows) for title, rows in precisions.items())


def _curves(
    results: dict[str, Outcomes], classes: list[str], k: int
) -> Iterator[tuple[str, list[Panel]]]:
    for scenario in next(iter(results.values())):
        panels = [Panel(name, "rank", "precision", {}) for name in classes[:24]]
        for method, outcomes in results.items():
            for panel, outcome in zip(panels, outcomes[scenario], strict=False):
                curve = measures.precision_by_rank(outcome.hits[:k]).round(4).tolist()
                panel.series[method] = [*range(1, len(curve) + 1)], curve
        yield f"precision-by-rank-{scenario}", panels
