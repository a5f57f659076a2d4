"""Every error that a user can act on. Its message is one sentence that names the cause."""


class FlyrankError(Exception):
    """`code` and `status` are what the HTTP API answers with."""

    code = "failed"
    status = 500

    @property
    def exit_code(self) -> int:
        return 2 if self.status < 500 else 1


class BadInput(FlyrankError):
    code, status = "bad_input", 400


class Unauthorized(FlyrankError):
    code, status = "unauthorized", 401


class NotFound(FlyrankError):
    code, status = "not_found", 404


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


class Unavailable(FlyrankError):
    """Something outside the request is at fault: a worker, the disk, the network."""

    code, status = "unavailable", 503


def from_code(code: str, message: str) -> FlyrankError:
    kinds = {kind.code: kind for kind in FlyrankError.__subclasses__()}
    return kinds.get(code, FlyrankError)(message)
