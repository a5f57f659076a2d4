"""What a collection holds, read straight from its files."""

import os
from contextlib import closing

import numpy as np

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower


def everything(collection):
    """Each searchable item's paths, vector and details."""
    rows = Follower(collection).latest()
    kept = np.arange(rows.manifest.rows) if rows.kept is None else np.flatnonzero(rows.kept)
    with closing(Catalogue(rows.layout)) as catalogue:
        details = catalogue.details(rows.items[kept].tolist())
        return {
            item: (
                [os.fsdecode(each.path) for each in catalogue.originals(item)],
                rows.vectors[row].tobytes(),
                details.get(item),
            )
            for row, item in zip(kept, rows.items[kept].tolist(), strict=True)
        }


def contents(collection):
    """Each searchable path's item and vector."""
    found = everything(collection)
    assert all(paths for paths, _, _ in found.values())
    return {path: (item, vector) for item, (paths, vector, _) in found.items() for path in paths}


def details(collection):
    """By the last part of each item's path."""
    found = [each for _, _, each in everything(collection).values()]
    return {os.path.basename(os.fsdecode(each.place.path)): each for each in found}
