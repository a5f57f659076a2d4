"""A concept as it is stored, and as it travels in a file."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from flyrank_protocol import api
from flyrank_protocol.errors import BadInput
from flyrank_protocol.limits import MAX_EXAMPLES

VERSION = 1

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{16,64}\Z")]
Identity = tuple[bytes, api.ItemId | None]  # an item's content key, and a moment's start in ms


class Label(Struct, frozen=True, omit_defaults=True):
    """With a `vector`, the `picture` is what was embedded. Without, it is as it was given."""

    key: Id
    positive: bool
    title: str
    item: Identity | None = None
    url: str | None = None
    credit: api.Credit | None = None
    crop: api.Crop | None = None
    model: str | None = None
    vector: bytes | None = None
    picture: bytes | None = None
    crops: bytes = b""  # the vectors of its random crops

    def __post_init__(self) -> None:
        if self.crop:
            api.Example(item=0, crop=self.crop)  # refuses one with no area


class Fields(Struct, frozen=True, omit_defaults=True):
    """The part of a query that a concept keeps, besides its labels."""

    text: str | None = None
    unwanted: api.Unwanted = []
    web: bool = False
    dropped: api.Dropped = []
    filter: api.Filter | None = None
    cutoff: api.Cutoff | None = None


class Concept(Struct, frozen=True, kw_only=True, tag_field="format", tag="flyrank-concept"):
    version: int = VERSION
    id: Id = field(default_factory=lambda: secrets.token_hex(8))
    name: api.Name | None = None
    query: Fields
    seen: tuple[api.ItemId, bytes] | None = None  # the last item when it was seen, and its content
    asked: list[Identity] = []
    labels: Annotated[list[Label], Meta(max_length=2 * MAX_EXAMPLES)]


class _Versioned(Struct):
    version: int = VERSION


def as_line(concept: Concept) -> bytes:
    return msgspec.json.encode(concept) + b"\n"


def from_lines(lines: Iterable[bytes], source: str) -> Iterator[Concept]:
    found = False
    for number, raw in enumerate(lines, 1):
        if not (line := raw.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            check_version(msgspec.json.decode(line, type=_Versioned).version, source)
            concept = msgspec.json.decode(line, type=Concept)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(
                f"Line {number} of {source} is not a whole flyrank concept ({error}), "
                "so nothing was imported."
            ) from error
        found = True
        yield concept
    if not found:
        raise BadInput(f"There is no concept in {source}.")


def check_version(version: int, source: str) -> None:
    if version > VERSION:
        raise BadInput(
            f"The concepts in {source} have format {version}, and this flyrank reads up to "
            f"{VERSION}: upgrade flyrank."
        )
