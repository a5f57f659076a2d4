"""Keeps the codes in step with the rows."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.codes import rotated
from flyrank.core.collection.manifest import Codes
from flyrank.core.collection.rows import Rows

FEWEST_ROWS = 16_384  # below this, an exact scan is as quick
MOST_DRIFT = 0.005  # of all rows; 2% of foreign rows already costs recall
_CHUNK_ROWS = 64 * rotated.BLOCK


@contextmanager
def update_codes(rows: Rows) -> Iterator[Codes | None]:
    """Write the codes that are missing. Older ones go once the block has published these."""
    codes = _up_to_date(rows) if rows.count >= FEWEST_ROWS else None
    yield codes
    for path in (rows.layout.derived / "codes").glob("*"):
        if codes is None or path.stem != codes.name:
            path.unlink()


def _up_to_date(rows: Rows) -> Codes:
    total, codes = rows.manifest.rows, rows.manifest.codes
    stored = rotated.load(rows)
    if codes and stored and total < 2 * codes.fitted_rows:
        codes = _extend(rows, codes, stored.codec)
        if codes.drifted_rows <= MOST_DRIFT * total:
            return codes
    codec = rotated.fit(rows)
    codes = Codes(rotated.KIND, secrets.token_hex(8), rows=0, fitted_rows=total)
    rows.layout.codec(codes).parent.mkdir(parents=True, exist_ok=True)
    files.replace(rows.layout.codec(codes), codec.to_bytes())
    return replace(_extend(rows, codes, codec), drifted_rows=0)


def _extend(rows: Rows, codes: Codes, codec: rotated.Codec) -> Codes:
    """Only whole blocks are written, so the file never changes under a reader."""
    end = rows.manifest.rows // rotated.BLOCK * rotated.BLOCK
    if end == codes.rows:
        return codes
    drifted = codes.drifted_rows
    with rows.layout.codes(codes).open("ab") as file:
        file.truncate(codes.rows // rotated.BLOCK * rotated.BLOCK_BYTES)
        for start in range(codes.rows, end, _CHUNK_ROWS):
            blocks, misfits = codec.encode(rows.vectors[start : min(start + _CHUNK_ROWS, end)])
            file.write(blocks.data)
            drifted += misfits
        files.make_durable(file)
    return replace(codes, rows=end, drifted_rows=drifted)
