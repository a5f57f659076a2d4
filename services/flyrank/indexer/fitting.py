"""Fits a model's PCA or Gaussian mixture to a sample of the first photos that it is to index."""

import hashlib
import io
import logging
import random
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from flyrank.core.arrays import Floats
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.models import towers
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.decoder import Brief
from flyrank.indexer.decoders import Decoders
from flyrank.indexer.reading import View
from flyrank.indexer.survey import Request, survey
from flyrank.indexer.writing import storage
from flyrank_protocol.errors import BadInput

log = logging.getLogger(__name__)


def fit(settings: Settings, spec: ModelSpec, request: Request) -> None:
    """For a collection that is still empty."""
    method, layout = towers.published(spec), Layout(settings.collection)
    fewest, most = method.pictures_wanted(spec)
    with closing(Catalogue(layout)) as catalogue:
        found = survey(catalogue, request).to_read
    files = sorted((path, stamp.size) for path, stamp in found.items())
    random.Random(0).shuffle(files)
    brief = Brief.of(spec, settings, layout.catalogue_address("ro"))
    with closing(Decoders(brief)) as decoders, closing(decoders.read(files, 16)) as news:
        views = (each for each in news if isinstance(each, View))
        pictures = [towers.as_input(spec, view.pixels) for view in islice(views, most)]
    if len(pictures) < fewest:
        raise BadInput(
            f"The model {spec.id} is fitted to the first folders that it indexes, which need "
            f"{fewest} pictures or more, and have {len(pictures)}."
        )
    log.info("Fitting %s to %s of the pictures, once.", spec.id, f"{len(pictures):,}")
    create(layout.folder, spec, method.fit(spec, pictures, take_device(settings, None)))


def create(folder: Path, spec: ModelSpec, fitted: Mapping[str, Floats]) -> None:
    np.savez(file := io.BytesIO(), allow_pickle=False, **fitted)
    digest = hashlib.sha256(b"".join(fitted[name].tobytes() for name in sorted(fitted)))
    spec = replace(spec, revision=f"{spec.revision}@{digest.hexdigest()[:16]}")
    storage.create(folder, spec, spec.dimension, file.getvalue())
