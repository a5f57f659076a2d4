"""`flyrank search`."""

import re
import sys
from collections.abc import Iterable

import msgspec

from flyrank.cli.connecting import connected, report
from flyrank.cli.querying import Asked, Viewed, check_not_empty, make_query
from flyrank.cli.terminal import warn
from flyrank.core.runtime.settings import Settings
from flyrank.core.text import printable
from flyrank_protocol import api
from flyrank_protocol.limits import MAX_K
from flyrank_protocol.times import clock


def search(
    settings: Settings,
    asked: Asked,
    viewed: Viewed,
    k: int | None,
    *,
    matches: bool,
    as_json: bool,
    null: bool,
) -> None:
    matches |= viewed.order != "score"
    limit, show = k or (MAX_K if matches and as_json else 100), "matches" if matches else "all"
    query = check_not_empty(make_query(asked, viewed, k=limit, show=show, keep=False))
    with connected(settings, asked) as client:
        if as_json:
            sys.stdout.buffer.write(msgspec.json.encode(client.search(query)) + b"\n")
        elif matches and not k:
            with client.open(query) as live:
                report(live.settled(), asked)
                print_results(live.results(), null=null)
        else:
            report(ranking := client.search(query), asked)
            print_results(ranking.results, null=null)
            if not (ranking.results or client.status().items):
                warn("The collection is empty: add photos with `flyrank index FOLDER`.")


def count(settings: Settings, asked: Asked, viewed: Viewed, *, as_json: bool) -> None:
    query = check_not_empty(make_query(asked, viewed, k=1, show="matches", keep=False))
    with connected(settings, asked) as client, client.open(query) as live:
        report(ranking := live.settled(), asked)
        assert ranking.matches
        found = ranking.matches
        if viewed.fold:
            found = msgspec.structs.replace(found, count=sum(1 for _ in live.results()))
    print(msgspec.json.encode(found).decode() if as_json else found.count)


def print_results(results: Iterable[api.Result], *, null: bool = False, ids: bool = False) -> None:
    printed, offline = set(), 0
    for result in results:
        offline += result.offline
        if not null:
            sys.stdout.buffer.write(b"%d\t" % result.item * ids + _line(result))
        elif (path := result.path_bytes or result.path.encode()) not in printed:
            printed.add(path)
            sys.stdout.buffer.write(path + b"\0")
    if offline:
        warn(f"{offline:,} of these are offline; `flyrank status` says where.")


def _line(result: api.Result) -> bytes:
    path = result.path_bytes or result.path.encode()
    if sys.stdout.isatty():
        path = printable(result.path).encode()
    elif re.search(rb"[\n\r\t]", path):  # they would pass for further results, or for times
        warn(f"{result.path} is printed with escapes; --null and --json give it as it is.")
        path = printable(result.path).encode()
    times = [clock(time).encode() for time in (result.start, result.end) if time is not None]
    return b"\t".join([path, *times]) + b"\n"
