"""A blocking client, quick to import. docs/clients.md is its manual."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self, Unpack

from msgspec.structs import replace

from flyrank_protocol import api, servers
from flyrank_protocol.connection import Connection
from flyrank_protocol.errors import BadInput, Unavailable
from flyrank_protocol.examples import Examples, as_examples, part
from flyrank_protocol.live import Fields, Live
from flyrank_protocol.notebook import Gallery, Ranking

__all__ = ["Client", "Live", "Ranking", "connect", "part"]


class Opening(Fields, total=False):
    concept: str
    keep: bool


def connect(
    server: str | os.PathLike[str] | None = None, *, token: str | None = None, patience: float = 60
) -> Client:
    """To a server by its link, or by its collection's folder.

    A request waits for up to `patience` seconds while the server is busy or restarts.
    """
    if isinstance(server, str) and ("://" in server or "#token=" in server):
        if not server.lower().startswith(("http://", "https://")):
            raise BadInput("A server's link starts with http:// or https://.")
        announcement = servers.from_link(server, token)
        return Client(lambda: announcement, patience)
    given = server or os.environ.get("FLYRANK_COLLECTION") or servers.DEFAULT_COLLECTION
    if not servers.find_server(folder := Path(given).expanduser().absolute()):
        raise Unavailable(f"No server runs on {folder}: start one with `flyrank serve`.")
    return Client(lambda: servers.find_server(folder), patience)


class Client:
    def __init__(self, find: Callable[[], api.Announcement | None], patience: float) -> None:
        self.http = Connection(find, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def search(
        self,
        text: str | api.Query | None = None,
        *,
        like: Examples = (),
        unlike: Examples = (),
        **fields: Unpack[Opening],
    ) -> Ranking:
        """The settled ranking or, once the `budget` is spent, the best so far."""
        query = _query(text, like, unlike, fields)
        return Ranking.read(self.http.fetch("POST", "/v1/search", query), self.thumbnail)

    def open(
        self,
        text: str | api.Query | None = None,
        *,
        like: Examples = (),
        unlike: Examples = (),
        **fields: Unpack[Opening],
    ) -> Live:
        return Live(self.http, self.thumbnail, _query(text, like, unlike, fields))

    def status(self) -> api.Status:
        return self.http.call("GET", "/v1/status", api.Status)

    def concepts(self) -> list[api.Concept]:
        return self.http.call("GET", "/v1/concepts", api.Concepts).concepts

    def item(self, item: int | api.Result) -> api.Item:
        return self.http.call("GET", _item(item), api.Item)

    def vector(self, item: int | api.Result) -> list[float]:
        return self.http.call("GET", f"{_item(item)}/vector", api.ItemVector).vector

    def thumbnail(self, item: int | api.Result) -> bytes:
        """A JPEG."""
        return self.http.fetch("GET", f"{_item(item)}/thumbnail")

    def file(self, item: int | api.Result) -> Iterator[bytes]:
        """The original, a part at a time."""
        return self.http.stream("GET", f"{_item(item)}/file")

    def show(self, results: Iterable[api.Result]) -> Gallery:
        """For a notebook: all of these, however many."""
        return Gallery(listed := list(results), self.thumbnail, len(listed))

    def close(self) -> None:
        self.http.close()


def _item(item: int | api.Result) -> str:
    return f"/v1/items/{item.item if isinstance(item, api.Result) else item:d}"


def _query(
    text: str | api.Query | None, like: Examples, unlike: Examples, fields: Opening
) -> api.Query:
    if unknown := fields.keys() - Opening.__annotations__.keys():
        known = ", ".join(["like", "unlike", *Opening.__annotations__])
        raise TypeError(f"There is no keyword {min(unknown)!r}, but there are {known}.")
    query = text if isinstance(text, api.Query) else api.Query(text)
    positives, negatives = (
        query.positives + as_examples(like),
        query.negatives + as_examples(unlike),
    )
    return replace(query, positives=positives, negatives=negatives, **fields)
