"""`flyrank duplicates`: its precision and recall on real photos, and its time as the rows grow."""

import common  # isort: skip

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import workload
from common import pipeline

# The share of the size, the format and its quality.
COPIES = [
    (1, "jpeg", 50),
    (0.5, "jpeg", 85),
    (0.75, "webp", 70),
    (2, "jpeg", 75),
    (0.6, "png", None),
    (1, "avif", 60),
]


def with_copies(photos, folder):
    """Every second photo gets a copy, or two."""
    folder.mkdir()
    ways = itertools.cycle(COPIES)
    for number, path in enumerate(photos):
        shutil.copy(path, folder / f"{path.stem}.jpg")
        for share, kind, quality in itertools.islice(ways, [1, 0, 2, 0][number % 4]):
            with Image.open(path) as image:
                size = [round(share * side) for side in image.size]
                copy = image.convert("RGB").resize(size, Image.LANCZOS)
            copy.save(folder / f"{path.stem}.{share}.{kind}", quality=quality)


def pairs(groups):
    return {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}


def accuracy(photos, folder, collection):
    if not collection.exists():
        with_copies(photos, folder)
        pipeline.flyrank("index", collection, folder)
    found = json.loads(pipeline.flyrank("duplicates", collection, "--json").stdout)
    ours = pairs([Path(each["path"]).name for each in group] for group in found)
    names = sorted(path.name for path in folder.iterdir())
    true = pairs(group for _, group in itertools.groupby(names, lambda name: name.split(".")[0]))
    print(f"{len(names)} files, {len(true)} true pairs:", end=" ")
    print(
        f"precision {len(ours & true) / len(ours):.3f}, recall {len(ours & true) / len(true):.3f}"
    )


def all_pairs(vectors, least=0.93):
    """The rival: NumPy on every pair, a block at a time."""
    matrix = vectors.astype(np.float32)
    for start in range(0, len(matrix), 1024):
        np.nonzero(matrix[start : start + 1024] @ matrix[start:].T > least)


def main():
    parser = common.parser(__doc__, features=True, photos=True)
    parser.add_argument("--first", type=int, default=2000, help="the first photo to use")
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--rows", type=int, nargs="*", default=[10**5, 10**6])
    arguments = parser.parse_args()
    with common.scratch(arguments):
        photos = sorted(arguments.photos.glob("*.jpg"))[arguments.first :][: arguments.count]
        name = f"copies-{arguments.first}-{arguments.count}"
        accuracy(photos, arguments.keep / f"{name}-photos", arguments.keep / name)
        for count in arguments.rows:
            rows = workload.collection(arguments.features, count, arguments.keep)
            seconds = common.seconds_of(pipeline.flyrank, "duplicates", rows.layout.folder)
            rival = (
                f"; all pairs {common.seconds_of(all_pairs, rows.vectors):.0f} s"
                if count <= 10**5
                else ""
            )
            print(f"{count:,} rows: {seconds:.1f} s{rival}", flush=True)


if __name__ == "__main__":
    main()
