"""Which model a command may use with a collection. Equal dimensions do not mean equal models."""

from contextlib import closing

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.choice import Choice
from flyrank.core.collection.manifest import Layout, Manifest
from flyrank.core.models import source
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime.settings import DEFAULT_MODEL, Settings
from flyrank.indexer.survey import Request
from flyrank.indexer.writing import storage
from flyrank_protocol.errors import BadInput


def open_existing(settings: Settings) -> Manifest:
    """The collection's manifest, provided that `--model`, if given, names its model."""
    manifest = storage.upgraded(settings.collection)
    own = manifest.model
    if settings.model is None or (own and settings.model == own.id and not own.is_local):
        return manifest
    if own is None or source.describe(settings.model).revision != _unfitted(own):
        raise BadInput(
            f"The collection in {settings.collection} was made with {_name(own)}, not with "
            f"{settings.model} as it is now: use another --collection for that."
        )
    return manifest


def _open_or_create(settings: Settings, request: Request) -> Manifest:
    blank, own = _look(settings)
    if blank and (settings.model or not own):
        spec = source.describe(settings.model or DEFAULT_MODEL)
        if not own or spec.revision != _unfitted(own) or not own.is_fitted_to_photos:
            storage.create(settings.collection, spec, spec.dimension)
        if settings.preset and not own:
            storage.choose_codes(settings.collection, Choice("exact"))
    if (own := open_existing(settings).model) and own.awaits_fit:
        from flyrank.indexer import fitting

        fitting.fit(settings, own, request)
    return Layout(settings.collection).read_manifest()


def _unfitted(spec: ModelSpec) -> str:
    return spec.revision.partition("@")[0]


def open_for_request(settings: Settings, request: Request) -> ModelSpec | None:
    """No collection is made for folders that are refused."""
    layout = Layout(settings.collection)
    if layout.manifest.exists():
        storage.upgraded(layout.folder)
        with closing(Catalogue(layout)) as catalogue:
            request.check(catalogue, layout.folder)
    else:
        request.check(None, layout.folder)
    if (spec := _open_or_create(settings, request).model) is None and request.folders:
        raise BadInput(
            f"The collection in {settings.collection} was made with {_name(None)}, "
            "so pictures need another --collection."
        )
    return spec


def open_for_import(settings: Settings, dimension: int, stated: ModelSpec | None) -> None:
    """`stated` is the model that the file itself names, as a dump does."""
    if _look(settings)[0]:
        spec = source.describe(settings.model) if settings.model else stated
        _check_stated(spec, stated)
        if spec and spec.is_fitted_to_photos:
            raise BadInput(
                f"The model {spec.id} is fitted to each collection's own photos, "
                "so import these vectors without --model."
            )
        if spec:
            _check_dimension(dimension, spec.dimension, spec.id)
        storage.create(settings.collection, spec, dimension)
    manifest = open_existing(settings)
    _check_dimension(dimension, manifest.dimension, f"the collection in {settings.collection}")
    _check_stated(manifest.model, stated)
    if manifest.model and not (settings.model or stated):
        raise BadInput(
            f"The collection in {settings.collection} was made with {manifest.model.id}: "
            "if these vectors were too, say so with --model."
        )


def _look(settings: Settings) -> tuple[bool, ModelSpec | None]:
    """Whether the collection is still empty, and so can change its model; and that model."""
    layout = Layout(settings.collection)
    if not layout.manifest.exists():
        return True, None
    manifest = layout.read_manifest()
    return not manifest.rows, manifest.model


def _check_stated(own: ModelSpec | None, stated: ModelSpec | None) -> None:
    if stated and (own and own.revision) != stated.revision:
        raise BadInput(
            f"The vectors were made with {stated.id} (revision {stated.revision[:12]}), "
            f"not with {_name(own)} as it is here: use another --collection for them."
        )


def _check_dimension(found: int, wanted: int, owner: str) -> None:
    if found != wanted:
        raise BadInput(f"The vectors have {found} dimensions, and {owner} has {wanted}.")


def _name(spec: ModelSpec | None) -> str:
    return spec.id if spec else "imported vectors of an unnamed model"
