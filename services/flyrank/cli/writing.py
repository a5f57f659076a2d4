"""`flyrank index` and `flyrank import`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from flyrank.cli.describing import print_skipped
from flyrank.core.models import towers
from flyrank.core.runtime.device import choose_device
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import matching
from flyrank.indexer.folders import check_folder
from flyrank.indexer.importing import Import
from flyrank.indexer.indexing import Pace, index_folders
from flyrank.indexer.writer import open_writer
from flyrank_protocol.api import Indexing

_LINE_SECONDS = 5


def index(settings: Settings, folders: Sequence[Path]) -> None:
    roots = [check_folder(folder, settings.collection) for folder in folders]
    device = choose_device(settings.device)
    towers.prepare(matching.open_for_pictures(settings), device)
    with open_writer(settings.collection) as writer:
        with _progress("files") as report:
            summary = index_folders(writer, roots, device, report)
        inside = tuple(root.rstrip(b"/") + b"/" for root in roots)
        skipped = [each for each in writer.catalogue.skipped() if each[0].startswith(inside)]
    print_skipped(skipped)
    print(
        f"{summary.embedded:,} new, {summary.recognised:,} moved or copied, "
        f"{summary.unchanged:,} unchanged, {summary.gone:,} gone, {len(skipped):,} skipped."
    )


def import_vectors(settings: Settings, vectors: Path, names: Path | None) -> None:
    job = Import(vectors, names)
    matching.open_for_import(settings, job.dimension)
    with open_writer(settings.collection) as writer, _progress("rows") as report:
        pace = Pace(job.rows)
        added = job.write(writer, lambda done: report(pace.at(done)))
    print(f"{added:,} new, {job.rows - added:,} already there.")


@contextmanager
def _progress(unit: str) -> Iterator[Callable[[Indexing], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    console = Console(stderr=True)
    columns = BarColumn(), TextColumn("{task.description}")
    printed = time.monotonic()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def report(progress: Indexing) -> None:
            nonlocal printed
            line = f"{progress.done:,} of {progress.total:,} {unit}"
            if progress.per_second:
                left = timedelta(seconds=round(progress.seconds_left or 0))
                line += f", {progress.per_second:,.1f}/s, {left} left"
            bar.update(task, completed=progress.done, total=progress.total, description=line)
            due = time.monotonic() - printed > _LINE_SECONDS or progress.done == progress.total
            if due and not console.is_terminal:
                print(line, file=sys.stderr)
                printed = time.monotonic()

        yield report
