"""`flyrank index` and `flyrank forget`. A scan that finds nothing to do loads nothing heavy."""

from contextlib import closing
from itertools import islice
from pathlib import Path

from flyrank.cli.describing import print_offline, print_skipped
from flyrank.cli.taking_in import has_work, take_in
from flyrank.cli.terminal import counted
from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime.device import check_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.text import printable
from flyrank.indexer import opening
from flyrank.indexer.progress import Summary
from flyrank.indexer.survey import Request, survey
from flyrank_protocol.errors import BadInput

_MOST_LISTED = 20


def index(settings: Settings, request: Request) -> None:
    check_device(settings.device)
    if not request.folders:
        opening.open_existing(settings)
    spec = opening.open_for_request(settings, request)
    with closing(Catalogue(Layout(settings.collection))) as catalogue:
        if not (spec and (request.folders or catalogue.roots())):
            raise BadInput("The collection has no folders yet: name one to index.")
        found, summary = survey(catalogue, request), Summary()
        if has_work(catalogue, found):
            found, summary = take_in(settings, spec, request, found)
        inside = tuple(request.folders) or (b"/",)
        skipped = [each for each in catalogue.skipped() if (each.path + b"/").startswith(inside)]
        listed = [each for each in skipped if not each.needs_extra]
        print_skipped(islice(listed, _MOST_LISTED))
        if len(listed) > _MOST_LISTED:
            print("There are more, which `flyrank status --skipped` lists.")
        if waiting := [each for each in skipped if each.needs_extra]:
            print(printable(f"Skipped {counted(len(waiting), 'file')}; each {waiting[0].reason}"))
        print_offline(catalogue.offline())
    moments = f" ({counted(summary.moments, 'video moment')})" if summary.moments else ""
    print(
        f"{summary.embedded:,} new{moments}, {summary.recognised:,} moved or copied, "
        f"{found.unchanged:,} unchanged, {summary.gone:,} gone, {len(skipped):,} skipped."
    )
    fill_any_pool(settings, top_up=True)


def fill_any_pool(settings: Settings, *, top_up: bool = False) -> None:
    if settings.negatives != "collection":
        from flyrank.cli.pooling import fill_pool

        fill_pool(settings, top_up=top_up)


def forget(settings: Settings, folder: Path) -> None:
    from flyrank.indexer import forgetting
    from flyrank.indexer.writing.writer import open_writer

    opening.open_existing(settings)
    with open_writer(settings.collection) as writer:
        forgotten = forgetting.forget(writer, folder)
    print(f"Forgot {counted(forgotten.files, 'file')} and {counted(forgotten.items, 'item')}.")
    if forgotten.excluded:
        shown = printable(files.readable(forgotten.excluded))
        print(f"{shown} lies in an indexed folder, and stays out until you index or --include it.")
