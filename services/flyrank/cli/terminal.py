"""What several commands print."""

import re
import sys
from collections.abc import Iterable

from flyrank.core.text import printable
from flyrank_protocol import api
from flyrank_protocol.times import clock


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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
