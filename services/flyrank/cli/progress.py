import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from flyrank_protocol.api import Indexing

_LINE_SECONDS = 5


@contextmanager
def show_progress(unit: str) -> Iterator[Callable[[Indexing], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    console = Console(stderr=True)
    columns = BarColumn(), TextColumn("{task.description}")
    printed = time.monotonic()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def report(progress: Indexing) -> None:
            nonlocal printed
            line = f"{progress.done:,} of {progress.total:,} {unit}"
            if progress.moments:
                line += f", {progress.moments:,} video moments"
            if progress.per_second:
                left = timedelta(seconds=round(progress.seconds_left or 0))
                line += f", {progress.per_second:,.1f}/s, {left} left"
            bar.update(task, completed=progress.done, total=progress.total, description=line)
            due = time.monotonic() - printed > _LINE_SECONDS or progress.done == progress.total
            if due and not console.is_terminal:
                print(line, file=sys.stderr)
                printed = time.monotonic()

        yield report
