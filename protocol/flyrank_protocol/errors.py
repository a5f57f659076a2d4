"""Every error that a user can act on. Its message is one sentence that names the cause."""

from collections.abc import Sequence
from typing import Literal, Self

# Why an example or a provider failed, in few enough words for a metric's label.
Cause = Literal[
    "address", "refused", "network", "timeout", "size", "content", "empty", "crash", "budget"
]


class FlyrankError(Exception):
    """`code` and `status` are what the HTTP API answers with."""

    code = "failed"
    status = 500

    def __init__(self, message: str, *, cause: Cause = "content") -> None:
        super().__init__(message)
        self.cause = cause

    def bare(self) -> Self:
        """Without its frames. Kept, they form a cycle that holds a whole request in memory."""
        self.__traceback__ = self.__cause__ = self.__context__ = None
        return self

    @property
    def exit_code(self) -> int:
        return 2 if self.status < 500 else 1


class BadInput(FlyrankError):
    code, status = "bad_input", 400


class Unauthorized(FlyrankError):
    code, status = "unauthorized", 401


class NotFound(FlyrankError):
    code, status = "not_found", 404


class NoQuery(NotFound):
    """The live query is not open: it was closed, it expired, or the gateway was restarted."""

    code = "no_query"


class NotAllowed(FlyrankError):
    code, status = "method_not_allowed", 405

    def __init__(self, message: str, allowed: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.allowed = allowed


class StaleRevision(FlyrankError):
    code, status = "stale_revision", 409


class Taken(FlyrankError):
    code, status = "taken", 409


class TooLarge(FlyrankError):
    code, status = "too_large", 413


class Unusable(FlyrankError):
    """The request is well formed, but a picture that it needs cannot be had or read."""

    code, status = "unusable", 422


class Busy(FlyrankError):
    code, status = "busy", 429
    retry_after = 1  # seconds


class Unavailable(FlyrankError):
    """Something outside the request is at fault: a worker, the disk, the network."""

    code, status = "unavailable", 503


def from_code(code: str, message: str) -> FlyrankError:
    known: list[type[FlyrankError]] = [*FlyrankError.__subclasses__(), NoQuery]
    kinds = {kind.code: kind for kind in known}
    return kinds.get(code, FlyrankError)(message)
