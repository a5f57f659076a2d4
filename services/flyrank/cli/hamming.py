"""`flyrank similar` and `flyrank duplicates`. Neither needs a server."""

import io
import os
import sys
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
import numpy as np

from flyrank.cli.asking import print_results
from flyrank.cli.describing import counted
from flyrank.cli.progress import show_progress
from flyrank.cli.terminal import warn
from flyrank.core import files
from flyrank.core.arrays import Bytes, Floats
from flyrank.core.codes.published.coded import Coded
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.choice import Choice
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.media import photos
from flyrank.core.models import towers
from flyrank.core.runtime.extras import how_to_install
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import matching
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Unusable
from flyrank_protocol.examples import read_file

_OWN_BITS, _OWN_SAMPLE = 256, 8000
_SPARE = 100  # distances often tie, and then the vectors decide


class Neighbour(msgspec.Struct, omit_defaults=True):
    item: int
    path: str
    distance: int
    path_bytes: bytes | None = None
    start: float | None = None
    end: float | None = None


class Copy(msgspec.Struct, omit_defaults=True):
    item: int
    path: str
    width: int | None
    height: int | None
    file_bytes: int | None
    path_bytes: bytes | None = None


def similar(settings: Settings, image: Path, count: int, *, as_json: bool) -> None:
    rows = _rows(settings, "similar")
    from flyrank.core.codes.published.hamming import nearest

    vector, found = _embedded(image, rows), []
    if not rows.count:
        warn("The collection is empty.")
    else:
        coded, codes = _binary_codes(rows)
        kept = np.arange(len(codes)) if rows.kept is None else np.flatnonzero(rows.kept)
        query = next(coded.encode(vector[None]))
        (places,), (distances,) = nearest(codes[kept], query, count + _SPARE)
        best = np.lexsort((-(rows.vectors[kept[places]] @ vector), distances))[:count]
        items, distances = rows.items[kept[places[best]]].tolist(), distances[best]
        with closing(Catalogue(rows.layout)) as catalogue:
            known = catalogue.places(items)
        for item, distance in zip(items, distances.tolist(), strict=True):
            if place := known.get(item):
                path, raw = files.as_text(place.path)
                found.append(Neighbour(item, path, distance, raw, *place.seconds))
    if as_json:
        print(msgspec.json.encode(found).decode())
    else:
        print_results(
            api.Result(e.item, e.path, 0, None, e.path_bytes, e.start, e.end) for e in found
        )


def duplicates(settings: Settings, *, as_json: bool) -> None:
    rows = _rows(settings, "duplicates")
    from flyrank.copies import grouping

    with closing(Catalogue(rows.layout)) as catalogue:
        with show_progress("files") as show:
            found = grouping.find(
                rows, catalogue, lambda done, of: show(api.Indexing(True, done, of))
            )
        grouped = {item for group in found.items for item in group}
        alone = [[item] for item in catalogue.with_several_files() if item not in grouped]
        groups = [
            copies
            for items in found.items + alone
            if len(copies := _copies(catalogue, items, found.sizes)) > 1
        ]
    groups.sort(key=lambda copies: copies[0].path)
    if as_json:
        print(msgspec.json.encode(groups).decode())
    else:
        for number, copies in enumerate(groups):
            sys.stdout.buffer.write(b"\n" * bool(number))
            print_results(
                api.Result(each.item, each.path, 0, None, each.path_bytes) for each in copies
            )
    sys.stdout.flush()
    warn(f"{counted(len(groups), 'group')} of {sum(map(len, groups)):,} in all.")
    if any(len({each.item for each in copies}) > 1 for copies in groups):
        warn("Not all of these have the same bytes, so look before you delete.")
    if found.unread:
        warn(
            f"Left out {counted(found.unread, 'picture')}: out of reach, or changed since indexing."
        )
    if found.without_files:
        what = counted(found.without_files, "imported item")
        warn(f"With no files, {what} could be compared only for nearly equal vectors.")


def _rows(settings: Settings, command: str) -> Rows:
    if not find_spec("faiss"):
        raise BadInput(f"`flyrank {command}` needs faiss: {how_to_install('faiss')}")
    matching.open_existing(settings)
    return Follower(settings.collection).latest()


def _embedded(image: Path, rows: Rows) -> Floats:
    """On the CPU, since a GPU would bring torch into this process beside faiss."""
    if not (spec := rows.manifest.model):
        raise BadInput(
            "This collection's vectors were imported without --model, so it takes no image."
        )
    try:
        pixels = photos.for_model(io.BytesIO(read_file(image).image or b""), spec).model_pixels(
            spec
        )
    except Unusable as error:
        raise BadInput(f"{image} is {error}.") from error
    tower = towers.load_tower(spec, "image", "cpu", rows.layout.folder)
    return next(tower([towers.as_input(spec, pixels)]))


def _binary_codes(rows: Rows) -> tuple[Coded, Bytes]:
    """Of every row: the collection's own if they are binary, or else ITQ's, made for now."""
    choice, codes = rows.manifest.choice, rows.manifest.codes
    with suppress(OSError, ValueError):
        if codes and choice.is_binary and (coded := Coded.load(rows.layout, choice, codes)):
            coded.hold(rows.layout, codes, "cpu")
            return coded, np.vstack([coded.codes, *coded.encode(rows.vectors[codes.rows :])])
    if not (bits := min(_OWN_BITS, rows.manifest.dimension // 8 * 8)):
        raise BadInput("Binary codes need vectors of 8 dimensions or more.")
    coded = Coded.fit(Choice("itq", bits), rows.vectors[rows.sample(_OWN_SAMPLE)])
    return coded, np.vstack([*coded.encode(rows.vectors)])


def _copies(
    catalogue: Catalogue, items: list[int], sizes: dict[int, tuple[int, int]]
) -> list[Copy]:
    """The one with the most pixels first, and links last.

    People delete by this list. So it has only files that are there and unchanged, and each once,
    however many links or mounts lead to it.
    """
    found: list[tuple[bool, int, int, str, object, Copy]] = []
    for item, known in catalogue.details(items).items():
        if not known.place.has_file:
            text, raw = files.as_text(known.place.path)
            found.append((False, 0, 0, text, item, Copy(item, text, None, None, None, raw)))
        width, height = sizes.get(item, (known.width, known.height))
        for path, stamp, _ in catalogue.originals(item):
            with suppress(OSError):
                status, (text, raw) = os.stat(path), files.as_text(path)
                if stamp in (None, (status.st_size, status.st_mtime_ns)):
                    order = (
                        os.path.islink(path),
                        -(width or 0) * (height or 0),
                        -status.st_size,
                        text,
                    )
                    copy = Copy(item, text, width, height, status.st_size, raw)
                    found.append((*order, (status.st_dev, status.st_ino), copy))
    once: dict[object, Copy] = {}
    for *_, file, copy in sorted(found, key=lambda each: each[:4]):
        once.setdefault(file, copy)
    return list(once.values())
