"""Finds what stored labels mean in the collection as it is now."""

from collections.abc import Collection, Container
from functools import partial

import numpy as np
from msgspec.structs import replace

from flyrank.core.arrays import count_vectors, floats
from flyrank.core.collection.schema import NAMED
from flyrank.core.concepts.records import Label
from flyrank.gateway.items.library import UNNAMED, Library
from flyrank.gateway.queries.examples import Examples, Source, Sources
from flyrank_protocol.errors import FlyrankError

_SAME_VECTOR = 0.97  # one picture's cosine, from one device to another


async def restore(labels: Collection[Label], examples: Examples, library: Library) -> Sources:
    """Each is its item if that is here, or else its vector, or else its picture embedded anew."""
    items = find_items(labels, examples, library)
    dimension = library.latest().manifest.dimension
    # An item with the same vector proves that a model of no name is this collection's.
    agreeing = (each for each in labels if each.key in items and _agrees(each, items[each.key]))
    models = {library.model(), *(label.model for label in agreeing)}
    sources: Sources = {}
    for label in labels:
        if label.key in items:
            source = items[label.key]
        elif label.model in models and _vector(label, dimension) is not None:
            source = Source(_with_sound_crops(label, dimension), label.title, label.vector)
        else:
            try:
                item = library.catalogue.item_at(*label.item) if label.item else None
                source = await examples.fetched(label, label.title, item)
            except FlyrankError:
                fault = "it is not in this collection, and has no vector of this model"
                source = Source(label, label.title, fault=fault)
        sources[source.label.key] = source
    return sources


def find_items(
    labels: Collection[Label], examples: Examples, library: Library, taken: Container[str] = ()
) -> Sources:
    """By the labels' own keys. A moment's may differ now, if its video was sampled anew."""
    whole = [(each, each.item) for each in labels if each.item and not each.crop]
    ids = {label.key: library.catalogue.items_near(*identity) for label, identity in whole}
    rows = library.latest()
    present = rows.find(np.array([item for near in ids.values() for item in near], np.int64))
    sources, found = examples.of_items(rows.items[present].tolist()), {}
    keys = {label.key for label in labels}
    for label, (content, _) in whole:
        if not (near := [sources[item] for item in ids[label.key] if item in sources]):
            continue
        source = max(near, key=partial(_likeness, label))
        if (key := source.label.key) != label.key and (key in keys or key in taken):
            continue
        # Another collection's 0.jpg is another picture.
        if content.startswith(NAMED) and _comparable(label, source) and not _agrees(label, source):
            continue
        keys.add(key)
        found[label.key] = source._replace(label=replace(source.label, positive=label.positive))
    return found


def _comparable(label: Label, source: Source) -> bool:
    models = label.model or UNNAMED, source.label.model or UNNAMED
    may_be_one = models[0] == models[1] or any(each.startswith(UNNAMED) for each in models)
    return may_be_one and len(label.vector or b"") == len(source.vector or b"")


def _agrees(label: Label, source: Source) -> bool:
    return _likeness(label, source) > _SAME_VECTOR


def _likeness(label: Label, source: Source) -> float:
    vector = _vector(label, len(own := floats(source.vector or b"")))
    return float(vector @ own) if vector is not None and _comparable(label, source) else -1


def _with_sound_crops(label: Label, dimension: int) -> Label:
    sound = count_vectors(label.crops, dimension) and np.abs(floats(label.crops)).max() <= 1.01
    return label if sound else replace(label, crops=b"")


def _vector(label: Label, dimension: int) -> np.ndarray | None:
    """A file from elsewhere may hold anything."""
    if len(label.vector or b"") != 4 * dimension:
        return None
    vector = floats(label.vector or b"")
    sound = np.abs(vector).max() <= 1.01 and abs(vector @ vector - 1) < 0.02
    return vector if sound else None
