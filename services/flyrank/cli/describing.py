"""`flyrank status`."""

from collections.abc import Iterable, Sequence
from contextlib import closing

import msgspec

from flyrank.cli.terminal import counted
from flyrank.core import files
from flyrank.core.collection.catalogue import Catalogue, Skipped
from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime.settings import Settings
from flyrank.core.text import printable
from flyrank.indexer.writing import storage
from flyrank_protocol import api
from flyrank_protocol.servers import find_server

_MOST_OFFLINE = 10


def status(settings: Settings, *, as_json: bool) -> None:
    storage.upgraded(settings.collection)
    if server := find_server(settings.collection):
        from flyrank_protocol.client import Client

        state = Client(lambda: server, 0).status()
    else:
        from flyrank.core.collection.rows import Follower

        rows = Follower(settings.collection).latest()
        with closing(Catalogue(rows.layout)) as catalogue:
            state = catalogue.status(rows.manifest, rows.count)
    if as_json:
        print(msgspec.json.encode(state).decode())
        return
    facts = [
        ("collection", files.readable(bytes(settings.collection))),
        ("items", f"{state.items:,}"),
        ("skipped", f"{state.skipped:,}" + "; --skipped lists them" * bool(state.skipped)),
        *(("waiting", f"{counted(n, 'file')}; each {why}") for why, n in state.waiting.items()),
        ("model", f"{state.model or 'unnamed'}, {state.dimension} dimensions"),
        ("codes", f"{state.codes}, {state.row_bytes:,} bytes a row"),
        *(("folder", folder) for folder in state.folders),
        *(("column", f"{name} ({column_type})") for name, column_type in state.columns.items()),
        ("server", server.link if server else "not running"),
        *([("tcp", server.tcp)] if server and server.tcp else []),
        *((name, f"pid {each.pid}, {each.device}") for name, each in sorted(state.workers.items())),
    ]
    if (indexing := state.indexing) and indexing.running:
        facts.append(("indexing", f"{indexing.done:,} of {indexing.total or 0:,} files"))
    if indexing and indexing.problem:
        facts.append(("problem", indexing.problem))
    for name, value in facts:
        print(f"{name:<11} {printable(value)}")
    print_offline(state.offline)


def skipped(settings: Settings, *, as_json: bool) -> None:
    storage.upgraded(settings.collection)
    with closing(Catalogue(Layout(settings.collection))) as catalogue:
        if as_json:
            found = [
                {"path": files.readable(p), "reason": why} for p, why, _ in catalogue.skipped()
            ]
            print(msgspec.json.encode(found).decode())
        else:
            print_skipped(catalogue.skipped())


def print_skipped(skipped: Iterable[Skipped]) -> None:
    for path, reason, _ in skipped:
        print(printable(f"Skipped {files.readable(path)}: {reason}"))


def print_offline(offline: Sequence[api.Offline]) -> None:
    for each in offline[:_MOST_OFFLINE]:
        kept = f"{counted(each.files, 'file')} kept, until it is back or you `flyrank forget` it"
        print(printable(f"Offline: {each.path} {each.reason}; {kept}."))
    if rest := offline[_MOST_OFFLINE:]:
        print(f"Offline: {len(rest):,} more, which `flyrank status --json` lists.")
