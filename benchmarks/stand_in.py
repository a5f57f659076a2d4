"""A stand-in for the web, from a labelled set's training pictures, for `flyrank eval --web`.

Each class gets up to 190 of its own and a third as many wrong ones, in random order. The pool is
all training pictures, whatever they show.
"""

import argparse
from pathlib import Path

import numpy as np

from flyrank.evaluation import datasets


def link(paths, folder):
    folder.mkdir(parents=True)
    for rank, path in enumerate(paths):
        (folder / f"{rank:05}{path.suffix}").symlink_to(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()
    data, random = datasets.load(arguments.data), np.random.default_rng(0)
    paths = np.array(data.paths)[data.train]
    link(paths, arguments.target / "pool")
    for name, labels in zip(data.classes, data.labels[data.train].T, strict=True):
        right = random.permutation(paths[labels == 1])[:190]
        wrong = random.permutation(paths[labels == -1])[: len(right) // 3]
        link(random.permutation(np.r_[right, wrong]), arguments.target / "examples" / name)


if __name__ == "__main__":
    main()
