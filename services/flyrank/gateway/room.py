"""The memory that clients can make the gateway hold: bodies, and the examples of open queries."""

from flyrank_protocol.errors import Busy, TooLarge
from flyrank_protocol.limits import MAX_BODY_BYTES, MAX_HELD_BYTES, MAX_OBJECTS, MAX_VALUES

_ALWAYS_TAKEN = 4096  # so that clicks go on, and queries can be closed


class Room:
    def __init__(self) -> None:
        self.held = 0

    @property
    def is_tight(self) -> bool:
        return self.held + MAX_BODY_BYTES > MAX_HELD_BYTES

    def check(self, more: int = 0) -> None:
        if self.held + more > MAX_HELD_BYTES:
            raise Busy(
                f"Requests and open queries hold {MAX_HELD_BYTES // 2**30} GB, "
                "which is the limit: close some queries."
            )


class Claim:
    """One body's part of the room, or one query's."""

    def __init__(self, room: Room) -> None:
        self._room, self._size = room, 0

    def ask(self, size: int) -> None:
        """For a body that has at least this size."""
        if size > MAX_BODY_BYTES:
            raise TooLarge(f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MB.")
        if size > self._size:
            if size > _ALWAYS_TAKEN:
                self._room.check(size - self._size)
            self.hold(size)

    def hold(self, size: int) -> None:
        self._room.held += size - self._size
        self._size = size

    def close(self) -> None:
        self.hold(0)


def check_counts(values: int, objects: int = 0) -> None:
    if values > MAX_VALUES or objects > MAX_OBJECTS:
        raise TooLarge(
            f"The body is over the limit of {MAX_VALUES:,} values or {MAX_OBJECTS:,} objects."
        )
