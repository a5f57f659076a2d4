"""Checks the examples that a client gives, and knows how each becomes a vector."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from flyrank.core import files, web
from flyrank.core.arrays import unit
from flyrank.core.concepts.records import Identity, Label
from flyrank.gateway.dispatch.permits import Host, Hosts
from flyrank.gateway.items.library import Library
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, NotFound
from flyrank_protocol.limits import MAX_EXAMPLES
from flyrank_protocol.messages import Decode, Download, Frame

SIDES = {"positives": True, "negatives": False, "tick": True, "cross": False, "clear": None}
NO_MODEL = (
    "This collection's vectors were imported without --model, "
    "so it takes items and vectors, but no text or images."
)
NO_TEXT = (
    "This collection's model reads no text, so a text can only find web examples: "
    "ask for those (--web, or the field web), or give a picture."
)


class Source(NamedTuple):
    """One example. Its vector is known, or a request will bring it, or it has a fault."""

    label: Label
    name: str  # what it is called if it fails
    vector: bytes | None = None
    request: Download | Decode | None = None
    host: Host | None = None
    item: int | None = None
    fault: str | None = None
    found_as: object = None  # what the provider's cache knows it by


Sources = dict[str, Source]  # by a key that depends only on the content


class Examples:
    def __init__(self, library: Library, hosts: Hosts) -> None:
        self._library, self._hosts = library, hosts

    async def changed(self, before: Sources, change: api.QueryChange, had: Sources) -> Sources:
        """`had` holds those that a key may name besides."""
        given = {side: examples for side in SIDES if (examples := getattr(change, side)) != UNSET}
        replaced = [SIDES[side] for side in ("positives", "negatives") if side in given]
        after = {key: each for key, each in before.items() if each.label.positive not in replaced}
        known = had | before
        items = {each.item: each for each in known.values() if each.item is not None}
        named = {each.item for examples in given.values() for each in examples}
        items |= self.of_items([item for item in named if item is not None and item not in items])
        touched: set[str] = set()
        for side, examples in given.items():
            for place, example in enumerate(examples):
                source = await self._source(example, f"{side}[{place}]", known, items)
                key, positive = source.label.key, SIDES[side]
                if positive is None:
                    after.pop(key, None)
                    continue
                moves = side in ("tick", "cross") and key not in touched
                if key in after and after[key].label.positive != positive and not moves:
                    other = "negatives" if positive else "positives"
                    raise BadInput(f"The example {side}[{place}] is also one of the {other}.")
                touched.add(key)
                source = after.get(key, source)
                after[key] = source._replace(label=replace(source.label, positive=positive))
        ticks = sum(each.label.positive for each in after.values())
        if max(ticks, len(after) - ticks) > MAX_EXAMPLES:
            raise BadInput(f"A query takes up to {MAX_EXAMPLES:,} examples of each kind.")
        return after

    def of_items(self, items: list[int]) -> dict[int, Source]:
        if not items:
            return {}
        vectors, model, found = self._library.vectors(items), self._library.model(), {}
        identities = self._library.identities(items)
        for item, row in zip(items, vectors, strict=True):
            (identity, path), vector = identities[item], row.tobytes()
            key, title = item_key(identity), files.readable(path)
            label = Label(key, True, title, identity, model=model, vector=vector)
            found[item] = Source(label, title, vector, item=item)
        return found

    async def fetched(self, label: Label, name: str, item: int | None = None) -> Source:
        """For a picture, a URL, or a part of an item."""
        if self._library.latest().manifest.model is None:
            raise BadInput(NO_MODEL)
        if label.picture is not None:
            crop = label.crop if label.vector is None else None
            return Source(label, name, request=Decode(label.picture, crop=crop))
        if label.url is not None:
            if not (address := web.address(label.url)):
                limit = f"of up to {web.URL_CHARACTERS} characters"
                raise BadInput(f"The url in {name} is not an http(s) address {limit}.")
            host = self._hosts.of(address)
            return Source(label, label.url, request=Download(label.url, crop=label.crop), host=host)
        if item is None or label.crop is None:
            raise NotFound(f"The picture of {name} is not in this collection.")
        return Source(label, name, request=Decode(await self._library.frame(item), crop=label.crop))

    async def _source(
        self, example: api.Example, name: str, known: Sources, items: Mapping[int, Source]
    ) -> Source:
        if example.item is not None:
            source = items[example.item]
        elif example.key is not None:
            if example.key not in known:
                raise NotFound(f"The query has no example with the key in {name}.")
            source = known[example.key]
        elif example.vector is not None:
            vector = _unit_vector(example.vector, self._library.latest().manifest.dimension, name)
            label = Label(_key("vector", vector), True, example.title or "a vector")
            source = Source(
                replace(label, model=self._library.model(), vector=vector), name, vector
            )
        else:
            if example.image is not None:
                key, title = _key("image", example.image), example.title or "a picture"
                label = Label(key, True, title, picture=example.image)
            else:
                assert example.url is not None
                label = url_label(example.url, example.title)
            source = known.get(label.key) or await self.fetched(label, name)
        return await self._cropped(source, example.crop, name) if example.crop else source

    async def _cropped(self, whole: Source, crop: api.Crop, name: str) -> Source:
        label, item = whole.label, whole.item
        key = _key("crop", f"{label.key}{crop}".encode())
        if label.crop and label.vector is None:  # the first crop is still to be made
            starts, sizes = np.array(label.crop[:2]), np.subtract(label.crop[2:], label.crop[:2])
            corners = (starts + np.reshape(crop, (2, 2)) * sizes).clip(0, 1)
            crop = tuple(corners.reshape(-1).tolist())
            item = self._library.catalogue.item_at(*label.item) if label.item else None
        part = replace(label, key=key, crop=crop, model=None, vector=None, crops=b"")
        if isinstance(whole.request, Decode) and isinstance(whole.request.image, Frame):
            return Source(part, name, request=replace(whole.request, crop=crop))
        return await self.fetched(part, name, item)


def url_label(url: str, title: str | None, credit: api.Credit | None = None) -> Label:
    return Label(_key("url", url.encode()), True, title or url, url=url, credit=credit)


def item_key(identity: Identity) -> str:
    return _key(f"item {identity[1]}", identity[0])


def _key(kind: str, content: bytes) -> str:
    digest = hashlib.sha256(f"{kind}:".encode())
    digest.update(content)
    return digest.hexdigest()[:32]


def _unit_vector(numbers: list[float], dimension: int, name: str) -> bytes:
    vector = np.array(numbers)
    if len(vector) != dimension:
        raise BadInput(
            f"The vector in {name} has {len(vector)} numbers, not the model's {dimension}."
        )
    if not np.isfinite(vector).all():
        raise BadInput(f"The vector in {name} has numbers that are NaN or infinite.")
    if not vector.any():
        raise BadInput(f"The vector in {name} is all zeros, so it has no direction.")
    return unit(vector).tobytes()
