import sys

from flyrank.core.text import printable


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)
