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
    if settings.negatives != "web" and Layout(Path(settings.negatives)).manifest.exists():
        return Path(settings.negatives)
    spec = Layout(settings.collection).read_manifest().model
    return pool_home(settings) / _digest(spec and spec.revision)


def pool_home(settings: Settings) -> Path:
    """Of all that comes from one source, whatever the model."""
    web = settings.provider, settings.provider_url, settings.pool_images
    source = web if settings.negatives == "web" else settings.negatives
    return Layout(settings.collection).derived / "negatives" / _digest(source)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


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
