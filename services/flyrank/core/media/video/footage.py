"""An open video file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO, NamedTuple

import av

from flyrank.core.media.picture import Picture
from flyrank.core.media.video.decoding import Decoder, NoFreshStart
from flyrank.core.media.video.frames import Screen
from flyrank.core.media.video.packets import NEVER, SECOND, Clock, Every, Packet, Rule, marked
from flyrank.core.runtime.capacity import cores
from flyrank_protocol.errors import Unusable

MAX_FRAME_PIXELS = 140_000_000

# No playlists: under a video's name, one could make FFmpeg read other files or the network.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,mxf,dv,asf,flv,ogg",
    "protocol_whitelist": "none",
}
_LIMIT = {"max_pixels": str(MAX_FRAME_PIXELS)}
_MOST_THREADS = 8
_CLOSEST_PLAYED = SECOND // 32
_SEEK_MARGINS = 0, 2 * SECOND, 20 * SECOND  # a stream without an index lands just anywhere


class Sample(NamedTuple):
    time: int
    picture: Picture
    position: int | None  # of its packet in the file


@contextmanager
def open_footage(file: BinaryIO, least: int, trust_until: int = NEVER) -> Iterator[Footage]:
    """Pictures are reduced to `least` pixels a side. Later keyframes are no places to start."""
    with open_container(file) as container:
        yield Footage(container, least, trust_until)


@contextmanager
def open_container(file: BinaryIO) -> Iterator[Any]:
    file.seek(0)
    try:
        with av.open(_Nameless(file), "r", options=_OPTIONS | _LIMIT) as container:
            yield container
    except av.FFmpegError as error:
        raise Unusable(
            "a damaged video, one that was never finished, or none in a format that flyrank reads"
        ) from error


class _Nameless:
    """So that FFmpeg goes by the content."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except OSError, ValueError:  # a damaged index points anywhere
            return -1


class Footage:
    def __init__(self, container: Any, least: int, trust_until: int) -> None:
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
        self._codec, self._trust_until = codec, trust_until
        self._screen = Screen(stream, least, _taken(container.metadata))

    def sample(self, interval: int, after: int) -> Iterator[Sample]:
        """So that no stretch of `interval` lacks one."""
        every = Every(interval, self.clock.frame)
        return self._show(
            self._marked(self.clock.packets(), lambda p, until: every(p, until) and p.time > after)
        )

    def play(self, time: int, position: int | None, length: int) -> Iterator[Sample]:
        """With no position, it reads up to the time."""
        if position is not None:
            return self._seek_to(time, position, length)
        # Times are stored rounded down to the millisecond.
        return self._show_from(self.clock.packets(), lambda _, until: until >= time + 1000, length)

    def _seek_to(self, time: int, position: int, length: int) -> Iterator[Sample]:
        """After a seek, many a file's stamps are off. So a frame is known by its position."""
        with suppress(av.FFmpegError, StopIteration):
            # Only the first packet names the encoder, whose bugs the decoder must then mimic.
            self._codec.decode(next(self.clock.packets()).data)
            self._codec.decode(None)
        found = None
        for margin in (each for each in _SEEK_MARGINS if each < time):
            with suppress(av.FFmpegError, NoFreshStart):
                self.clock.seek(time - margin + 999)
                for found in self._find(position, length):
                    yield found
            if found:
                return

    def _find(self, position: int, length: int) -> Iterable[Sample]:
        packets = self.clock.packets()
        first = next((each for each in packets if each.is_key), None)
        if first is None or first.position is None or first.position > position:
            return ()
        past, playing = 0, False

        def is_near(packet: Packet) -> bool:
            nonlocal past, playing
            past += (packet.position or 0) > position
            playing |= length > 0 and is_it(packet, 0)
            return past < 2 or playing

        def is_it(packet: Packet, _: int) -> bool:
            # A frame that shows before the keyframe needs the one before that.
            return packet.position == position and packet.time >= first.time

        return self._show_from(takewhile(is_near, chain([first], packets)), is_it, length)

    def _show_from(self, packets: Iterable[Packet], rule: Rule, length: int) -> Iterator[Sample]:
        end = last = NEVER

        def is_wanted(packet: Packet, until: int) -> bool:
            nonlocal end, last
            if end == NEVER and rule(packet, until):
                end, last = packet.time + length, packet.time
            elif last + _CLOSEST_PLAYED <= packet.time < end:
                last = packet.time
            else:
                return False
            return True

        def up_to_the_end(packets: Iterator[Packet]) -> Iterator[Packet]:
            for packet in packets:
                yield packet
                if packet.time > end + SECOND if length else packet.wanted:
                    yield from islice(packets, 1)  # perhaps its second field
                    return

        return self._show(up_to_the_end(self._marked(packets, is_wanted)))

    def _marked(self, packets: Iterable[Packet], rule: Rule) -> Iterator[Packet]:
        return marked(packets, rule, self.clock, reordered=not self._codec.codec.intra_only)

    def _show(self, packets: Iterable[Packet]) -> Iterator[Sample]:
        self._codec.flush_buffers()
        for frame, position in Decoder(self._codec, self._trust_until).frames(packets):
            yield Sample(frame.pts, self._screen.show(frame), position)


def _taken(tags: dict[str, str]) -> datetime | None:
    """By the camera's own clock where it says; other stamps are in UTC."""
    for name in ("com.apple.quicktime.creationdate", "creation_time", "modification_date", "date"):
        with suppress(KeyError, ValueError):
            if (taken := datetime.fromisoformat(tags[name])).year > 1970:  # or it was never set
                return taken.replace(tzinfo=None)
    return None
