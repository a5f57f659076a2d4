"""Each model's vectors, cached in a collection that `flyrank index` brings up to date."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flyrank.core import files
from flyrank.core.arrays import Floats, Integers
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.rows import Follower
from flyrank.core.collection.schema import STILL
from flyrank.core.models import source, towers
from flyrank.core.models.published import pca
from flyrank.core.models.spec import ModelSpec
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.runtime.device import has_gpu_driver
from flyrank.core.runtime.settings import Settings
from flyrank.evaluation.datasets import Dataset
from flyrank.indexer import fitting
from flyrank.indexer.writing import storage
from flyrank.indexer.writing.writer import NewItem, open_writer
from flyrank_protocol.errors import BadInput

Index = Callable[[Settings, Sequence[Path]], None]

_CHUNK_NUMBERS = 2**24

log = logging.getLogger(__name__)


@dataclass
class Features:
    name: str
    spec: ModelSpec | None  # None for stored vectors
    data: Dataset  # without the pictures that cannot be read
    rows: Integers  # of the dataset's pictures
    vectors: NDArray[Any]
    row_at: dict[Path, int]
    keys: dict[int, bytes]  # each row's content
    fitted: dict[str, Floats]
    seconds: float | None  # for each picture, when they were embedded

    @property
    def dimension(self) -> int:
        return self.spec.dimension if self.spec else int(self.vectors.shape[1])

    def take(self, rows: Integers) -> Floats:
        vectors = self.vectors[rows].astype(np.float32)
        is_reduced = self.spec and self.spec.architecture == "pca"
        return pca.reduce(vectors, self.fitted) if is_reduced else vectors

    def chunks(self, rows: Integers) -> Iterator[Floats]:
        step = _CHUNK_NUMBERS // self.vectors.shape[1]
        return (self.take(rows[start : start + step]) for start in range(0, len(rows), step))

    def under(self, folder: Path) -> dict[int, Path]:
        """A row for each content, in the order of the paths."""
        inside = os.path.join(folder.resolve(), "")
        return {row: path for path, row in self.row_at.items() if str(path).startswith(inside)}

    def texts(self) -> Floats:
        """Of the classes' names. On the CPU, which keeps torch away from faiss."""
        if self.data.stored:
            return self.data.stored[1]
        assert self.spec and self.spec.network
        tokenizer = Tokenizer(towers.prepare(self.spec, "cpu"), self.spec.text_length)
        tower = towers.load_tower(self.spec.network, "text", "cpu")
        found = np.array([*tower([tokenizer(name)[0] for name in self.data.classes])])
        return pca.reduce(found, self.fitted, "text") if self.fitted else found

    def as_collection(self, rows: Integers, folder: Path) -> Path:
        """Item n is the nth of the rows."""
        assert self.spec
        if self.fitted:
            fitting.create(folder, self.spec, self.fitted)
        else:
            storage.create(folder, self.spec, self.dimension)
        with open_writer(folder) as writer:
            for vectors in self.chunks(rows):
                first = writer.rows().count
                names = [b"%d" % (first + place) for place in range(len(vectors))]
                writer.add_items([NewItem(n, name=n) for n in names], vectors.astype(np.float16))
            writer.commit()
        return folder


class Cache:
    def __init__(
        self, settings: Settings, folder: Path, data: Dataset, more: Sequence[Path], index: Index
    ) -> None:
        """`more` are further folders of pictures, which have no labels."""
        self._settings, self._folder, self._data = settings, folder, data
        self._more, self._index = more, index
        self._known: dict[str, Features] = {}

    def of(self, model: str) -> Features:
        if stored := self._data.stored:
            rows = np.arange(len(stored[0]))
            return Features(model, None, self._data, rows, stored[0], {}, {}, {}, None)
        if (spec := source.describe(model)).id not in self._known:
            self._known[spec.id] = (
                self._reduced(spec) if spec.architecture == "pca" else self._of(spec)
            )
        return replace(self._known[spec.id], name=model)

    def _reduced(self, spec: ModelSpec) -> Features:
        """From the wider vectors, which spares embedding everything again."""
        assert spec.base
        wide = self.of(spec.base.id)
        fewest, most = pca.pictures_wanted(spec)
        if len(rows := np.random.default_rng(0).permutation(wide.rows[wide.data.train])) < fewest:
            raise BadInput(f"{spec.id} needs {fewest} training pictures, not {len(rows)}.")
        return replace(
            wide, spec=spec, fitted=pca.components(wide.take(rows[:most]), spec.dimension)
        )

    def _of(self, spec: ModelSpec) -> Features:
        slug = re.sub(r"[^\w+.-]", "-", spec.id.rpartition("/")[2])[:60]
        layout = Layout(
            self._folder / f"{slug}-{hashlib.sha256(spec.revision.encode()).hexdigest()[:8]}"
        )
        log.info("Features of %s:", spec.id)
        # Here, or its download and conversion would count as the pictures' time.
        towers.prepare(
            spec, "cuda" if self._settings.device != "cpu" and has_gpu_driver() else "cpu"
        )
        seconds = self._embed(replace(self._settings, collection=layout.folder, model=spec.id))
        rows = Follower(layout.folder).latest()
        with closing(Catalogue(layout)) as catalogue:
            found = catalogue.database.execute(
                f"""SELECT CAST(folder || files.name AS BLOB), id, key FROM files JOIN items
                    USING (key) WHERE start = {STILL} ORDER BY folder, files.name"""
            ).fetchall()
        places = np.searchsorted(rows.items, [item for _, item, _ in found]).tolist()
        row_at = {Path(os.fsdecode(each[0])): row for each, row in zip(found, places, strict=True)}
        keys = {row: each[2] for each, row in zip(found, places, strict=True)}
        real = [_within(self._data.root, path) for path in self._data.paths]
        data = self._data.only(np.array([path in row_at for path in real])).checked()
        if left_out := len(real) - len(data.paths):
            log.warning("Left out %s of the labelled files, which cannot be read.", left_out)
        own = np.array([row_at[path] for path in real if path in row_at])
        assert rows.manifest.model
        fitted = towers.fitted_arrays(rows.manifest.model, layout.folder)
        return Features(spec.id, spec, data, own, rows.vectors, row_at, keys, fitted, seconds)

    def _embed(self, settings: Settings) -> float | None:
        """Returns the seconds a picture, over all runs that have finished, with any fitting."""
        layout, totals = Layout(settings.collection), [0.0, 0]
        with suppress(OSError, ValueError):
            totals = json.loads((layout.derived / "pace.json").read_bytes())
        before = layout.read_manifest().rows if layout.manifest.exists() else 0
        started = time.perf_counter()
        self._index(settings, [self._data.root, *self._more])
        if new := layout.read_manifest().rows - before:
            totals = [totals[0] + time.perf_counter() - started, totals[1] + new]
            layout.derived.mkdir(exist_ok=True)
            files.replace(layout.derived / "pace.json", json.dumps(totals).encode())
        return totals[0] / totals[1] if totals[1] else None


def _within(root: Path, path: Path) -> Path:
    """As the indexer spells it, which resolves only the root."""
    return root.resolve() / path.relative_to(root)
