"""`flyrank similar`, which needs no server."""

import io
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import numpy as np

from flyrank.cli.terminal import print_results, warn
from flyrank.core import files
from flyrank.core.arrays import Bytes, Floats
from flyrank.core.codes.published.coded import Coded
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.choice import Choice
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.media import photos
from flyrank.core.models import towers
from flyrank.core.runtime.extras import needs_extra
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import opening
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Unusable
from flyrank_protocol.examples import read_file

_OWN_BITS = 256
_SPARE = 100  # distances often tie, and then the vectors decide


class Neighbour(msgspec.Struct, omit_defaults=True):
    item: int
    path: str
    distance: int
    path_bytes: bytes | None = None
    start: float | None = None
    end: float | None = None


def similar(settings: Settings, image: Path, count: int, *, as_json: bool) -> None:
    with needs_extra("faiss", "`flyrank similar`"):
        from flyrank.core.codes.published.hamming import nearest
    opening.open_existing(settings)
    rows = Follower(settings.collection).latest()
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
    choice = Choice("itq", bits)
    coded = Coded.fit(choice, rows.vectors[rows.sample(choice.sample_rows)])
    return coded, np.vstack([*coded.encode(rows.vectors)])
