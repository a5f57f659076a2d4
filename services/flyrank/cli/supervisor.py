"""Starts the processes, replaces any that dies or freezes, and ends them all."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from flyrank.cli.vitals import REFUSED, cause_of_death
from flyrank.cli.wiring import short_temporary_folder
from flyrank.core.runtime import capacity, children
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.survey import Request
from flyrank_protocol.api import Announcement
from flyrank_protocol.errors import Unavailable
from flyrank_protocol.servers import find_server

if TYPE_CHECKING:
    from flyrank.cli.placing import Placed

_POLL_SECONDS = 0.05
_STEADY_SECONDS = 10  # a process that lived this long is replaced at once
_MOST_FALSE_STARTS = 3
_FROZEN_SECONDS = 3  # a profiler stops a process for less

log = logging.getLogger(__name__)


@dataclass
class _Child:
    arguments: list[str]
    descriptors: tuple[int, ...] = ()
    process: subprocess.Popen[bytes] | None = None
    since: float = 0  # when it started, or while it is down, when it may
    early_deaths: int = 0
    seen_running: float = 0

    def is_frozen(self) -> bool:
        assert self.process
        with suppress(ChildProcessError):  # it has just ended
            stopped = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            if sys.platform == "linux" and os.waitid(os.P_PID, self.process.pid, stopped):
                return time.monotonic() - self.seen_running > _FROZEN_SECONDS
        self.seen_running = time.monotonic()
        return False


class Supervisor:
    def __init__(
        self, settings: Settings, plan: dict[str, _Child], home: Path, placed: Placed | None
    ) -> None:
        self._placed = placed
        self._settings = settings
        self._children = plan
        self._home = home
        self._ready = False

    def wait_until_ready(self) -> Announcement:
        while not (announcement := find_server(self._home)):
            self.tend()
        self._ready = True
        return announcement

    def tend(self) -> None:
        """One round of looking after the children, and a short rest."""
        if self._placed:
            self._placed.check()
        for name, child in self._children.items():
            if child.process and (code := child.process.poll()) is not None:
                self._bury(name, child, code)
            elif child.process and child.is_frozen():
                self._bury(name, child, -signal.SIGSTOP)
            if child.process is None and time.monotonic() >= child.since:
                arguments = ["run", name, *child.arguments]
                environment = self._settings.as_environment()
                environment |= capacity.divided(name, self._settings.count_of(name))
                child.process = children.spawn("flyrank", arguments, environment, child.descriptors)
                child.since = child.seen_running = time.monotonic()
        time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        running = [child.process for child in self._children.values() if child.process]
        # Only the gateway has anything to tidy. The collection survives a kill at any moment.
        if gateway := self._children["gateway"].process:
            gateway.terminate()
            with suppress(subprocess.TimeoutExpired):
                gateway.wait(3)
        for process in running:
            children.end(process)

    def _bury(self, name: str, child: _Child, code: int) -> None:
        assert child.process and self._settings.bus
        children.end(child.process)
        early = time.monotonic() - child.since < _STEADY_SECONDS or not self._ready
        child.process, child.early_deaths = None, child.early_deaths + 1 if early else 0
        cause = cause_of_death(self._settings.bus, name, code)
        if not self._ready and (code == REFUSED or child.early_deaths == _MOST_FALSE_STARTS):
            raise Unavailable(f"The {name} could not start: {cause}.")
        log.warning("The %s died (%s), and is being restarted.", name, cause)
        child.since = time.monotonic() + min(0.1 * (2 ** min(child.early_deaths, 6) - 1), 5)


@contextmanager
def supervise(
    settings: Settings, listeners: list[socket.socket], request: Request | None
) -> Iterator[Supervisor]:
    """With no request, a private server: no indexer, and no trace in the collection."""
    with (
        _on_any_cluster(settings) as placed,
        tempfile.TemporaryDirectory(prefix="flyrank-", dir=short_temporary_folder()) as bus,
    ):
        relay = placed.arguments if placed else []
        # The listeners are held here, so that a new gateway has the same ports and loses no client.
        descriptors = tuple(each.fileno() for each in listeners)
        gateway = _Child([*relay, *(f"--listener={each}" for each in descriptors)], descriptors)
        plan = {name: _Child([]) for name in settings.workers if not placed} | {"gateway": gateway}
        if request is None:
            gateway.arguments.append("--private")
        else:
            plan["indexer"] = _Child([*relay, *_as_arguments(request)])
        home = Path(bus) if request is None else settings.collection
        supervisor = Supervisor(replace(settings, bus=Path(bus)), plan, home, placed)
        try:
            yield supervisor
        finally:
            supervisor.stop()


def _on_any_cluster(settings: Settings) -> AbstractContextManager[Placed | None]:
    """The gateway and the indexer stay here, since they open SQLite."""
    if not settings.ray:
        return nullcontext()
    from flyrank.cli.placing import place

    return place(settings)


def _as_arguments(request: Request) -> list[str]:
    return [
        *(f"--exclude={glob}" for glob in request.exclude),
        *(f"--include={glob}" for glob in request.include),
        *map(os.fsdecode, request.folders),
    ]
