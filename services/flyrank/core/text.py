import re

_CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A file's name may hold control codes, which a terminal would obey."""
    return _CONTROL_CODES.sub(lambda code: repr(code[0])[1:-1], text)
