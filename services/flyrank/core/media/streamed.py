"""Very large PNG, TIFF and WebP files. libvips shrinks them as it reads, in little memory."""

from collections.abc import Callable
from typing import Any, BinaryIO

import pyvips
from PIL import Image

from flyrank.core.media import colour, exif
from flyrank.core.media.picture import Picture

pyvips.cache_set_max(0)
pyvips.concurrency_set(1)  # each further thread holds its own rows, and decoding is serial


def read(file: BinaryIO, least: int, check: Callable[[tuple[int, int]], None]) -> Picture:
    file.seek(0)
    # Or libtiff would refuse a file that is one large strip.
    options = "unlimited" if file.read(2) in (b"II", b"MM") else ""
    source = _source(file)
    header = pyvips.Image.new_from_source(source, options, access="sequential", fail_on="truncated")
    check(size := (header.width, header.height))
    width, height = (min(side, 2 * least) for side in size)
    if header.bands == 1 and header.format != "uchar":
        small = header.resize(width / size[0], vscale=height / size[1]).cast("float")
        deep = Image.fromarray(small.numpy().reshape(small.height, small.width))
        image = colour.opaque(deep, colour.white_level(deep))
    else:
        wanted = {"height": height, "size": "force", "no_rotate": True, "fail_on": "truncated"}
        small = pyvips.Image.thumbnail_source(source, width, option_string=options, **wanted)
        small = small.colourspace("srgb")
        small = (small.flatten(background=255) if small.hasalpha() else small)[:3].cast("uchar")
        image = Image.fromarray(small.numpy())
    profile = header.get("icc-profile-data") if header.get_typeof("icc-profile-data") else None

    def tags() -> Image.Exif:
        if header.get("vips-loader").startswith("tiff"):
            return exif.of_tiff(file)
        found = Image.Exif()
        found.load(header.get("exif-data"))
        return found

    orientation, taken = exif.describe(tags)
    return Picture(image, size, orientation, profile, taken)


def _source(file: BinaryIO) -> Any:
    file.seek(0)
    source = pyvips.SourceCustom()
    source.on_read(file.read)
    source.on_seek(file.seek)
    return source
