"""Very large PNG, TIFF and WebP files. libvips shrinks them as it reads, in little memory."""

from collections.abc import Callable
from typing import Any, BinaryIO

import pyvips
from PIL import Image

from flyrank.core.media import exif
from flyrank.core.media.picture import Picture

pyvips.cache_set_max(0)
pyvips.concurrency_set(1)  # each further thread holds its own rows, and decoding is serial


def read(file: BinaryIO, least: int, check: Callable[[tuple[int, int]], None]) -> Picture:
    source = _source(file)
    header = pyvips.Image.new_from_source(source, "", access="sequential")
    check(size := (header.width, header.height))
    width, height = (min(side, 2 * least) for side in size)
    small = pyvips.Image.thumbnail_source(
        source, width, height=height, size="force", no_rotate=True, fail_on="truncated"
    )
    profile = small.get("icc-profile-data") if small.get_typeof("icc-profile-data") else None
    small = small.colourspace("srgb")
    small = (small.flatten(background=255) if small.hasalpha() else small)[:3].cast("uchar")
    image = Image.frombytes("RGB", (small.width, small.height), bytes(small.write_to_memory()))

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
