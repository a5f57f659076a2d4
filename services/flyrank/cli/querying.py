"""The options that make a query, for every command that takes one."""

import os
import re
from typing import Annotated, Literal, NamedTuple

import msgspec

from flyrank.core.runtime.flags import Argument, Option
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, TooLarge
from flyrank_protocol.examples import read_file
from flyrank_protocol.limits import MAX_BODY_BYTES

_MOST_UPLOAD_BYTES = MAX_BODY_BYTES * 3 // 4 - 2**20  # base64 adds a third
_CROPPED = re.compile(r"(.+)@([\d.]+),([\d.]+),([\d.]+),([\d.]+)", re.DOTALL)
_CONDITION = re.compile(r"(.+?)\s*(!=|<=|>=|==?|<|>|~)\s*(.*)", re.DOTALL)
_PICTURE = "FILE_OR_URL"


class Asked(NamedTuple):
    """What a concept keeps."""

    text: Annotated[str | None, Argument("[TEXT]")] = None
    unwanted: Annotated[
        list[str] | None, Option("--not", metavar="WORDS", help="What you do not want.")
    ] = None
    like: Annotated[
        list[str] | None,
        Option(
            metavar=_PICTURE, help="A picture of what you want; a.jpg@0,0,0.5,1 is its left half."
        ),
    ] = None
    unlike: Annotated[
        list[str] | None, Option(metavar=_PICTURE, help="A picture of what you do not want.")
    ] = None
    tick: Annotated[list[int] | None, Option(metavar="ITEM", help="An item that is right.")] = None
    cross: Annotated[list[int] | None, Option(metavar="ITEM", help="An item that is wrong.")] = None
    web: Annotated[bool, Option("--web", help="Also learn from web images of the text.")] = False
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Take the best so far after this long.")
    ] = None
    folder: Annotated[list[str] | None, Option(metavar="DIR", help="Only from here.")] = None
    since: Annotated[str | None, Option(metavar="DATE", help="Such as 1975 or 1975-06-01.")] = None
    until: Annotated[str | None, Option(metavar="DATE", help="Up to the end of this.")] = None
    kind: Annotated[Literal["photo", "video"] | None, Option(help="Only these.")] = None
    where: Annotated[
        list[str] | None,
        Option(metavar="TEST", help="On your own column: 'metres>100', 'title~strike', 'rights='."),
    ] = None
    cutoff: Annotated[
        float | None, Option(metavar="SCORE", help="The lowest score that matches.")
    ] = None


class Viewed(NamedTuple):
    concept: Annotated[
        str | None, Option(metavar="NAME", help="Start from a saved concept, which stays as it is.")
    ] = None
    new: Annotated[bool, Option("--new", help="Only items that the concept has not seen.")] = False
    order: Annotated[api.Order, Option(help="By date, only the matches are given.")] = "score"
    fold: Annotated[
        bool, Option("--fold", help="One of each video, and of each set of near-duplicates.")
    ] = False


def make_query(asked: Asked, viewed: Viewed, **fields: object) -> api.Query:
    if asked.budget is not None and not asked.budget > 0:
        raise BadInput("The budget must be more than 0 seconds.")
    like, unlike = _pictures(asked.like or [], asked.unlike or [])
    folders = [os.path.abspath(f) if os.path.isdir(f) else f for f in asked.folder or ()]
    wanted = {
        "folders": [os.fsencode(f).decode(errors="backslashreplace") for f in folders],
        "since": _text(asked.since),
        "until": _text(asked.until),
        "kind": asked.kind,
        "where": [_condition(_text(each) or "") for each in asked.where or ()],
        "new": viewed.new,
    }
    fields |= {
        "text": _text(asked.text),
        "unwanted": [_text(each) or "" for each in asked.unwanted or ()],
        "positives": [*like, *({"item": item} for item in asked.tick or ())],
        "negatives": [*unlike, *({"item": item} for item in asked.cross or ())],
        "web": asked.web,
        "budget": asked.budget,
        "filter": wanted if any(wanted.values()) else None,
        "cutoff": asked.cutoff,
        "concept": _text(viewed.concept),
        "order": viewed.order,
        "fold": viewed.fold,
    }
    try:
        return msgspec.convert(fields, api.Query)
    except msgspec.ValidationError as error:
        raise BadInput(f"The query is not valid: {error}.") from error


def check_not_empty(query: api.Query) -> api.Query:
    """Here too, so that no server is started for it."""
    if not (query.text or query.positives or query.concept):
        raise BadInput("The query is empty: give a text, a picture with --like, or a --concept.")
    return query


def with_names(message: str, asked: Asked) -> str:
    """The server knows an example only by its place."""
    sides = {"positives": asked.like, "tick": asked.like}
    sides |= {"negatives": asked.unlike, "cross": asked.unlike}

    def name(found: re.Match[str]) -> str:
        given = sides[found[1]] or []
        return given[int(found[2])] if int(found[2]) < len(given) else found[0]

    return re.sub(rf"\b({'|'.join(sides)})\[(\d+)\]", name, message)


def _text(given: str | None) -> str | None:
    return os.fsencode(given or "").decode(errors="replace").strip() or None


def _condition(text: str) -> dict[str, str | None]:
    if not (found := _CONDITION.fullmatch(text)):
        raise BadInput(f"--where {text!r} needs a column, one of = != < <= > >= ~, and a value.")
    column, op, value = found.groups()
    return {
        "column": column,
        "op": {"~": "contains", "==": "="}.get(op, op),
        "value": value or None,
    }


def _pictures(*sides: list[str]) -> list[list[dict[str, object]]]:
    room = _MOST_UPLOAD_BYTES

    def example(name: str) -> dict[str, object]:
        nonlocal room
        crop = None
        if (found := _CROPPED.fullmatch(name)) and not os.path.exists(name):
            name, *corners = found.groups()
            crop = _crop(corners, found[0])
        if name.lower().startswith(("http://", "https://")):
            return {"url": _text(name), "crop": crop}
        file = read_file(name)
        if (room := room - len(file.image or b"")) < 0:
            raise TooLarge(f"The examples add up to over {_MOST_UPLOAD_BYTES // 2**20} MB.")
        return {"image": file.image, "crop": crop, "title": file.title}

    return [[*map(example, side)] for side in sides]


def _crop(corners: list[str], name: str) -> api.Crop | None:
    try:
        return msgspec.convert({"item": 0, "crop": [*map(float, corners)]}, api.Example).crop
    except ValueError:
        raise BadInput(
            f"The crop of {name} must be left, top, right and bottom, each from 0 to 1."
        ) from None
