"""A command's way to a server, and what it tells the user of a query."""

from collections.abc import Iterator
from contextlib import contextmanager

from flyrank.cli.querying import Asked, with_names
from flyrank.cli.terminal import warn
from flyrank.core.runtime.settings import Settings
from flyrank_protocol import api
from flyrank_protocol.client import Client, find_server
from flyrank_protocol.errors import FlyrankError


@contextmanager
def connected(settings: Settings, asked: Asked) -> Iterator[Client]:
    """To the collection's server, or else to a private one."""
    try:
        if (server := find_server(settings.collection)) and _agrees(Client(server), settings):
            if settings.model:
                from flyrank.indexer import matching

                matching.open_existing(settings)
            yield Client(server)
        else:
            from flyrank.cli.serving import private_server

            with private_server(settings) as server:
                yield Client(server)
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
    usual = Settings(collection=settings.collection, model=settings.model)
    given = settings.as_environment().items() - usual.as_environment().items()
    return not given or given <= client.status().settings.items()
