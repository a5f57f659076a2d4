"""A query's vectors, as a job for the trainer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Integers
from flyrank.gateway.queries.examples import Source
from flyrank_protocol.messages import Train


class Ready(NamedTuple):
    source: Source
    vector: bytes
    crops: bytes


class Marks(NamedTuple):
    """A lesson's positives that the user chose."""

    ticked: Integers  # items
    shown: list[int]  # the places of the others


def make_lesson(
    text: bytes | None, unwanted: Sequence[bytes], examples: Sequence[Ready], limit: int
) -> tuple[Train, Marks]:
    """Random crops follow the positives, and count as further ones from outside."""
    positives = [each for each in examples if each.source.label.positive]
    negatives = [each for each in examples if not each.source.label.positive]
    ticked, crossed = (
        np.array([each.source.item for each in side if each.source.item is not None], np.int64)
        for side in (positives, negatives)
    )
    outside = [place for place, each in enumerate(positives) if each.source.item is None]
    crops = sum(len(each.crops) // len(each.vector) for each in positives)
    lesson = Train(
        text=text,
        positives=b"".join([*(each.vector for each in positives), *(e.crops for e in positives)]),
        negatives=b"".join(each.vector for each in negatives),
        outside=[*outside, *range(len(positives), len(positives) + crops)],
        excluded=crossed.tobytes(),
        limit=limit,
        unwanted=b"".join(unwanted),
    )
    shown = [place for place in outside if positives[place].source.label.credit is None]
    return lesson, Marks(ticked, shown)
