"""Keeps a collection's databases to one machine at a time.

SQLite's write-ahead log is indexed in memory that its processes share. Machines share none, so on
a network file system two of them would corrupt it.
"""

import errno
import fcntl
import socket
import sqlite3
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from flyrank.core import files
from flyrank_protocol.errors import Unavailable

FOLDER = "hosts"
# What cannot be written cannot be corrupted either.
_UNWRITABLE = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENOENT, errno.ENOTDIR


class _Connection(sqlite3.Connection):
    claim: BinaryIO | None = None

    def close(self) -> None:
        super().close()
        self.__del__()

    def __del__(self) -> None:
        if self.claim:
            self.claim.close()


def connect(collection: Path, address: str | Path, **options: Any) -> sqlite3.Connection:
    """No other machine can connect to a database of the collection until this is closed."""
    claim = None
    try:
        claim = _claim(collection / FOLDER)
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            cause = f"cannot be locked ({error.strerror}), which its databases need"
            raise Unavailable(f"The collection in {collection} {cause}.") from error
    database = sqlite3.connect(address, factory=_Connection, **options)
    database.claim = claim
    return database


def _claim(folder: Path) -> BinaryIO:
    folder.mkdir(exist_ok=True)
    with files.lock(folder / "turn", lambda: None):
        for other in folder.glob("*.host"):
            if other.stem != _this_kernel():
                try:
                    files.lock(other, files.give_up).close()
                except BlockingIOError:
                    raise Unavailable(
                        f"The collection in {folder.parent} is in use on another machine "
                        f"({other.read_text()}), and its databases allow one: run this there."
                    ) from None
                other.unlink()
        own = (folder / f"{_this_kernel()}.host").open("a+b", buffering=0)
        fcntl.flock(own, fcntl.LOCK_SH)
        with suppress(OSError):
            own.write(b"" if own.tell() else socket.gethostname().encode())
        return own


@cache
def _this_kernel() -> str:
    """Containers on one machine have names of their own, but do share its memory."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text().strip() if boot.exists() else socket.gethostname()
