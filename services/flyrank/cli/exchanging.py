"""`flyrank import`, `annotate` and `dump`."""

import gc
from contextlib import closing
from pathlib import Path

from flyrank.cli.outputs import check_new, writing
from flyrank.cli.progress import show_progress
from flyrank.cli.terminal import counted
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.settings import Settings
from flyrank.core.sheets.sheet import Hints, Sheet
from flyrank.core.text import printable
from flyrank.indexer import opening
from flyrank.indexer.exchange import annotating
from flyrank.indexer.exchange.importing import Import
from flyrank.indexer.exchange.sources import Wanted
from flyrank.indexer.folders import locate
from flyrank.indexer.progress import Pace
from flyrank.indexer.writing.writer import open_writer


def import_vectors(settings: Settings, wanted: Wanted) -> None:
    job, pace = Import(wanted), Pace()
    opening.open_for_import(settings, job.dimension, job.model)
    with open_writer(settings.collection) as writer, show_progress("rows") as report:
        added = job.write(writer, lambda done: report(pace.at(done, job.rows)))
    if job.left_out:
        print(printable(f"Columns of lists or bytes were left out: {', '.join(job.left_out)}."))
    if job.outside_root:
        print(f"No thumbnails for {counted(job.outside_root, 'name')} outside --root.")
    print(f"{added:,} new, {job.rows - added:,} already there.")


def annotate(settings: Settings, table: Path, root: Path | None, strip: str, hints: Hints) -> None:
    opening.open_existing(settings)
    gc.disable()  # it would go over millions of rows again and again, and find no cycle
    sheet = Sheet(table, hints)
    with open_writer(settings.collection) as writer:
        outcome = annotating.annotate(writer, sheet, locate(root) if root else None, strip)
        types = writer.catalogue.columns()
    for line, reason in outcome.left_out:
        print(printable(f"Line {line}: {reason}."))
    for name in outcome.columns:
        remark = f", {sheet.remarks[name]}" if name in sheet.remarks else ""
        print(printable(f"Column {name!r} holds {types[name]}{remark}."))
    left_out = counted(len(outcome.left_out), "row")
    print(f"{counted(outcome.annotated, 'file')} annotated, {left_out} left out.")


def dump(settings: Settings, output: Path, *, force: bool) -> None:
    from flyrank.indexer.exchange import dumping

    opening.open_existing(settings)
    check_new(output, force=force)
    rows, pace = Follower(settings.collection).latest(), Pace()
    with (
        closing(Catalogue(rows.layout)) as catalogue,
        show_progress("rows") as report,
        writing(output) as file,
    ):
        total = rows.manifest.rows
        count = dumping.dump(rows, catalogue, file, lambda done: report(pace.at(done, total)))
    print(f"{counted(count, 'item')} written.")
