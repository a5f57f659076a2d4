"""Camera RAW, through the preview that the camera embedded."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import rawpy
from PIL import Image

from flyrank.core.media.picture import Picture

_ORIENTATIONS = 1, 2, 4, 3, 5, 8, 6, 7  # EXIF's, by LibRaw's `flip`


def read(
    file: BinaryIO, least_preview: int, decode_jpeg: Callable[[BinaryIO], Picture]
) -> Picture | None:
    """None if LibRaw does not know the file."""
    file.seek(0)
    with rawpy.RawPy() as raw:
        try:
            raw.open_buffer(file)
        except rawpy.LibRawFileUnsupportedError:
            return None
        sizes, taken = raw.sizes, raw.other.timestamp
        picture = _preview(raw, decode_jpeg)
        if picture is None or min(picture.image.size) < least_preview:
            pixels = raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
            picture = Picture(Image.fromarray(pixels), (0, 0))
    return picture._replace(
        stored_size=(sizes.width, sizes.height),
        orientation=_ORIENTATIONS[sizes.flip & 7],
        taken=taken if taken and taken.year > 1970 else picture.taken,
    )


def _preview(raw: Any, decode_jpeg: Callable[[BinaryIO], Picture]) -> Picture | None:
    with suppress(rawpy.LibRawNoThumbnailError, rawpy.LibRawUnsupportedThumbnailError):
        preview = raw.extract_thumb()
        if preview.format == rawpy.ThumbFormat.JPEG:
            return decode_jpeg(io.BytesIO(preview.data))
        return Picture(Image.fromarray(preview.data.squeeze()), (0, 0))
    return None
