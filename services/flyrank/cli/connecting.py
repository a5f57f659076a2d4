"""A command's way to a server, and what it tells the user of a query."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from flyrank.cli.querying import Asked, with_names
from flyrank.cli.terminal import warn
from flyrank.core.runtime.settings import Settings
from flyrank_protocol import api
from flyrank_protocol.client import Client
from flyrank_protocol.errors import FlyrankError
from flyrank_protocol.servers import find_server

_PATIENCE_SECONDS = 15  # for a busy server, or a gateway's restart


@contextmanager
def connected(settings: Settings, asked: Asked) -> Iterator[Client]:
    """To the collection's server, or else to a private one."""
    try:
        client = Client(lambda: find_server(settings.collection), _PATIENCE_SECONDS)
        if find_server(settings.collection) and _agrees(client, settings):
            if settings.model:
                from flyrank.indexer import opening

                opening.open_existing(settings)
            yield client
        else:
            from flyrank.cli.serving import private_server

            with private_server(replace(settings, fetchers=1)) as server:
                yield Client(lambda: server, _PATIENCE_SECONDS)
    except FlyrankError as error:
        raise type(error)(with_names(str(error), asked)) from error


def report(ranking: api.Ranking, asked: Asked) -> None:
    for failed in ranking.examples.failed:
        warn(f"Left out {with_names(failed.example, asked)}: {failed.reason}.")
    for note in ranking.notes:
        warn(note)
    if not ranking.settled:
        warn(f"The budget ran out, with {ranking.examples.pending} examples still to come.")
    if ranking.matches and ranking.matches.note:
        warn(ranking.matches.note)


def _agrees(client: Client, settings: Settings) -> bool:
    """Whether a server has every setting that this search was given, such as its provider."""
    # A cap on what this command takes is no reason to start a second server.
    caps: dict[str, Any] = {"threads": settings.threads, "gpu_memory": settings.gpu_memory}
    usual = Settings(collection=settings.collection, model=settings.model, **caps)
    given = settings.shown().items() - usual.shown().items()
    return not given or given <= client.status().settings.items()
