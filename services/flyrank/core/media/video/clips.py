"""A few seconds of any video, as an MP4 that every browser plays."""

import io
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import av
import numpy as np
from PIL import Image

from flyrank.core.arrays import Floats
from flyrank.core.media.video.footage import open_container
from flyrank.core.media.video.moments import play
from flyrank.core.media.video.packets import SECOND

_SIDE = 720
_RATE = 48_000
_QUICKLY = {"preset": "ultrafast", "crf": "25"}
_BT_601 = 6  # what the conversion from RGB gives; unmarked, a browser would guess


def make(file: BinaryIO, start: int, position: int | None, milliseconds: int) -> bytes:
    sound, made = _sound(file, start / 1000, milliseconds / 1000), io.BytesIO()
    with (
        closing(play(file, start, position, _SIDE, milliseconds)) as samples,
        av.open(made, "w", "mp4") as container,
    ):
        first = next(samples)
        width, height = (side + side % 2 for side in first.picture.fitted(_SIDE))
        video = container.add_stream("libx264", 25, _QUICKLY)
        codec = video.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base, codec.colorspace, codec.thread_type = Fraction(1, 1000), _BT_601, "AUTO"
        if sound is not None:
            _add_sound(container, sound)
        for sample in chain([first], samples):
            image = sample.picture.render((width, height), Image.Resampling.BILINEAR)
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = (sample.time - first.time) // 1000, codec.time_base
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return made.getvalue()


def _sound(file: BinaryIO, start: float, seconds: float) -> Floats | None:
    """In stereo. A track that cannot be read leaves the clip silent."""
    sound, reached = np.zeros((2, round(seconds * _RATE)), np.float32), 0
    with open_container(file) as container, suppress(av.FFmpegError, ValueError):
        if not (stream := container.streams.best("audio")) or not stream.codec_context:
            return None
        start += (container.start_time or 0) / SECOND
        container.seek(round((start - 1) * SECOND))
        resampler, place = av.AudioResampler("fltp", "stereo", _RATE), None
        for decoded in container.decode(stream):
            if place is None:
                place = round(((decoded.time or 0) - start) * _RATE)
            for frame in resampler.resample(decoded):
                part = frame.to_ndarray()[:, max(-place, 0) : max(sound.shape[1] - place, 0)]
                reached = max(place, 0) + part.shape[1]
                sound[:, max(place, 0) : reached] = part
                place += frame.samples
            if place >= sound.shape[1]:
                break
    return np.ascontiguousarray(sound[:, :reached]) if reached else None


def _add_sound(container: Any, sound: Floats) -> None:
    stream = container.add_stream("aac", _RATE, {"aac_coder": "fast"}, layout="stereo")
    frame = av.AudioFrame.from_ndarray(sound, "fltp", "stereo")
    frame.sample_rate, frame.pts = _RATE, 0
    container.mux([*stream.encode(frame), *stream.encode()])
