"""Fills the fixed pool that `--negatives` names."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from flyrank import gathering
from flyrank.cli.taking_in import has_work, take_in
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.pool import follow_pool, pool_folder, pool_home
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.survey import Request, survey
from flyrank.indexer.writing import storage
from flyrank_protocol.errors import BadInput

log = logging.getLogger(__name__)


def fill_pool(settings: Settings, *, top_up: bool) -> None:
    """Only what is new is embedded, so it can be interrupted."""
    if (folder := pool_folder(settings)) and folder != Path(settings.negatives):
        if not (spec := Layout(settings.collection).read_manifest().model):
            raise BadInput("The collection has no model, so --negatives must be a collection too.")
        request = Request.of(
            [gathering.negatives(settings, pool_home(settings) / "web", top_up=top_up)], None, None
        )
        request.check(None, folder)
        fitted = settings.collection / spec.fitted_file
        kept = fitted.read_bytes() if spec.is_fitted_to_photos else b""
        storage.create(folder, spec, spec.dimension, kept)
        with closing(Catalogue(Layout(folder))) as catalogue:
            if has_work(catalogue, found := survey(catalogue, request)):
                log.info("Embedding the pool of negatives, once.")
                take_in(replace(settings, collection=folder, ray=None), spec, request, found)
    follow_pool(settings)
