import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from flyrank_protocol.errors import BadInput


def how_to_install(extra: str) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install 'flyrank[{extra}]'"


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around the imports of a library that a plain install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(f"{feature} needs {error.name}: {how_to_install(extra)}") from error
