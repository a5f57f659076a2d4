"""Where the matches end. docs/learning.md gives the evidence."""

from typing import Literal, NamedTuple

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.gateway.answers.ranked import Spread

_A_PAGE = 8
_ENOUGH, _ENOUGH_OF_EACH = 20, 3
_TOWARDS_TICKS = 0.45  # of the way from the crosses
_TOWARDS_BEST = 0.55  # of the way from the median


class Cut(NamedTuple):
    score: float | None  # None if nothing matches
    basis: Literal["guess", "labels", "user"]
    note: str | None = None


class Evidence(NamedTuple):
    """The scores of what the user has labelled. Web examples are not among them."""

    ticked: Floats  # items
    shown: Floats  # other positives, which may score unlike any item
    crossed: Floats


def choose(spread: Spread, evidence: Evidence) -> Cut:
    ticked, shown, crossed = evidence
    wanted = ticked if len(ticked) >= _ENOUGH_OF_EACH else np.r_[ticked, shown]
    if not len(wanted) and len(crossed) >= _A_PAGE:
        return Cut(None, "labels", "With so many crosses, nothing matches until you tick one.")
    if not len(spread.shares):
        return Cut(None, "guess")
    if len(wanted) and len(crossed) and wanted.mean() > crossed.mean():
        score = float(crossed.mean() + _TOWARDS_TICKS * (wanted.mean() - crossed.mean()))
        counts = len(wanted), len(crossed)
        if sum(counts) >= _ENOUGH and min(counts) >= _ENOUGH_OF_EACH:
            return Cut(score, "labels")
    else:
        best = spread.known.scores[: np.clip(len(spread.shares) // 20, 1, 10)].mean()
        score = float(spread.median() + _TOWARDS_BEST * (best - spread.median()))
        score = min(score, float(np.median(ticked))) if len(ticked) else score
    needed = f"{_ENOUGH} labels, with {_ENOUGH_OF_EACH} ticks and {_ENOUGH_OF_EACH} crosses"
    return Cut(score, "guess", f"The cut-off is a guess until there are {needed}.")
