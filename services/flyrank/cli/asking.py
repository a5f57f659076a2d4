"""`flyrank search`."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

from flyrank.cli.terminal import printable
from flyrank.core.runtime.settings import Settings
from flyrank_protocol import api
from flyrank_protocol.client import Client, find_server
from flyrank_protocol.errors import BadInput, FlyrankError, TooLarge

_MOST_UPLOAD_BYTES = api.MAX_BODY_BYTES * 3 // 4 - 2**20  # base64 adds a third


class Asked(NamedTuple):
    text: str | None
    like: list[str]
    unlike: list[str]
    web: bool
    budget: float | None
    k: int


def search(settings: Settings, asked: Asked, *, as_json: bool, null: bool) -> None:
    query = _make_query(asked)
    sides = ("positives", asked.like), ("negatives", asked.unlike)
    names = {f"{side}[{n}]": name for side, given in sides for n, name in enumerate(given)}
    try:
        ranking = _ask(settings, query)
    except FlyrankError as error:
        message = str(error)
        for label, name in names.items():
            message = message.replace(label, name)
        raise type(error)(message) from error
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(ranking) + b"\n")
        return
    for failed in ranking.examples.failed:
        _warn(f"Left out {names.get(failed.example, failed.example)}: {failed.reason}.")
    for note in ranking.notes:
        _warn(note)
    if not ranking.settled:
        _warn(f"The budget ran out, with {ranking.examples.pending} examples still to come.")
    if null:
        paths = dict.fromkeys(each.path_bytes or each.path.encode() for each in ranking.results)
        sys.stdout.buffer.writelines(path + b"\0" for path in paths)
    else:
        sys.stdout.buffer.writelines(_line(result) for result in ranking.results)
    if offline := sum(result.offline for result in ranking.results):
        _warn(f"{offline:,} of these are offline; `flyrank status` says where.")


def _line(result: api.Result) -> bytes:
    path = result.path_bytes or result.path.encode()
    if sys.stdout.isatty():
        path = printable(result.path).encode()
    elif re.search(rb"[\n\r\t]", path):  # they would pass for further results, or for times
        _warn(f"{result.path} is printed with escapes; --null and --json give it as it is.")
        path = printable(result.path).encode()
    times = [_clock(time) for time in (result.start, result.end) if time is not None]
    return b"\t".join([path, *times]) + b"\n"


def _clock(seconds: float) -> bytes:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return b"%d:%02d:%06.3f" % (*divmod(minutes, 60), milliseconds / 1000)


def _ask(settings: Settings, query: api.Query) -> api.Ranking:
    if (server := find_server(settings.collection)) and _agrees(Client(server), settings):
        if settings.model:
            from flyrank.indexer import matching

            matching.open_existing(settings)
        return Client(server).search(query)
    from flyrank.cli.serving import private_server

    with private_server(settings) as server:
        return Client(server).search(query)


def _agrees(client: Client, settings: Settings) -> bool:
    """Whether a server has every setting that this search was given, such as its provider."""
    usual = Settings(collection=settings.collection, model=settings.model)
    given = settings.as_environment().items() - usual.as_environment().items()
    return not given or given <= client.status().settings.items()


def _make_query(asked: Asked) -> api.Query:
    text = os.fsencode(asked.text or "").decode(errors="replace").strip()
    if not text and not asked.like:
        raise BadInput("The query is empty: give a text, or a picture with --like.")
    if asked.budget is not None and not asked.budget > 0:
        raise BadInput("The budget must be more than 0 seconds.")
    room = _MOST_UPLOAD_BYTES

    def example(name: str) -> api.Example:
        nonlocal room
        if name.lower().startswith(("http://", "https://")):
            return api.Example(url=name)
        try:
            with Path(name).open("rb") as file:
                image = file.read(room + 1)
        except OSError as error:
            raise BadInput(f"The example {name} cannot be read ({error.strerror}).") from error
        if (room := room - len(image)) < 0:
            raise TooLarge(f"The examples add up to over {_MOST_UPLOAD_BYTES // 2**20} MB.")
        return api.Example(image=image)

    positives, negatives = [*map(example, asked.like)], [*map(example, asked.unlike)]
    return api.Query(text or None, positives, negatives, asked.web, asked.k, asked.budget)


def _warn(message: str) -> None:
    print(printable(message), file=sys.stderr)
