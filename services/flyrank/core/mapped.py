"""Read-only arrays on files. Their pages cost no memory of our own, and processes share them."""

import ctypes
import math
import mmap
import os
import threading
import time
import weakref
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flyrank.core.runtime.capacity import spare_bytes

_HEADROOM = 2**26
_PASS_SECONDS = 30
_SLICE = 2**26
_SURELY_FITS = 2**29

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Map:
    """Longer than its file, which Python's own mmap refuses.

    So a file that grows keeps its map, and queries need not fault its pages in all over again.
    """

    def __init__(self, descriptor: int, length: int) -> None:
        address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, address, length).atexit = False
        self.length = length
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (length,),
            "typestr": "|u1",
        }


_maps: weakref.WeakValueDictionary[tuple[int, int], _Map] = weakref.WeakValueDictionary()


def map_file(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """The start of a file. Raises ValueError if the file is too short."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size:
        return np.frombuffer(b"", dtype).reshape(shape)
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < size:
            raise ValueError(f"{path} is too short")
        found = _maps.get((status.st_dev, status.st_ino))
        if found is None or found.length < size:
            found = _Map(file.fileno(), size + size // 2 + _HEADROOM)
            _maps[status.st_dev, status.st_ino] = found
    return np.asarray(found)[:size].view(dtype).reshape(shape)


def fits_in_memory(size: int) -> bool:
    """Beside all else that the machine should cache."""
    return size < _room(int(time.monotonic() / _PASS_SECONDS))


@lru_cache(1)
def _room(_period: int) -> int:
    """Asking takes as long as a search."""
    return max(spare_bytes() // 2, _SURELY_FITS)


def take(array: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
    """`array[rows]`, without the read-ahead that a page fault for each would set off."""
    if len(rows) and not fits_in_memory(array.nbytes):
        for start in (array.ctypes.data + array.strides[0] * rows).tolist():
            spare = start % mmap.PAGESIZE
            _libc.madvise(start - spare, spare + array.strides[0], mmap.MADV_WILLNEED)
    return np.asarray(array[rows])


class Resident:
    """Reads mapped arrays in, and again now and then, so that no query waits for the disk.

    The most urgent array comes first. Those that would crowd the machine's memory are left out.
    """

    def __init__(self, arrays: list[NDArray[Any]]) -> None:
        self.arrays = arrays
        self._read = threading.Event()
        threading.Thread(target=self._keep, daemon=True).start()

    def wait(self, seconds: float) -> None:
        self._read.wait(seconds)

    def _keep(self) -> None:
        while True:
            self._touch()
            self._read.set()
            time.sleep(_PASS_SECONDS)

    def _touch(self) -> None:
        room = spare_bytes() // 2
        for array in self.arrays:
            if (room := room - array.nbytes) < 0:
                return
            content = array.reshape(-1).view(np.uint8)
            for start in range(0, len(content), _SLICE):
                content[start : start + _SLICE : mmap.PAGESIZE].max()
