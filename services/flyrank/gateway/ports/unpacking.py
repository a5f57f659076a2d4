"""Cuts a stream of MessagePack into messages, within the limits of a body."""

from collections.abc import Iterator
from typing import Any

import msgpack

from flyrank.gateway.room import Claim, Room, check_counts
from flyrank_protocol.errors import BadInput
from flyrank_protocol.limits import MAX_BODY_BYTES, MAX_DIMENSION

CHUNK_BYTES = 2**16
_MOST_FIELDS = 64


class Unpacking:
    """Any fault ends the stream, since nothing marks where the next message starts."""

    def __init__(self, room: Room) -> None:
        self._room, self._claim = room, Claim(room)
        self._values = self._objects = 0
        self._start_afresh()

    @property
    def size(self) -> int:
        """What has come since the last whole message."""
        return self._fed - self._ended

    def feed(self, data: bytes) -> Iterator[tuple[Any, Claim]]:
        """Each message that is now whole, with its claim for the caller to close."""
        self._unpacker.feed(data)
        self._fed += len(data)
        while True:
            try:
                message = self._unpacker.unpack()
            except msgpack.OutOfData:
                self._claim.ask(self.size)
                return
            except msgpack.StackError as error:
                raise BadInput("The message is nested over 1,024 levels deep.") from error
            except ValueError as error:
                cause = str(error) or "an unknown type"
                raise BadInput(f"The message is not valid MessagePack ({cause}).") from error
            size = self._unpacker.tell() - self._ended
            self._claim.ask(size)
            self._ended += size
            self._values = self._objects = 0
            if size > CHUNK_BYTES:  # the unpacker would keep the large buffer
                self._start_afresh(self._unpacker.read_bytes(self.size))
            claim, self._claim = self._claim, Claim(self._room)
            yield message, claim

    def close(self) -> None:
        self._claim.close()
        del self._unpacker  # whose hooks make a cycle

    def _start_afresh(self, rest: bytes = b"") -> None:
        self._unpacker = msgpack.Unpacker(
            read_size=1024,
            max_buffer_size=MAX_BODY_BYTES + 2 * CHUNK_BYTES,
            max_array_len=MAX_DIMENSION,
            max_map_len=_MOST_FIELDS,
            list_hook=self._count,
            object_hook=self._count,
        )
        self._unpacker.feed(rest)
        self._fed, self._ended = len(rest), 0

    def _count(self, container: Any) -> Any:
        self._values += len(container)
        self._objects += 1
        check_counts(self._values, self._objects)
        return container
