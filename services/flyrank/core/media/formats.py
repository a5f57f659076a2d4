"""What a file is, by its first bytes. Names say only whether a file was meant to be media."""

import importlib
import sys
from importlib.util import find_spec
from typing import Literal, NamedTuple

from flyrank.core.runtime.extras import how_to_install
from flyrank_protocol.errors import Unusable

HEAD_BYTES = 1024


def _suffixes(names: str) -> tuple[bytes, ...]:
    return tuple(f".{name}".encode() for name in names.split())


VIDEO_SUFFIXES = _suffixes(
    "mp4 m4v mov qt 3gp webm mkv avi mts m2ts m2t mxf mpg mpeg m2v vob dv wmv flv ogv"
)
# The last few cannot be read. They are here so that they are listed, not passed over in silence.
MEDIA_SUFFIXES = VIDEO_SUFFIXES + _suffixes(
    "jpg jpeg jpe jfif mpo png apng webp avif tif tiff gif bmp heic heif hif "
    "dng cr2 cr3 crw nef nrw arw sr2 orf rw2 raf pef srw mrw 3fr iiq x3f jxl jp2 psd"
)


class Format(NamedTuple):
    name: str  # Pillow's, where it has one
    media_type: str
    kind: Literal["photo", "video"] = "photo"


RAW = Format("RAW", "application/octet-stream")
_HEIF = Format("HEIF", "image/heic")
_TIFF = Format("TIFF", "image/tiff")
_QUICKTIME = Format("MOV", "video/quicktime", "video")
_BY_START = {
    (b"\xff\xd8\xff",): Format("JPEG", "image/jpeg"),
    (b"\x89PNG\r\n\x1a\n",): Format("PNG", "image/png"),
    (b"GIF87a", b"GIF89a"): Format("GIF", "image/gif"),
    (b"FUJIFILMCCD", b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"\0MRM", b"FOVb", b"II\x1a\0\0\0"): RAW,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): _TIFF,
    (b"\x06\x0e\x2b\x34\x02\x05\x01\x01",): Format("MXF", "application/mxf", "video"),
    (b"\0\0\1\xba", b"\0\0\1\xb3"): Format("MPEG", "video/mpeg", "video"),
    (b"\x1f\x07\0\x3f", b"\x1f\x07\0\xbf"): Format("DV", "video/dv", "video"),
    (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11",): Format("ASF", "video/x-ms-asf", "video"),
    (b"FLV\1",): Format("FLV", "video/x-flv", "video"),
}
_BY_RIFF_TYPE = {
    b"WEBP": Format("WEBP", "image/webp"),
    b"AVI ": Format("AVI", "video/x-msvideo", "video"),
}
_BY_BRAND = {
    (b"avif", b"avis"): Format("AVIF", "image/avif"),
    (b"heic", b"heix", b"heim", b"heis", b"mif1", b"msf1"): _HEIF,
    (b"crx ",): RAW,
    (b"qt  ",): _QUICKTIME,
}
_BMP_HEADER_SIZES = {size.to_bytes(4, "little") for size in (12, 40, 52, 56, 64, 108, 124)}


def identify(head: bytes) -> Format | None:
    """Most cameras' RAW files are TIFFs this far."""
    for starts, found in _BY_START.items():
        if head.startswith(starts):
            return found
    if head.startswith(b"RIFF"):
        return _BY_RIFF_TYPE.get(head[8:12])
    if head.startswith(b"BM") and head[14:18] in _BMP_HEADER_SIZES:
        return Format("BMP", "image/bmp")
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return Format("MKV", "video/webm" if b"webm" in head[:64] else "video/x-matroska", "video")
    if head[4:8] == b"ftyp":
        box = head[8 : int.from_bytes(head[:4])]
        branded = (found for brands, found in _BY_BRAND.items() if any(b in box for b in brands))
        return next(branded, Format("MP4", "video/mp4", "video"))
    if head[4:8] in (b"moov", b"mdat") or head[:8] == b"\0\0\0\x08wide":
        return _QUICKTIME
    # A transport stream has a G at the start of each packet, and a capture may begin anywhere.
    starts_of_packets = (head[first::size][:5] for size in (188, 192) for first in range(size))
    if not head.isascii() and b"GGGGG" in starts_of_packets:
        return Format("MPEG-TS", "video/mp2t", "video")
    return None


class MissingExtra(Unusable):
    def __init__(self, module: str) -> None:
        super().__init__(f"needs the media extra: {how_to_install('media')}")
        self.module = module


def is_installed(module: str) -> bool:
    """Right now: a server need not restart for an extra."""
    if module not in sys.modules:
        importlib.invalidate_caches()
    return find_spec(module) is not None


def require(module: str) -> None:
    if not is_installed(module):
        raise MissingExtra(module)
