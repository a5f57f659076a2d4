"""How much of the machine is ours: by `--threads`, by affinity, and by control groups."""

import math
import mmap
import os
import resource
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flyrank_protocol.limits import MAX_CONNECTIONS
from flyrank_protocol.roles import role_of

_OURS = "_FLYRANK_CORES"  # children inherit it
_ALIKE = "_FLYRANK_ALIKE"  # how many processes like this one share the memory
# Each of these libraries would size its pool by the whole machine.
_POOLS = (
    *(f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")),
    "VIPS_CONCURRENCY",
)


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(allowed, int(os.environ.get(_OURS, allowed)))


def keep_within(threads: int | None, collection: Path) -> None:
    """Call before any library has started its threads."""
    if threads and threads < cores() and sys.platform == "linux":
        # Pools of that size would not do, since several processes work at once. All of one
        # collection choose alike, and two servers seldom share the same few cores of many.
        allowed = sorted(os.sched_getaffinity(0))
        first = zlib.crc32(bytes(collection)) % (len(allowed) - threads + 1)
        os.sched_setaffinity(0, allowed[first : first + threads])
    count = math.ceil(min(cores(), threads or math.inf, cpu_quota()))
    if count < (os.cpu_count() or 1):
        os.environ.update(held_to(count))


def held_to(count: int) -> dict[str, str]:
    """The environment of a process that is to use no more cores than that."""
    given = {name: os.environ.get(name, "") for name in (_OURS, *_POOLS)}
    return {
        name: str(min(int(own), count) if own.isdecimal() else count) for name, own in given.items()
    }


def divided(name: str, alike: int) -> dict[str, str]:
    """The same for one of several on this machine. Shards all work at the same moment."""
    if alike == 1 or role_of(name) == "fetcher":
        return {}
    return held_to(max(cores() // alike, 1)) | {_ALIKE: str(alike)}


def allow_open_files() -> None:
    """The usual 1,024 would run out long before the limit of connections."""
    now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * MAX_CONNECTIONS
    if most != resource.RLIM_INFINITY:
        wanted = min(wanted, most)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(now, wanted), most))


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores. Threads beyond it would only spend it sooner, and then all be stopped."""
    least = math.inf
    for group in _groups(root, "cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [word for name in names for word in _read(group / name).split()]:
            case [quota, period] if quota.isdecimal():
                least = min(least, int(quota) / int(period))
    return least


def spare_bytes(root: Path = Path("/")) -> int:
    """What could hold cached files, those that are cached now included."""
    if available := _read(root / "proc/meminfo").partition("MemAvailable:")[2].split():
        spare = int(available[0]) * 1024
    else:
        spare = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
    for group in _groups(root, "memory"):
        words = _read(group / "memory.stat").split()
        used = dict(zip(words[::2], words[1::2], strict=False))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := _read(group / name).strip()).isdecimal():
                spare = min(spare, int(limit) - int(used.get("anon") or used.get("total_rss", "0")))
    return max(spare, 0) // int(os.environ.get(_ALIKE, "1"))


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's and all above it, in either version. A container sees its own at the top."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
