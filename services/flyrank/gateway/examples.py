"""Checks a query's examples, and knows how each becomes a vector."""

import hashlib
from typing import NamedTuple

import numpy as np
from yarl import URL

from flyrank.core.arrays import unit
from flyrank.gateway.library import Library
from flyrank.gateway.permits import Host, Hosts
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput
from flyrank_protocol.messages import Decode, Download

_URL_CHARACTERS = 8192


class Source(NamedTuple):
    """One example. Either its vector is known, or a request will bring it."""

    label: str  # what it is called if it fails
    positive: bool
    vector: bytes | None = None
    request: Download | Decode | None = None
    host: Host | None = None
    item: int | None = None


Sources = dict[str, Source]  # by a key that depends only on the content


def check_query(query: api.Query, library: Library, hosts: Hosts) -> Sources:
    manifest = library.latest().manifest
    sides = ("positives", query.positives), ("negatives", query.negatives)
    examples = {f"{side}[{n}]": each for side, given in sides for n, each in enumerate(given)}
    if not query.text and not query.positives:
        raise BadInput("The query is empty: give it a text or a positive example.")
    if query.web and not query.text:
        raise BadInput("Web examples need a text to search the web for.")
    pictures = any(each.url is not None or each.image is not None for each in examples.values())
    if manifest.model is None and (query.text or pictures):
        raise BadInput(
            "This collection's vectors were imported without --model, "
            "so it takes items and vectors, but no text or images."
        )
    items = [each.item for each in examples.values() if each.item is not None]
    stored = dict(zip(items, library.vectors(items), strict=True))
    sources: Sources = {}
    for label, example in examples.items():
        source = Source(label, label.startswith("positives"))
        if example.item is not None:
            key = f"item:{example.item}"
            source = source._replace(vector=stored[example.item].tobytes(), item=example.item)
        elif example.vector is not None:
            vector = _unit_vector(example.vector, manifest.dimension, label)
            key, source = _key("vector", vector), source._replace(vector=vector)
        elif example.image is not None:
            key, source = (
                _key("image", example.image),
                source._replace(request=Decode(example.image)),
            )
        else:
            assert example.url is not None
            host = hosts.of(_web_address(example.url, label))
            key, source = from_url(example.url, source.positive, host)
        if sources.setdefault(key, source).positive != source.positive:
            raise BadInput(f"The example {label} is also one of the positives.")
    return sources


def from_url(url: str, positive: bool, host: Host) -> tuple[str, Source]:
    return f"url:{url}", Source(url, positive, request=Download(url), host=host)


def _key(kind: str, content: bytes) -> str:
    return f"{kind}:{hashlib.sha256(content).hexdigest()}"


def _unit_vector(numbers: list[float], dimension: int, label: str) -> bytes:
    vector = np.array(numbers)
    if len(vector) != dimension:
        raise BadInput(
            f"The vector in {label} has {len(vector)} numbers, not the model's {dimension}."
        )
    if not vector.any():
        raise BadInput(f"The vector in {label} is all zeros, so it has no direction.")
    return unit(vector).tobytes()


def _web_address(text: str, label: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and len(text) <= _URL_CHARACTERS:
            return url
    except ValueError:
        pass
    raise BadInput(
        f"The url in {label} is not an http(s) address of up to {_URL_CHARACTERS} characters."
    )
