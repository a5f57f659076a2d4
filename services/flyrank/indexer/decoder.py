"""A child process that reads files, so that one that crashes or hangs it costs only itself."""

import os
import sqlite3
import sys
import threading
import time
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection

from msgspec import Struct, json, msgpack

from flyrank.core.models.spec import ModelSpec
from flyrank.core.runtime import children
from flyrank.core.runtime.settings import Settings
from flyrank.indexer.reading import Reader, View

SPINNING = 71  # its exit code when a file took too much of the CPU
_LOOK_SECONDS = 0.25


class Brief(Struct):
    spec: ModelSpec
    sample_seconds: float
    decode_seconds: float
    known: str  # SQLite's address of the catalogue, or of an extract of it

    @classmethod
    def of(cls, spec: ModelSpec, settings: Settings, known: str) -> Brief:
        return cls(spec, settings.sample_seconds, settings.decode_seconds, known)


class Alive(Struct, tag=True):
    pass


def _main(descriptor: str, brief_json: str) -> None:
    children.exit_with_parent()
    brief = json.decode(brief_json, type=Brief)
    reader = Reader(sqlite3.connect(brief.known, uri=True), brief.spec, brief.sample_seconds)
    connection, sending = Connection(int(descriptor)), threading.Lock()
    working = threading.Event()

    def send(*news: Struct) -> None:
        with sending:
            connection.send_bytes(msgpack.encode(news))

    def read(paths: list[bytes]) -> None:
        """Several files' news goes at once, since each message costs the one parent its time."""
        held: list[Struct] = []
        for news in chain.from_iterable(map(reader.read, paths)):
            held.append(news)
            if len(paths) == 1 or sum(isinstance(each, View) for each in held) == len(paths):
                send(*held)
                held.clear()
        if held:
            send(*held)

    def place() -> tuple[object, int] | None:
        with suppress(OSError, ValueError):  # closed just now
            if file := reader.file:
                return file, os.lseek(file.fileno(), 0, os.SEEK_CUR)
        return None

    def watch() -> None:
        """A busy machine or a slow disk is no hang. Much work at one place in the file is."""
        last_place, since, before = None, 0.0, 0.0
        while working.wait():
            time.sleep(_LOOK_SECONDS)
            worked = time.process_time() - time.thread_time()
            if moved := (now := place()) != last_place:
                last_place, since = now, worked
            if worked - since > brief.decode_seconds:
                os._exit(SPINNING)
            if moved or worked - before > 1e-4:
                with suppress(OSError):
                    send(Alive())
            before = worked

    threading.Thread(target=watch, daemon=True).start()
    with suppress(EOFError, OSError):
        send(Alive())
        while paths := msgpack.decode(connection.recv_bytes()):
            working.set()
            read(paths)
            working.clear()
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
