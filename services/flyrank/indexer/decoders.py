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
File = tuple[bytes, int]  # its path and size

_MOMENTS_AHEAD = 16
_QUIET_SECONDS = 0.5
_BYTES_A_RUN = 2**21  # so that large photos and videos spread over the cores
_CRASHED = "crashed its decoder"
_MESSAGES = msgpack.Decoder(list[News | Decoding | Alive])


def is_last(news: News) -> bool:
    """Of its file."""
    return not isinstance(news, View) or news.start == STILL


def in_runs(files: Iterable[File], most_files: int, most_bytes: int) -> Iterator[list[File]]:
    run, size = [], 0
    for file in files:
        run.append(file)
        if len(run) == most_files or (size := size + file[1]) > most_bytes:
            yield run
            run, size = [], 0
    if run:
        yield run


class Decoders:
    """One child for each core, until it is closed."""

    def __init__(self, brief: Brief) -> None:
        self._decoders = [_Decoder(brief) for _ in range(cores())]
        self._idle: LifoQueue[_Decoder] = LifoQueue()
        for each in self._decoders:
            self._idle.put(each)
        self._threads = ThreadPoolExecutor(len(self._decoders))
        self._pending: deque[tuple[Queue[list[News]], int, Future[None]]] = deque()

    def read(self, files: Iterable[File], ahead: int) -> Generator[News | None]:
        """None, now and then, while it waits. About `ahead` files wait, at most."""
        most_runs = 2 * len(self._decoders)
        for run in in_runs(files, max(ahead // most_runs, 1), _BYTES_A_RUN):
            queue: Queue[list[News]] = Queue(max(_MOMENTS_AHEAD // len(run), 1))
            work = self._threads.submit(self._decode, [path for path, _ in run], queue)
            self._pending.append((queue, len(run), work))
            while sum(count for _, count, _ in self._pending) > ahead:
                yield from self._pass_on()
        while self._pending:
            yield from self._pass_on()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in self._decoders:
            each.close()
        for queue, *_ in self._pending:
            with suppress(Empty):
                queue.get_nowait()  # frees a thread that waits for room

    def _decode(self, paths: list[bytes], queue: Queue[list[News]]) -> None:
        chosen = self._idle.get()
        try:
            for news in chosen.decode(paths):
                queue.put(news)
                if chosen.closed:
                    break
        finally:
            self._idle.put(chosen)

    def _pass_on(self) -> Iterator[News | None]:
        queue, files_left, work = self._pending[0]
        while files_left:
            try:
                yield from (news := queue.get(timeout=_QUIET_SECONDS))
                files_left -= sum(map(is_last, news))
            except Empty:
                if work.done():
                    work.result()
                yield None
        self._pending.popleft()


class _Decoder:
    """Starts its child when it is first needed, and again after it has died."""

    def __init__(self, brief: Brief) -> None:
        self.closed = False
        self._brief = brief
        self._child: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()

    def decode(self, paths: list[bytes]) -> Iterator[list[News]]:
        """After a failure it takes the files one by one, so that the right one is blamed."""
        left = deque(paths)
        if len(left) > 1:
            yield from self._try(left)
        for path in left:
            # Twice, because a child may also be killed for want of memory, or by hand.
            failure = yield from self._try(deque([path]))
            if failure and failure.reason == _CRASHED:
                failure = yield from self._try(deque([path]))
            if failure:
                yield [failure]

    def _try(self, left: deque[bytes]) -> Generator[list[News], None, Skip | None]:
        """Takes off the paths that are done, and returns what stopped it."""
        stuck = f"hung its decoder for {self._brief.decode_seconds:g} s"
        child, decoding = self._ready_child(), False
        try:
            self._connection.send_bytes(msgpack.encode([*left]))
            while left and self._connection.poll(self._brief.decode_seconds):
                message = _MESSAGES.decode(self._connection.recv_bytes())
                decoding |= Decoding() in message
                if news := [each for each in message if isinstance(each, News)]:
                    yield news
                    for _ in filter(is_last, news):
                        left.popleft()
        except EOFError, OSError:
            failure = Skip(stuck if child.wait() == decoder.SPINNING else _CRASHED, decoding)
        else:
            if not left:
                return None
            failure = Skip(stuck if decoding else "cannot be read (it stalls)", decoding)
        children.end(child)
        return failure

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
