"""Which processor to use."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from flyrank_protocol.errors import BadInput

T = TypeVar("T")

log = logging.getLogger(__name__)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def cpu_has(feature: str) -> bool:
    """Whether the CPU that Numba compiles for has a feature, by its LLVM name."""
    from llvmlite.binding import get_host_cpu_features  # far quicker to import than Numba

    host = (
        "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else get_host_cpu_features().flatten()
    )
    return f"+{feature}" in os.environ.get("NUMBA_CPU_FEATURES", host).split(",")


def choose_device(wanted: str, *, mps: bool = True) -> str:
    """`cpu`, `cuda:N`, or on Apple silicon `mps`, which suits the models and no kernel."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", wanted):
        raise BadInput(f"The device must be auto, cpu, cuda or cuda:N, not {wanted!r}.")
    if wanted == "cpu":
        return wanted
    if wanted == "auto":
        if mps and (sys.platform, platform.machine()) == ("darwin", "arm64"):
            return "mps"
        return "cuda:0" if _count_gpus() else "cpu"
    index = int(wanted.partition(":")[2] or 0)
    if index >= (count := _count_gpus()):
        raise BadInput(f"There is no device {wanted}: torch finds {count} CUDA GPUs here.")
    return f"cuda:{index}"


def on_gpu_if_possible(device: str, build: Callable[[str], T]) -> tuple[T, str]:
    """The GPU may be full or too old, and Triton needs a C compiler. Returns the device too."""
    if device != "cpu":
        try:
            return build(device), device
        except Exception as error:
            log.warning("using the CPU, because %s failed: %s", device, error)
    return build("cpu"), "cpu"


def _count_gpus() -> int:
    # Importing torch takes seconds, so first see whether there is a driver at all.
    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) != 0:
            return 0
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
