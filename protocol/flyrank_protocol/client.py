"""A small blocking client, quick to import."""

import fcntl
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NoReturn, TypeVar

from msgspec import Struct, json

from flyrank_protocol import api
from flyrank_protocol.api import Announcement
from flyrank_protocol.errors import FlyrankError, Unavailable, from_code

ANNOUNCEMENT = "gateway.json"

T = TypeVar("T")


def find_server(folder: Path) -> Announcement | None:
    """The server announced in a folder, if it still runs."""
    try:
        with (folder / ANNOUNCEMENT).open("rb") as file:
            # A gateway locks the file for life. A dead one's port may be a stranger's by now.
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return json.decode(file.read(), type=Announcement)
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None


class Client:
    def __init__(self, server: Announcement) -> None:
        self._server = server

    def search(self, query: api.Query) -> api.Ranking:
        return self.call("POST", "/v1/search", api.Ranking, query)

    def status(self) -> api.Status:
        return self.call("GET", "/v1/status", api.Status)

    @contextmanager
    def open(self, query: api.Query) -> Iterator["Live"]:
        live = Live(self, self.call("POST", "/v1/queries", api.Ranking, query).query)
        try:
            yield live
        finally:
            with suppress(FlyrankError):
                list(self.stream("DELETE", live.path))

    def call(self, method: str, path: str, reply: type[T], body: Struct | None = None) -> T:
        return json.decode(b"".join(self.stream(method, path, body)), type=reply)

    def stream(self, method: str, path: str, body: Struct | None = None) -> Generator[bytes]:
        headers = {
            "Authorization": f"Bearer {self._server.token}",
            "Content-Type": "application/json",
        }
        connection = HTTPConnection(self._server.url.removeprefix("http://"))
        try:
            connection.request(method, path, json.encode(body) if body else None, headers)
            response = connection.getresponse()
            if response.status >= 400:
                _raise(json.decode(response.read(), type=api.ErrorReply).error)
            yield from iter(lambda: response.read1(2**20), b"")
        except (OSError, HTTPException) as error:
            raise Unavailable(f"The server at {self._server.url} went away ({error}).") from error
        finally:
            connection.close()


class Live:
    """An open query."""

    def __init__(self, client: Client, query: str) -> None:
        self.path, self._client = f"/v1/queries/{query}", client

    def settled(self) -> api.Ranking:
        with closing(self._client.stream("GET", f"{self.path}/events")) as events:
            for line in _lines(events):
                if line.startswith(b"data: "):
                    ranking = json.decode(line.removeprefix(b"data: "), type=api.Ranking)
                    if ranking.error:
                        _raise(ranking.error)
                    if ranking.settled:
                        return ranking
        raise Unavailable("The server stopped before the query had settled.")

    def results(self, limit: int | None = None) -> Iterator[api.Result]:
        return map(json.Decoder(api.Result).decode, _lines(self.export("jsonl", limit)))

    def export(self, kind: str, limit: int | None = None) -> Iterator[bytes]:
        limited = f"&limit={limit}" if limit else ""
        return self._client.stream("GET", f"{self.path}/export?format={kind}{limited}")

    def weights(self) -> api.Weights:
        return self._client.call("GET", f"{self.path}/weights", api.Weights)

    def questions(self, count: int) -> list[api.Result]:
        asking = api.Asking(count)
        return self._client.call("POST", f"{self.path}/questions", api.Results, asking).results

    def save(self, name: str) -> api.Concept:
        return self._client.call("POST", f"{self.path}/save", api.Concept, api.Naming(name))


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _raise(problem: api.Problem) -> NoReturn:
    raise from_code(problem.code, problem.message)
