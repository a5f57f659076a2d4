"""Precision at 100 on PASCAL VOC2007, through a running server."""

import argparse
from pathlib import Path

import numpy as np

from common import pipeline
from flyrank.evaluation import datasets

EXAMPLES = 20


def precision(client, labels, left_out, **query):
    """Difficult images, labelled 0, count neither way."""
    ranked = [Path(name).stem for name in pipeline.names_of(client.search(**query, k=2000))]
    judged = [labels[name] for name in ranked if labels[name] and name not in left_out]
    assert len(judged) >= 100
    return judged[:100].count(1) / 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path, help="the folder with JPEGImages and ImageSets")
    parser.add_argument("--collection", type=Path, required=True, help="indexed if need be")
    parser.add_argument("--draws", type=int, default=3, help="sets of examples for each class")
    arguments = parser.parse_args()
    data = datasets.load(arguments.voc)
    images = data.root
    print(pipeline.flyrank("index", arguments.collection, images).stdout, end="")
    print(f"{'':14}{'name':>8}{'examples':>10}{'possible':>10}")
    random, table = np.random.default_rng(0), []
    with pipeline.serve(arguments.collection) as client:
        for number in data.reported:
            words, marks = data.classes[number], data.labels[:, number].tolist()
            labels = {path.stem: mark for path, mark in zip(data.paths, marks, strict=True)}
            present = sorted(name for name in labels if labels[name] == 1)
            by_examples = []
            for _ in range(arguments.draws):
                drawn = random.choice(present, EXAMPLES, replace=False).tolist()
                uploads = [pipeline.upload(images / f"{image}.jpg") for image in drawn]
                by_examples.append(precision(client, labels, drawn, positives=uploads))
            possible = min((len(present) - EXAMPLES) / 100, 1)
            table.append(
                (precision(client, labels, [], text=words), np.mean(by_examples), possible)
            )
            print("{:14}{:8.2f}{:10.2f}{:10.2f}".format(words, *table[-1]), flush=True)
    print("{:14}{:8.3f}{:10.3f}{:10.3f}".format("mean", *np.mean(table, axis=0)))


if __name__ == "__main__":
    main()
