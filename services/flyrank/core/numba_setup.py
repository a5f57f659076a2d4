"""How Numba starts and how its threads wait. Import it before any kernel is loaded."""

import multiprocessing
import os
import sys
from importlib import import_module

from numba import get_num_threads
from numba.core import config

# A query moves from process to process, so threads that spin on when done would slow the next one.
# Under a millisecond of spinning still keeps each on a core of its own between a model's layers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("GOMP_SPINCOUNT", "30000")
# Left to itself, Numba borrows OpenVINO's copy of TBB, and the pair deadlock at exit.
config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
# A cached kernel that was built on a cached parallel one forgets to start the threads, and crashes.
# Under the default start method, Numba's lock for this would cost a process that warns at our exit.
_method = multiprocessing.get_start_method(allow_none=True)
multiprocessing.set_start_method("spawn", force=True)
get_num_threads()
multiprocessing.set_start_method(_method, force=True)
# This part of Numba would import SciPy's BLAS, which no kernel uses: 0.2 s in each process.
if sys.modules.setdefault("scipy.linalg", None) is None:  # type: ignore[arg-type]
    import_module("numba.np.arraymath")
    del sys.modules["scipy.linalg"]
