"""A video as the stretches of it that look different."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flyrank.core.media.picture import Picture
from flyrank.core.media.video.decoding import NoFreshStart
from flyrank.core.media.video.footage import Sample, open_footage
from flyrank.core.media.video.packets import NEVER, SECOND
from flyrank_protocol.api import THUMBNAIL_SIDE
from flyrank_protocol.errors import Unusable

_GRID = 32  # cells a side: coarse enough to average grain away, and fine enough to see a caption
_SECOND_LOOK = 8  # samples
_RUN_UP = 30 * SECOND  # enough for a picture that is refreshed bit by bit to be whole


class Moment(NamedTuple):
    start: int  # in milliseconds, and the time of its picture
    end: int
    picture: Picture
    position: int | None


def moments(file: BinaryIO, seconds_apart: float, least: int) -> Iterator[Moment]:
    """At least one. Black stretches give none, unless there is nothing else."""
    samples, found = _Samples(file, round(seconds_apart * SECOND), least), False
    for moment in _fold(samples):
        found = True
        yield moment
    if found:
        return
    # A short clip that fades in, or a video that is black all through.
    closer = _Samples(file, samples.end // _SECOND_LOOK, least)
    if lit := list(_fold(closer)):
        yield from lit
    elif first := next(iter(closer), None):
        yield _moment(first, samples.end)
    else:
        raise Unusable("a damaged video: none of its frames can be decoded")


def picture_at(
    file: BinaryIO, start: int, position: int | None, least: int = 2 * THUMBNAIL_SIDE
) -> Picture:
    """The picture of a moment again."""
    with closing(play(file, start, position, least, 0)) as samples:
        return next(samples).picture


def play(
    file: BinaryIO, start: int, position: int | None, least: int, milliseconds: int
) -> Generator[Sample]:
    """A moment's frame, and those that follow it for a while."""
    time, length, found = start * 1000, milliseconds * 1000, None
    ways = [(NEVER, position)] * (position is not None) + [(NEVER, None), (time - _RUN_UP, None)]
    for trust_until, place in ways:
        with suppress(NoFreshStart), open_footage(file, least, trust_until) as footage:
            for found in footage.play(time, place, length):
                yield found
        if found:
            return
    raise Unusable("its frame cannot be decoded")


class _Samples:
    def __init__(self, file: BinaryIO, interval: int, least: int) -> None:
        self.end = 0  # of the video, once it has been read through
        self._file, self._interval, self._least = file, interval, least

    def __iter__(self) -> Iterator[Sample]:
        last = -1
        try:
            for sample in self._after(last, NEVER):
                last = sample.time
                yield sample
        except NoFreshStart:
            yield from self._after(last, last - _RUN_UP)

    def _after(self, time: int, trust_until: int) -> Iterator[Sample]:
        with open_footage(self._file, self._least, trust_until) as footage:
            yield from (each for each in footage.sample(self._interval, time) if each.time > time)
            self.end = footage.clock.end


def _fold(samples: _Samples) -> Iterator[Moment]:
    """Each sample is held against its run's first, so that a slow pan does not stay one run."""
    run, first = None, np.empty(0, np.int16)
    for sample in samples:
        small = sample.picture.image.resize((_GRID, _GRID), Image.Resampling.BOX)
        black = _is_black(cells := np.asarray(small, np.int16))
        if run and sample.time // 1000 > run.time // 1000 and (black or _differ(cells, first)):
            yield _moment(run, sample.time)
            run = None
        if not (run or black):
            run, first = sample, cells
    if run:
        yield _moment(run, samples.end)


def _moment(sample: Sample, end: int) -> Moment:
    start = sample.time // 1000
    return Moment(start, max(end // 1000, start + 1), sample.picture, sample.position)


def _is_black(cells: NDArray[np.int16]) -> bool:
    """Tape black is a dark grey, with noise along its edges. A night scene has some light in it."""
    inner = cells[1:-1, 1:-1]
    return bool(inner.max() < 32 and np.ptp(inner) < 10)


def _differ(cells: NDArray[np.int16], others: NDArray[np.int16]) -> bool:
    change = np.abs(cells - others).max(axis=-1)
    return bool((change > 24).sum() > 2 or (change > 10).mean() > 0.05)
