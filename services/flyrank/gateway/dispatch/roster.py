"""Which workers there are, by their heartbeats."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from flyrank.core.runtime import usage
from flyrank.gateway import metrics
from flyrank_protocol import api
from flyrank_protocol.messages import Heartbeat, Usage


class _Heard(NamedTuple):
    beat: Heartbeat
    at: float


class Roster:
    def __init__(self, needed: Sequence[str]) -> None:
        self.needed = needed
        self.ready = asyncio.Event()
        self.indexing: api.Indexing | None = None
        self._heard: dict[str, _Heard] = {}
        self._started = time.monotonic()
        self._cpu_seconds: dict[str, float] = {}

    def hear(self, beat: Heartbeat) -> bool:
        """Returns whether it comes from a new process in place of an old one."""
        if beat.worker not in self.needed and beat.worker != "indexer":
            return False
        earlier = self.instance(beat.worker)
        self._heard[beat.worker] = _Heard(beat, time.monotonic())
        if not self.awaited():
            self.ready.set()
        replaced = earlier not in (None, beat.instance)
        metrics.RESTARTS.labels(beat.worker).inc(replaced)
        return replaced

    def awaited(self) -> list[str]:
        return [name for name in self.needed if name not in self._heard]

    def instance(self, name: str) -> str | None:
        return self._heard[name].beat.instance if name in self._heard else None

    def silence(self, name: str) -> float:
        return time.monotonic() - (self._heard[name].at if name in self._heard else self._started)

    def describe(self) -> dict[str, api.Worker]:
        return {name: api.Worker(beat.pid, beat.device) for name, (beat, _) in self._heard.items()}

    def measure(self) -> None:
        for name in {*self.needed, *self._heard}:
            metrics.SILENCE.labels(name).set(self.silence(name))
        self._record("gateway", usage.measure())
        for name, heard in self._heard.items():
            self._record(name, heard.beat.usage)
        progress = self.indexing or api.Indexing(running=False)
        metrics.INDEXING_LEFT.set(progress.running * max((progress.total or 0) - progress.done, 0))
        metrics.INDEXING_RATE.set(progress.running * (progress.per_second or 0))
        metrics.INDEXING_STOPPED.set(bool(progress.problem))

    def _record(self, name: str, used: Usage) -> None:
        metrics.MEMORY.labels(name).set(used.memory)
        metrics.GPU_MEMORY.labels(name).set(used.gpu_memory)
        metrics.OPEN_FILES.labels(name).set(used.files)
        # A new process counts from zero.
        metrics.CPU.labels(name).inc(max(0, used.cpu_seconds - self._cpu_seconds.get(name, 0)))
        self._cpu_seconds[name] = used.cpu_seconds
