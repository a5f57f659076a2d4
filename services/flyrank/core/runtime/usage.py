"""What this process takes of the machine."""

import mmap
import os
import resource
import sys
import time
from pathlib import Path

from flyrank_protocol.messages import Usage


def measure() -> Usage:
    if sys.platform == "linux":
        _, resident, mapped, *_ = map(int, Path("/proc/self/statm").read_text().split())
        memory = (resident - mapped) * mmap.PAGESIZE
    else:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Usage(memory, _gpu_memory(), len(os.listdir("/dev/fd")), time.process_time())


def _gpu_memory() -> int:
    cuda = sys.modules.get("torch.cuda")  # another thread may be half way through importing it
    if not (cuda and hasattr(cuda, "memory_reserved") and cuda.is_initialized()):
        return 0
    return sum(map(cuda.memory_reserved, range(cuda.device_count())))
