"""A decoded photo or video frame, and the two things that are made of one."""

import io
import math
from datetime import datetime
from typing import NamedTuple

from PIL import Image

from flyrank.core.media import colour
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.api import THUMBNAIL_SIDE, Crop

_LONGEST = 3  # times its short side; a panorama gives the model its middle
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


class Picture(NamedTuple):
    """Turning and colour management wait until it is small, where they cost next to nothing."""

    image: Image.Image  # opaque, and perhaps reduced, by a factor of its own along each side
    stored_size: tuple[int, int]  # before any reduction or turn, in square pixels
    orientation: int = 1
    profile: bytes | None = None
    taken: datetime | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self._turned(self.stored_size)

    def model_pixels(self, spec: ModelSpec) -> bytes:
        """RGB rows. A whole picture's follow two bytes that give their number."""
        square = spec.image_size, spec.image_size
        if spec.framing == "stretched":
            return self.render(square, spec.resample).tobytes()
        scaled = [side * spec.short_side / min(self.size) for side in self.size]
        width, height = (min(round(side), _LONGEST * spec.short_side) for side in scaled)
        size = (width, height) if spec.framing == "whole" else square
        shares = min(size[0] / scaled[0], 1), min(size[1] / scaled[1], 1)
        pixels = self.render(size, spec.resample, shares).tobytes()
        return height.to_bytes(2) + pixels if spec.framing == "whole" else pixels

    def cropped(self, crop: Crop) -> Picture:
        image, (left, top, right, bottom) = self._upright(self.image), crop
        starts = int(left * image.width), int(top * image.height)
        ends = math.ceil(right * image.width), math.ceil(bottom * image.height)
        width, height = self.size
        size = math.ceil(width * (right - left)), math.ceil(height * (bottom - top))
        return Picture(image.crop((*starts, *ends)), size, profile=self.profile)

    def fitted(self, side: int) -> tuple[int, int]:
        scale = min(side / max(self.size), 1)
        width, height = (max(round(each * scale), 1) for each in self.size)
        return width, height

    def jpeg(self, side: int = THUMBNAIL_SIDE) -> bytes:
        image = self.render(self.fitted(side), Image.Resampling.BICUBIC)
        image.info.clear()
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=82)
        return jpeg.getvalue()

    def render(
        self, size: tuple[int, int], resample: int, shares: tuple[float, float] = (1, 1)
    ) -> Image.Image:
        """Upright, in sRGB. It shows these shares of the width and the height, from the middle."""
        (width, height), (across, down) = self.image.size, self._turned(shares)
        left, top = width * (1 - across) / 2, height * (1 - down) / 2
        box = left, top, width - left, height - top
        resized = self.image.resize(self._turned(size), resample, box)
        return self._upright(colour.to_srgb(resized, self.profile))

    def _upright(self, image: Image.Image) -> Image.Image:
        turn = _TURNS.get(self.orientation)
        return image if turn is None else image.transpose(turn)

    def _turned[T](self, size: tuple[T, T]) -> tuple[T, T]:
        return (size[1], size[0]) if self.orientation in _SIDEWAYS else size
