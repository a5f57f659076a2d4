"""Files that a command writes for the user: whole or not at all, and over nothing unasked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flyrank.core import files
from flyrank_protocol.errors import BadInput, Unavailable


def check_new(output: Path, *, force: bool) -> None:
    if (output.exists() or output.is_symlink()) and not (force and output.is_file()):
        raise BadInput(f"{output} exists: choose another name, or replace a file with --force.")
    if not output.parent.is_dir():
        raise BadInput(f"The folder {output.parent} does not exist.")


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    try:
        with files.replacing(output) as file:
            yield file
    except OSError as error:
        raise Unavailable(f"{output} cannot be written ({error.strerror}).") from error
