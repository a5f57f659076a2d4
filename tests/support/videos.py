"""Videos made of shots, in the formats that cameras and archives use."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from support import made


class Kind(NamedTuple):
    container: str
    codec: str
    pixels: str = "yuv420p"
    options: tuple = ()
    size: tuple = (192, 128)


_QUIET_X265 = ("x265-params", "log-level=none:pools=none:keyint=40:scenecut=0")
KINDS = {
    "h264.mp4": Kind("mp4", "libx264"),
    "open-gop.mkv": Kind(
        "matroska", "libx264", options=(("x264opts", "open-gop:keyint=37:no-scenecut"),)
    ),
    "refresh.ts": Kind(
        "mpegts", "libx264", options=(("x264opts", "intra-refresh:keyint=37:no-scenecut"),)
    ),
    "hevc.mov": Kind("mov", "libx265", options=(_QUIET_X265,)),
    "vp9.webm": Kind("webm", "libvpx-vp9", options=(("deadline", "realtime"), ("g", "60"))),
    "mpeg4.avi": Kind("avi", "mpeg4", options=(("bf", "2"),)),
    "h264.avi": Kind("avi", "libx264"),
    "avchd.MTS": Kind("mpegts", "libx264", options=(("x264opts", "tff:keyint=37"),)),
    "mpeg2.mxf": Kind("mxf", "mpeg2video", "yuv422p", (("bf", "2"), ("g", "17"))),
    "mpeg2.mpg": Kind("vob", "mpeg2video", options=(("bf", "2"),)),
    "prores.mov": Kind("mov", "prores", "yuv422p10le"),
    "dv.avi": Kind("avi", "dvvideo", size=(720, 576)),
    "raw.dv": Kind("dv", "dvvideo", size=(720, 576)),
}
BLACK = Image.new("RGB", (192, 128))


def shot(number):
    """Unlike the shots of other numbers."""
    return made.picture(list(made.COLOURS)[number % 3], number, (192, 128))


def frames_of(shots, rate=25):
    """From pairs of a picture and its seconds."""
    return [image for image, seconds in shots for _ in range(round(seconds * rate))]


def write(path, frames, kind="h264.mp4", rate=25, prepare=lambda stream: None, times=None):
    kind = KINDS.get(kind, kind)
    with path.open("wb") as file, av.open(file, "w", kind.container) as container:
        stream = container.add_stream(kind.codec, Fraction(rate), dict(kind.options))
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = kind.size, kind.pixels
        codec.bit_rate = 3_000_000
        prepare(stream)
        for number, image in enumerate(frames):
            frame = av.VideoFrame.from_image(image) if isinstance(image, Image.Image) else image
            frame.pts, frame.time_base = times[number] if times else number, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def distance(one, other):
    """Between two pictures, in grey levels."""
    one, other = (np.asarray(each.convert("RGB").resize((24, 24)), float) for each in (one, other))
    return np.abs(one - other).mean()
