"""Where a fixed pool of negatives lies. It is a collection itself, of the same model."""

import hashlib
from pathlib import Path

from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.errors import BadInput


def pool_folder(settings: Settings) -> Path | None:
    """None where the negatives come from the collection itself."""
    if settings.negatives == "collection":
        return None
    if settings.negatives == "web":
        source: object = settings.provider, settings.provider_url, settings.pool_images
    elif Layout(source := settings.negative_folder).manifest.exists():
        return source
    digest = hashlib.sha256(repr(source).encode()).hexdigest()[:16]
    return Layout(settings.collection).derived / "negatives" / digest


def follow_pool(settings: Settings) -> Follower | None:
    if not (folder := pool_folder(settings)):
        return None
    if not (Layout(folder).manifest.exists() and (follower := Follower(folder)).latest().count):
        raise BadInput(
            f"The pool of --negatives {settings.negatives} is empty: "
            "`flyrank index` fills it, given the same setting."
        )
    own, its = (Layout(each).read_manifest() for each in (settings.collection, folder))
    models = {(each.model and each.model.revision, each.dimension) for each in (own, its)}
    if len(models) > 1:
        raise BadInput(f"The negatives in {folder} are not of this collection's model.")
    return follower
