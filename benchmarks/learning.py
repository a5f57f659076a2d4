"""Mean average precision of both trainers, case by case, on stored vectors."""

import argparse
from collections import defaultdict

import numpy as np

from common import Features
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos_cpu import CpuSolver
from flyrank.trainer.recipes import POOL_ROWS, Lesson

# The same thing in two data sets: each stands in for web images of the other.
TWINS = [
    ("aeroplane", "airplane"),
    ("boat", "harbor"),
    ("car", "parkinglot"),
    ("river", "River"),
    ("agricultural", "AnnualCrop"),
    ("buildings", "Industrial"),
    ("mediumresidential", "Residential"),
    ("overpass", "Highway"),
]


def scorer(recipe, vectors):
    sample = np.random.default_rng(0).permutation(vectors)[:POOL_ROWS].astype(np.float16)
    learner = Learner(recipe, sample, CpuSolver())

    def score(text, positives=vectors[:0], negatives=vectors[:0], clicked=False):
        outside = [] if clicked else list(range(len(positives)))
        return vectors @ learner.learn([Lesson(text, positives, negatives, outside)])[0].vector

    return score


def average_precision(scores, labels):
    hits = labels[labels != 0][np.argsort(-scores[labels != 0])] == 1
    return (np.cumsum(hits) / np.arange(1, len(hits) + 1))[hits].mean()


def cases(recipe, score, data, label, foreign):
    """(case, figure) for one class. Examples come from `train`, and the rest is judged."""
    random, text, labels = np.random.default_rng(label), data.text[label], data.labels[:, label]
    vectors = data.vectors
    right, wrong = (vectors[data.train & (labels == side)] for side in (1, -1))

    def judge(*lesson, **options):
        return average_precision(score(*lesson, **options), np.where(data.train, 0, labels))

    def draw(rows, count):
        return random.choice(rows, count, replace=False)

    yield "text alone", judge(text)
    for _ in range(3):
        yield "text + 1", judge(text, draw(right, 1))
        yield "text + 5", judge(text, draw(right, 5))
        yield "text + 20 + 7 wrong", judge(text, np.vstack([draw(right, 20), draw(wrong, 7)]))
        yield "5, no text", judge(None, draw(right, 5))
    yield "text + every positive", judge(text, right)
    yield "text + 5 crosses", judge(text, right[:0], wrong[np.argsort(wrong @ -text)[:5]])
    marks, lesson = np.zeros_like(labels), (text,)
    for clicks in (10, 20, 30, 40):
        unmarked = np.flatnonzero(data.train & (labels != 0) & (marks == 0))
        best = unmarked[np.argsort(-score(*lesson, clicked=True)[unmarked])[:10]]
        marks[best] = labels[best]
        lesson = text, vectors[marks == 1], vectors[marks == -1]
        if clicks in (10, 40):
            yield f"{clicks} clicks", judge(*lesson, clicked=True)
    for row in draw(np.flatnonzero(labels == 1), 8):
        yield "1, no text: own copy first", score(None, vectors[[row]]).argmax() == row
    members = vectors[labels == 1]
    crowded = np.vstack([members, draw(wrong, max(len(members) // 19, 3))])
    inside, others = np.split(scorer(recipe, crowded)(None, draw(members, 5)), [len(members)])
    yield "5, class is 95%: AUC", (inside[:, None] > others).mean()
    for count in (0, 1, 5, 50) * 3 if foreign is not None else ():
        yield f"twin classes: text + {count} foreign", judge(text, draw(foreign, count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="+", help="labelled vectors")
    sets = [Features.read(path) for path in parser.parse_args().features]
    members = {
        name: data.vectors[data.labels[:, label] == 1]
        for data in sets
        for label, name in enumerate(data.classes)
    }
    twin = dict(TWINS) | {other: one for one, other in TWINS}
    for recipe in ("anchored", "paper"):
        table = defaultdict(lambda: defaultdict(list))
        for data in sets:
            score = scorer(recipe, data.vectors)
            for label, name in enumerate(data.classes):
                for case, figure in cases(recipe, score, data, label, members.get(twin.get(name))):
                    table[case][data.name].append(figure)
        print(f"{recipe:36}{'mean':>10}", *(f"{data.name:>9}" for data in sets))
        for case, by_set in table.items():
            means = [np.mean(figures) for figures in by_set.values()]
            print(f"{case:36}{np.mean(means):10.3f}", *(f"{mean:9.3f}" for mean in means))


if __name__ == "__main__":
    main()
