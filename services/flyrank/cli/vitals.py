"""Whether a process is at work, and why it no longer is."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flyrank.cli.wiring import bus_folder, service_name
from flyrank.core import files
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.errors import Unavailable

REFUSED = 78  # a child's exit code for a fault that it has explained, and that is no bug


def refusal_note(bus: Path, name: str) -> Path:
    """Where a child says why it could not start, for its parent to tell."""
    return bus / f"{name}.refusal"


def cause_of_death(bus: Path, name: str, code: int) -> str:
    if code == REFUSED and (note := refusal_note(bus, name)).exists():
        return note.read_text().rstrip(".")
    hangs = {-signal.SIGSTOP: "frozen", -signal.SIGALRM: "stuck for --stuck-seconds"}
    return hangs.get(code, f"signal {-code}" if code < 0 else f"exit code {code}")


def has_worked(bus: Path, name: str) -> bool:
    return (sign := bus / f"{name}.pulse").exists() and bool(sign.stat().st_mtime)


def pulse(settings: Settings, name: str) -> Callable[[], None]:
    """To call every second or so. If that stops, the system ends the process, however it hangs."""
    sign = files.lock(bus_folder(settings) / f"{name}.pulse", lambda: None)  # held for life
    os.utime(sign.fileno(), (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def beat() -> None:
        signal.alarm(settings.stuck_seconds)
        os.utime(sign.fileno())

    return beat


def check_pulse(settings: Settings, service: str) -> None:
    path = bus_folder(settings) / f"{(name := service_name(service))}.pulse"
    with suppress(BlockingIOError), files.lock(path, files.give_up):
        raise Unavailable(f"No {name} that `flyrank run` started on this collection runs here.")
    if not (last := path.stat().st_mtime):
        raise Unavailable(f"The {name} is starting, or waits for the other processes.")
    if (silence := time.time() - last) > settings.stuck_seconds / 2:
        raise Unavailable(f"The {name} has been silent for {silence:.0f} s.")
