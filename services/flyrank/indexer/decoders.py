"""Decodes files in child processes, so that one that crashes or hangs costs only itself."""

import hashlib
import os
import socket
import sys
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import SimpleQueue

from msgspec import Struct, json, msgpack

from flyrank.core.media import pictures
from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime import children
from flyrank_protocol.errors import Unusable

_SECONDS_A_FILE = 60


class Picture(Struct, tag=True):
    key: bytes
    pixels: bytes


class Skip(Struct, tag=True):
    reason: str
    lasting: bool = False  # the content is at fault, so there is no use trying until it changes


def decode_all(
    paths: Iterable[bytes], spec: ModelSpec, workers: int, ahead: int
) -> Generator[Picture | Skip]:
    """In order, with at most `ahead` results waiting. Close it to end the children."""
    decoders = [_Decoder(spec) for _ in range(workers)]
    idle: SimpleQueue[_Decoder] = SimpleQueue()
    for decoder in decoders:
        idle.put(decoder)

    def decode(path: bytes) -> Picture | Skip:
        decoder = idle.get()
        try:
            return decoder.decode(path)
        finally:
            idle.put(decoder)

    threads = ThreadPoolExecutor(workers)
    pending: deque[Future[Picture | Skip]] = deque()
    try:
        for path in paths:
            pending.append(threads.submit(decode, path))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for decoder in decoders:
            decoder.close()


class _Decoder:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._start()

    def decode(self, path: bytes) -> Picture | Skip:
        if self._child.poll() is not None:
            self._start()
        try:
            self._connection.send_bytes(path)
            if self._connection.poll(_SECONDS_A_FILE):
                reply: Picture | Skip = _REPLIES.decode(self._connection.recv_bytes())
                return reply
            reason = f"took over {_SECONDS_A_FILE} s to decode"
        except (EOFError, OSError):
            reason = "crashed the decoder"
        self.close()
        return Skip(reason)

    def close(self) -> None:
        children.end(self._child)

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), json.encode(self._spec).decode()]
            self._child = children.spawn(__name__, arguments, pass_fds=[theirs.fileno()])
        self._connection = Connection(ours.detach())


_REPLIES = msgpack.Decoder(Picture | Skip)


def _read(path: bytes, spec: ModelSpec) -> Picture | Skip:
    try:
        with open(path, "rb") as file:
            pixels = pictures.model_pixels(file, spec)
            file.seek(0)
            return Picture(hashlib.file_digest(file, "sha256").digest(), pixels)
    except OSError as error:
        return Skip(f"cannot be read ({error.strerror})")
    except Unusable as error:
        if path.lower().endswith((b".heic", b".heif")):
            return Skip("HEIC is not supported")
        return Skip(str(error), lasting=not isinstance(error.__cause__, MemoryError))


def _main(descriptor: str, spec_json: str) -> None:
    children.exit_with_parent()
    spec = json.decode(spec_json, type=ModelSpec)
    connection = Connection(int(descriptor))
    try:
        while True:
            connection.send_bytes(msgpack.encode(_read(connection.recv_bytes(), spec)))
    except (EOFError, OSError):
        os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
