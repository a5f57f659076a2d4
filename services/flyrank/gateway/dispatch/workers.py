"""The gateway's end of the bus: ask, and keep asking until there is an answer."""

import asyncio
import itertools
import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flyrank.core.runtime import logs
from flyrank.core.web import DOWNLOAD_SECONDS, Later
from flyrank.gateway import metrics
from flyrank.gateway.dispatch.lanes import Lane
from flyrank.gateway.dispatch.permits import Host, Permit
from flyrank.gateway.dispatch.roster import Roster
from flyrank.gateway.dispatch.shards import Parts
from flyrank_protocol import messages
from flyrank_protocol.errors import Unavailable, Unusable
from flyrank_protocol.messages import (
    Failed,
    Heartbeat,
    Job,
    Reply,
    Request,
    Select,
    Selected,
)
from flyrank_protocol.roles import role_of
from flyrank_protocol.sockets import Bus, Socket, drain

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
# Of one worker. Any other job's failure is its whole query's, so that takes more proof.
_DEATHS_OF_A_PICTURE, _DEATHS_OF_OTHERS = 2, 4
_SILENT_SECONDS = 3
_AT_A_TIME = 8

log = logging.getLogger(__name__)


class _Lost(NamedTuple):
    worker: str
    suspect: bool  # the job had got far enough to be what killed it
    alone: bool  # and no other had


class _Attempt(NamedTuple):
    route: tuple[str, ...]
    query: str
    reply: asyncio.Future[Reply | _Lost]
    parts: Parts | None
    absent: set[str]  # rankers that were silent already, so that it cannot be what killed them


