"""Embeds what a survey has found. Until then, it loads nothing heavy."""

from contextlib import ExitStack, closing

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.progress import Summary
from flyrank.indexer.survey import Request, Survey, survey
from flyrank.indexer.writing import storage


def has_work(catalogue: Catalogue, found: Survey) -> bool:
    return not (found.is_idle and storage.is_published(catalogue))


def take_in(
    settings: Settings, spec: ModelSpec, request: Request, found: Survey
) -> tuple[Survey, Summary]:
    from flyrank.cli.progress import show_progress
    from flyrank.core.models import towers
    from flyrank.indexer.embedder import Embedder, LocalEmbedder
    from flyrank.indexer.intake import Intake
    from flyrank.indexer.writing.writer import open_writer

    with ExitStack() as stack:
        embedder: Embedder
        if settings.ray and found.to_read:
            from flyrank.core.runtime.cluster import joined
            from flyrank.indexer.on_ray import RayEmbedder

            embedder = RayEmbedder(stack.enter_context(joined(settings.ray)), settings)
        else:
            embedder = LocalEmbedder(spec, device := take_device(settings, None), settings)
            if found.to_read:
                towers.prepare(spec, device)
        writer = stack.enter_context(open_writer(settings.collection))
        report = stack.enter_context(show_progress("files"))
        if found.commits != writer.catalogue.commits():
            found = survey(writer.catalogue, request)
        intake = Intake(writer, embedder)
        intake.take(found)
        for progress in stack.enter_context(closing(intake.run())):
            report(progress)
    return found, intake.summary
