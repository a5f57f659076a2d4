"""The client's HTTP: it keeps connections open, and waits out a busy server or a restart."""

import os
import random
import socket
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from msgspec import DecodeError, Struct, json

from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Busy, FlyrankError, TooLarge, Unavailable, from_code
from flyrank_protocol.limits import MAX_BODY_BYTES

_QUICK_SECONDS = 10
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

    def call[T](self, method: str, path: str, reply: type[T], body: Struct | None = None) -> T:
        return json.decode(self.fetch(method, path, body), type=reply)

    def fetch(
        self, method: str, path: str, body: Struct | None = None, *, patient: bool = True
    ) -> bytes:
        return b"".join(self.stream(method, path, body, patient=patient))

    def stream(
        self, method: str, path: str, body: Struct | None = None, *, patient: bool = True
    ) -> Generator[bytes]:
        content = encode(body) if body else None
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
            was_idle = bool(self._idle)
            try:
                connection, server = self._take()
                # A query takes as long as its examples do.
                connection.sock.settimeout(None if patience else _QUICK_SECONDS)
                return connection, server, _exchange(connection, server, method, path, content)
            except Busy as error:
                # At random, or all who were refused together would come back together.
                pause = error.retry_after * random.uniform(1, 1.5)
                if time.monotonic() + pause > deadline:
                    raise
                time.sleep(pause)
            except (OSError, HTTPException) as error:
                self.close()
                if was_idle and not isinstance(error, TimeoutError):  # servers close idle ones
                    continue
                breaks += 1
                if not (self._reached and breaks < _MOST_BREAKS and self._comes_back(deadline)):
                    raise Unavailable(f"The server cannot be reached ({error}).") from error

    def _comes_back(self, deadline: float) -> bool:
        """A proxy or a tunnel takes connections while the server behind it is away."""
        while time.monotonic() < deadline:
            with suppress(OSError, HTTPException, FlyrankError):
                connection, server = self._take()
                connection.sock.settimeout(_QUICK_SECONDS)
                with closing(connection), _exchange(connection, server, "GET", "/healthz", None):
                    return True
            time.sleep(_PAUSE_SECONDS)
        return False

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
            connection = kind(address.netloc, timeout=_QUICK_SECONDS)
        except HTTPException as error:
            raise BadInput(f"{server.url} is no server's address ({error}).") from error
        connection.connect()
        # A host that vanishes closes no connection.
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
            if hasattr(socket, name):
                connection.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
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
        except DecodeError, ValueError:
            if response.status in (502, 503, 504):
                raise HTTPException(f"a proxy answered with HTTP {response.status}") from None
            raise Unavailable(
                f"No flyrank is at {server.url}: HTTP {response.status} came back."
            ) from None
        raise from_code(problem.code, problem.message)
    except BaseException:
        connection.close()
        raise


def encode(body: Struct) -> bytes:
    try:
        return json.encode(body, enc_hook=_plain)
    except UnicodeEncodeError as error:
        raise BadInput(f"A text of the query is not valid Unicode ({error.reason}).") from error


def _plain(value: Any) -> Any:
    """Paths, and NumPy's numbers."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise BadInput(f"A query cannot hold a {type(value).__name__} there.")
    return value.tolist()
