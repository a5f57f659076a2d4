import contextlib
import io
import struct
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
import pyvips
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from flyrank.core.media import photos
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import Unusable
from support import made

SPEC = ModelSpec("test", "0", 8, 32, 2, [0.5] * 3, [0.5] * 3, 8)
FORMATS = "JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP"
UPRIGHT = made.picture("red", 0, (600, 400))
GREY = UPRIGHT.convert("L")


def read(data):
    return photos.for_model(io.BytesIO(data), SPEC)


def pixels(data):
    return np.frombuffer(read(data).model_pixels(SPEC), np.uint8).astype(int)


def assert_looks_like(data, image, within=3):
    """To the model, and in its thumbnail."""
    plain = np.asarray(image.convert("RGB").resize((32, 32), Image.BILINEAR)).ravel()
    assert np.abs(pixels(data) - plain).mean() < within
    assert read(data).size == image.size
    thumbnail = photos.at_least(io.BytesIO(data)).jpeg()
    assert np.abs(pixels(thumbnail) - plain).mean() < within
    expected = image.copy()
    expected.thumbnail((400, 400))
    assert read(thumbnail).size == pytest.approx(expected.size, abs=1)


@pytest.fixture(params=["whole", "streamed"])
def either_way(request, monkeypatch):
    """Also down the path of very large files."""
    if request.param == "streamed":
        monkeypatch.setattr(photos, "_STREAMED_PIXELS", 0)


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_same_picture(kind, either_way):
    assert_looks_like(made.encoded(UPRIGHT, kind), UPRIGHT)


@pytest.mark.parametrize("kind", ["MPO", "GIF", "TIFF", "WEBP", "PNG"])
def test_of_several_pictures_the_first_counts(kind):
    more = {"save_all": True, "append_images": [made.picture("blue", 1, UPRIGHT.size)]}
    assert_looks_like(made.encoded(UPRIGHT, kind, **more), UPRIGHT)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_comes_out_upright(kind, orientation, either_way):
    small, exif = UPRIGHT.resize((150, 100)), Image.Exif()
    exif[0x0112] = orientation
    stored = made.stored_as(small, orientation)
    assert_looks_like(made.encoded(stored, kind, exif=exif.tobytes()), small)


@pytest.mark.parametrize(
    ("image", "kind", "looks"),
    [
        (UPRIGHT.convert("CMYK"), "JPEG", UPRIGHT),
        (UPRIGHT.convert("CMYK"), "TIFF", UPRIGHT),
        (UPRIGHT.convert("LAB"), "TIFF", UPRIGHT),
        (UPRIGHT.quantize(), "PNG", UPRIGHT),
        (GREY, "JPEG", GREY),
        (GREY.convert("1"), "TIFF", GREY),
        (Image.fromarray(np.asarray(GREY, np.uint16) * 257), "PNG", GREY),
        (Image.fromarray((np.asarray(GREY, np.uint16) * 257).astype(">u2")), "TIFF", GREY),
        (Image.fromarray(np.asarray(GREY, np.uint16) * 257), "HEIF", GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else value.mode,
)
def test_each_kind_of_pixel(image, kind, looks, either_way):
    assert_looks_like(made.encoded(image, kind), looks)


@pytest.mark.parametrize(("dtype", "white"), [("u2", 4095), ("i4", 65535), ("f4", 1), ("f4", 255)])
def test_deep_grey_of_other_ranges(dtype, white, either_way):
    deep = Image.fromarray((np.asarray(GREY) * (white / 255)).astype(dtype))
    assert_looks_like(made.encoded(deep, "TIFF"), GREY)


def test_sixteen_bits_in_which_zero_is_white():
    negative, file = (255 - np.asarray(GREY, np.uint16)) * 257, io.BytesIO()
    tifffile.imwrite(file, negative, photometric="miniswhite")
    assert_looks_like(file.getvalue(), GREY)


def test_a_large_scan_in_one_strip():
    noise = np.random.default_rng(0).integers(256, size=(7500, 7500), dtype=np.uint8)
    data = made.encoded(Image.fromarray(noise), "TIFF", compression="packbits", strip_size=2**30)
    assert np.abs(pixels(data) - 127.5).max() < 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bit_colour(suffix, either_way):
    deep = pyvips.Image.new_from_array(np.asarray(UPRIGHT, np.uint16) * 257, interpretation="rgb16")
    assert_looks_like(deep.write_to_buffer(suffix), UPRIGHT)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF"])
def test_what_is_transparent_is_white(kind, either_way):
    holed, looks = UPRIGHT.convert("RGBA"), UPRIGHT.copy()
    holed.paste((0, 0, 0, 0), (0, 0, 300, 400))
    looks.paste("white", (0, 0, 300, 400))
    assert_looks_like(made.encoded(holed, kind), looks)


def test_what_is_transparent_in_sixteen_bits_is_white(either_way):
    clear = pyvips.Image.black(40, 30, bands=4).cast("ushort").copy(interpretation="rgb16")
    assert_looks_like(clear.write_to_buffer(".png"), Image.new("L", (40, 30), 255))


def test_a_wide_colour_profile_is_applied_and_a_broken_one_is_not(either_way):
    wide = pyvips.Image.new_from_array(np.asarray(UPRIGHT), interpretation="srgb")
    wide = wide.icc_transform("p3", input_profile="srgb")
    assert np.abs(wide.numpy().astype(int) - np.asarray(UPRIGHT)).mean() > 8
    assert_looks_like(wide.write_to_buffer(".png"), UPRIGHT)
    for profile in (b"junk", ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()):
        assert_looks_like(made.encoded(UPRIGHT, icc_profile=profile), UPRIGHT)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_raw_is_read_through_its_preview(orientation):
    data = made.dng(made.stored_as(UPRIGHT, orientation), orientation)
    assert_looks_like(data, UPRIGHT)
    assert read(data).taken == datetime(2011, 2, 3, 4, 5, 6)


def test_raw_without_a_preview_is_developed():
    picture = read(made.dng(UPRIGHT, preview=False))
    assert picture.size == UPRIGHT.size
    assert np.ptp(np.asarray(picture.image)) > 50


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "WEBP", "AVIF", "HEIF"])
def test_the_date_taken_is_kept_and_an_unset_clock_is_not(kind, either_way):
    exif = Image.Exif()
    exif[0x0132] = "0000:00:00 00:00:00"
    assert read(made.encoded(GREY, kind, exif=exif.tobytes())).taken is None
    exif[0x0132], exif[0x8769] = "2020:01:01 00:00:00", {0x9003: "1999:12:31 23:59:58"}
    taken = read(made.encoded(GREY, kind, exif=exif.tobytes())).taken
    assert taken == datetime(1999, 12, 31, 23, 59, 58)


