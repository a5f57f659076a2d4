"""The best rows by one of the published codes."""

import logging

import numpy as np

from flyrank.core.arrays import Floats, Integers
from flyrank.core.codes.published.coded import Coded
from flyrank.core.codes.search import Search, search_exactly
from flyrank.core.collection.rows import Rows
from flyrank.ranker.scope import Scope

_SHORTLIST, _SHORTLIST_A_RESULT = 2000, 20
_BINARY_SHARE = 0.02  # of the rows, since bits tell a score far less well than a quantiser does

log = logging.getLogger(__name__)


class Published:
    def __init__(self, device: str) -> None:
        self.coded: Coded | None = None
        self._fewest = _SHORTLIST
        self._device, self._name, self.rescore = device, "", True

    def follow(self, rows: Rows) -> None:
        codes, choice = rows.manifest.codes, rows.manifest.choice
        assert codes
        try:
            if codes.name != self._name or not self.coded:
                self._name, self.coded = codes.name, Coded.load(rows.layout, choice, codes)
            if self.coded and len(self.coded.codes) != codes.rows:
                self.coded.hold(rows.layout, codes, self._device)
        except (ImportError, OSError, ValueError) as error:
            log.warning(
                "searching exactly, because the %s codes are of no use: %s", codes.kind, error
            )
            self.coded = None
        self.rescore = choice.rescore
        self._fewest = max(_SHORTLIST, int(_BINARY_SHARE * codes.rows) * choice.is_binary)

    def search(self, scope: Scope, search: Search) -> tuple[Integers, Floats]:
        (vectors, kept), (weights, excluded, limit, least, *_) = scope.rows, search
        count = max(self._fewest, _SHORTLIST_A_RESULT * limit) if self.rescore else limit
        if not (self.coded and limit) or (self.rescore and count >= scope.count):
            return search_exactly(scope.rows, search)  # type: ignore[no-any-return]
        wanted = kept.copy() if len(kept) else np.ones(len(vectors), np.bool_)
        wanted[excluded] = False
        with_codes = wanted[: len(self.coded.codes)]
        rows, estimates = self.coded.shortlist(
            weights, None if with_codes.all() else with_codes, count
        )
        # What is still wanted after this is scored exactly, as are rows that have no code yet.
        with_codes[:] = False
        with_codes[rows] = self.rescore
        exact: tuple[Integers, Floats] = search_exactly((vectors, wanted), search)
        if self.rescore:
            return exact
        rows, scores = np.r_[rows, exact[0]], np.r_[estimates, exact[1]].astype(np.float32)
        best = np.lexsort((rows, -scores))[:limit]
        best = best[scores[best] >= least]
        return rows[best], scores[best]
