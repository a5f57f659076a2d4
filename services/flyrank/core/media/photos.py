"""Decodes still pictures. Indexed files and query examples go through the same code."""

import errno
import io
import warnings
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from flyrank.core.media import colour, exif, formats
from flyrank.core.media.picture import Picture
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.api import THUMBNAIL_SIDE
from flyrank_protocol.errors import Unusable

MAX_PIXELS = 1_000_000_000
MAX_WHOLE_PIXELS = 270_000_000  # where the format cannot be read a part at a time
MAX_SIDE = 1_000_000

_BAND_PIXELS = 4_000_000
_STREAMED_PIXELS = 30_000_000
_MOST_MISSING = 0.1  # of the rows of a JPEG that is cut short

Image.MAX_IMAGE_PIXELS = None  # ours are above
warnings.filterwarnings("ignore", module="PIL")  # odd metadata, in pictures that decode well


def for_model(file: BinaryIO, spec: ModelSpec) -> Picture:
    # A JPEG downscales by averaging boxes. With twice the size left, the model cannot tell.
    return _read(file, 2 * spec.image_size, least_preview=spec.image_size)


def at_least(file: BinaryIO, side: int = THUMBNAIL_SIDE) -> Picture:
    return _read(file, side, least_preview=side // 2)


def _read(file: BinaryIO, least: int, least_preview: int) -> Picture:
    """Reduced as far as is cheap, but to no less than `least` pixels a side."""
    file.seek(0)
    found = formats.identify(file.read(formats.HEAD_BYTES))
    if found is None:
        raise Unusable("not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, GIF, BMP or RAW picture")
    if found.kind == "video":
        raise Unusable("a video, not a picture")
    try:
        if found == formats.RAW or (found.name == "TIFF" and exif.is_raw(file)):
            formats.require("rawpy")
            from flyrank.core.media import raw

            if picture := raw.read(file, least_preview, lambda jpeg: _decode(jpeg, "JPEG", least)):
                return picture
        if found == formats.RAW:
            raise Unusable("a RAW file that is damaged, or from a camera that LibRaw does not know")
        if found.name == "HEIF":
            formats.require("pillow_heif")
            import pillow_heif

            pillow_heif.register_heif_opener(depth_images=False, aux_images=False)
            # Its decoder cannot downscale, and takes three times as long as the model.
            return _decode(file, "HEIF", least, draft=least_preview)
        return _decode(file, found.name, least)
    except Unusable:
        raise
    except MemoryError as error:
        raise Unusable("too large for the memory that is free", cause="size") from error
    except Exception as error:  # the readers raise nearly every kind on damaged data
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # a wild seek
            raise  # the disk's fault, not the picture's
        unread = isinstance(error, UnidentifiedImageError)
        cause = (
            "its header cannot be read" if unread else str(error).strip().split("\n")[-1].strip()
        )
        raise Unusable(f"a damaged or unusual {found.name}: {cause}") from error


def _decode(file: BinaryIO, kind: str, least: int, draft: int | None = None) -> Picture:
    file.seek(0)
    try:
        image: Image.Image = Image.open(file, formats=[kind])
    except UnidentifiedImageError:
        if kind != "TIFF":
            raise
        return _stream(file, least, MAX_WHOLE_PIXELS)  # float or many-band samples
    size = image.size
    interlaced = image.info.get("progressive") or image.info.get("interlace")
    streams = kind in ("PNG", "TIFF", "WEBP") and image.mode not in ("CMYK", "LAB")
    in_parts = (kind == "JPEG" or (streams and kind != "WEBP")) and not interlaced
    check_size(size, limit := MAX_PIXELS if in_parts else MAX_WHOLE_PIXELS)
    if streams and (size[0] * size[1] > _STREAMED_PIXELS or _is_deep_negative(image)):
        return _stream(file, least, limit)
    image.draft("RGB", (draft or least,) * 2)
    try:
        image.load()
    except OSError as error:
        if kind != "JPEG" or "truncated" not in str(error):
            raise
        image = _cut_short(file, least)
    orientation, taken = exif.describe(image.getexif)
    return Picture(_reduced(image, least), size, orientation, image.info.get("icc_profile"), taken)


def _is_deep_negative(image: Image.Image) -> bool:
    """A 16-bit TIFF in which 0 is white, which Pillow takes for black."""
    photometric = getattr(image, "tag_v2", {}).get(Base.PhotometricInterpretation)
    return photometric == 0 and image.mode.startswith("I;16")


def check_size(size: tuple[int, int], most_pixels: int) -> None:
    if max(size) > MAX_SIDE:
        raise Unusable(f"longer than the limit of {MAX_SIDE:,} pixels a side", cause="size")
    if size[0] * size[1] > most_pixels:
        raise Unusable(
            f"larger than the limit of {most_pixels // 10**6:,} megapixels", cause="size"
        )


def _stream(file: BinaryIO, least: int, most_pixels: int) -> Picture:
    from flyrank.core.media import streamed

    return streamed.read(file, least, lambda size: check_size(size, most_pixels))


def _cut_short(file: BinaryIO, least: int) -> Image.Image:
    """Phones and broken copies leave many a JPEG without its last bytes. Those come out grey."""
    file.seek(0)
    image = Image.open(io.BytesIO(file.read() + b"\xff\xd9"), formats=["JPEG"])
    image.draft("RGB", (least, least))
    last_needed = int((1 - _MOST_MISSING) * (image.height - 1))
    if (np.asarray(image.crop((0, last_needed, image.width, last_needed + 1))) == 128).all():
        raise Unusable("a damaged JPEG: it is cut short")
    return image


def _reduced(image: Image.Image, least: int) -> Image.Image:
    """A band at a time, so that no conversion needs a second copy of a large image."""
    white = colour.white_level(image)
    across, down = (max(side // (2 * least), 1) for side in image.size)
    if across == down == 1:
        return colour.opaque(image, white)
    step, bands = max(_BAND_PIXELS // (image.width * down), 1) * down, []
    for top in range(0, image.height, step):
        band = image.crop((0, top, image.width, min(top + step, image.height)))
        bands.append(colour.opaque(band, white).reduce((across, down)))
    size = bands[0].width, sum(band.height for band in bands)
    return Image.frombytes(bands[0].mode, size, b"".join(band.tobytes() for band in bands))
