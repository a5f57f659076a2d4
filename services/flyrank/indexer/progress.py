"""How far a job is, and what it has done."""

import time
from dataclasses import dataclass

from flyrank_protocol.api import Indexing


@dataclass
class Summary:
    embedded: int = 0  # files
    moments: int = 0
    recognised: int = 0  # new paths for content that was already there
    gone: int = 0


class Pace:
    """Rate and time left, measured from the first step on: that one also paid for starting up."""

    def __init__(self) -> None:
        self._first: tuple[int, float] | None = None

    def at(self, done: int, total: int) -> Indexing:
        now = time.monotonic()
        before, then = self._first or (done, now)
        self._first = (before, then) if done else None
        rate = (done - before) / (now - then) if done > before else None
        return Indexing(True, done, total, rate, rate and (total - done) / rate)
