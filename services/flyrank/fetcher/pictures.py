"""What a fetcher makes of an upload, or of an item's file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from flyrank.core.media import formats, photos
from flyrank.core.media.picture import Picture
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.api import Crop
from flyrank_protocol.errors import Unusable
from flyrank_protocol.limits import CROPPED_SIDE
from flyrank_protocol.messages import Frame

_MOST_FOR_SHOWING = 1400  # so that a camera's JPEG is still decoded at half its size


def example(image: bytes | Frame, crop: Crop | None, spec: ModelSpec) -> Picture:
    if crop is None:
        with _opened(image) if isinstance(image, Frame) else io.BytesIO(image) as file:
            return photos.for_model(file, spec)
    left, top, right, bottom = crop
    side = round(min(2 * spec.image_size / min(right - left, bottom - top), CROPPED_SIDE))
    if isinstance(image, Frame):
        return _read(image, side).cropped(crop)
    return photos.at_least(io.BytesIO(image), side).cropped(crop)


def jpeg(frame: Frame, side: int) -> bytes:
    return _read(frame, min(side, _MOST_FOR_SHOWING)).jpeg(side)


def clip(frame: Frame, milliseconds: int) -> bytes:
    if frame.start is None:
        raise Unusable("not a moment of a video")
    formats.require("av")
    from flyrank.core.media.video import clips

    with _opened(frame) as file:
        return clips.make(file, frame.start, frame.position, milliseconds)


def _read(frame: Frame, side: int) -> Picture:
    with _opened(frame) as file:
        if frame.start is None:
            return photos.at_least(file, side)
        formats.require("av")
        from flyrank.core.media.video import moments

        return moments.picture_at(file, frame.start, frame.position, 2 * side)


@contextmanager
def _opened(frame: Frame) -> Iterator[BinaryIO]:
    try:
        with open(frame.path, "rb") as file:
            yield file
    except OSError as error:
        raise Unusable(f"the file cannot be read ({error.strerror})") from error
