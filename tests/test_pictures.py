import contextlib
import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flyrank.core.media import pictures
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import Unusable
from support import made

SPEC = ModelSpec("test", "0", 8, 32, 2, [0.5] * 3, [0.5] * 3, 8)
UPRIGHT = made.picture("red", 0, (600, 400))


def pixels(data):
    return np.frombuffer(pictures.model_pixels(io.BytesIO(data), SPEC), np.uint8).astype(int)


def assert_looks_like(data, image):
    assert np.abs(pixels(data) - pixels(made.encoded(image, "PNG"))).mean() < 3


@pytest.mark.parametrize("kind", pictures.FORMATS)
def test_each_format_gives_the_same_pixels(kind):
    assert_looks_like(made.encoded(UPRIGHT, kind), UPRIGHT)


def test_a_turned_photo_and_its_thumbnail_are_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = made.encoded(UPRIGHT.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert_looks_like(data, UPRIGHT)
    thumbnail = pictures.thumbnail(io.BytesIO(data))
    assert Image.open(io.BytesIO(thumbnail)).size == (400, 267)
    assert_looks_like(thumbnail, UPRIGHT)


def test_cmyk_deep_grey_and_transparency():
    assert_looks_like(made.encoded(UPRIGHT.convert("CMYK")), UPRIGHT)
    grey = UPRIGHT.convert("L")
    assert_looks_like(made.encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257), "PNG"), grey)
    assert_looks_like(made.encoded(Image.new("RGBA", (9, 9)), "PNG"), Image.new("L", (9, 9), 255))


def test_a_small_file_of_very_many_pixels_is_refused_by_the_limit():
    with pytest.raises(Unusable, match="150 megapixels"):
        pixels(made.encoded(Image.new("1", (13_000, 13_000)), "PNG"))


@given(st.sampled_from(pictures.FORMATS), st.integers(0, 400), st.binary(min_size=1, max_size=2))
def test_damage_gives_pixels_or_a_reason_and_nothing_else(kind, place, noise):
    data = made.encoded(made.picture("blue", 0, (24, 16)), kind)
    with contextlib.suppress(Unusable):
        assert len(pixels(data[:place] + noise + data[place + len(noise) :])) == 32 * 32 * 3


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_read_as_pillow_reads_it(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = made.encoded(made.picture("red", 0), kind, exif=exif)
    assert_looks_like(data, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def test_a_mistyped_tag_does_not_cost_the_photo_or_its_turn():
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert_looks_like(
        made.encoded(UPRIGHT.transpose(Image.Transpose.ROTATE_90), exif=exif), UPRIGHT
    )


def test_an_endless_strip_is_refused_by_the_limit():
    with pytest.raises(Unusable, match="pixels a side"):
        pixels(made.encoded(Image.new("1", (100_000_000, 1)), "PNG"))
