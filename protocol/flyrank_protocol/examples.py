"""Python's values as examples. Pillow and NumPy are known by their methods, and not imported."""

import io
import math
import numbers
import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from msgspec.structs import replace

from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, TooLarge
from flyrank_protocol.limits import CROPPED_SIDE, MAX_BODY_BYTES

_SIDE = 800  # the server keeps no more of an example, and a model sees less
_ORIENTATION = 274
_PNG_COLOURS = {(): 0, (1,): 0, (3,): 2, (4,): 6}  # by an array's shape past height and width


class Array(Protocol):
    def __array__(self) -> Any: ...


class Image(Protocol):
    def getexif(self) -> Any: ...


One = int | api.Result | api.Example | str | os.PathLike[str] | bytes | BinaryIO | Image | Array
Examples = One | Iterable[One] | Iterable[float] | Iterable[Iterable[float]]


def as_examples(given: Any, side: int = _SIDE) -> list[api.Example]:
    """One example, or any number of them. Pixels are reduced to about `side`."""
    match given:
        case api.Example():
            if not isinstance(given.image, bytes | None):
                raise BadInput("An Example's image is a file's bytes; `part` crops any picture.")
            return [given]
        case api.Result() | api.Item():
            return [api.Example(item=given.item)]
        case numbers.Integral() if not isinstance(given, bool):
            return [api.Example(item=int(given))]
        case str() if given.lower().startswith(("http://", "https://")):
            return [api.Example(url=given)]
        case str() | os.PathLike():
            return [read_file(given)]
        case bytes() | bytearray() | memoryview():
            return [api.Example(image=bytes(given))]
    if hasattr(given, "getexif"):
        return [api.Example(image=_tiff(given, side))]
    if hasattr(given, "read"):
        if isinstance(given, io.TextIOBase):
            raise BadInput('A file must be opened with "rb" to be an example.')
        return [api.Example(image=given.read(MAX_BODY_BYTES + 1))]
    if hasattr(given, "detach"):  # a tensor, of perhaps a type that NumPy lacks
        return _of_array(
            (given.float() if given.is_floating_point() else given).detach().cpu(), side
        )
    if hasattr(given, "__array__"):
        return _of_array(given, side)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise BadInput(
            f"A {type(given).__name__} is no example: "
            "give an item, a result, a path, a URL, bytes, a Pillow image or an array."
        )
    several = list(given)
    if any(isinstance(e, numbers.Real) and not isinstance(e, numbers.Integral) for e in several):
        return [_vector(several)]
    return [example for each in several for example in as_examples(each, side)]


def part(picture: One, left: float, top: float, right: float, bottom: float) -> api.Example:
    """Of an item or any picture, by fractions of its upright sides."""
    if len(examples := as_examples(picture, CROPPED_SIDE)) != 1 or not api.has_area(
        (left, top, right, bottom)
    ):
        raise BadInput("A part is of one picture, and needs some area.")
    return replace(examples[0], crop=(left, top, right, bottom))


def read_file(name: str | os.PathLike[str]) -> api.Example:
    path = Path(name).expanduser()
    try:
        with path.open("rb") as file:
            image = file.read(MAX_BODY_BYTES + 1)
    except OSError as error:
        raise BadInput(f"The example {name} cannot be read ({error.strerror}).") from error
    if len(image) > MAX_BODY_BYTES:
        raise TooLarge(f"The example {name} is over {MAX_BODY_BYTES // 2**20} MB.")
    return api.Example(image=image, title=os.fsencode(path.name).decode(errors="replace"))


def _vector(values: list[Any]) -> api.Example:
    if not all(isinstance(each, numbers.Real) and math.isfinite(each) for each in values):
        raise BadInput("A vector holds only numbers, and none that is NaN or infinite.")
    return api.Example(vector=values)


def _of_array(given: Any, side: int) -> list[api.Example]:
    array = given.__array__()
    kind, shape = array.dtype.kind, array.shape
    if array.dtype.name == "uint8" and len(shape) > 1 and shape[2:] in _PNG_COLOURS and array.size:
        return [api.Example(image=_png(array, side))]
    if kind == "f" and len(shape) == 1:
        return [_vector(array.tolist())]
    if len(shape) < 2 and kind in "iuUO":
        return as_examples(array.tolist())
    if (kind, len(shape)) == ("f", 2) or (array.dtype.name, len(shape)) == ("uint8", 4):
        return as_examples(list(array), side)
    raise BadInput(
        f"An array of {array.dtype.name} with shape {shape} is no example: vectors are floats, "
        "and a picture is uint8 with its colours last."
    )


def _tiff(image: Any, side: int) -> bytes:
    """The one format that holds every mode, and it is written at once."""
    image.load()
    tags, profile = (
        {_ORIENTATION: image.getexif().get(_ORIENTATION, 1)},
        image.info.get("icc_profile"),
    )
    if image.mode in ("RGBa", "La"):
        image = image.convert(image.mode.upper())
    if "transparency" in image.info or image.mode in ("1", "P", "PA", "YCbCr", "HSV"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if (scale := side / max(min(image.size), 1)) < 1:
        image = image.resize([round(length * scale) for length in image.size])
    file = io.BytesIO()
    image.copy().save(file, "TIFF", tiffinfo=tags, icc_profile=profile, compression="raw")
    return file.getvalue()


def _png(pixels: Any, side: int) -> bytes:
    def chunk(name: bytes, data: bytes) -> bytes:
        return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)

    if (step := min(pixels.shape[:2]) // side) > 1:
        down, across = (length // step * step for length in pixels.shape[:2])
        boxes = (pixels[y:down:step, x:across:step] for y in range(step) for x in range(step))
        total: Any = sum(box.astype("float32") for box in boxes)
        pixels = (total / step**2).round().astype("uint8")
    height, width, *colours = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOURS[tuple(colours)], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels), 0)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
