"""A small blocking client, quick to import."""

import fcntl
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, json

from flyrank_protocol.api import Announcement, ErrorReply, Query, Ranking, Status
from flyrank_protocol.errors import Unavailable, from_code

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

    def search(self, query: Query) -> Ranking:
        return self._call("POST", "/v1/search", Ranking, query)

    def status(self) -> Status:
        return self._call("GET", "/v1/status", Status)

    def _call(self, method: str, path: str, reply: type[T], body: Struct | None = None) -> T:
        headers = {
            "Authorization": f"Bearer {self._server.token}",
            "Content-Type": "application/json",
        }
        connection = HTTPConnection(self._server.url.removeprefix("http://"))
        try:
            connection.request(method, path, json.encode(body) if body else None, headers)
            response = connection.getresponse()
            content = response.read()
        except (OSError, HTTPException) as error:
            raise Unavailable(f"The server at {self._server.url} went away ({error}).") from error
        finally:
            connection.close()
        if response.status >= 400:
            problem = json.decode(content, type=ErrorReply).error
            raise from_code(problem.code, problem.message)
        return json.decode(content, type=reply)
