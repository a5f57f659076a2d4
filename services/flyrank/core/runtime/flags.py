"""What a parameter's `Annotated` type may say of its place on the command line."""

from typing import NamedTuple


class Option(NamedTuple):
    flags: str = ""  # by default, the parameter's own name
    help: str = ""
    metavar: str | None = None
    min: float | None = None
    max: float | None = None
    variable: str | None = None  # of the environment, which stands in for the flag
    hidden: bool = False


class Argument(NamedTuple):
    metavar: str
    help: str = ""
