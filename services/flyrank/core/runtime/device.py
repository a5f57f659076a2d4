"""Which processor to use."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Callable

from flyrank.core.runtime.settings import Settings
from flyrank_protocol.errors import BadInput

_GPU_SHARES = {"featurizer": 0.3, "indexer": 0.35, "ranker": 0.2, "trainer": 0.15}
_CONTEXT_GIGABYTES = 0.6  # what CUDA itself takes in each process, and torch does not count

log = logging.getLogger(__name__)


def cpu_has(feature: str) -> bool:
    """Whether the CPU that Numba compiles for has a feature, by its LLVM name."""
    from llvmlite.binding import get_host_cpu_features  # far quicker to import than Numba

    host = (
        "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else get_host_cpu_features().flatten()
    )
    return f"+{feature}" in os.environ.get("NUMBA_CPU_FEATURES", host).split(",")


def check_device(wanted: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4}(,[0-9]{1,4})*)?", wanted):
        raise BadInput(f"The device must be auto, cpu, cuda, cuda:N or cuda:N,M, not {wanted!r}.")


def take_device(settings: Settings, process: str | None) -> str:
    """Chooses it, and holds this process to its share of `--gpu-memory`: with None, all of it."""
    role, _, number = (process or "").partition("-")
    turn = int(number or 1) - 1
    device = choose_device(settings.device, turn, mps=role not in ("trainer", "ranker"))
    if settings.gpu_memory is None or not device.startswith("cuda"):
        return device
    share = settings.gpu_memory * (_GPU_SHARES[role] / settings.count_of(role) if role else 1)
    if share <= _CONTEXT_GIGABYTES:
        log.warning("using the CPU, because its share of --gpu-memory is only %.2f GB", share)
        return "cpu"
    import torch

    total = torch.cuda.get_device_properties(device).total_memory
    fraction = min((share - _CONTEXT_GIGABYTES) * 1e9 / total, 1.0)
    torch.cuda.set_per_process_memory_fraction(fraction, device)
    return device


def choose_device(wanted: str, turn: int = 0, *, mps: bool = True) -> str:
    """`cpu`, `cuda:N`, or on Apple silicon `mps`, which suits the models and no kernel."""
    check_device(wanted)
    if wanted == "cpu":
        return wanted
    if wanted == "auto" and mps and (sys.platform, platform.machine()) == ("darwin", "arm64"):
        return "mps"
    if not (count := _count_gpus()) and wanted == "auto":
        return "cpu"
    if max(gpu_in_turn(wanted, each, count) for each in range(len(wanted))) >= count:
        raise BadInput(f"There is no device {wanted}: torch finds {count} CUDA GPUs here.")
    return f"cuda:{gpu_in_turn(wanted, turn, count)}"


def gpu_in_turn(wanted: str, turn: int, count: int) -> int:
    """Processes of one kind take those that are listed one after another, or else all there are."""
    listed = [*map(int, re.findall("[0-9]+", wanted))] or range(max(count, 1))
    return listed[turn % len(listed)]


class OnGpuIfPossible[T]:
    """Something built for a device, and built again for the CPU as soon as a GPU fails it.

    A GPU may be too small or too old, or fill up later, and Triton needs a C compiler.
    """

    def __init__(self, device: str, build: Callable[[str], T]) -> None:
        self.device, self._build = device, build
        try:
            self.current = build(device)
        except Exception as error:
            self._give_up(error)

    def use[R](self, work: Callable[[T], R]) -> R:
        try:
            return work(self.current)
        except Exception as error:
            self._give_up(error)
        return work(self.current)

    def _give_up(self, error: Exception) -> None:
        if self.device == "cpu":
            raise error
        log.warning("using the CPU, because %s failed: %s", self.device, error)
        self.device, self.current = "cpu", self._build("cpu")


def has_gpu_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _count_gpus() -> int:
    if not has_gpu_driver():  # importing torch takes seconds
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
