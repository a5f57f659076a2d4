"""What the clients of a gateway do: search, click, ask too much, or misbehave."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from flyrank.load import made
from flyrank.load.links import Link
from flyrank.load.pacing import patiently
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, FlyrankError, Unavailable, from_code
from flyrank_protocol.limits import MAX_EXAMPLES, MAX_K
from flyrank_protocol.messages import Usage

_HEAVY_PICTURES = 200
_MOST_SILENT = 300  # connections that are held open at once
_KEPT_CLICKS = 40


class _Brief(Struct):
    """A ranking without its results."""

    query: str
    revision: int
    settled: bool
    error: api.Problem | None = None


class Clients:
    def __init__(self, link: Link, url: URL, work: str, rude: float) -> None:
        self._link, self._url, self._work, self._rude = link, url, work, rude
        self._items: list[api.Example] = []
        self._has_model = self._reads_text = False
        self._watched: list[_Watched] = []
        self._silent: deque[asyncio.StreamWriter] = deque()
        self._closing: asyncio.Task[None] | None = None
        self._heavy: asyncio.Task[None] | None = None
        self._random = random.Random(0)

    async def start(self) -> None:
        """Learns which items there are, and whether texts and pictures can be asked."""
        status = await self._link.call("GET", "/v1/status", None, api.Status)
        self._has_model, self._reads_text = bool(status.model), status.reads_text
        if not {"text": self._reads_text, "image": self._has_model}.get(self._work, True):
            raise BadInput(f"The collection has no model that takes --work {self._work}.")
        if not (sample := (await self._link.call("GET", "/v1/sample", None, api.Results)).results):
            raise BadInput("The collection is empty, so there is nothing to search.")
        query = api.Query(positives=[api.Example(each.item) for each in sample], k=MAX_K)
        found = await patiently(lambda: self._link.call("POST", "/v1/search", query, api.Results))
        self._items = [api.Example(each.item) for each in found.results]

    async def open_live(self, count: int) -> float:
        """All at once. Returns the seconds until the last has settled."""
        started = time.monotonic()

        async def one(number: int) -> None:
            query = self._query(number, "text" if self._reads_text else "item")
            self._watched.append(watched := await _Watched.open(self._link, query))
            await watched.settled(1)

        await asyncio.gather(*map(one, range(count)))
        return time.monotonic() - started

    def start_heavy(self, tell: Callable[[str], None]) -> None:
        self._heavy = asyncio.create_task(self._be_heavy(tell))

    async def send(self, number: int) -> bool:
        if self._random.random() < self._rude:
            await self._misbehave(number)
            return False
        if self._work == "click":
            watched = self._watched[number % len(self._watched)]
            await watched.click(self._random.choice(self._items))
        else:
            await self._link.call("POST", "/v1/search", self._query(number, self._work), _Brief)
        return True

    async def usage(self) -> Usage:
        totals = {"flyrank_memory_bytes": 0.0, "flyrank_open_files": 0.0}
        with suppress(FlyrankError, TimeoutError):
            async with asyncio.timeout(10):
                text = (await self._link.call("GET", "/metrics", None, bytes)).decode()
            for family in text_string_to_metric_families(text):
                if family.name in totals:
                    totals[family.name] = sum(sample.value for sample in family.samples)
        memory, files = map(int, totals.values())
        return Usage(memory=memory, files=files)

    async def close(self) -> None:
        for writer in self._silent:
            writer.transport.abort()
        with suppress(FlyrankError, TimeoutError):
            async with asyncio.timeout(10):
                await asyncio.gather(*(each.aclose() for each in self._watched))
                if self._heavy:
                    self._heavy.cancel()
                    await asyncio.wait([self._heavy])
                if self._closing:
                    await self._closing

    def _query(self, number: int, work: str, k: int = 100) -> api.Query:
        """None is kept, or each would leave a draft behind."""
        if work == "text":
            return api.Query(made.text(number), k=k, keep=False)
        if work == "image":
            return api.Query(positives=[api.Example(image=made.jpeg(number))], k=k, keep=False)
        return api.Query(positives=self._random.choices(self._items, k=3), k=k, keep=False)

    async def _be_heavy(self, tell: Callable[[str], None]) -> None:
        pictures = [
            api.Example(image=made.jpeg(n)) for n in range(_HEAVY_PICTURES * self._has_model)
        ]
        ticks, crosses = self._items[::2][: MAX_EXAMPLES - len(pictures)], self._items[1::2]
        query = api.Query(positives=pictures + ticks, negatives=crosses, k=MAX_K, keep=False)
        what = f"The heavy query, of {len(pictures)} pictures and {len(ticks + crosses):,} items,"
        while True:
            started = time.monotonic()
            # Shielded, or a run that ends just then would leave the query open on the server.
            opening = asyncio.create_task(_Watched.open(self._link, query))
            try:
                try:
                    await (await asyncio.shield(opening)).settled(1)
                finally:
                    self._closing = asyncio.create_task(_close_once_open(opening))
                    await asyncio.shield(self._closing)
                tell(f"{what} settled in {time.monotonic() - started:.1f} s.")
            except FlyrankError as error:
                tell(f"{what} failed: {error}")
                return

    async def _misbehave(self, number: int) -> None:
        """It hangs up, or never reads, or stops in mid-request, or leaves a live query behind."""
        way, spelt_out = self._random.randrange(4), self._link.spelt_out
        query = self._query(number, self._work, 1000 if way == 1 else 100)
        request = spelt_out("POST", "/v1/search", query)
        if way == 3:
            opened = await self._link.call("POST", "/v1/queries", query, _Brief)
            request = spelt_out("GET", f"/v1/queries/{opened.query}/events", None)
        try:
            secure = self._url.scheme == "https"
            _, writer = await asyncio.open_connection(
                self._url.host, self._url.port, ssl=secure, limit=1
            )
        except OSError as error:
            raise Unavailable(f"A connection failed ({error}).") from error
        writer.write(request[:-5] if way == 2 else request)
        if way == 0:
            writer.close()
            return
        self._silent.append(writer)
        if len(self._silent) > _MOST_SILENT:
            self._silent.popleft().transport.abort()


async def _close_once_open(opening: asyncio.Task[_Watched]) -> None:
    await (await opening).aclose()


class _Watched:
    """A live query, with a client that follows its rankings."""

    def __init__(self, link: Link, query: str) -> None:
        self._link, self._path = link, f"/v1/queries/{query}"
        self._clicks: deque[api.Example] = deque()
        self._count = self._settled = 0
        self._fault: FlyrankError | None = None
        self._news = asyncio.Condition()
        self._following = asyncio.create_task(self._follow())

    @classmethod
    async def open(cls, link: Link, query: api.Query) -> _Watched:
        opened = await patiently(lambda: link.call("POST", "/v1/queries", query, _Brief))
        return cls(link, opened.query)

    async def click(self, item: api.Example) -> None:
        """Two ticks for a cross. The oldest is taken back, so that the work stays the same."""
        self._clicks.append(item)
        self._count += 1
        oldest = [self._clicks.popleft()] if len(self._clicks) > _KEPT_CLICKS else []
        tick, cross = ([item], []) if self._count % 3 else ([], [item])
        change = api.QueryChange(tick=tick, cross=cross, clear=oldest)
        await self.settled((await self._link.call("PATCH", self._path, change, _Brief)).revision)

    async def settled(self, revision: int) -> None:
        async with self._news:
            await self._news.wait_for(lambda: self._fault or self._settled >= revision)
        if self._fault:
            raise self._fault

    async def aclose(self) -> None:
        self._following.cancel()
        await self._link.call("DELETE", self._path, None, None)

    async def _follow(self) -> None:
        try:
            async with aclosing(self._link.events(f"{self._path}/events", _Brief)) as rankings:
                async for ranking in rankings:
                    if ranking and ranking.error:
                        raise from_code(ranking.error.code, ranking.error.message)
                    if ranking and ranking.settled:
                        self._settled = ranking.revision
                        await self._announce()
            raise Unavailable("The server closed a live query.")
        except FlyrankError as error:
            self._fault = error
            await self._announce()

    async def _announce(self) -> None:
        async with self._news:
            self._news.notify_all()
