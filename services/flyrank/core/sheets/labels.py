"""Ticks and crosses from a sheet."""

import re

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.sheets import paths
from flyrank.core.sheets.cells import from_text_cell
from flyrank.core.sheets.sheet import Hints, Row, Sheet
from flyrank.core.sheets.text import Upload
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput
from flyrank_protocol.times import from_clock

_ID_NAMES = "item", "id"
_LABEL_NAMES = "label", "relevant", "positive", "tick", "answer"
_MEANINGS: dict[str, bool | None] = {
    **dict.fromkeys("1 +1 yes y true tick positive pos ✓ ✔".split(), True),
    **dict.fromkeys("0 -1 no n false cross negative neg ✗ ✘".split(), False),
    **dict.fromkeys(["", "-", "?", "nan", "n/a", "na", "null", "none"]),
}


def read_labels(catalogue: Catalogue, content: bytes, encoding: str) -> api.SheetLabels:
    try:
        sheet = Sheet(Upload(content), Hints(date_column="", encoding=encoding), _ID_NAMES)
    except BadInput as error:
        cause = str(error)
        raise BadInput(cause[0].upper() + cause[1:]) from error
    if (column := sheet.column(*_LABEL_NAMES)) is None:
        raise BadInput("The file has no column called label, with yes or no, or 1 or 0.")
    signs = [(row, _meaning(row, column)) for row in sheet.rows]
    labelled = [(row, sign) for row, sign in signs if sign is not None]
    names = [from_text_cell(row.texts[sheet.path_column]) for row, _ in labelled]
    by_id = sheet.path_column == sheet.column(*_ID_NAMES)
    matches = {} if by_id else paths.match(catalogue, names, None, b"/")
    start = sheet.column("start", "in")
    found: dict[int, tuple[bool, int]] = {}
    left_out = []
    for (row, sign), name in zip(labelled, names, strict=True):
        if by_id:
            item = _by_id(catalogue, name)
        else:
            item = _by_path(catalogue, name, matches.get(name, ()), _start(row, start))
        if isinstance(item, str):
            left_out.append(api.LeftOut(row.line, f"{name!r} {item}"))
        elif found.setdefault(item, (sign, row.line))[0] != sign:
            raise BadInput(f"Lines {found[item][1]} and {row.line} differ on {name!r}.")
    if not found:
        example = f" (line {left_out[0].line}: {left_out[0].reason})" if left_out else ""
        raise BadInput(f"No row of the file labels an item of the collection{example}.")
    positives, negatives = (
        [api.Example(item) for item, (sign, _) in found.items() if sign is side]
        for side in (True, False)
    )
    return api.SheetLabels(positives, negatives, left_out)


def _meaning(row: Row, column: int) -> bool | None:
    text = re.sub(r"[.,]0+$", "", row.texts[column].lower().replace("\u2212", "-"))
    if text not in _MEANINGS:
        raise BadInput(
            f"The label {row.texts[column]!r} on line {row.line} is neither yes nor no, 1 nor 0."
        )
    return _MEANINGS[text]


def _start(row: Row, column: int | None) -> int | None:
    if column is None or not (text := row.texts[column]):
        return None
    try:
        return round(1000 * from_clock(text))
    except ValueError:
        raise BadInput(f"The start {text!r} on line {row.line} is not a time.") from None


def _by_id(catalogue: Catalogue, name: str) -> int | str:
    number = re.fullmatch(r"([0-9]{1,18})(\.0+)?", name)
    return int(number[1]) if number and catalogue.places([int(number[1])]) else "is no item"


def _by_path(catalogue: Catalogue, name: str, found: paths.Matches, start: int | None) -> int | str:
    """The item, or why there is none."""
    if len(found) != 1:
        return (
            f"matches {len(found):,} files; give more of its path" if found else "matches nothing"
        )
    ((key, _),) = found
    query = "SELECT id FROM items WHERE key = ? LIMIT 2"
    items = [item for (item,) in catalogue.database.execute(query, [key])]
    if len(items) == 1:
        return int(items[0])
    if start is None:
        return "is a video of several moments; give the time in a column called start"
    return catalogue.item_at(key, start) or "has no moment at that time"
