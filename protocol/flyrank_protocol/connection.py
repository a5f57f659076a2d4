"""The client's HTTP: it keeps connections open, and waits out a busy server or a restart."""

import os
import random
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, TypeVar
from urllib.parse import urlsplit

from msgspec import DecodeError, Struct, json

from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Busy, TooLarge, Unavailable, from_code
from flyrank_protocol.limits import MAX_BODY_BYTES

T = TypeVar("T")

_CONNECT_SECONDS = 10
_PAUSE_SECONDS = 0.2
_MOST_BREAKS = 4  # after that many, the request itself may be what ends the server


class CutOff(Unavailable):
    """The server went away in the middle of a reply."""


class Connection:
    """Threads can share it. `find` gives the server's present address, if it has one."""

    def __init__(self, find: Callable[[], api.Announcement | None], patience: float) -> None:
        self._find, self._patience = find, patience
        self._idle: list[tuple[HTTPConnection, api.Announcement, int]] = []
        self._reached = False

    def call(self, method: str, path: str, reply: type[T], body: Struct | None = None) -> T:
        return json.decode(self.fetch(method, path, body), type=reply)

    def fetch(
        self, method: str, path: str, body: Struct | None = None, *, patient: bool = True
    ) -> bytes:
        return b"".join(self.stream(method, path, body, patient=patient))

    def stream(
        self, method: str, path: str, body: Struct | None = None, *, patient: bool = True
    ) -> Generator[bytes]:
        content = json.encode(body, enc_hook=_plain) if body else None
        if len(content or b"") > MAX_BODY_BYTES:
            raise TooLarge(f"The request is over the limit of {MAX_BODY_BYTES // 2**20} MB.")
        connection, server, response = self._ask(method, path, content, self._patience * patient)
        try:
            while chunk := response.read1(2**20):
                yield chunk
            if response.length:
                raise HTTPException("its reply was cut short")
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                raise CutOff(f"The server at {server.url} went away ({error}).") from error
            raise
        response.close()
        self._idle.append((connection, server, os.getpid()))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _ask(
        self, method: str, path: str, content: bytes | None, patience: float
    ) -> tuple[HTTPConnection, api.Announcement, HTTPResponse]:
        deadline, breaks = time.monotonic() + patience, 0
        while True:
            taken, was_idle = None, bool(self._idle)
            try:
                connection, server = taken = self._take()
                return connection, server, _exchange(connection, server, method, path, content)
            except Busy as error:
                # At random, or all who were refused together would come back together.
                pause = error.retry_after * random.uniform(1, 1.5)
                if time.monotonic() + pause > deadline:
                    raise
            except (OSError, HTTPException) as error:
                if taken and was_idle:  # servers close those that have idled
                    continue
                pause, breaks = _PAUSE_SECONDS, breaks + (taken is not None)
                if not self._reached or breaks == _MOST_BREAKS or time.monotonic() > deadline:
                    raise Unavailable(f"The server cannot be reached ({error}).") from error
            time.sleep(pause)

    def _take(self) -> tuple[HTTPConnection, api.Announcement]:
        with suppress(IndexError):
            while True:
                connection, known, owner = self._idle.pop()
                if owner == os.getpid() and connection.sock:  # a fork must not share its parent's
                    return connection, known
        if not (server := self._find()):
            raise ConnectionRefusedError("it is not running")
        address = urlsplit(server.url)
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        try:
            connection = kind(address.netloc, timeout=_CONNECT_SECONDS)
        except HTTPException as error:
            raise BadInput(f"{server.url} is no server's address ({error}).") from error
        connection.connect()
        connection.sock.settimeout(None)  # a query takes as long as its examples do
        self._reached = True
        return connection, server


def _exchange(
    connection: HTTPConnection, server: api.Announcement, method: str, path: str, body: bytes | None
) -> HTTPResponse:
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
    try:
        connection.request(method, urlsplit(server.url).path + path, body, headers)
        if (response := connection.getresponse()).status < 300:
            return response
        try:
            problem = json.decode(response.read(), type=api.ErrorReply).error
        except (DecodeError, ValueError):
            raise HTTPException(f"something else answered with HTTP {response.status}") from None
        raise from_code(problem.code, problem.message)
    except BaseException:
        connection.close()
        raise


def _plain(number: Any) -> Any:
    """NumPy's scalars."""
    if not hasattr(number, "tolist"):
        raise BadInput(f"A query cannot hold a {type(number).__name__}.")
    return number.tolist()