def test_a_mistyped_tag_does_not_cost_the_photo_or_its_turn():
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert_looks_like(made.encoded(made.stored_as(UPRIGHT, 6), exif=exif), UPRIGHT)


def test_a_jpeg_may_lack_its_last_bytes_but_not_its_half():
    data = made.encoded(UPRIGHT)
    assert_looks_like(data[:-20], UPRIGHT)
    with pytest.raises(Unusable, match="cut short"):
        read(data[: len(data) // 2])


@given(st.sampled_from(FORMATS), st.integers(0, 400), st.binary(min_size=1, max_size=2))
def test_damage_gives_pixels_or_a_reason_and_nothing_else(kind, place, noise):
    data = made.encoded(made.picture("blue", 0, (24, 16)), kind)
    with contextlib.suppress(Unusable):
        assert len(pixels(data[:place] + noise + data[place + len(noise) :])) == 32 * 32 * 3


@pytest.mark.parametrize(
    ("name", "size", "most_megabytes"),
    [
        ("200.jpg", (16_320, 12_240), 150),
        ("200.png[compression=1]", (16_320, 12_240), 300),
        ("200.tif[compression=packbits]", (16_320, 12_240), 300),
        ("strip.jpg", (790, 36_861), 250),
        ("strip.png[compression=1]", (790, 36_861), 250),
    ],
)
def test_huge_pictures_take_bounded_memory(name, size, most_megabytes, tmp_path):
    small = UPRIGHT.resize((size[0] // 10, size[1] // 10) if size[0] < 999 else (408, 306))
    across, down = (-(-large // side) for large, side in zip(size, small.size, strict=True))
    huge = pyvips.Image.new_from_array(np.asarray(small), interpretation="srgb").zoom(across, down)
    huge.crop(0, 0, *size).write_to_file(str(tmp_path / name))
    script = f"""if True:
        import sys
        from flyrank.core.media import photos
        from flyrank.core.models.spec import ModelSpec
        picture = photos.for_model(open(sys.argv[1], "rb"), {SPEC!r})
        sys.stdout.buffer.write(picture.model_pixels({SPEC!r}))
        print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr)
    """
    (path,) = tmp_path.iterdir()
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    path.unlink()
    assert int(done.stderr) < 1000 * most_megabytes
    looks = np.asarray(huge.crop(0, 0, *size).subsample(across, down))
    plain = pixels(made.encoded(Image.fromarray(looks), "PNG"))
    assert np.abs(np.frombuffer(done.stdout, np.uint8) - plain).mean() < 3


@pytest.mark.parametrize(
    ("kind", "place", "size", "limit"),
    [
        ("BMP", 18, struct.pack("<ii", 17_000, 17_000), "270 megapixels"),
        ("BMP", 18, struct.pack("<ii", 2_000_000, 1), "1,000,000 pixels a side"),
        ("JPEG", 163, struct.pack(">HH", 40_000, 40_000), "1,000 megapixels"),
    ],
)
def test_past_a_limit_the_header_is_enough_to_refuse(kind, place, size, limit):
    data = made.encoded(UPRIGHT, kind)
    with pytest.raises(Unusable, match=limit):
        read(data[:place] + size + data[place + len(size) :])
