"""A CSV file as spreadsheets save it."""

import csv
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from flyrank.core.sheets import cells, dates
from flyrank.core.sheets.cells import Column
from flyrank.core.sheets.text import Upload, read_lines
from flyrank_protocol.api import Cell
from flyrank_protocol.errors import BadInput

_PATH_NAMES = "path", "filepath", "fullpath", "imagepath", "sourcefile", "file", "filename"
_DATE_NAMES = "date", "datetaken", "taken", "datetimeoriginal", "datecreated", "year"
_MOST_TITLE_LINES = 30
_LONGEST_CELL = 2**20
_SHARED_CELLS = 2**15


class Hints(NamedTuple):
    path_column: str | None = None
    date_column: str | None = None  # empty for none
    date_order: dates.Order | None = None
    decimal: cells.Decimal | None = None
    encoding: str = "utf-8"


class Row(NamedTuple):
    line: int
    texts: list[str]


class Sheet:
    """Its header is the first line with a path column, which also settles the delimiter."""

    def __init__(self, file: Path | Upload, hints: Hints, or_else: Sequence[str] = ()) -> None:
        self.file, self._hints = file, hints
        self.remarks: dict[str, str] = {}  # on the columns that were read, by name
        lines = read_lines(file, hints.encoding, newline="")
        top = list(islice(lines, _MOST_TITLE_LINES))
        wanted = [hints.path_column] if hints.path_column else [*_PATH_NAMES, *or_else]
        skipped, self._delimiter = self._find_header(top, wanted, or_else)
        header, *rows = self._rows(chain(top[skipped:], lines), skipped)
        self.rows = [row for row in rows if row.texts != header.texts]  # printed on each page
        self._names = self._column_names(header)
        self.path_column = _find(self._names, wanted) or 0
        named = hints.date_column
        filled = [n * any(r.texts[place] for r in self.rows) for place, n in enumerate(self._names)]
        usual = _find(filled, _DATE_NAMES) if named is None else None
        anyway = _find(self._names, _DATE_NAMES if named is None else [named])
        self.date_column = anyway if usual is None else usual
        if named and self.date_column is None:
            raise BadInput(f"{file} has no column {named!r}.")

    def column(self, *names: str) -> int | None:
        """The place of the first of these that it has."""
        return _find(self._names, names)

    def read(self, rows: Sequence[Row]) -> tuple[list[Column], list[Cell | None] | None]:
        """The own columns of some of its rows, and their dates."""
        own = {
            place: [row.texts[place] for row in rows]
            for place, name in enumerate(self._names)
            if name and place != self.path_column
        }
        decimal = self._hints.decimal or cells.evident_decimal(own.values())
        columns, given_dates = [], None
        for place, texts in own.items():
            name = self._names[place]
            distinct = {row.texts[place]: None for row in self.rows}
            order = self._hints.date_order or dates.evident_order(distinct)
            try:
                if place == self.date_column:
                    given_dates = cells.as_dates(texts, order)
                    columns.append(Column(name, "date", given_dates))
                    self.remarks[name] = "and overrides the files' dates"
                else:
                    columns.append(cells.typed(name, texts, order, decimal or self._usual(texts)))
            except cells.BadCell as bad:
                raise BadInput(
                    f"{texts[bad.place]!r}, in column {name!r} on line {rows[bad.place].line} of "
                    f"{self.file}, {bad.fault}."
                ) from None
            if columns[-1].type == "text" and (odd := cells.odd_one_out(texts)) is not None:
                self.remarks[name] = f"since {texts[odd]!r} on line {rows[odd].line} is no number"
        return columns, given_dates

    def _usual(self, texts: Sequence[str]) -> cells.Decimal | None:
        """Where commas part the cells, 1.234 is a decimal; "1,234" may still be either."""
        plain = self._delimiter == "," and not any("," in text for text in set(texts))
        return "point" if plain else None

    def _find_header(
        self, top: list[str], wanted: Sequence[str], or_else: Sequence[str]
    ) -> tuple[int, str]:
        for number, line in enumerate(top):
            split = {
                each: next(csv.reader([line[:10_000]], delimiter=each), []) for each in ",;\t|"
            }
            fitting = [each for each, names in split.items() if _find(names, wanted) is not None]
            if fitting:
                return number, max(fitting, key=lambda each: len(split[each]))
        if self._hints.path_column:
            raise BadInput(f"{self.file} has no column {self._hints.path_column!r}.")
        remedy = f", or {or_else[0]}" if or_else else ": name the column with --path-column"
        raise BadInput(
            f"{self.file} has no header with a column called path, file or filename{remedy}."
        )

    def _rows(self, lines: Iterable[str], skipped: int) -> list[Row]:
        csv.field_size_limit(_LONGEST_CELL)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        rows, line = [], skipped + 1
        plain = lru_cache(_SHARED_CELLS)(_plain)  # so that equal cells are also one object
        try:
            for texts in reader:
                if any(texts := [*map(plain, texts)]):
                    rows.append(Row(line, texts))
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise BadInput(
                f"Line {line} of {self.file} has a stray or unclosed quote, or a cell of over "
                f"{_LONGEST_CELL:,} characters ({error})."
            ) from error
        return rows

    def _column_names(self, header: Row) -> list[str]:
        """Also pads the rows. A column with neither name nor values is called nothing."""
        width = len(header.texts)
        for line, texts in (row for row in self.rows if len(row.texts) != width):
            if any(texts[width:]):
                raise BadInput(
                    f"Line {line} of {self.file} has more cells than its header: "
                    f"a cell with a {self._delimiter!r} in it needs quotes."
                )
            texts[:] = (texts + [""] * width)[:width]
        names = [
            " ".join(name.split()) or f"column {place + 1}" * any(r.texts[place] for r in self.rows)
            for place, name in enumerate(header.texts)
        ]
        seen: set[str] = set()
        for name in filter(None, names):
            if name in seen:
                raise BadInput(f"{self.file} has two columns called {name!r}.")
            seen.add(name)
        return names


def _find(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    def bare(name: str) -> str:
        return re.sub(r"[\s_'-]", "", name.casefold())

    found = [bare(name) for name in names]
    return next((found.index(bare(name)) for name in wanted if name and bare(name) in found), None)


def _plain(text: str) -> str:
    """Without padding, or the ="007" that makes a spreadsheet keep zeros."""
    text = text.strip().replace("\r\n", "\n")
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text
