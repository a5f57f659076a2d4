"""An open video file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from typing import Any, BinaryIO

import av

from flyrank.core.media.picture import Picture
from flyrank.core.media.video.decoding import Decoder
from flyrank.core.media.video.frames import Screen
from flyrank.core.media.video.packets import SECOND, Clock, Every, Packet, Rule, marked
from flyrank.core.runtime.device import cores
from flyrank_protocol.errors import Unusable

MAX_FRAME_PIXELS = 140_000_000

# No playlists: under a video's name, one could make FFmpeg read other files or the network.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,mxf,dv,asf,flv,ogg",
    "protocol_whitelist": "none",
}
_LIMIT = {"max_pixels": str(MAX_FRAME_PIXELS)}
_MOST_THREADS = 8
_SEEK_MARGINS = 0, 2 * SECOND, 20 * SECOND  # a stream without an index lands just anywhere


@contextmanager
def open_footage(file: BinaryIO, least: int) -> Iterator["Footage"]:
    """Its pictures are reduced to `least` pixels a side."""
    file.seek(0)
    try:
        with av.open(
            _Nameless(file), "r", options=_OPTIONS | _LIMIT, metadata_errors="replace"
        ) as container:
            yield Footage(container, least)
    except av.FFmpegError as error:
        raise Unusable("a damaged video, or none in a format that flyrank reads") from error


class _Nameless:
    """So that FFmpeg goes by the content."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):  # a damaged index points anywhere
            return -1


class Footage:
    def __init__(self, container: Any, least: int) -> None:
        stream = container.streams.best("video")
        if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
            raise Unusable("holds no video track")
        if (codec := stream.codec_context) is None:
            raise Unusable("a video in a codec that FFmpeg cannot decode")
        if codec.width * codec.height > MAX_FRAME_PIXELS:
            raise Unusable(f"larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels")
        for other in container.streams:
            if other is not stream:
                other.discard = av.stream.Discard.all
        codec.options = dict(_LIMIT)
        codec.thread_type, codec.thread_count = "AUTO", min(cores(), _MOST_THREADS)
        self.clock = Clock(container, stream)
        self._codec = codec
        self._screen = Screen(stream, least, _taken(container.metadata))

    def sample(self, interval: int) -> Iterator[tuple[int, Picture]]:
        """Frames with their times, so that no stretch of `interval` lacks one."""
        return self._show(self._marked(self.clock.packets(), Every(interval, self.clock.frame)))

    def picture_at(self, time: int, *, seek: bool) -> Picture | None:
        """With `seek`, None if the file would not go there; it must then be read from its start."""
        for packets in self._approaches(time) if seek else [self.clock.packets()]:
            # Times are stored rounded down to the millisecond.
            from_then_on = self._marked(packets, lambda _, until: until >= time + 1000)
            for _, picture in self._show(from_then_on):
                return picture
        return None

    def _approaches(self, time: int) -> Iterator[Iterable[Packet]]:
        with suppress(av.FFmpegError, StopIteration):
            # Only the first packet names the encoder, whose bugs the decoder must then mimic.
            self._codec.decode(next(self.clock.packets()).data)
            self._codec.decode(None)
        for margin in (each for each in _SEEK_MARGINS if each < time):
            with suppress(av.FFmpegError):
                self.clock.seek(time - margin + 999)
                packets = self.clock.packets()
                first = next((each for each in packets if each.is_key), None)
                if first and first.time < time + 1000:
                    yield chain([first], packets)

    def _marked(self, packets: Iterable[Packet], rule: Rule) -> Iterator[Packet]:
        return marked(packets, rule, self.clock, reordered=not self._codec.codec.intra_only)

    def _show(self, packets: Iterable[Packet]) -> Iterator[tuple[int, Picture]]:
        self._codec.flush_buffers()
        for frame in Decoder(self._codec).frames(packets):
            yield frame.pts, self._screen.show(frame)


def _taken(tags: dict[str, str]) -> datetime | None:
    """By the camera's own clock where it says; other stamps are in UTC."""
    for name in ("com.apple.quicktime.creationdate", "creation_time", "modification_date", "date"):
        with suppress(KeyError, ValueError):
            if (taken := datetime.fromisoformat(tags[name])).year > 1970:  # or it was never set
                return taken.replace(tzinfo=None)
    return None
