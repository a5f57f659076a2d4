"""What the benchmarks share. Import it first: libraries read their settings as they load."""

import argparse
import os
import platform
import re
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Or NumPy's threads spin on after each product, and slow a rival script's own next step.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "16"
if "--avx2" in sys.argv:
    os.environ |= {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt",
        "FAISS_SIMD_LEVEL": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }

import numpy as np

del os.environ["OPENBLAS_THREAD_TIMEOUT"]  # flyrank's processes get no such help
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from flyrank.core.runtime.settings import DEFAULT_MODEL
from support import pipeline

__all__ = ["pipeline"]

K = 100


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
            seconds[name].extend(seconds_of(run, each) for each in inputs)
    return {name: np.array(times) for name, times in seconds.items()}


def parser(description, *, features=False, photos=False):
    made = argparse.ArgumentParser(description=description)
    if features:
        made.add_argument("--features", nargs="+", type=Features.read, required=True)
    if photos:
        made.add_argument("--photos", type=Path, required=True, help="a folder of JPEGs")
    made.add_argument("--keep", type=Path, help="a folder for collections, to use them again")
    made.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    return made


@contextmanager
def scratch(arguments):
    print(hardware(), "held to AVX2" * arguments.avx2, flush=True)
    with tempfile.TemporaryDirectory() as name:
        arguments.keep = arguments.keep or Path(name)
        arguments.keep.mkdir(exist_ok=True)
        yield Path(name)


def reference_model():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained(DEFAULT_MODEL).requires_grad_(False)


def milliseconds(seconds):
    return "p50 {:.2f} ms, p99 {:.2f} ms".format(*1000 * np.quantile(seconds, [0.5, 0.99]))


def numpy_top(matrix, weights):
    scores = matrix @ weights
    best = np.argpartition(scores, -K)[-K:]
    return best[np.argsort(-scores[best])]


def seconds_of(work, *arguments, **named):
    started = time.perf_counter()
    work(*arguments, **named)
    return time.perf_counter() - started
