"""Decodes the wanted packets of a video, and as few others as they need."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

import av

from flyrank.core.media.video.packets import NEVER, Packet

# In HEVC, a frame that is marked as no reference may still be one for a higher layer.
_MARK_REFERENCES = ("h264", "mpeg1video", "mpeg2video", "mpeg4")
_PROGRESSIVE = (0, 1)  # field orders

Found = tuple[Any, int | None]  # a frame, whose `pts` is its packet's time; that packet's position


class NoFreshStart(Exception):
    """Some encoders refresh the picture bit by bit, and their "keyframes" give nothing alone."""


class Decoder:
    def __init__(self, codec: Any, trust_until: int) -> None:
        self._codec, self._trust_until = codec, trust_until
        # There each field may be a packet of its own, and a frame needs both.
        self._in_fields = codec.name == "h264" and codec.field_order not in _PROGRESSIVE
        self._skips = codec.name in _MARK_REFERENCES and not self._in_fields
        self._due: list[int] = []
        self._positions: dict[int, int | None] = {}
        self._spare: Any = None  # the newest frame that was not asked for
        self._fruitless = True
        self._given = -1

    def frames(self, packets: Iterable[Packet]) -> Iterator[Found]:
        held: list[Packet] = []
        dropped = half_done = False
        for packet in packets:
            if packet.is_key and held and packet.time < self._trust_until:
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

    def _feed(self, packet: Packet) -> Iterator[Found]:
        if packet.wanted:
            heapq.heappush(self._due, packet.time)
            self._positions[packet.time] = packet.position
        if self._skips:
            self._codec.skip_frame = "DEFAULT" if packet.wanted else "NONREF"
        packet.data.pts = packet.time
        yield from self._decode(packet.data)

    def _restart(self) -> Iterator[Found]:
        yield from self._decode(None)
        if self._due and self._fruitless and self._trust_until == NEVER:
            raise NoFreshStart
        if self._due:
            yield from self._give(self._spare)
        self._due, self._positions, self._spare, self._fruitless = [], {}, None, True
        self._codec.flush_buffers()

    def _decode(self, data: Any) -> Iterator[Found]:
        try:
            frames = self._codec.decode(data)
        except av.FFmpegError:
            return
        for frame in (each for each in frames if each.pts is not None):
            while self._due and self._due[0] <= frame.pts:
                # For a frame that is lost to damage, its neighbour stands in.
                lost = heapq.heappop(self._due) < frame.pts
                if lost and self._fruitless and self._trust_until == NEVER:
                    raise NoFreshStart
                yield from self._give(self._spare if lost and self._spare else frame)
                self._spare = None
            if frame.pts > self._given:
                self._spare = frame
            self._fruitless = False

    def _give(self, frame: Any) -> Iterator[Found]:
        if frame and frame.pts > self._given:
            self._given = frame.pts
            yield frame, self._positions.pop(frame.pts, None)
