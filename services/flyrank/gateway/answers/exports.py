"""A list of results as a file, a part at a time."""

import asyncio
import csv
import io
import os
import re
import zipfile
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Literal

import msgspec

from flyrank.core import files
from flyrank.core.arrays import integers
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.originals import File, best_copy, names_for_copy
from flyrank.core.sheets.cells import as_text_cell
from flyrank.gateway.answers.answer import Answer, View
from flyrank.gateway.answers.ranked import Listing, Scored
from flyrank.gateway.items.library import Library
from flyrank_protocol.errors import Unavailable
from flyrank_protocol.times import clock

Format = Literal["csv", "jsonl", "zip"]
MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "jsonl": "application/jsonl",
    "zip": "application/zip",
}

_PART = 4096
_FIELDS = "item", "path", "start", "end", "in", "out", "score", "match", "label", "kind", "date"
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f\\/:*?"<>|]')


class Export:
    def __init__(
        self, library: Library, listing: Listing, limit: int, answer: Answer, cutoff: float | None
    ) -> None:
        self._library, self._listing, self._limit = library, listing, limit
        crossed = integers(answer.ranked.lesson.excluded).tolist()
        self._labels = dict.fromkeys(answer.marks.ticked.tolist(), 1) | dict.fromkeys(crossed, 0)
        self._own = list(library.catalogue.columns())
        self._cutoff = cutoff

    @classmethod
    async def of(cls, library: Library, answer: Answer, view: View, limit: int | None) -> Export:
        """With no limit, a list that ends is given whole."""
        limit = limit or (answer.query.k if view.show == "all" else 2**62)
        return cls(library, await answer.listing(view), limit, answer, (await answer.cut()).score)

    async def chunks(self, kind: Format) -> AsyncGenerator[bytes]:
        if kind == "zip":
            try:
                async for chunk in self._archive():
                    yield chunk
            except OSError as error:
                raise Unavailable(f"A file could not be read ({error.strerror}).") from error
            return
        if kind == "csv":
            own = ("column:" * (name.lower() in _FIELDS) + name for name in self._own)
            # Excel reads UTF-8 only with the mark.
            yield b"\xef\xbb\xbf" + _as_csv([[*_FIELDS, *map(as_text_cell, own)]])
        async for part in self._parts():
            yield await self._library.aside(self._csv if kind == "csv" else self._lines, part)

    async def _parts(self) -> AsyncIterator[Scored]:
        for offset in range(0, self._limit, _PART):
            part = await self._listing.get(offset, min(_PART, self._limit - offset))
            yield part
            if len(part.items) < _PART:
                return

    def _records(self, catalogue: Catalogue, part: Scored) -> list[dict[str, Any]]:
        details, records = catalogue.details(part.items.tolist()), []
        for item, score in zip(part.items.tolist(), part.scores.tolist(), strict=True):
            if not (found := details.get(item)):
                continue
            (path, raw), (start, end) = files.as_text(found.place.path), found.place.seconds
            label, above = (
                self._labels.get(item),
                self._cutoff is not None and score >= self._cutoff,
            )
            record = {
                "item": item,
                "path": path,
                "start": start,
                "end": end,
                "score": score,
                "match": above if label is None else bool(label),
                "label": label,
                "kind": found.kind,
                "date": found.date,
                "offline": found.place.offline,
                "columns": found.columns,
            }
            records.append(record | {"path_bytes": raw} if raw else record)
        return records

    def _lines(self, catalogue: Catalogue, part: Scored) -> bytes:
        return msgspec.json.Encoder().encode_lines(self._records(catalogue, part))

    def _csv(self, catalogue: Catalogue, part: Scored) -> bytes:
        types, rows = catalogue.columns(), []
        for record in self._records(catalogue, part):
            if record["start"] is not None:
                record |= {"in": clock(record["start"]), "out": clock(record["end"])}
            record |= {"path": as_text_cell(record["path"]), "score": round(record["score"], 6)}
            own = ((record["columns"].get(name), types[name]) for name in self._own)
            cells = (as_text_cell(c) if c and kind == "text" else c for c, kind in own)
            rows.append([*map(record.get, _FIELDS), *cells])
        return _as_csv(rows)

    async def _archive(self) -> AsyncIterator[bytes]:
        """Each file once. Those that cannot be read are listed in it."""
        sink, missing = _Sink(), []
        keys: set[bytes] = set()
        names = {"missing.txt"}
        with zipfile.ZipFile(sink, "w") as archive:
            async for part in self._parts():
                for key, path, file in await self._library.aside(_files, part):
                    if key in keys:
                        continue
                    keys.add(key)
                    if not file:
                        missing.append(files.readable(path))
                        continue
                    choices = map(_portable, names_for_copy(file.path, key))
                    name = next(each for each in choices if each.casefold() not in names)
                    names.add(name.casefold())
                    entry = zipfile.ZipInfo.from_file(
                        os.fsdecode(file.path), name, strict_timestamps=False
                    )
                    with open(file.path, "rb") as source, archive.open(entry, "w") as target:
                        while block := await asyncio.to_thread(source.read, 2**20):
                            target.write(block)
                            yield sink.take()
            if missing:
                archive.writestr("missing.txt", "\n".join(missing) + "\n")
        yield sink.take()


class _Sink(io.RawIOBase):
    """It cannot seek, so a ZIP file is written straight through."""

    def __init__(self) -> None:
        self._held: list[bytes] = []

    def write(self, data: Any) -> int:
        self._held.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(held)


def _files(catalogue: Catalogue, part: Scored) -> list[tuple[bytes, bytes, File | None]]:
    known = catalogue.identities(items := part.items.tolist())
    found = ((item, *known[item]) for item in items if item in known)
    return [(key, path, best_copy(catalogue.originals(item))) for item, (key, _), path in found]


def _portable(name: bytes) -> str:
    return _NOT_IN_A_NAME.sub("_", files.readable(name))


def _as_csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    # Where a spreadsheet parts cells at semicolons, bare text could start a new one.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode()
