"""Child processes that cannot outlive their parent, even one that is killed outright."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

_LIFELINE = "_FLYRANK_LIFELINE"


def spawn(
    module: str,
    arguments: Sequence[str],
    environment: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Run a module whose standard input stays open for as long as this process lives."""
    return subprocess.Popen(
        # -P: a stray numpy.py in the user's working folder must not be imported.
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,  # the parent's is for results, and libraries print notices
        env={**os.environ, **(environment or {}), _LIFELINE: "1"},
        pass_fds=pass_fds,
        process_group=0,  # Ctrl-C reaches only the parent, which stops its children in order
    )


def end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.wait()
    if child.stdin:
        child.stdin.close()


def exit_with_parent(clean_up: Callable[[], None] = lambda: None) -> bool:
    """Call first in a process that `spawn` may have started. Returns whether it did."""

    def watch() -> None:
        os.read(0, 1)
        try:
            clean_up()
        finally:
            os._exit(0)

    if spawned := bool(os.environ.pop(_LIFELINE, None)):
        threading.Thread(target=watch, daemon=True).start()
    return spawned
