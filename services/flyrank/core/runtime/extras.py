from collections.abc import Iterator
from contextlib import contextmanager

from flyrank_protocol.errors import BadInput


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around the imports of a library that a plain install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(f'{feature} needs {error.name}: pip install ".[{extra}]"') from error
