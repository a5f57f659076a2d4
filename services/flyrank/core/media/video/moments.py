"""A video as the stretches of it that look different."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flyrank.core.media.picture import THUMBNAIL_SIZE, Picture
from flyrank.core.media.video.footage import open_footage
from flyrank.core.media.video.packets import SECOND, Clock
from flyrank_protocol.errors import Unusable

_GRID = 32  # cells a side: coarse enough to average grain away, and fine enough to see a caption
_SECOND_LOOK = 8  # samples


class Moment(NamedTuple):
    start: int  # in milliseconds, and the time of its picture
    end: int
    picture: Picture
    seekable: bool  # as far as the file has been read


def moments(file: BinaryIO, seconds_apart: float, least: int) -> Iterator[Moment]:
    """At least one. Black stretches give none, unless there is nothing else."""
    interval = round(seconds_apart * SECOND)
    with open_footage(file, least) as footage:
        found = False
        for moment in _fold(footage.sample(interval), footage.clock):
            found = True
            yield moment
    if found:
        return
    # A short clip that fades in, or a video that is black all through.
    closer = footage.clock.end // _SECOND_LOOK
    with open_footage(file, least) as footage:
        samples = list(footage.sample(closer))
        if not samples:
            raise Unusable("a damaged video: none of its frames can be decoded")
        yield from list(_fold(samples, footage.clock)) or [
            _moment(*samples[0], footage.clock.end, footage.clock)
        ]


def picture_at(file: BinaryIO, start: int, *, seekable: bool) -> Picture:
    """The picture of the moment that starts then, for a thumbnail."""
    for seek in (True, False) if seekable else (False,):
        with open_footage(file, 2 * THUMBNAIL_SIZE) as footage:
            if picture := footage.picture_at(start * 1000, seek=seek):
                return picture
    raise Unusable("its frame cannot be decoded")


def _fold(samples: Iterable[tuple[int, Picture]], clock: Clock) -> Iterator[Moment]:
    """Each sample is held against its run's first, so that a slow pan does not stay one run."""
    run: tuple[int, Picture] | None = None
    first = np.empty(0, np.int16)
    for time, picture in samples:
        cells = np.asarray(picture.image.resize((_GRID, _GRID), Image.Resampling.BOX), np.int16)
        black = _is_black(cells)
        if run and (black or not _are_alike(cells, first)) and time // 1000 > run[0] // 1000:
            yield _moment(*run, time, clock)
            run = None
        if not (run or black):
            run, first = (time, picture), cells
    if run:
        yield _moment(*run, clock.end, clock)


def _moment(start: int, picture: Picture, end: int, clock: Clock) -> Moment:
    return Moment(start // 1000, max(end // 1000, start // 1000 + 1), picture, clock.seekable)


def _is_black(cells: NDArray[np.int16]) -> bool:
    """Tape black is a dark grey, with noise along its edges. A night scene has some light in it."""
    inner = cells[1:-1, 1:-1]
    return bool(inner.max() < 32 and np.ptp(inner) < 10)


def _are_alike(cells: NDArray[np.int16], others: NDArray[np.int16]) -> bool:
    change = np.abs(cells - others).max(axis=-1)
    return bool((change > 24).sum() <= 2 and (change > 10).mean() <= 0.05)
