"""The messages of the TCP port, which carries the HTTP API's requests as MessagePack maps."""

from typing import Any

from msgspec import Struct

from flyrank_protocol.api import Problem


class Hello(Struct, frozen=True, forbid_unknown_fields=True):
    """A connection's first message. Only a wrong one is answered."""

    token: str


class Request(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: int | str
    method: str = "GET"
    path: str = ""  # with its query string
    body: Any = None
    cancel: bool = False  # ends the request with this id, in place of making one


class Reply(Struct, frozen=True, omit_defaults=True):
    id: int | str | None  # null if the whole connection is refused
    status: int
    body: Any = None
    type: str | None = None  # the media type of a body of bytes
    more: bool = False  # further replies to this request follow
    error: Problem | None = None
    retry_after: int | None = None
