"""The gateway's end of the bus: ask, and keep asking until there is an answer."""

import asyncio
import itertools
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from flyrank.core.web import DOWNLOAD_SECONDS
from flyrank.gateway import metrics
from flyrank.gateway.permits import Host, Permit
from flyrank_protocol import api, messages
from flyrank_protocol.errors import Unavailable, Unusable
from flyrank_protocol.messages import Failed, Heartbeat, Job, Reply, Request
from flyrank_protocol.sockets import Bus, Socket, drain

R = TypeVar("R", bound=Job)

_ROUTES: dict[type, tuple[str, ...]] = {
    messages.Download: ("fetcher", "featurizer"),
    messages.Decode: ("fetcher", "featurizer"),
    messages.MakePicture: ("fetcher",),
    messages.MakeClip: ("fetcher",),
    messages.EmbedText: ("featurizer",),
    messages.Train: ("trainer", "ranker"),
    messages.Select: ("ranker",),
}
_DEADLINES = 10, 20, 40  # seconds for each attempt in turn; pictures get four times as long
_MOST_CRASHES = 3  # the first may be another job's doing; the next two happen with this one alone
_SILENT_SECONDS = 3


class Later(Unusable):
    """The server that was asked wants another try later."""


class _Lost(NamedTuple):
    worker: str
    suspect: bool  # the job had got far enough to be what killed it


class _Attempt(NamedTuple):
    route: tuple[str, ...]
    reply: asyncio.Future[Reply | _Lost]


class Workers:
    def __init__(self, bus: Bus, names: Sequence[str]) -> None:
        self.ready = asyncio.Event()
        self.indexing: api.Indexing | None = None
        self._bus = bus
        self._names = names
        self._heard: dict[str, tuple[Heartbeat, float]] = {}
        # From a random start, so that answers meant for an earlier gateway match nothing.
        self._jobs = itertools.count(secrets.randbits(62))
        self._attempts: dict[int, _Attempt] = {}
        self._permits: dict[int, tuple[str, Permit]] = {}
        self._load: Counter[str] = Counter()
        self._alone: defaultdict[type, asyncio.Lock] = defaultdict(asyncio.Lock)
        for name in names:
            bus.connect(name)
        for socket in bus.inboxes:
            asyncio.get_running_loop().add_reader(socket.fileno(), self._drain, socket)
            self._drain(socket)

    async def ask(self, request: Request, kind: type[R], host: Host | None = None) -> R:
        stages = _ROUTES[type(request)]
        patience = 4 if "fetcher" in stages else 1
        crashes = silences = 0
        while True:
            try:
                async with self._alone[type(request)] if crashes else nullcontext():
                    reply = await self._attempt(request, host, _DEADLINES[silences] * patience)
            except TimeoutError:
                if (silences := silences + 1) == len(_DEADLINES):
                    raise Unavailable(f"The {' or the '.join(stages)} is not answering.") from None
                continue
            if isinstance(reply, _Lost):
                if (crashes := crashes + reply.suspect) == _MOST_CRASHES:
                    raise Unavailable(f"The {reply.worker} died each time it was given this.")
                continue
            metrics.observe(reply.seconds)
            if isinstance(reply, Failed):
                raise (Later if reply.again else Unusable)(reply.reason)
            assert isinstance(reply, kind)
            return reply

    def give_way(self, busy: bool) -> None:
        if self.indexing and self.indexing.running:
            self._bus.push("indexer", messages.GiveWay(busy))

    def describe(self) -> dict[str, api.Worker]:
        return {name: api.Worker(beat.pid, beat.device) for name, (beat, _) in self._heard.items()}

    async def _attempt(self, request: Request, host: Host | None, deadline: float) -> Reply | _Lost:
        loop = asyncio.get_running_loop()
        job, started = next(self._jobs), time.perf_counter()
        permit = host and await host.acquire()
        first, *rest = _ROUTES[type(request)]
        route = (self._choose_fetcher() if first == "fetcher" else first, *rest)
        seconds = {}
        if permit:
            # It outlives a cancelled attempt, as the connection does.
            self._permits[job] = route[0], permit
            loop.call_later(2 * DOWNLOAD_SECONDS, self._release, job)
            seconds["queue_wait_permit"] = time.perf_counter() - started
        attempt = self._attempts[job] = _Attempt(route, loop.create_future())
        self._load[route[0]] += 1
        # Sent to a dead worker, it would reach the next one and run there beside its own retry.
        heard = self._heard.get(route[0])
        instance = heard[0].instance if heard else None
        self._bus.push(route[0], replace(request, job=job, instance=instance, seconds=seconds))
        try:
            async with asyncio.timeout(deadline):
                return await attempt.reply
        finally:
            del self._attempts[job]
            self._load[route[0]] -= 1
            if attempt.reply.cancelled() or not isinstance(attempt.reply.result(), Job):
                for name in route[1:] if permit else route:
                    self._bus.push(name, messages.Cancel(job))

    def _choose_fetcher(self) -> str:
        def burden(name: str) -> tuple[bool, int]:
            heard = self._heard.get(name)
            return not heard or time.monotonic() - heard[1] > _SILENT_SECONDS, self._load[name]

        return min((name for name in self._names if name.startswith("fetcher")), key=burden)

    def _release(self, job: int, size: int = 0, retry_after: float | None = None) -> None:
        if held := self._permits.pop(job, None):
            held[1].release(size, retry_after)

    def _drain(self, socket: Socket) -> None:
        for message in drain(socket):
            if isinstance(message, Reply):
                if (attempt := self._attempts.get(message.job)) and not attempt.reply.done():
                    attempt.reply.set_result(message)
            elif isinstance(message, messages.Downloaded):
                self._release(message.job, message.size, message.retry_after)
            elif isinstance(message, messages.IndexingProgress):
                self.indexing = message.progress
            elif isinstance(message, Heartbeat):
                self._hear(message)

    def _hear(self, beat: Heartbeat) -> None:
        earlier = self._heard.get(beat.worker)
        self._heard[beat.worker] = beat, time.monotonic()
        if self._heard.keys() >= set(self._names):
            self.ready.set()
        if earlier is None or earlier[0].instance == beat.instance:
            return
        metrics.RESTARTS.labels(beat.worker).inc()
        for job, attempt in self._attempts.items():
            downloading = job in self._permits
            holders = attempt.route[:1] if downloading else attempt.route
            if beat.worker in holders and not attempt.reply.done():
                attempt.reply.set_result(_Lost(beat.worker, suspect=not downloading))
        for job in [job for job, (name, _) in self._permits.items() if name == beat.worker]:
            self._release(job)
