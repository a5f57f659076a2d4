"""What supervised codes learn from: a column, the files' folders, or the saved concepts."""

import os
from collections import defaultdict
from collections.abc import Hashable
from contextlib import closing

import numpy as np

from flyrank.core.arrays import Floats, Mask, floats
from flyrank.core.collection import facets
from flyrank.core.collection.catalogue import Catalogue, widened
from flyrank.core.collection.choice import MOST_LABELLED, Choice
from flyrank.core.collection.rows import Rows
from flyrank.core.concepts.store import Store
from flyrank_protocol.errors import BadInput

FOLDERS = "folders"
_FEWEST = 20

Points = list[tuple[Floats, set[Hashable]]]


def labelled_rows(rows: Rows, choice: Choice) -> tuple[Floats, Mask]:
    """Vectors, and which classes each belongs to."""
    with closing(Catalogue(rows.layout)) as catalogue:
        if choice.labels is None:
            points, source = _of_concepts(rows, catalogue), "The saved concepts give"
        else:
            points, source = (
                _of_items(rows, catalogue, choice.labels),
                f"--labels {choice.labels} gives",
            )
    points = [
        points[place] for place in np.random.default_rng(0).permutation(len(points))[:MOST_LABELLED]
    ]
    names = [*dict.fromkeys(name for _, classes in points for name in sorted(classes, key=str))]
    member = np.array([[name in classes for name in names] for _, classes in points], np.bool_)
    if len(points) < _FEWEST or member.all() or member.sum(axis=0).max(initial=0) < 2:
        other = f" Or give --labels a column, or `{FOLDERS}`." * (choice.labels is None)
        raise BadInput(
            f"{source} {len(points)} labelled items, and {choice.kind} needs {_FEWEST} or more, "
            f"of which some share a class and some do not.{other}"
        )
    return np.array([vector for vector, _ in points], np.float32), member


def _of_items(rows: Rows, catalogue: Catalogue, labels: str) -> Points:
    names: dict[int, Hashable]
    if kind := catalogue.columns().get(labels):
        cells, places = facets.column(catalogue, range(rows.last_item + 1), labels)
        filled = np.random.default_rng(0).permutation(np.flatnonzero(places))
        names = {
            item: widened(cells[places[item]], kind)
            for item in filled[: 2 * MOST_LABELLED].tolist()
        }
    elif labels == FOLDERS:
        found = catalogue.places(rows.items[rows.sample(MOST_LABELLED)].tolist())
        names = {item: os.path.dirname(p.path.replace(b"\\", b"/")) for item, p in found.items()}
    else:
        known = ", ".join([*catalogue.columns(), FOLDERS])
        raise BadInput(f"The collection has no column {labels!r}: --labels takes {known}.")
    present = rows.find(np.array(sorted(names), np.int64))
    return [(rows.vectors[row].astype(np.float32), {names[rows.items[row]]}) for row in present]


def _of_concepts(rows: Rows, catalogue: Catalogue) -> Points:
    """A tick puts a picture into its concept's class. A cross only sets it apart from the ticks."""
    classes: defaultdict[bytes, set[Hashable]] = defaultdict(set)
    model = rows.manifest.model and rows.manifest.model.revision
    with closing(Store(rows.layout)) as store:
        saved = store.summaries() if rows.layout.concepts.exists() else []
        for concept in (store.read(each.concept) for each in saved if each.name):
            for label in concept.labels:
                vector = label.vector if label.model == model else None
                if label.item and not label.crop and (item := catalogue.item_at(*label.item)):
                    vector = rows.vectors[rows.find(np.array([item]))].astype(np.float32).tobytes()
                if vector and len(vector) == 4 * rows.manifest.dimension:
                    classes[vector] |= {concept.name} if label.positive else set()
    return [(floats(vector), names) for vector, names in classes.items()]
