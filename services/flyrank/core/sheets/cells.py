"""A column of text to the type that all of its cells have. What is ambiguous is not guessed."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from flyrank.core.sheets import dates
from flyrank_protocol.api import Cell, ColumnType

Decimal = Literal["point", "comma"]

_NO_VALUE = frozenset("|-|--|?|n/a|#n/a|na|nan|null|none|n.d.|undated|unknown".split("|")) | {
    "0000:00:00 00:00:00",  # a camera whose clock was never set
    "0000-00-00",
}
_TRUTH = {"true": True, "false": False, "yes": True, "no": False}
_NOT_TEXT = re.compile(r"[\s']*[=+@\uff1d\uff0b\uff0d\uff20-]|[\t\r']|[\d.][\d\s.,:/eE+%-]*\Z")
# No leading zero or plus: 007 and +4420… are names, and would not survive being numbers.
_NUMBERS = {
    mark: re.compile(
        rf"-?(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group}' \u2019]\d{{3}})+|(?=[{point}]\d))"
        rf"(?:[{point}]\d+)?(?:[eE][-+]\d+)?",
        re.ASCII,
    )
    for mark, point, group in (("point", ".", ","), ("comma", ",", "."))
}


class Column(NamedTuple):
    name: str
    type: ColumnType
    cells: Sequence[Cell | None]


class BadCell(Exception):
    def __init__(self, place: int, fault: str) -> None:
        self.place, self.fault = place, fault


def typed(
    name: str, texts: Sequence[str], order: dates.Order | None, decimal: Decimal | None
) -> Column:
    numerals = [_plain(text) for text in texts]
    readers: list[tuple[ColumnType, Callable[[str], Cell]]] = [
        ("boolean", _truth),
        ("number", partial(_number, decimal=evident_decimal([texts]) or decimal)),
        ("date", partial(dates.parse, order=order)),
    ]
    for column_type, read in readers:
        with suppress(ValueError):
            cells = _read_all(numerals, read)
            if all(cell is None for cell in cells):
                break
            if column_type == "number" and all(map(_is_whole, cells)):
                return Column(name, "integer", [None if c is None else int(c) for c in cells])
            return Column(name, column_type, cells)
    return Column(name, "text", [text or None for text in texts])


def as_type(given: Cell, column_type: ColumnType) -> Cell:
    """A value to compare a column's cells with. Raises ValueError."""
    text = _plain(str(given)).strip()
    if column_type in ("integer", "number"):
        return _number(text, "point") if isinstance(given, str) else given
    if column_type == "text":
        return str(given)
    return _truth(text) if column_type == "boolean" else dates.parse(text)


def folded(text: str) -> str:
    """For comparing, whatever the case or the Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_text_cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run, or turn into a number or date."""
    return f"'{text}" if _NOT_TEXT.match(text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.match(cell[1:]) else cell


def as_dates(texts: Sequence[str], order: dates.Order | None) -> list[Cell | None]:
    """For the column that must hold dates."""
    try:
        return _read_all([*map(_plain, texts)], partial(dates.parse, order=order))
    except _Unfit as unfit:
        raise BadCell(
            unfit.place,
            "is no date with a year of four digits, like 1978, 1978-05 or 3 May 1978: "
            "correct or empty it, or choose another --date-column",
        ) from None


def evident_decimal(columns: Iterable[Sequence[str]]) -> Decimal | None:
    """The mark that some column of numbers can only be read with."""
    for texts in columns:
        values = {_plain(text) for text in set(texts) if text.lower() not in _NO_VALUE}
        point, comma = (all(map(form.fullmatch, values)) for form in _NUMBERS.values())
        if point != comma:
            return "point" if point else "comma"
    return None


def odd_one_out(texts: Sequence[str]) -> int | None:
    """The first cell that is no number, in a column where most are."""
    filled = {text: n for text, n in Counter(texts).items() if text.lower() not in _NO_VALUE}
    forms = _NUMBERS.values()
    odd = [text for text in filled if not any(form.fullmatch(_plain(text)) for form in forms)]
    are_few = 0 < sum(filled[text] for text in odd) < sum(filled.values()) / 2
    return texts.index(odd[0]) if are_few else None


def _plain(text: str) -> str:
    """With ASCII's digits, spaces and minus."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")


def _is_whole(cell: Cell | None) -> bool:
    """12.0 is how pandas writes 12 in a column with gaps."""
    return not isinstance(cell, float) or (cell.is_integer() and abs(cell) < 2**53)


class _Unfit(ValueError):
    def __init__(self, place: int) -> None:
        self.place = place


def _read_all(texts: Sequence[str], read: Callable[[str], Cell]) -> list[Cell | None]:
    """Ambiguity counts only if every cell fits."""
    read_once: dict[str, Cell | None] = {}
    ambiguous = None
    for place, text in enumerate(texts):
        if text not in read_once:
            try:
                read_once[text] = None if text.lower() in _NO_VALUE else read(text)
            except dates.Ambiguous:
                fault = (
                    "may have the day or the month first: say which with --date-order dmy or mdy"
                )
                ambiguous = ambiguous or BadCell(place, fault)
            except _TwoNumbers:
                fault = "may be a decimal or thousands: say which with --decimal point or comma"
                ambiguous = ambiguous or BadCell(place, fault)
            except ValueError:
                raise _Unfit(place) from None
    if ambiguous:
        raise ambiguous
    return [read_once[text] for text in texts]


class _TwoNumbers(ValueError):
    pass


def _truth(text: str) -> bool:
    if (truth := _TRUTH.get(text.lower())) is None:
        raise ValueError(text)
    return truth


def _number(text: str, decimal: Decimal | None) -> int | float:
    if decimal is None:
        if (one := _number(text, "point")) != _number(text, "comma"):
            raise _TwoNumbers(text)
        return one
    if not _NUMBERS[decimal].fullmatch(text):
        raise ValueError(text)
    point = "." if decimal == "point" else ","
    plain = re.sub(rf"[^-+\deE{point}]", "", text).replace(",", ".")
    number = int(plain) if plain.lstrip("-").isdigit() else float(plain)
    if abs(number) >= (2**63 if isinstance(number, int) else math.inf):
        raise ValueError(text)
    return number
