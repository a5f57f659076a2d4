"""The entry point: however a command ends, the user gets one sentence and an exit code."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from typing import NoReturn

from flyrank.core.text import printable
from flyrank_protocol.errors import FlyrankError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the locale cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    # Before NumPy loads. Its idle threads would spin for 0.1 s, on cores that others need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    handler = logging.StreamHandler()
    for name in ("flyrank", "flyrank_protocol"):
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(logging.INFO)
    # Like Ctrl-C, so that every `finally` runs.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    atexit.register(gc.freeze)  # a last search for cycles would take a fifth of a short command
    try:
        try:
            from flyrank.cli.commands import app

            sys.exit(app.run(sys.argv[1:]))
        finally:
            _flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except FlyrankError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        subject = f": {os.fsdecode(error.filename)}" if error.filename else ""
        _fail(f"{error.strerror or error}{subject}.", 1)


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Or the interpreter would try again as it exits, and print its own complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _fail(message: str, code: int) -> NoReturn:
    print(f"flyrank: {printable(message)}", file=sys.stderr)
    sys.exit(code)
