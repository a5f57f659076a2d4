"""Who may connect to which host now. The limits hold across all queries and fetchers."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from yarl import URL

from flyrank.core.web import Later


async def once_more_if_asked[T](attempt: Callable[[], Awaitable[T]]) -> T:
    """The host's next permit comes only after the pause that it asked for."""
    try:
        return await attempt()
    except Later:
        return await attempt()


class Host:
    LONGEST_WAIT = 10.0  # for a Retry-After; past it, failing at once is kinder

    def __init__(self, connections: int, bits_per_second: float = math.inf) -> None:
        self._slots = asyncio.Semaphore(connections)
        self._slot_bytes_per_second = bits_per_second / 8 / connections
        self._resume: asyncio.TimerHandle | None = None

    async def acquire(self) -> Permit:
        await self._slots.acquire()
        try:
            while self._resume and (wait := self._resume.when() - time.monotonic()) > 0:
                if wait > self.LONGEST_WAIT:
                    reason = f"the server asked to be left alone for {wait:.0f} s more"
                    raise Later(reason, cause="refused")
                await asyncio.sleep(wait)
        except BaseException:
            self._slots.release()
            raise
        return Permit(self, time.monotonic())

    def release(self, since: float, size: int, retry_after: float | None) -> None:
        loop = asyncio.get_running_loop()
        if retry_after and not (self._resume and self._resume.when() > loop.time() + retry_after):
            # The timer also keeps a host that nobody is using from being forgotten meanwhile.
            self._resume = loop.call_later(retry_after, lambda: self)
        loop.call_at(since + size / self._slot_bytes_per_second, self._slots.release)


class Permit(NamedTuple):
    host: Host
    since: float

    def release(self, size: int = 0, retry_after: float | None = None) -> None:
        self.host.release(self.since, size, retry_after)


class Hosts:
    def __init__(self) -> None:
        self.wikimedia = Host(2, 25e6)  # its robot policy, for all its media hosts together
        self._others: WeakValueDictionary[str, Host] = WeakValueDictionary()

    def of_found(self, url: str, is_wikimedias: bool) -> Host:
        return self.wikimedia if is_wikimedias else self.of(URL(url))

    def of(self, url: URL) -> Host:
        name = (url.host or "").lower().rstrip(".")
        if name.endswith(".wikimedia.org"):
            return self.wikimedia
        return self._others.setdefault(name, Host(6))
