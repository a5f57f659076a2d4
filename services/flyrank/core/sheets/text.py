import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flyrank_protocol.errors import BadInput


class Upload(NamedTuple):
    """Stands in for a file's path."""

    content: bytes

    def open(self, encoding: str, newline: str | None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), encoding, newline=newline)

    def __str__(self) -> str:
        return "the file"


def read_lines(path: Path | Upload, encoding: str, newline: str | None = None) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline=newline) as file:
            for number, line in enumerate(file):
                if "\0" in line:
                    raise UnicodeError
                yield line if number else line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise BadInput(
            f"{path} is not {encoding.upper()} text: save it as UTF-8, or name its --encoding "
            "(Excel's plain CSV is often cp1252, and its Unicode text is utf-16)."
        ) from error
    except LookupError as error:
        raise BadInput(f"There is no text encoding {encoding!r}.") from error
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror}).") from error
