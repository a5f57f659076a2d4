"""Keeps the decoders busy, and passes on what they find in the order of the files."""

import socket
import subprocess
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, LifoQueue, Queue

from msgspec import json, msgpack

from flyrank.core.collection.schema import STILL
from flyrank.core.runtime import children
from flyrank.core.runtime.capacity import cores
from flyrank.indexer import decoder
from flyrank.indexer.decoder import Alive, Brief
from flyrank.indexer.reading import Decoding, Done, Skip, View
from flyrank_protocol.errors import Unavailable

News = View | Done | Skip

_MOMENTS_AHEAD = 16
_QUIET_SECONDS = 0.5
_MESSAGES = msgpack.Decoder(News | Decoding | Alive)


def is_last(news: News) -> bool:
    """Of its file."""
    return not isinstance(news, View) or news.start == STILL


class Decoders:
    """One child for each core, until it is closed."""

    def __init__(self, brief: Brief) -> None:
        self._decoders = [_Decoder(brief) for _ in range(cores())]
        self._idle: LifoQueue[_Decoder] = LifoQueue()
        for each in self._decoders:
            self._idle.put(each)
        self._threads = ThreadPoolExecutor(len(self._decoders))
        self._pending: deque[tuple[Queue[News], Future[None]]] = deque()

    def read(self, paths: Iterable[bytes], ahead: int) -> Generator[News | None]:
        """None, now and then, while it waits. At most `ahead` files wait."""
        for path in paths:
            queue: Queue[News] = Queue(_MOMENTS_AHEAD)
            self._pending.append((queue, self._threads.submit(self._decode, path, queue)))
            if len(self._pending) > ahead:
                yield from self._pass_on()
        while self._pending:
            yield from self._pass_on()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in self._decoders:
            each.close()
        for queue, _ in self._pending:
            with suppress(Empty):
                queue.get_nowait()  # frees a thread that waits for room

    def _decode(self, path: bytes, queue: Queue[News]) -> None:
        chosen = self._idle.get()
        try:
            for news in chosen.decode(path):
                queue.put(news)
                if chosen.closed:
                    break
        finally:
            self._idle.put(chosen)

    def _pass_on(self) -> Iterator[News | None]:
        queue, work = self._pending[0]
        while True:
            try:
                yield (news := queue.get(timeout=_QUIET_SECONDS))
            except Empty:
                if work.done():
                    work.result()
                yield None
                continue
            if is_last(news):
                self._pending.popleft()
                return


class _Decoder:
    """Starts its child when it is first needed, and again after it has died."""

    def __init__(self, brief: Brief) -> None:
        self.closed = False
        self._brief = brief
        self._child: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()

    def decode(self, path: bytes) -> Iterator[News]:
        stuck = f"hung its decoder for {self._brief.decode_seconds:g} s"
        # Twice, because a child may also be killed for want of memory, or by hand.
        for last_try in (False, True):
            child, decoding = self._ready_child(), False
            try:
                self._connection.send_bytes(path)
                while self._connection.poll(self._brief.decode_seconds):
                    news = _MESSAGES.decode(self._connection.recv_bytes())
                    decoding |= isinstance(news, Decoding)
                    if isinstance(news, News):
                        yield news
                        if is_last(news):
                            return
                children.end(child)
                yield Skip(stuck, lasting=True) if decoding else Skip("cannot be read (it stalls)")
                return
            except (EOFError, OSError):
                spinning = child.wait() == decoder.SPINNING
                children.end(child)
            if spinning or last_try:
                yield Skip(stuck if spinning else "crashed its decoder", lasting=decoding)
                return

    def close(self) -> None:
        with self._starting:
            self.closed = True
            if self._child:
                children.end(self._child)

    def _ready_child(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self.closed:
                raise Unavailable("Indexing has stopped.")
            if self._child and self._child.poll() is None:
                return self._child
            ours, theirs = socket.socketpair()
            with theirs:
                arguments = [str(theirs.fileno()), json.encode(self._brief).decode()]
                self._child = children.spawn(decoder.__name__, arguments, None, [theirs.fileno()])
            self._connection = Connection(ours.detach())
        with suppress(EOFError, OSError):  # the first file sent to it then tells
            self._connection.recv_bytes()
        return self._child
