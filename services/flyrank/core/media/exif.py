"""The few tags that matter. Odd metadata never costs a picture that is sound."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO

from PIL import Image
from PIL.ExifTags import IFD, Base

_SENSOR_DATA = (32803, 34892)  # photometric interpretations: colour filter array, linear raw


def describe(read_tags: Callable[[], Image.Exif]) -> tuple[int, datetime | None]:
    """The orientation, and when the picture was taken."""
    orientation, dates = 1, []
    with suppress(Exception):
        tags = read_tags()
        orientation = int(tags.get(Base.Orientation, 1))
        dates = [tags.get(Base.DateTime)]
        details = tags.get_ifd(IFD.Exif)
        dates[:0] = details.get(Base.DateTimeOriginal), details.get(Base.DateTimeDigitized)
    return orientation, next(filter(None, map(parse_date, dates)), None)


def parse_date(text: object) -> datetime | None:
    """Like 2008:05:30 15:56:01. A camera whose clock was never set writes zeros or spaces."""
    try:
        day, time = str(text)[:10], str(text)[10:19]
        return datetime.fromisoformat(day.replace(":", "-").replace("/", "-") + time)
    except ValueError:
        return None


def of_tiff(file: BinaryIO) -> Image.Exif:
    file.seek(0)
    tags = Image.Exif()
    tags.bigtiff = b"+" in file.read(4)
    file.seek(0)
    tags.load_from_fp(file)
    return tags


def is_raw(tiff: BinaryIO) -> bool:
    """Read as a plain TIFF, a camera's file would give its postage-stamp thumbnail."""
    tiff.seek(8)
    if tiff.read(4).startswith((b"CR", b"IIII")):  # Canon, Phase One
        return True
    tags = of_tiff(tiff)
    sensor = Base.SubIFDs in tags or tags.get(Base.PhotometricInterpretation) in _SENSOR_DATA
    return Base.DNGVersion in tags or (Base.Make in tags and sensor)
