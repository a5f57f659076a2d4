"""`flyrank status`."""

from collections.abc import Iterable
from contextlib import closing

import msgspec

from flyrank.cli.terminal import printable
from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.client import Client, find_server


def status(settings: Settings, *, as_json: bool) -> None:
    rows = Follower(settings.collection).latest()
    server = find_server(settings.collection)
    with closing(Catalogue(rows.layout)) as catalogue:
        state = Client(server).status() if server else catalogue.status(rows)
        skipped = catalogue.skipped()
    if as_json:
        print(msgspec.json.encode(state).decode())
        return
    facts = [
        ("collection", files.readable(bytes(settings.collection))),
        ("items", f"{state.items:,}"),
        ("skipped", f"{state.skipped:,}"),
        ("model", f"{state.model or 'unnamed'}, {state.dimension} dimensions"),
        ("codes", state.codes),
        *(("folder", folder) for folder in state.folders),
        ("server", server.url if server else "not running"),
        *((name, f"pid {each.pid}, {each.device}") for name, each in sorted(state.workers.items())),
    ]
    if (indexing := state.indexing) and indexing.running:
        facts.append(("indexing", f"{indexing.done:,} of {indexing.total or 0:,} files"))
    if indexing and indexing.problem:
        facts.append(("problem", indexing.problem))
    for name, value in facts:
        print(f"{name:<12}{printable(value)}")
    print_skipped(skipped)


def print_skipped(skipped: Iterable[tuple[bytes, str]]) -> None:
    for path, reason in skipped:
        print(printable(f"Skipped {files.readable(path)}: {reason}"))
