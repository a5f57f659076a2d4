"""Learners side by side, on a few examples and on clicks."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from flyrank.core.arrays import Floats, Integers, Mask, unit
from flyrank.evaluation import batch_svm, measures
from flyrank.evaluation.datasets import Labels
from flyrank.evaluation.features import Features
from flyrank.evaluation.report import Cell, Findings, Table
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos_cpu import CpuSolver
from flyrank.trainer.recipes import Lesson, pool_rows

Score = Callable[[bool, Integers, Integers], Floats]  # with the text or not, ticks and crosses

NO_ROWS = np.empty(0, np.int64)
_SVM_POOL = 1000


def study(models: list[Features]) -> Findings:
    tables = []
    for features in models:
        data, vectors, texts = features.data, features.take(features.rows), features.texts()
        rows: list[list[Cell]] = []
        for name, learn in learners(vectors).items():
            figures = defaultdict(list)
            for number, (text, labels) in enumerate(zip(texts, data.labels.T, strict=True)):
                for case, figure in cases(scorer(learn, vectors, text), labels, data.train, number):
                    figures[case].append(figure)
            rows.append([name, *(float(np.mean(each)) for each in figures.values())])
        tables.append(Table(f"Mean average precision: {features.name}", ["", *figures], rows))
    return Findings(data.about, tables)


def learners(vectors: Floats) -> dict[str, Callable[[Lesson], Floats]]:
    chosen = np.random.default_rng(0).permutation(len(vectors))[: pool_rows(vectors.shape[1])]
    sample = vectors[chosen]

    def alone(lesson: Lesson) -> Floats:
        return lesson.positives.mean(axis=0) if lesson.text is None else lesson.text

    def rocchio(lesson: Lesson) -> Floats:
        sides = (lesson.positives, 0.5), (lesson.negatives, -0.25)
        moves = [share * side.mean(axis=0) for side, share in sides if len(side)]
        return unit(np.sum(moves + ([] if lesson.text is None else [lesson.text]), axis=0))

    def batch(lesson: Lesson) -> Floats:
        if not len(lesson.positives):
            return alone(lesson)
        points = np.vstack([lesson.positives, lesson.negatives, sample[:_SVM_POOL]])
        labels = np.where(np.arange(len(points)) < len(lesson.positives), 1, -1).astype(np.int8)
        return np.ravel(batch_svm.train(points, labels[:, None], balanced=True))

    return {
        "text alone (no text: the examples' mean)": alone,
        "Rocchio": rocchio,
        "the paper's Pegasos": pegasos("paper", sample),
        "batch SVM": batch,
        "anchored Pegasos": pegasos("anchored", sample),
    }


def pegasos(recipe: str, sample: Floats) -> Callable[[Lesson], Floats]:
    learner = Learner(recipe, sample.astype(np.float16), CpuSolver())
    return lambda lesson: learner.learn([lesson])[0].vector


def scorer(learn: Callable[[Lesson], Floats], vectors: Floats, text: Floats) -> Score:
    return lambda with_text, ticks, crosses: (
        vectors @ learn(Lesson(text if with_text else None, vectors[ticks], vectors[crosses], []))
    )


def cases(
    score: Score,
    labels: Labels,
    train: Mask,
    seed: int,
    share: float | None = None,
    clickable: Mask | None = None,
) -> Iterator[tuple[str, float]]:
    """(case, average precision) for one class. Examples come from `train`; the rest is judged."""
    random, marks = np.random.default_rng(seed), np.zeros_like(labels)
    right, wrong = (np.flatnonzero(train & (labels == side)) for side in (1, -1))

    def judge(scores: Floats) -> float:
        hits = measures.hits_in_order(scores, np.where(train | (marks != 0), 0, labels))
        return measures.average_precision(hits, share)

    def draw(rows: Integers, count: int) -> Integers:
        return random.choice(rows, min(count, len(rows)), replace=False)

    scores = score(True, NO_ROWS, NO_ROWS)
    yield "text alone", judge(scores)
    for _ in range(3):
        yield "text + 1", judge(score(True, draw(right, 1), NO_ROWS))
        yield "text + 5", judge(score(True, draw(right, 5), NO_ROWS))
        noisy = np.r_[draw(right, 20), draw(wrong, 7)]
        yield "text + 20 + 7 wrong", judge(score(True, noisy, NO_ROWS))
        yield "5, no text", judge(score(False, draw(right, 5), NO_ROWS))
    worst = wrong[np.argsort(-scores[wrong])]
    for count in (1, 5, 30):
        yield f"text + {count} crosses", judge(score(True, NO_ROWS, worst[:count]))
    markable = (train if clickable is None else clickable) & (labels != 0)
    for clicks in (10, 20, 30, 40):
        unmarked = np.flatnonzero(markable & (marks == 0))
        best = unmarked[np.argsort(-scores[unmarked])[:10]]
        marks[best] = labels[best]
        scores = score(True, np.flatnonzero(marks == 1), np.flatnonzero(marks == -1))
        if clicks in (10, 40):
            yield f"{clicks} clicks", judge(scores)
