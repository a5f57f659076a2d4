"""The client's side of a live query."""

import copy
import hashlib
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self, TypedDict, Unpack

from msgspec import Struct, json
from msgspec.structs import replace

from flyrank_protocol import api
from flyrank_protocol.connection import Connection, CutOff, encode
from flyrank_protocol.errors import FlyrankError, NoQuery, NotFound, Unavailable, from_code
from flyrank_protocol.examples import Examples, as_examples
from flyrank_protocol.notebook import Gallery, Ranking

_MOST_TRIES = 5
_LOST = "The server loses the query as soon as it is opened."


class Fields(TypedDict, total=False):
    """Those of `api.Query` that can change."""

    web: bool
    k: int
    budget: float | None
    unwanted: list[str]
    dropped: list[str]
    filter: api.Filter | None
    cutoff: float | None
    show: api.Show
    order: api.Order
    fold: bool


class Changing(Fields, total=False):
    text: str | None


class Live:
    """If the server loses it, by a restart or by expiry, it is opened again as it stood."""

    def __init__(self, http: Connection, thumbnail: Callable[[int], bytes], query: api.Query):
        self._http, self._thumbnail = http, thumbnail
        self._opening = copy.deepcopy(query)
        # What has changed since: the fields, and the last word on each example.
        self._fields: dict[str, Any] = {}
        self._labels: dict[bytes, tuple[str, api.Example]] = {}
        self._concept: str | None = None  # in which the server keeps the labels
        self._changing = threading.RLock()
        self._closed = False
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tick(self, examples: Examples) -> None:
        self._label("tick", examples)

    def cross(self, examples: Examples) -> None:
        self._label("cross", examples)

    def clear(self, examples: Examples) -> None:
        self._label("clear", examples)

    def change(self, **fields: Unpack[Changing]) -> None:
        with self._changing:
            self._call("PATCH", "", api.Ranking, api.QueryChange(**fields))
            self._fields |= copy.deepcopy(fields)

    def rankings(self, *, forever: bool = False) -> Generator[Ranking]:
        """Each as it comes, up to the settled one. `forever` follows all later changes too."""
        tries = 0
        while not self._closed:
            if (tries := tries + 1) > _MOST_TRIES:
                raise Unavailable(_LOST)
            with suppress(CutOff):
                for line in _lines(self._stream("/events")):
                    if not line.startswith(b"data: "):
                        continue
                    ranking, tries = Ranking.read(line[6:], self._thumbnail), 0
                    if ranking.error and not forever:
                        raise from_code(ranking.error.code, ranking.error.message)
                    yield ranking
                    if ranking.settled and not forever:
                        return

    def settled(self) -> Ranking:
        if not (ranking := next((each for each in self.rankings() if each.settled), None)):
            raise NoQuery("The query was closed.")
        return ranking

    def page(self, offset: int = 0, limit: int = 100) -> Gallery:
        page = self._call("GET", f"/results?offset={offset:d}&limit={limit:d}", api.Page)
        return Gallery(page.results, self._thumbnail)

    def results(self, limit: int | None = None) -> Iterator[api.Result]:
        """As many as are wanted, a part at a time. By default `k`, or all that `show` lists."""
        return map(json.Decoder(api.Result).decode, _lines(self.export("jsonl", limit)))

    def export(self, kind: str, limit: int | None = None) -> Generator[bytes]:
        """The parts of a file: `csv`, `jsonl` or `zip`."""
        return self._stream(
            f"/export?format={kind}" + ("" if limit is None else f"&limit={limit:d}")
        )

    def matches(self) -> api.Matches:
        return self._call("GET", "/matches", api.Matches)

    def weights(self) -> api.Weights:
        return self._call("GET", "/weights", api.Weights)

    def questions(self, count: int = 10) -> Gallery:
        asked = self._call("POST", "/questions", api.Results, api.Asking(count))
        if self._opening.keep and not self._concept and (draft := self.state().concept):
            self._kept_in(draft.concept)
        return Gallery(asked.results, self._thumbnail, count)

    def state(self) -> api.QueryState:
        return self._call("GET", "", api.QueryState)

    def save(self, name: str) -> api.Concept:
        with self._changing:
            concept = self._call("POST", "/save", api.Concept, api.Naming(name))
            self._fields |= {"web": False, "dropped": []}  # the web examples are its own now
            self._kept_in(concept.concept)
        return concept

    def close(self) -> None:
        self._closed = True
        with suppress(FlyrankError):
            self._http.fetch("DELETE", _path(self.id), patient=False)

    def _open(self) -> None:
        """From its concept, which has what others have added too, or else from the beginning."""
        opened, change = None, dict(self._fields)
        if self._concept:
            with suppress(NotFound):  # it was deleted
                stored = replace(self._opening, concept=self._concept, positives=[], negatives=[])
                opened = self._http.call("POST", "/v1/queries", api.Ranking, stored)
        if not opened:
            opened = self._http.call("POST", "/v1/queries", api.Ranking, self._opening)
            for side, example in self._labels.values():
                change.setdefault(side, []).append(example)
        if change:
            opened = self._http.call(
                "PATCH", _path(opened.query), api.Ranking, api.QueryChange(**change)
            )
        self.id = opened.query
        self._kept_in(opened.concept)

    def _label(self, side: str, given: Examples) -> None:
        change: dict[str, Any] = {side: as_examples(given)}
        with self._changing:
            self._kept_in(self._call("PATCH", "", api.Ranking, api.QueryChange(**change)).concept)
            for example in change[side]:
                content = encode(replace(example, title=None))
                self._labels[hashlib.sha256(content).digest()] = side, example

    def _kept_in(self, concept: str | None) -> None:
        self._concept = concept if self._opening.keep else None

    def _call[T](self, method: str, rest: str, reply: type[T], body: Struct | None = None) -> T:
        return json.decode(b"".join(self._stream(rest, method, body)), type=reply)

    def _stream(
        self, rest: str, method: str = "GET", body: Struct | None = None
    ) -> Generator[bytes]:
        for _ in range(_MOST_TRIES):
            try:
                yield from self._http.stream(method, _path(tried := self.id) + rest, body)
                return
            except NoQuery:
                if self._closed:
                    raise
            with self._changing, suppress(NoQuery):
                if self.id == tried:  # or another thread has opened it already
                    self._open()
        raise Unavailable(_LOST)


def _path(query: str) -> str:
    return f"/v1/queries/{query}"


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
