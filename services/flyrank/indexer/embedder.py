"""From paths to views, and from views to vectors."""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import cached_property
from typing import Protocol

from flyrank.core.arrays import Floats
from flyrank.core.collection.manifest import Layout
from flyrank.core.models import towers
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime.capacity import cores
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.decoder import Brief
from flyrank.indexer.decoders import Decoders, File, News


class Embedder(Protocol):
    batch: int  # the most views to embed at once

    def read(self, files: Iterable[File]) -> Generator[News | None]:
        """In their order, with None now and then while it waits."""

    def embed(self, pixels: list[bytes]) -> Iterable[Floats]: ...


class LocalEmbedder:
    """The model is loaded only once there is new content: moved and broken files need none."""

    def __init__(self, spec: ModelSpec, device: str, settings: Settings) -> None:
        self.batch = towers.bulk_batch(device)
        self.ahead = self.batch if device == "cpu" else 2 * max(self.batch, cores())
        self._spec, self._device, self._settings = spec, device, settings

    def read(self, files: Iterable[File]) -> Generator[News | None]:
        known = Layout(self._settings.collection).catalogue_address("ro")
        with closing(Decoders(Brief.of(self._spec, self._settings, known))) as decoders:
            yield from decoders.read(files, self.ahead)

    def embed(self, pixels: list[bytes]) -> Iterable[Floats]:
        return self._tower([towers.as_input(self._spec, each) for each in pixels]) if pixels else ()

    @cached_property
    def _tower(self) -> towers.Tower:
        collection = self._settings.collection
        return towers.load_tower(self._spec, "image", self._device, collection, bulk=True)
