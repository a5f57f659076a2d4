"""A video's packets on one steady clock, and which of them to show, all without decoding."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import av

SECOND = 1_000_000
NEVER = 2**60

_REORDER_DEPTH = 16  # the most that H.264 and HEVC allow
_MOST_ERRORS = 100  # in a row
_LONGEST_GAP = 10 * SECOND
_FEWEST_OF_INTERVAL = 0.75  # keyframes are cheap to decode, but each sample costs an embedding


@dataclass(slots=True)
class Packet:
    data: Any
    time: int
    is_key: bool
    position: int | None = None  # in the file, if that tells it from the others
    wanted: bool | None = None  # None until that is decided


Rule = Callable[[Packet, int], bool]  # given frames in the order of showing, and when each ends


class Clock:
    """Gives each packet its time since the start of the file, as a player counts it."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.frame = round(SECOND / (stream.guessed_rate or 25))
        self.end = 0
        self._container, self._stream = container, stream
        self._origin = container.start_time or 0
        self._may_jump = container.format.name in ("mpegts", "mpeg")
        self._latest = (container.duration or NEVER) + _LONGEST_GAP

    def packets(self) -> Iterator[Packet]:
        """From where the file stands, in the order of decoding."""
        times, over = (self._stream.time_base * SECOND).as_integer_ratio()
        shift, begun, position = -self._origin, False, None
        due: deque[int] = deque(maxlen=2)  # by the last two, so that one wild stamp shifts nothing
        for data in self._demux():
            stamps = [each * times // over for each in (data.dts, data.pts) if each is not None]
            if not stamps or not (self._may_jump or abs(stamps[-1] + shift) < self._latest):
                stamps = [(due[-1] if due else 0) - shift]
            if self._may_jump and due and self._jumps(stamps[0] + shift, min(due)):
                shift = due[-1] - stamps[0]
            lasts = (data.duration or 0) * times // over or self.frame
            due.append(stamps[0] + shift + lasts)
            time = stamps[-1] + shift
            # A recording may be cut in mid-flow, or trimmed by an edit list.
            begun |= data.is_keyframe or time > _LONGEST_GAP
            hidden = not begun or data.is_discard or time < 0
            if not hidden:
                self.end = max(self.end, time + lasts)
            own_position, position = data.pos if data.pos != position else None, data.pos
            yield Packet(data, time, data.is_keyframe, own_position, False if hidden else None)

    def _jumps(self, time: int, due: int) -> bool:
        """As recordings do that are joined end to end. A dropout stays within the file's length."""
        return time < due - SECOND or time > max(due + _LONGEST_GAP, self._latest)

    def seek(self, time: int) -> None:
        self._container.seek(self._origin + time)

    def _demux(self) -> Iterator[Any]:
        """Carries on past damage."""
        errors = 0
        while errors < _MOST_ERRORS:
            try:
                for data in self._container.demux(self._stream):
                    if data.size:
                        errors = 0
                        yield data
                return
            except av.FFmpegError:
                errors += 1


def marked(
    packets: Iterable[Packet], rule: Rule, clock: Clock, reordered: bool
) -> Iterator[Packet]:
    """The same packets in the same order, each wanted or not. All before a keyframe can go."""
    depth = _REORDER_DEPTH if reordered else 1
    waiting: deque[Packet] = deque()
    undecided: list[tuple[int, int, Packet]] = []

    def decide_earliest() -> None:
        packet = heapq.heappop(undecided)[2]
        packet.wanted = rule(packet, undecided[0][0] if undecided else clock.end)

    def decided() -> Iterator[Packet]:
        while waiting and waiting[0].wanted is not None:
            packet = waiting.popleft()
            # Frames that follow a keyframe, but show before it, build on those before it too.
            if packet.is_key and any(each.wanted and each.time < packet.time for each in waiting):
                packet.is_key = False
            yield packet

    for number, packet in enumerate(packets):
        waiting.append(packet)
        if packet.wanted is None:
            heapq.heappush(undecided, (packet.time, number, packet))
        if len(undecided) > depth:
            decide_earliest()
        if len(waiting) > 4 * _REORDER_DEPTH and waiting[0].wanted is None:
            waiting[0].wanted = False  # its stamp is wild, and must not hold up the rest
        yield from decided()
    while undecided:
        decide_earliest()
    yield from decided()


class Every:
    """Few frames, but one in every stretch of `interval`. Keyframes, where they come so often."""

    def __init__(self, interval: int, frame: int) -> None:
        self._interval = interval
        self._reach = interval + frame // 2  # so that 30 frames at 29.97 a second count as one
        self._last: int | None = None
        self._last_key: int | None = None

    def __call__(self, packet: Packet, until: int) -> bool:
        if self._last is None:
            take = True
        else:
            deadline = self._last + self._reach
            take = packet.time > self._last and until > deadline
            if packet.is_key and self._last_key is not None and packet.time > self._last:
                spacing = max(packet.time - self._last_key, 1)
                pace = max(packet.time - self._last, self._reach // spacing * spacing)
                last_chance = packet.time + spacing > deadline
                take |= last_chance and pace >= _FEWEST_OF_INTERVAL * self._interval
        if packet.is_key:
            self._last_key = packet.time
        if take:
            self._last = packet.time
        return take