class Workers:
    def __init__(self, bus: Bus, names: Sequence[str]) -> None:
        self.roster = Roster(names)
        self.embedding, self.ranking = Lane("embedding"), Lane("ranking")
        self.rankers = [name for name in names if role_of(name) == "ranker"]
        self._bus = bus
        # From a random start, so that answers meant for an earlier gateway match nothing.
        self._jobs = itertools.count(secrets.randbits(62))
        self._attempts: dict[int, _Attempt] = {}
        self._permits: dict[int, tuple[str, Permit]] = {}
        self._load: Counter[str] = Counter()
        self._draining: dict[Socket, asyncio.Handle] = {}
        for name in names:
            bus.connect(name)
        for socket in bus.inboxes:
            asyncio.get_running_loop().add_reader(socket.fileno(), self._drain, socket)
            self._drain(socket)

    async def ask[R: Job](
        self, request: Request, kind: type[R], host: Host | None = None, parts: Parts | None = None
    ) -> R:
        stages = _ROUTES[type(request)]
        patience, most = (
            (4, _DEATHS_OF_A_PICTURE) if "fetcher" in stages else (1, _DEATHS_OF_OTHERS)
        )
        deaths: Counter[str] = Counter()
        silences = 0
        while True:
            reply = await self._attempt(
                request, host, parts, _DEADLINES[silences] * patience, deaths
            )
            if reply is None:
                late = " or the ".join(parts.missing if parts and parts.arrived else stages)
                if (silences := silences + 1) == len(_DEADLINES):
                    raise Unavailable(f"The {late} is not answering.", cause="timeout")
                metrics.RETRIES.labels("deadline").inc()
                log.warning("no answer in time from the %s", late)
            elif isinstance(reply, _Lost):
                deaths.update([reply.worker] * reply.suspect)
                if reply.alone and deaths[reply.worker] >= most:
                    message = f"The {reply.worker} died each time it was given this."
                    raise Unavailable(message, cause="crash")
                metrics.RETRIES.labels("death").inc()
            else:
                metrics.observe(reply.seconds)
                if isinstance(reply, Failed):
                    raise (Later if reply.again else Unusable)(reply.reason, cause=reply.cause)
                assert isinstance(reply, kind)
                return reply

    def give_way(self, busy: bool) -> None:
        if self.roster.indexing and self.roster.indexing.running:
            self._bus.push("indexer", messages.GiveWay(busy))

    async def _attempt(
        self,
        request: Request,
        host: Host | None,
        parts: Parts | None,
        deadline: float,
        deaths: Counter[str],
    ) -> Reply | _Lost | None:
        """None if there is no answer in time."""
        job, query, started = next(self._jobs), logs.current_query(), time.perf_counter()
        stages = _ROUTES[type(request)]
        lane = self.ranking if "ranker" in stages else self.embedding
        permit, reply = host and await host.acquire(), None
        seconds = {"queue_wait_permit": time.perf_counter() - started} if permit else {}
        if stages != ("fetcher",) and not permit:  # a download joins the queue once it is over
            lane.add(job, query)
        try:
            async with lane.turn(alone=bool(deaths)):
                route = [self._choose(role, deaths) for role in stages if role != "ranker"]
                if isinstance(request, messages.Fetch):
                    request = replace(request, featurizer=route[1])
                if parts:
                    parts.arrived.clear()
                    route += parts.rankers
                if permit:  # it outlives a cancelled attempt, as the connection does
                    self._permits[job], permit = (route[0], permit), None
                    asyncio.get_running_loop().call_later(2 * DOWNLOAD_SECONDS, self._release, job)
                sent = replace(request, job=job, query=query, seconds=seconds)
                reply = await self._send(sent, tuple(route), parts, lane, deadline)
                return reply
        finally:
            lane.remove(job, answered=isinstance(reply, Job))
            if permit:
                permit.release()

    async def _send(
        self,
        request: Request,
        route: tuple[str, ...],
        parts: Parts | None,
        lane: Lane,
        deadline: float,
    ) -> Reply | _Lost | None:
        job, reply = request.job, asyncio.get_running_loop().create_future()
        self._attempts[job] = _Attempt(
            route, request.query, reply, parts, self._silent(parts.rankers if parts else ())
        )
        self._load.update(route)
        for name in route if isinstance(request, Select) else route[:1]:
            # Sent to a dead worker, it would reach the next one and run beside its own retry.
            self._bus.push(name, replace(request, instance=self.roster.instance(name)))
        try:
            while not (await asyncio.wait([reply], timeout=deadline))[0]:
                if not lane.is_queued(job, deadline) or self._is_stranded(parts):
                    return None
            return self._attempts[job].reply.result()
        finally:
            del self._attempts[job]
            self._load.subtract(route)
            if not (reply.done() and isinstance(reply.result(), Job)):
                for name in route[1:] if isinstance(request, messages.Download) else route:
                    self._bus.push(name, messages.Cancel(job, request.query))

    def _silent(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if self.roster.silence(name) > _SILENT_SECONDS}

    def _is_stranded(self, parts: Parts | None) -> bool:
        """Whether all shards that are there have answered."""
        return bool(parts and parts.arrived and self._silent(parts.missing) == {*parts.missing})

    def _choose(self, role: str, deaths: Counter[str]) -> str:
        """The least busy. A suspect goes back to the one that died, whose deaths it may add up."""

        def burden(name: str) -> tuple[int, bool, int]:
            silent = not self.roster.instance(name) or bool(self._silent([name]))
            return -deaths[name], silent, self._load[name]

        return min((name for name in self.roster.needed if role_of(name) == role), key=burden)

    def _release(self, job: int, size: int = 0, retry_after: float | None = None) -> None:
        if held := self._permits.pop(job, None):
            held[1].release(size, retry_after)

    def _drain(self, socket: Socket) -> None:
        """A few at a time: each sets off work, and new requests must not wait for all of it."""
        loop, taken = asyncio.get_running_loop(), [*itertools.islice(drain(socket), _AT_A_TIME)]
        if pending := self._draining.pop(socket, None):
            pending.cancel()
        if len(taken) == _AT_A_TIME:
            self._draining[socket] = loop.call_soon(self._drain, socket)
        for message in taken:
            self._take(message)

    def _take(self, message: messages.Message) -> None:
        if isinstance(message, Reply):
            if (attempt := self._attempts.get(message.job)) and not attempt.reply.done():
                if not (attempt.parts and isinstance(message, Selected)):
                    attempt.reply.set_result(message)
                elif message.shards != len(self.rankers):
                    reason = "The gateway and a ranker were started with different --shards."
                    attempt.reply.set_result(Failed(reason))
                elif attempt.parts.add(message):
                    attempt.reply.set_result(attempt.parts.merged())
                elif self._is_stranded(attempt.parts):  # it keeps no other query waiting
                    self.ranking.remove(message.job, answered=True)
        elif isinstance(message, messages.Downloaded):
            self._release(message.job, message.size, message.retry_after)
            if message.size and (attempt := self._attempts.get(message.job)):
                self.embedding.add(message.job, attempt.query)
        elif isinstance(message, messages.IndexingProgress):
            self.roster.indexing = message.progress
        elif isinstance(message, Heartbeat) and self.roster.hear(message):
            self._lose_jobs(message.worker)

    def _lose_jobs(self, worker: str) -> None:
        lost = {
            job: attempt.reply
            for job, attempt in self._attempts.items()
            if worker in attempt.route[: 1 if job in self._permits else None]
            and not attempt.reply.done()
        }
        suspects = {
            job
            for job in lost.keys() - self._permits.keys()
            if worker not in self._attempts[job].absent
        }
        for job, reply in lost.items():
            reply.set_result(_Lost(worker, job in suspects, alone=suspects == {job}))
        for job in [job for job, (name, _) in self._permits.items() if name == worker]:
            self._release(job)
        log.warning(
            "the %s is back, and gets its jobs again", worker, extra={"facts": {"jobs": len(lost)}}
        )
