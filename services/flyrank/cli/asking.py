"""`flyrank search`."""

import sys

import msgspec

from flyrank.cli.connecting import connected, report
from flyrank.cli.querying import Asked, Viewed, check_not_empty, make_query
from flyrank.cli.terminal import print_results, warn
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.limits import MAX_K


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
