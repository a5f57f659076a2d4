"""Every kind of pixel to opaque 8-bit sRGB."""

import io
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_WHITE_NITS = 203
_KNEE = 0.5  # of white; brighter light is squeezed into what is left


def opaque(image: Image.Image, brightest: float) -> Image.Image:
    """Grey, RGB or CMYK, on white. `brightest` is the value of white in a deep grey image."""
    if is_deep_grey(image):  # `convert` would clip these, not scale them
        values = np.nan_to_num(np.asarray(image, np.float32))
        grey = (values * (255 / brightest) + 0.5).clip(0, 255).astype(np.uint8)
        grey[values == image.info.get("transparency", np.nan)] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def white_level(image: Image.Image) -> float:
    """Deep grey has no fixed range: instruments store 10 or 12 bits in 16, and floats in any."""
    highest = float(np.nanmax(np.asarray(image))) if is_deep_grey(image) else 255
    return next((usual for usual in (1, 255, 1023, 4095, 65535) if highest < 1.1 * usual), highest)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile changes nothing, is damaged, or is for other pixels."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ImageCms.PyCMSError:
        return None


def tone_map(signal: NDArray[np.uint16], curve: Literal["pq", "hlg"]) -> Image.Image:
    """HDR video in BT.2020, which looks pale and grey if it is shown as it is."""
    light = (_light(curve)[signal >> 6] @ _BT2020_TO_709.T).clip(0)
    peak = light.max(axis=-1, keepdims=True).clip(_KNEE)
    light *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    return Image.fromarray((255 * light ** (1 / 2.4) + 0.5).astype(np.uint8))


@cache
def _light(curve: Literal["pq", "hlg"]) -> NDArray[np.float32]:
    """Of each 10-bit signal, with white at 1. The curves are those of ITU-R BT.2100."""
    signal = np.linspace(0, 1, 1024)
    if curve == "pq":
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, upper) ** 1.2
    return np.asarray(nits / _WHITE_NITS, np.float32)
