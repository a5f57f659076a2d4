"""Reads and embeds files with Ray Data. Only the driver writes, or opens the catalogue."""

import logging
import os
import secrets
import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack

from flyrank.core.arrays import Floats, floats
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.schema import STILL
from flyrank.core.runtime import capacity, cluster
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.decoder import Brief
from flyrank.indexer.decoders import Decoders, File, News, in_runs
from flyrank.indexer.embedder import LocalEmbedder
from flyrank.indexer.reading import View
from flyrank_protocol.errors import FlyrankError, Unavailable

_FILES_A_TASK = {"cpu": 32, "gpu": 2048}  # a few seconds of work, which is what a lost node costs
_BYTES_A_TASK = 2**29  # so that long videos spread over the nodes
_TASKS_A_DATASET = 20_000  # the driver holds their paths

_Found = tuple[str, list[bytes], list[News]]  # the node, the files that it lacks, and the rest


class RayEmbedder:
    """The views that it reads carry their vectors, in place of their pixels."""

    batch = 512

    def __init__(self, ray: Any, settings: Settings) -> None:
        self._ray, self._settings = ray, settings

    def read(self, files: Iterable[File]) -> Generator[News | None]:
        context = self._ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True  # items are numbered as on one machine
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        gpus = sum(cluster.gpus_by_node(self._ray, self._settings.device))
        # Half, since a GPU's node may have fewer cores than the others.
        cores = (
            max(int(self._ray.cluster_resources().get("CPU", 1)) // (2 * gpus), 1) if gpus else 1
        )
        runs = in_runs(files, _FILES_A_TASK["gpu" if gpus else "cpu"], _BYTES_A_TASK)
        tasks = ({"files": msgpack.encode(run)} for run in runs)
        layout = Layout(self._settings.collection)
        with closing(Catalogue(layout)) as catalogue, _extract(catalogue) as known:
            job = _Job(self._settings, known, cores)
            # Tasks, and not actors: one that is lost runs again on the next free core, where a lost
            # actor would hold up everything behind it until another had ended.
            needs = {"num_cpus": cores, "num_gpus": min(gpus, 1), "max_calls": 0}
            for some in map(list, batched(tasks, _TASKS_A_DATASET, strict=False)):
                work = self._ray.data.from_items(some, override_num_blocks=len(some))
                yield from self._news(work.map(_work, fn_args=[job], **needs))

    def embed(self, pixels: list[bytes]) -> Iterable[Floats]:
        return map(floats, pixels)

    def _news(self, done: Any) -> Iterator[News | None]:
        try:
            for block in done.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                for row in block.to_pylist():
                    if row["fault"]:
                        raise Unavailable(row["fault"])
                    node, missing, news = msgpack.decode(row["found"], type=_Found)
                    for path in filter(os.path.exists, missing):  # or else it has just gone
                        raise cluster.not_shared(node, path)
                    yield from news
                    yield from (None, None)  # so that it is written now, and not with the next
        except self._ray.exceptions.RayError as error:
            cause = cluster.cause(error)
            raise Unavailable(f"Ray could not go on ({cause}); what is indexed is kept.") from error


class _Job(NamedTuple):
    settings: Settings
    known: Path  # the catalogue's extract, whose name is new for each run
    cores: int


_tools: dict[Path, tuple[LocalEmbedder, Decoders]] = {}  # a worker keeps them from task to task


def _work(row: dict[str, bytes], job: _Job) -> dict[str, bytes | str]:
    node, files = os.uname().nodename, msgpack.decode(row["files"], type=list[File])
    try:
        if not job.known.exists():
            raise cluster.not_shared(node, bytes(job.settings.collection))
        if job.known not in _tools:
            _tools[job.known] = _make_tools(job)
        news = [*_embedded(files, *_tools[job.known])]
    except FlyrankError as error:
        return {"found": b"", "fault": str(error)}
    missing = [path for path, _ in files if not os.path.exists(path)]
    return {"found": msgpack.encode((node, missing, news)), "fault": ""}


def _make_tools(job: _Job) -> tuple[LocalEmbedder, Decoders]:
    os.environ.update(capacity.held_to(job.cores))
    spec = Layout(job.settings.collection).read_manifest().model
    assert spec
    brief = Brief.of(spec, job.settings, f"{job.known.as_uri()}?immutable=1")
    return LocalEmbedder(spec, take_device(job.settings, None), job.settings), Decoders(brief)


def _embedded(files: list[File], embedder: LocalEmbedder, decoders: Decoders) -> Iterator[News]:
    stream = filter(None, decoders.read(files, embedder.ahead))
    for batch in batched(stream, embedder.batch, strict=False):
        views = [news for news in batch if isinstance(news, View)]
        for view, vector in zip(views, embedder.embed([v.pixels for v in views]), strict=True):
            view.pixels = vector.tobytes()
        yield from batch


@contextmanager
def _extract(catalogue: Catalogue) -> Iterator[Path]:
    """What a decoder asks of the catalogue, in a file that never changes and so needs no locks."""
    (folder := catalogue.layout.derived).mkdir(exist_ok=True)
    for stale in folder.glob("known-*"):
        stale.unlink()
    path, read = folder / f"known-{secrets.token_hex(8)}.sqlite", catalogue.database.execute
    try:
        with closing(sqlite3.connect(path)) as extract, extract:
            extract.execute("CREATE TABLE items (key PRIMARY KEY, start, width) WITHOUT ROWID")
            extract.execute("CREATE TABLE videos (key PRIMARY KEY, seconds_apart, whole)")
            photos = read(f"SELECT key, start, width FROM items WHERE start = {STILL} ORDER BY key")
            extract.executemany("INSERT INTO items VALUES (?, ?, ?)", photos)
            extract.executemany("INSERT INTO videos VALUES (?, ?, ?)", read("SELECT * FROM videos"))
        yield path
    finally:
        path.unlink(missing_ok=True)
