"""Keeps published codes in step with the rows.

The work is done in a child, since faiss and torch cannot share a process.
"""

import logging
import secrets
import zipfile
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.collection.choice import FEWEST_LEARNT_FROM, Choice
from flyrank.core.collection.manifest import Codes, Layout
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.runtime import children
from flyrank.core.runtime.extras import needs_extra
from flyrank_protocol.errors import BadInput, FlyrankError, Unavailable

_MOST_UNCODED = 2048  # rows, which are scanned exactly meanwhile

log = logging.getLogger(__name__)
_failed_at: dict[Path, int] = {}  # how many rows a collection had then


def up_to_date(rows: Rows) -> Codes | None:
    """A failure stops no indexing: rows without codes are searched all the same."""
    total, choice, codes = rows.manifest.rows, rows.manifest.choice, rows.manifest.codes
    if codes and not _is_whole(rows.layout, codes):
        codes = None
    if rows.count < FEWEST_LEARNT_FROM or total < 2 * _failed_at.get(rows.layout.folder, 0):
        return codes
    try:
        if not codes or total >= 2 * codes.fitted_rows:
            return fit(rows, choice)
        if total - codes.rows > _MOST_UNCODED:
            return _in_child(rows, choice, codes)
    except FlyrankError as error:
        log.warning("The %s codes were not brought up to date. %s", choice.kind, error)
        _failed_at[rows.layout.folder] = total
    return codes


def fit(rows: Rows, choice: Choice) -> Codes:
    codes = Codes(choice.kind, secrets.token_hex(8), rows=0, fitted_rows=rows.manifest.rows)
    return _in_child(rows, choice, codes)


def _is_whole(layout: Layout, codes: Codes) -> bool:
    with suppress(FileNotFoundError):
        long_enough = layout.codes(codes).stat().st_size >= codes.rows * codes.row_bytes
        return long_enough and zipfile.is_zipfile(layout.codec(codes))
    return False


def _in_child(rows: Rows, choice: Choice, codes: Codes) -> Codes:
    layout, total = rows.layout, rows.manifest.rows
    layout.codes(codes).parent.mkdir(parents=True, exist_ok=True)
    try:
        children.call(__name__, [str(layout.folder), msgspec.json.encode((choice, codes)).decode()])
    except BaseException as error:
        if not codes.rows:
            layout.codes(codes).unlink(missing_ok=True)
        if isinstance(error, Unavailable):
            raise Unavailable(f"The codes could not be made: {error}.") from error
        raise
    return replace(codes, rows=total, row_bytes=layout.codes(codes).stat().st_size // total)


def _write(rows: Rows, choice: Choice, codes: Codes) -> None:
    from flyrank.core.codes.published.coded import Coded
    from flyrank.indexer.writing.labelling import labelled_rows

    layout = rows.layout
    if codes.rows:
        if not (coded := Coded.load(layout, choice, codes)):
            raise BadInput("Their file is damaged: run `flyrank recode` again.")
    else:
        sample = rows.vectors[rows.sample(choice.sample_rows)]
        labels = labelled_rows(rows, choice) if choice.method.supervised else None
        coded = Coded.fit(choice, sample, labels)
        files.replace(layout.codec(codes), coded.to_bytes())
    with layout.codes(codes).open("ab") as file:
        file.truncate(codes.rows * codes.row_bytes)
        file.writelines(chunk.tobytes() for chunk in coded.encode(rows.vectors[codes.rows :]))
        files.make_durable(file)


def _main(folder: str, wanted: str) -> None:
    choice, codes = msgspec.json.decode(wanted, type=tuple[Choice, Codes])
    rows = Follower(Path(folder)).latest()  # the parent is the writer, and has published them all
    with needs_extra("faiss", choice.kind):
        _write(rows, choice, codes)


if __name__ == "__main__":
    children.answer(_main)
