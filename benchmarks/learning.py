"""Mean average precision case by case, and the cut-off's F1, through a running server."""

import common  # isort: skip

from collections import defaultdict
from contextlib import contextmanager

import numpy as np

from common import pipeline
from flyrank.core.runtime.settings import DEFAULT_MODEL
from flyrank.evaluation import measures
from flyrank.evaluation.learning import NO_ROWS, cases, pegasos, scorer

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


def as_items(rows):
    return [{"item": int(row) + 1} for row in rows]


@contextmanager
def serving(data, scratch, trainer):
    np.save(file := scratch / f"{data.name}.npy", data.vectors)
    pipeline.flyrank("import", scratch / data.name, file, "--model", DEFAULT_MODEL)
    with pipeline.serve(scratch / data.name, "--trainer", trainer) as client:
        yield client


def served(client, data, label):
    def score(with_text, ticks=NO_ROWS, crosses=NO_ROWS, foreign=(), unwanted=()):
        ranking = client.search(
            text=data.words[label] if with_text else None,
            positives=as_items(ticks) + [{"vector": each.tolist()} for each in foreign],
            negatives=as_items(crosses),
            unwanted=unwanted,
            k=10_000,
        )
        scores = np.full(len(data.vectors), -np.inf)
        scores[np.array(pipeline.items_of(ranking)) - 1] = [r["score"] for r in ranking["results"]]
        return scores

    return score


def direct(data, label, rows, trainer):
    """For a collection of just some rows, each of which would need a server of its own."""
    learn = pegasos(trainer, data.vectors[np.random.default_rng(0).permutation(rows)])
    return scorer(learn, data.vectors, data.text[label])


def average_precision(scores, labels):
    return measures.average_precision(measures.hits_in_order(scores, labels))


def further_cases(score, data, label, foreign):
    random, labels = np.random.default_rng(label), data.labels[:, label]
    judged, members = np.where(data.train, 0, labels), np.flatnonzero(labels == 1)
    yield (
        "text + every positive",
        average_precision(score(True, members[data.train[members]]), judged),
    )
    for row in random.choice(members, 3):
        yield "1, no text: own copy first", score(False, [row]).argmax() == row
    for count in (0, *(1, 5, 50) * 3) if foreign is not None else ():
        scores = score(True, foreign=random.choice(foreign, count, replace=False))
        yield f"twin classes: text + {count} foreign", average_precision(scores, judged)
    for other, words in enumerate(data.words):
        beside = data.labels[members, other]
        if other != label and min((beside == 1).sum(), (beside == -1).sum()) >= 20:
            without = labels.copy()
            without[members] = -beside
            for name, unwanted in ("X alone", []), ("X, unwanted Y", [words]):
                yield (
                    f"X without Y: {name}",
                    average_precision(score(True, unwanted=unwanted), without),
                )


def cut_off(client, data, label):
    """Eight rounds of five questions, judged on the rows that were not asked about."""
    labels = data.labels[:, label].copy()
    with client.live(text=data.words[label], keep=False, k=1) as (path, _):
        for turn in range(9):
            if turn in (0, 8):
                weights = client.call("GET", f"{path}/weights")
                scores = (data.vectors @ np.float32(weights["w"]) + weights["b"])[labels != 0]
                hits = labels[labels != 0][np.argsort(-scores)] == 1
                f1 = 2 * np.r_[0, np.cumsum(hits)] / (np.arange(len(hits) + 1) + hits.sum())
                count = 0 if weights["cutoff"] is None else (scores >= weights["cutoff"]).sum()
                yield f"{5 * turn} answers: F1", f1[count]
                yield f"{5 * turn} answers: share of the best", f1[count] / f1.max()
            asked = client.call("POST", f"{path}/questions", {"count": 5})
            rows = np.array(pipeline.items_of(asked)) - 1
            right = labels[rows] != -1  # a difficult one is still of the class
            client.call(
                "PATCH", path, {"tick": as_items(rows[right]), "cross": as_items(rows[~right])}
            )
            labels[rows] = 0


def odd_collections(data, label):
    """(name, rows, the class's share, whether clicks are on those rows)."""
    random, labels = np.random.default_rng(label), data.labels[:, label]
    right, wrong = (random.permutation(np.flatnonzero(labels == side)) for side in (1, -1))
    many = right[: len(wrong) // 2]
    yield "1 in 1,000", np.r_[wrong, right[: max(len(wrong) // 1000, 1)]], 0.001, True
    yield "1 in 3", np.r_[many, wrong[: 2 * len(many)]], 1 / 3, False
    yield "50 photos", np.r_[right[:6], wrong[:44]], 0.12, True


def main():
    parser = common.parser(__doc__, features=True)
    parser.add_argument("--trainer", default="anchored")
    arguments = parser.parse_args()
    sets, trainer = arguments.features, arguments.trainer
    members = {
        name: data.vectors[data.labels[:, label] == 1]
        for data in sets
        for label, name in enumerate(data.classes)
    }
    twin = dict(TWINS) | {other: one for one, other in TWINS}
    table = defaultdict(lambda: defaultdict(list))
    with common.scratch(arguments) as scratch:
        for data in sets:
            with serving(data, scratch, trainer) as client:
                for label, name in enumerate(data.classes):
                    score = served(client, data, label)
                    judged = data.labels[:, label], data.train, label
                    figures = [
                        *cases(score, *judged),
                        *further_cases(score, data, label, members.get(twin.get(name))),
                        *cut_off(client, data, label),
                    ]
                    for kind, rows, share, own in odd_collections(data, label):
                        clickable = np.isin(np.arange(len(data.vectors)), rows) if own else None
                        odd = cases(direct(data, label, rows, trainer), *judged, share, clickable)
                        figures += [(f"{kind}: {case}", figure) for case, figure in odd]
                    for case, figure in figures:
                        table[case][data.name].append(figure)
    print(f"{trainer:36}{'mean':>10}", *(f"{data.name:>9}" for data in sets))
    for case, by_set in table.items():
        means = [np.mean(figures) for figures in by_set.values()]
        print(f"{case:36}{np.mean(means):10.3f}", *(f"{mean:9.3f}" for mean in means))


if __name__ == "__main__":
    main()
