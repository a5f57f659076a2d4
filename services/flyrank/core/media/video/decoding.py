"""Decodes the wanted packets of a video, and as few others as they need."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

import av

from flyrank.core.media.video.packets import Packet

# In HEVC, a frame that is marked as no reference may still be one for a higher layer.
_MARK_REFERENCES = ("h264", "mpeg1video", "mpeg2video", "mpeg4")
_PROGRESSIVE = (0, 1)  # field orders


class Decoder:
    """Each frame's `pts` is its packet's time."""

    def __init__(self, codec: Any) -> None:
        self._codec = codec
        # There each field may be a packet of its own, and a frame needs both.
        self._in_fields = codec.name == "h264" and codec.field_order not in _PROGRESSIVE
        self._skips = codec.name in _MARK_REFERENCES and not self._in_fields
        self._trusts_keyframes = True
        self._due: list[int] = []
        self._spare: Any = None  # the newest frame that was not asked for
        self._fruitless = False
        self._given = -1

    def frames(self, packets: Iterable[Packet]) -> Iterator[Any]:
        held: list[Packet] = []
        dropped = half_done = False
        for packet in packets:
            if packet.is_key and held and self._trusts_keyframes:
                held, dropped = [], True
            held.append(packet)
            if packet.wanted or half_done:
                if dropped and not self._codec.codec.intra_only:
                    yield from self._restart()
                for each in held:
                    yield from self._feed(each)
                held.clear()
                dropped, half_done = False, self._in_fields and bool(packet.wanted)
        yield from self._restart()

    def _feed(self, packet: Packet) -> Iterator[Any]:
        if packet.wanted:
            heapq.heappush(self._due, packet.time)
        if self._skips:
            self._codec.skip_frame = "DEFAULT" if packet.wanted else "NONREF"
        packet.data.pts = packet.time
        yield from self._decode(packet.data)

    def _restart(self) -> Iterator[Any]:
        yield from self._decode(None)
        if self._due:
            yield from self._give(self._spare)
        # Some encoders refresh a picture bit by bit, and their "keyframes" give nothing alone.
        self._trusts_keyframes &= not (self._due and self._fruitless)
        self._due, self._spare, self._fruitless = [], None, True
        self._codec.flush_buffers()

    def _decode(self, data: Any) -> Iterator[Any]:
        try:
            frames = self._codec.decode(data)
        except av.FFmpegError:
            return
        for frame in frames:
            self._fruitless = False
            while frame.pts is not None and self._due and self._due[0] <= frame.pts:
                # For a frame that is lost to damage, its neighbour stands in.
                lost = heapq.heappop(self._due) < frame.pts
                yield from self._give(self._spare if lost and self._spare else frame)
                self._spare = None
            if frame.pts is not None and frame.pts > self._given:
                self._spare = frame

    def _give(self, frame: Any) -> Iterator[Any]:
        if frame and frame.pts > self._given:
            self._given = frame.pts
            yield frame
