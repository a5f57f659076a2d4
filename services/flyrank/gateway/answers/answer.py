"""What one revision's weights say: its lists, its matches, and what is worth asking."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flyrank.core.arrays import Floats, Integers, floats, integers, unpack_bits
from flyrank.gateway.answers import cutoff
from flyrank.gateway.answers.ranked import Listing, Ranked, Scored
from flyrank.gateway.answers.variety import Folded, varied
from flyrank.gateway.backend import Backend
from flyrank.gateway.queries.lessons import Marks
from flyrank_protocol import api
from flyrank_protocol.errors import NotFound

_MOST_COUNTED = 50_000  # past this, a sample tells the count within a few percent
_LEVELS = 80
_CANDIDATES = 4  # for each question


class View(NamedTuple):
    show: api.Show
    order: api.Order
    fold: bool

    @classmethod
    def of(cls, query: api.Query) -> View:
        """Only a list that ends can be put in the order of its dates."""
        by_date = query.show == "all" and query.order != "score"
        return cls("matches" if by_date else query.show, query.order, query.fold)


class Answer:
    def __init__(self, backend: Backend, ranked: Ranked, marks: Marks, query: api.Query) -> None:
        self.ranked, self.marks, self.query = ranked, marks, query
        self._backend, self._library = backend, backend.library
        self._listings: dict[View, Listing] = {}
        self._matching: Scored | None = None

    async def results(self, offset: int, limit: int, tile: int | None = None) -> list[api.Result]:
        listing = whole = await self.listing(view := View.of(self.query))
        if tile is not None:
            if (members := whole.members(tile) if isinstance(whole, Folded) else None) is None:
                raise NotFound(f"No tile of this revision shows item {tile}.")
            listing = members
        results = self._library.results(*await listing.get(offset, limit))
        if isinstance(listing, Folded):
            results = [replace(each, more=listing.more(each.item)) for each in results]
        if view.order != "score":
            details = self._library.catalogue.details(each.item for each in results)
            results = [replace(r, date=details[r.item].date) for r in results if r.item in details]
        return results

    async def grown(self, before: int) -> dict[int, int]:
        listing = await self.listing(View.of(self.query))
        return listing.grown(before) if isinstance(listing, Folded) else {}

    async def listing(self, view: View) -> Listing:
        if view in self._listings:
            return self._listings[view]
        listing: Listing = self.ranked
        if view.fold:
            listing = Folded(await self.listing(view._replace(fold=False)), self._library)
        elif view.show != "all":
            labelled = np.r_[self.marks.ticked, integers(self.ranked.lesson.excluded)]
            # No filter hides a label, or an export of them would quietly lack some.
            found = await self._matches() if view.show == "matches" else self._scored(labelled)
            listing = found if view.order == "score" else await self._by_date(found, view.order)
        return self._listings.setdefault(view, listing)

    async def cut(self) -> cutoff.Cut:
        if self.query.cutoff is not None:
            return cutoff.Cut(self.query.cutoff, "user")
        lesson = self.ranked.lesson
        positives, crossed = (
            self.ranked.score(self._matrix(each)) for each in (lesson.positives, lesson.negatives)
        )
        evidence = np.delete(positives, lesson.outside), positives[self.marks.shown], crossed
        return cutoff.choose(await self.ranked.spread(), cutoff.Evidence(*evidence))

    async def matches(self, seen: int | None) -> api.Matches:
        cut, spread = await self.cut(), await self.ranked.spread()
        after = seen or 0
        estimate = 0 if cut.score is None else spread.count(cut.score)
        if exact := estimate <= _MOST_COUNTED or View.of(self.query).show == "matches":
            items = (await self._matches()).items
            count, new = len(items), int((items > after).sum())
        else:
            assert cut.score is not None
            count, new = estimate, spread.count(cut.score, after)
        levels = []
        if len(spread.shares):
            low = spread.median() if spread.shares.sum() > 1000 else spread.known.scores[-1]
            scores = np.linspace(float(spread.known.scores[0]), float(low), _LEVELS)
            levels = [api.Level(score, spread.count(score)) for score in scores.tolist()]
        since, total = None if seen is None else new, self.ranked.top.total
        return api.Matches(cut.score, count, exact, cut.basis, cut.note, since, total, levels)

    async def weights(self) -> api.Weights:
        top, cut, spec = self.ranked.top, await self.cut(), self._library.latest().manifest.model
        model = spec.id if spec else None
        return api.Weights(floats(top.weights).tolist(), top.bias, cut.score, model)

    async def questions(self, count: int, asked: Collection[int]) -> list[api.Result]:
        """The best items until one is ticked, and from then on those nearest the SVM's boundary."""
        lesson, used = self.ranked.lesson, np.r_[self.marks.ticked, np.fromiter(asked, np.int64)]
        known = (await self.ranked.spread(besides=len(used))).known
        known, rows = known.at(~np.isin(known.items, used)), self._library.latest()
        if len(self.marks.ticked):
            known = known.at(np.argsort(np.abs(known.scores), kind="stable"))
        found = rows.find(known.items)[: _CANDIDATES * count]
        if not len(found):
            return []
        vectors = rows.floats(found)
        labelled = self._matrix(lesson.positives + lesson.negatives)
        chosen = varied(vectors, labelled, count, rows.duplicate_cosine)
        return self._library.results(rows.items[found[chosen]], self.ranked.score(vectors[chosen]))

    async def _matches(self) -> Scored:
        """What the user has ticked matches, whatever its score."""
        if self._matching is None:
            score = (await self.cut()).score
            ticked = self._scored(self.marks.ticked, self.ranked.lesson.within)
            found = ticked if score is None else await self.ranked.down_to(score)
            below = ticked.at(~np.isin(ticked.items, found.items))
            self._matching = self._matching or found.plus(below)
        return self._matching

    def _scored(self, items: Integers, within: bytes | None = None) -> Scored:
        rows = self._library.latest()
        found = rows.find(items)
        if within is not None:
            found = found[unpack_bits(within, rows.last_item + 1)[rows.items[found]]]
        scores = self.ranked.score(rows.floats(found))
        return Scored(rows.items[found], scores).best_first()

    async def _by_date(self, found: Scored, order: api.Order) -> Scored:
        """Undated items come last, and a video's moments in their own order."""
        known = await self._backend.filters.facets.dates(self._library.latest())
        dates = known.take(found.items, mode="clip")
        keys = np.where(dates == 0, 10**14, dates if order == "oldest" else -dates)
        return found.at(np.lexsort((found.items, keys)))

    def _matrix(self, vectors: bytes) -> Floats:
        return floats(vectors).reshape(-1, len(floats(self.ranked.top.weights)))
