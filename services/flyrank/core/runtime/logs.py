"""One line an event, as text or JSON, with the query that it is about and never the token."""

import json
import logging
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from flyrank.core.text import printable

_query: ContextVar[str] = ContextVar("query", default="")
_secrets: set[str] = set()


@contextmanager
def about(query: str) -> Iterator[None]:
    """What is logged inside, or in a task that is started there, names this query."""
    before = _query.set(query)
    try:
        yield
    finally:
        _query.reset(before)


def current_query() -> str:
    return _query.get()


def conceal(secret: str) -> None:
    _secrets.add(secret)


def start(process: str, style: str, level: str) -> None:
    """For a process that serves. The libraries' warnings take the same form."""
    handler = _Unblocked()
    handler.setFormatter(_Lines(process, as_json=style == "json"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("flyrank", "flyrank_protocol"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).setLevel(level.upper())


class _Lines(logging.Formatter):
    def __init__(self, process: str, *, as_json: bool) -> None:
        super().__init__()
        self._process, self._as_json = process, as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower(), "process": self._process}
        facts = {"query": query} if (query := _query.get()) else {}
        facts |= getattr(record, "facts", {})
        if record.exc_info:
            facts["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            line = json.dumps(head | {"message": record.getMessage()} | facts)
        else:
            pairs = (f"{name}={value}" for name, value in facts.items())
            line = printable(" ".join([*head.values(), record.getMessage(), *pairs]))
        for secret in _secrets:
            line = line.replace(secret, "[token]")
        return line


class _Unblocked(logging.Handler):
    """A log that nobody reads loses its lines, and does not stop the server."""

    def __init__(self) -> None:
        super().__init__()
        self._room = select.poll()
        self._room.register(sys.stderr, select.POLLOUT)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._room.poll(100 if record.levelno >= logging.WARNING else 0):
                sys.stderr.write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)
