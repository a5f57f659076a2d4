"""The routes that both ports serve. A handler's annotations say what it takes and gives.

Its parameters are named after the parts of its path, or `wanted` for the query string, or `body`.
"""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_type_hints
from urllib.parse import unquote

import msgspec

from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, NotAllowed, NotFound


class Parameters(msgspec.Struct, forbid_unknown_fields=True):
    """Those of a query string."""


class Media(NamedTuple):
    content: bytes
    media_type: str


class OnDisk(NamedTuple):
    path: bytes
    media_type: str


class Attachment(NamedTuple):
    chunks: AsyncGenerator[bytes]
    media_type: str
    name: str


class Events(NamedTuple):
    rankings: AsyncGenerator[api.Ranking | None]  # None now and then, while nothing changes


Outcome = msgspec.Struct | Media | OnDisk | Attachment | Events | None


class Route:
    def __init__(
        self,
        line: str,
        handler: Callable[..., Awaitable[Outcome]],
        gives: str | None = None,
        *,
        takes: str | None = None,
        status: int = 200,
        access: Literal["token", "signature", "open"] = "token",
    ) -> None:
        """`gives` and `takes` are the media types of bodies that are not messages."""
        self.method, self.path = line.split()
        self.handler, self.gives, self.takes = handler, gives, takes
        self.status, self.access = status, access
        self.types = get_type_hints(handler)
        self.pattern = re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(self.path)))

    def arguments(self, names: Mapping[str, str], parameters: Mapping[str, str]) -> dict[str, Any]:
        """All but the body."""
        arguments: dict[str, Any] = dict(names)
        if "item" in names:
            arguments["item"] = _item(names["item"])
        if kind := self.types.get("wanted"):
            given = {name: value for name, value in parameters.items() if name != "signature"}
            try:
                arguments["wanted"] = msgspec.convert(given, kind, strict=False)
            except (msgspec.ValidationError, UnicodeError) as error:
                raise BadInput(f"The parameters are not valid: {error}.") from error
        return arguments


def find(routes: Sequence[Route], method: str, path: str) -> tuple[Route, dict[str, str]]:
    """The route for a path that is still quoted, and the parts of the path that it names."""
    others = []
    for route in routes:
        if found := route.pattern.fullmatch(path):
            if route.method == method:
                return route, {name: unquote(part) for name, part in found.groupdict().items()}
            others.append(route.method)
    message = f"The API has no {method[:20]} at this path."
    raise NotAllowed(message, others) if others else NotFound(message)


def _item(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise NotFound(f"The collection has no item {text[:40]!r}.")
    return int(text)
