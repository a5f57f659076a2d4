"""Durable writes and locks."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NoReturn


def open_private(path: Path, mode: Literal["wb", "ab"]) -> BinaryIO:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def make_durable(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def replace(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def create_once(path: Path, content: bytes) -> None:
    """Of several that try at once, on whatever hosts, the first one's content stays."""
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.draft")
    try:
        replace(draft, content)
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """After a crash at any moment, the file holds all of its old content or all of the new."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        with open_private(draft, "wb") as file:
            yield file
            make_durable(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def lock(path: Path, if_taken: Callable[[], None]) -> BinaryIO:
    """Hold a lock until the file is closed or the process dies. `if_taken` may raise, or waits."""
    file = open_private(path, "ab")
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if_taken()
            fcntl.flock(file, fcntl.LOCK_EX)
    except BaseException:
        file.close()
        raise
    return file


def give_up() -> NoReturn:
    """For a `lock` that is not to be waited for."""
    raise BlockingIOError


def readable(path: bytes) -> str:
    """A path as text, with any bytes that are not UTF-8 spelled out."""
    return path.decode(errors="backslashreplace")


def as_text(path: bytes) -> tuple[str, bytes | None]:
    """A path's readable form, and its bytes too where that form does not give them back."""
    text = readable(path)
    return text, None if text.encode() == path else path
