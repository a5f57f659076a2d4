"""Child processes that cannot outlive their parent, even one that is killed outright."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

from flyrank_protocol.errors import FlyrankError, Unavailable, Unusable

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


def call(module: str, arguments: Sequence[str]) -> None:
    """Run a module that calls `answer`, to its end. A failure that it explains is Unusable."""
    reading, writing = os.pipe()
    with open(reading, "rb") as said:
        with open(writing, "wb"):
            child = spawn(module, [str(writing), *arguments], pass_fds=[writing])
        try:
            cause = said.read().decode(errors="replace")
            if code := child.wait():
                raise (
                    Unusable(cause) if cause else Unavailable(f"its process ended with code {code}")
                )
        finally:
            end(child)


def answer(work: Callable[..., None], *explained: type[Exception]) -> None:
    """The other end of `call`. Any other kind of exception is a bug."""
    exit_with_parent()
    os.set_inheritable(pipe := int(sys.argv[1]), False)
    explained += FlyrankError, OSError
    try:
        work(*sys.argv[2:])
    except explained as error:
        os.write(pipe, " ".join(str(error).split()).encode(errors="replace"))
        sys.exit(1)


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
