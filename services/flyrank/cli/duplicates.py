"""`flyrank duplicates`, which needs no server."""

import sys
from contextlib import closing

import msgspec

from flyrank.cli.progress import show_progress
from flyrank.cli.terminal import counted, print_results, warn
from flyrank.copies.listing import copies_of
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.extras import needs_extra
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import opening
from flyrank_protocol import api


def duplicates(settings: Settings, *, as_json: bool) -> None:
    with needs_extra("faiss", "`flyrank duplicates`"):
        from flyrank.copies import grouping
    opening.open_existing(settings)
    rows = Follower(settings.collection).latest()
    with closing(Catalogue(rows.layout)) as catalogue:
        with show_progress("files") as show:
            found = grouping.find(
                rows, catalogue, lambda done, of: show(api.Indexing(True, done, of))
            )
        grouped = {item for group in found.items for item in group}
        alone = [[item] for item in catalogue.with_several_files() if item not in grouped]
        groups = [
            copies
            for items in found.items + alone
            if len(copies := copies_of(catalogue, items, found.sizes)) > 1
        ]
    groups.sort(key=lambda copies: copies[0].path)
    if as_json:
        print(msgspec.json.encode(groups).decode())
    else:
        for number, copies in enumerate(groups):
            sys.stdout.buffer.write(b"\n" * bool(number))
            print_results(
                api.Result(each.item, each.path, 0, None, each.path_bytes) for each in copies
            )
    sys.stdout.flush()
    warn(f"{counted(len(groups), 'group')} of {sum(map(len, groups)):,} in all.")
    if any(len({each.item for each in copies}) > 1 for copies in groups):
        warn("Not all of these have the same bytes, so look before you delete.")
    if found.unread:
        warn(
            f"Left out {counted(found.unread, 'picture')}: out of reach, or changed since indexing."
        )
    if found.without_files:
        what = counted(found.without_files, "imported item")
        warn(f"With no files, {what} could be compared only for nearly equal vectors.")
