"""Decodes pictures. Indexed files and query examples go through the same code."""

import io
import warnings
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import Unusable

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP")
MAX_PIXELS = 150_000_000  # counted after a JPEG's own downscaling
MAX_SIDE = 1_000_000
THUMBNAIL_SIZE = 400

_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = None  # Pillow counts before that downscaling
warnings.filterwarnings("ignore", module="PIL")  # odd metadata, in pictures that decode well


def model_pixels(file: BinaryIO, spec: ModelSpec) -> bytes:
    # A JPEG downscales by averaging boxes. With twice the size left, the model cannot tell.
    picture = _upright_rgb(file, 2 * spec.image_size)
    return picture.resize((spec.image_size, spec.image_size), spec.resample).tobytes()


def thumbnail(file: BinaryIO) -> bytes:
    picture = _upright_rgb(file, THUMBNAIL_SIZE)
    picture.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    picture.info.clear()
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=82)
    return jpeg.getvalue()


def _upright_rgb(file: BinaryIO, least_size: int) -> Image.Image:
    try:
        picture = Image.open(file, formats=FORMATS)
        picture.draft("RGB", (least_size, least_size))
        if picture.width * picture.height > MAX_PIXELS:
            raise Unusable(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
        if max(picture.size) > MAX_SIDE:
            raise Unusable(f"longer than the limit of {MAX_SIDE:,} pixels a side")
        picture.load()
        turn = _turn(picture)
        return _rgb(picture if turn is None else picture.transpose(turn))
    except UnidentifiedImageError as error:
        raise Unusable(f"not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} picture") from error
    except Unusable:
        raise
    except Exception as error:  # Pillow's readers raise nearly every kind on damaged data
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault, not the picture's
        raise Unusable(f"a damaged picture: {error}") from error


def _turn(picture: Image.Image) -> Image.Transpose | None:
    """Pillow's own `exif_transpose` also rewrites the metadata, and fails if any of it is odd."""
    try:
        return _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # the picture itself is sound
        return None


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):  # `convert` would clip these, not scale them
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
