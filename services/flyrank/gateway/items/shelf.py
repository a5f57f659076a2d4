"""Cached files, up to a size. Those that were not used for longest go first."""

import os
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

_BLOCK = 4096  # a file takes whole ones


class Shelf:
    """They lie two levels down. A fault of the disk, a full one included, only costs the cache."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._total = 0
        self._changing = threading.Lock()

    def get(self, path: Path) -> bytes:
        """It is empty if it is missing, and may be cut short."""
        content = b""
        with suppress(OSError):
            if self._most_bytes and (content := path.read_bytes()):
                with self._changing:
                    self._note(path, len(content))
                    _stamp(path)
        return content

    def put(self, path: Path, content: bytes) -> None:
        with suppress(OSError), self._changing:
            self._note(path, len(content))
            if path in self._sizes:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                _stamp(path)

    @cached_property
    def _sizes(self) -> OrderedDict[Path, int]:
        found = []
        for path in self._folder.glob("*/*"):
            with suppress(FileNotFoundError):  # forgotten just now
                status = path.stat()
                found.append((status.st_mtime_ns, path, _on_disk(status.st_size)))
        self._total = sum(size for _, _, size in found)
        return OrderedDict((path, size) for _, path, size in sorted(found))

    def _note(self, path: Path, size: int) -> None:
        """Make it the newest, and make room for it."""
        before = self._sizes.pop(path, 0)
        self._sizes[path] = _on_disk(size)
        self._total += _on_disk(size) - before
        while self._total > self._most_bytes:
            oldest, freed = self._sizes.popitem(last=False)
            self._total -= freed
            oldest.unlink(missing_ok=True)


def _stamp(path: Path) -> None:
    """Keeps the order across restarts."""
    os.utime(path, ns=(time.time_ns(),) * 2)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
