"""Brings a collection up to date with its folders."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Floats
from flyrank.core.models import towers
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime.device import cores
from flyrank.indexer.decoders import Picture, Skip, decode_all
from flyrank.indexer.folders import Stamp, Unreadable, walk
from flyrank.indexer.writer import Writer
from flyrank_protocol.api import Indexing

_COMMIT_SECONDS = 2.0
_TRY_AGAIN = Stamp(-1, -1)  # matches no file

Read = tuple[tuple[bytes, Stamp], Picture | Skip]


class _Batch(NamedTuple):
    reads: list[Read]
    new: list[bytes]  # the keys that have no item yet
    vectors: Iterable[Floats]  # theirs, perhaps still in the making


@dataclass
class Summary:
    embedded: int = 0
    recognised: int = 0  # new paths for content that was already there
    unchanged: int = 0
    gone: int = 0
    away: list[bytes] = field(default_factory=list)  # folders that were left as they are


class Pace:
    """Rate and time left, measured from the first step on: that one also paid for starting up."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._first: tuple[int, float] | None = None

    def at(self, done: int) -> Indexing:
        now = time.monotonic()
        before, then = self._first = self._first or (done, now)
        rate = (done - before) / (now - then) if done > before else None
        return Indexing(True, done, self._total, rate, rate and (self._total - done) / rate)


def index_folders(
    writer: Writer, roots: Sequence[bytes], device: str, report: Callable[[Indexing], None]
) -> Summary:
    """Newest files first. `report` is called between batches, and may hold the work up."""
    summary = Summary()
    changed: dict[bytes, Stamp] = {}
    for root in dict.fromkeys(roots):
        changed |= _compare(writer, root, summary)
    writer.commit()
    if changed:
        newest_first = sorted(changed.items(), key=lambda file: (-file[1].modified, file[0]))
        _take_in(writer, newest_first, device, report, summary)
    return summary


def _compare(writer: Writer, root: bytes, summary: Summary) -> dict[bytes, Stamp]:
    """Drop the files that are gone, and return those that must be read."""
    found = dict(walk(root, writer.layout.folder))
    present = {path: stamp for path, stamp in found.items() if isinstance(stamp, Stamp)}
    if not present:  # likelier a mount that is offline than a library that was deleted
        summary.away.append(root)
        return {}
    writer.add_root(root)
    known = writer.files_under(root)
    unreadable = {path: why for path, why in found.items() if isinstance(why, Unreadable)}
    # A folder that was added in its own right may be hidden from this walk, or an empty mount.
    passed_by = [
        other
        for other in writer.catalogue.roots()
        if other.startswith(root)
        and os.path.isdir(other)
        and not any(path.startswith(other.rstrip(b"/") + b"/") for path in present)
    ]
    unseen = tuple(path + b"/" for path in [*unreadable, *passed_by])
    gone = [path for path in known.keys() - found.keys() if not path.startswith(unseen)]
    writer.drop_files(gone)
    for path in unreadable.keys() - known.keys():
        writer.set_file(path, _TRY_AGAIN, skip_reason=unreadable[path].reason)
    changed = {path: stamp for path, stamp in present.items() if known.get(path) != stamp}
    summary.gone += len(gone)
    summary.unchanged += len(present) - len(changed)
    return changed


def _take_in(
    writer: Writer,
    files: list[tuple[bytes, Stamp]],
    device: str,
    report: Callable[[Indexing], None],
    summary: Summary,
) -> None:
    spec = writer.manifest.model
    assert spec
    size = towers.bulk_batch(device)
    report(Indexing(running=True, total=len(files)))
    done, committed, pace = 0, -_COMMIT_SECONDS, Pace(len(files))
    with closing(decode_all((path for path, _ in files), spec, cores(), size)) as decoded:
        batches = _start_batches(writer, zip(files, decoded, strict=True), spec, device)
        # One ahead, so that the model has work while this one is written.
        for batch, _ in pairwise(chain(batches, [None])):
            assert batch
            if batch.new:
                writer.add_items(batch.new, np.array(list(batch.vectors), np.float16))
            keys = [read.key for _, read in batch.reads if isinstance(read, Picture)]
            _record(writer, batch.reads, writer.items_with(keys))
            summary.embedded += len(batch.new)
            summary.recognised += len(keys) - len(batch.new)
            done += len(batch.reads)
            now = time.monotonic()
            if now - committed >= _COMMIT_SECONDS or done == len(files):
                writer.commit()
                committed = now
            report(pace.at(done))


def _start_batches(
    writer: Writer, reads: Iterator[Read], spec: ModelSpec, device: str
) -> Iterator[_Batch]:
    shape = towers.blank_input(spec, "image").shape
    # Only once there is new content: moved and broken files need no model.
    tower = cache(lambda: towers.load_tower(spec, "image", device, bulk=True))
    new: list[bytes] = []
    while batch := list(islice(reads, towers.bulk_batch(device))):
        pixels = {read.key: read.pixels for _, read in batch if isinstance(read, Picture)}
        known = {*writer.items_with(list(pixels)), *new}  # the last batch is not written yet
        new = [key for key in pixels if key not in known]
        inputs = [np.frombuffer(pixels[key], np.uint8).reshape(shape) for key in new]
        yield _Batch(batch, new, tower()(inputs) if new else ())


def _record(writer: Writer, batch: Iterable[Read], items: dict[bytes, int]) -> None:
    for (path, stamp), read in batch:
        if isinstance(read, Picture):
            writer.set_file(path, stamp, items[read.key])
        else:
            writer.set_file(path, stamp if read.lasting else _TRY_AGAIN, skip_reason=read.reason)
