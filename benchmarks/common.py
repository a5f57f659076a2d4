"""What the benchmarks share. They drive flyrank with the tests' own client."""

import os
import platform
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import pipeline

__all__ = ["Features", "hardware", "pipeline", "race"]


class Features(NamedTuple):
    """A labelled set of the default model's vectors; docs/performance.md gives the format."""

    name: str
    vectors: np.ndarray
    labels: np.ndarray
    train: np.ndarray
    classes: list
    words: list
    text: np.ndarray

    @classmethod
    def read(cls, path):
        with np.load(path) as file:
            vectors, text = (file[name].astype(np.float32) for name in ("vectors", "text"))
            names = file["classes"].tolist(), file["words"].tolist()
            return cls(Path(path).stem, vectors, file["labels"], file["train"] > 0, *names, text)


def hardware():
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    features = [each for each in ("avx2", "avx_vnni", "avx512_vnni", "amx_int8") if each in info]
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores, {features}"


def race(contestants, inputs, rounds=3):
    """Each contestant's seconds for each input. They take turns, so drift falls on all alike."""
    seconds = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            warm_until = time.monotonic() + 0.5  # which also outlasts the rival's spinning threads
            while time.monotonic() < warm_until:
                run(inputs[-1])
            for each in inputs:
                started = time.perf_counter()
                run(each)
                seconds[name].append(time.perf_counter() - started)
    return {name: np.array(times) for name, times in seconds.items()}
