"""A labelled set: PASCAL VOC, a folder for each class, or stored vectors."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flyrank.core import files
from flyrank.core.arrays import Floats, Mask, unit
from flyrank.core.media.folders import pictures_in, visible
from flyrank.core.sheets.text import read_lines
from flyrank_protocol.errors import BadInput

Labels = NDArray[np.int8]  # 1 present, -1 absent, 0 difficult, which counts neither way

_VOC_WORDS = {
    "diningtable": "dining table",
    "pottedplant": "potted plant",
    "tvmonitor": "tv monitor",
}
_LEFT_OUT_OF_THE_PAPER = "bird", "cat", "person"


class Dataset(NamedTuple):
    about: str
    classes: list[str]  # as people would search for them
    labels: Labels  # pictures x classes
    train: Mask
    paths: list[Path]  # empty for stored vectors
    root: Path
    reported: list[int]  # the classes that the paper's experiments use
    stored: tuple[Floats, Floats] | None = None  # the vectors of the pictures, and of the classes

    def only(self, kept: Mask) -> Dataset:
        paths = [path for path, keep in zip(self.paths, kept, strict=True) if keep]
        return self._replace(labels=self.labels[kept], train=self.train[kept], paths=paths)

    def checked(self) -> Dataset:
        for name, labels in zip(self.classes, self.labels.T, strict=True):
            for part, rows in ("training", self.train), ("ranked", ~self.train):
                if not {1, -1} <= set(labels[rows].tolist()):
                    raise BadInput(
                        f"The class {name!r} needs a picture with it and one without it "
                        f"among the {part} ones of {self.root}."
                    )
        return self


def load(path: Path, classes: Sequence[str] = ()) -> Dataset:
    if not (path := path.expanduser().resolve()).exists():
        raise BadInput(f"{path} does not exist.")
    if path.is_file():
        data = _stored(path)
    else:
        data = _voc(path) if (path / "ImageSets").is_dir() else _by_folder(path)
    if not classes:
        return data.checked()
    places = {_plain(name): place for place, name in enumerate(data.classes)}
    if unknown := [name for name in classes if _plain(name) not in places]:
        raise BadInput(f"There is no class {unknown[0]!r}: it has {', '.join(data.classes)}.")
    chosen = [*dict.fromkeys(places[_plain(name)] for name in classes)]
    return data._replace(
        classes=[data.classes[place] for place in chosen],
        labels=data.labels[:, chosen],
        reported=[*range(len(chosen))],
        stored=data.stored and (data.stored[0], data.stored[1][chosen]),
    ).checked()


def _plain(name: str) -> str:
    return name.replace(" ", "").replace("_", "")


def _voc(folder: Path) -> Dataset:
    lists, root = folder / "ImageSets/Main", folder / "JPEGImages"
    names = sorted(each.name.removesuffix("_train.txt") for each in lists.glob("[!.]*_train.txt"))
    if not (names and root.is_dir()):
        raise BadInput(f"{folder} needs JPEGImages, and lists like ImageSets/Main/dog_train.txt.")
    has_test = all((lists / f"{name}_test.txt").exists() for name in names)
    splits = ("trainval", "test") if has_test else ("train", "val")
    marks = [[_marks(lists / f"{name}_{split}.txt") for name in names] for split in splits]
    present = {path.stem: path for path in pictures_in(root)}
    train, ranked = (sorted(present.keys() & set().union(*split)) for split in marks)
    if both := set(train) & set(ranked):
        raise BadInput(f"The picture {min(both)} is in both the {' and the '.join(splits)} lists.")
    labels = [
        [each.get(image, 0) for each in split]
        for split, images in zip(marks, (train, ranked), strict=True)
        for image in images
    ]
    return Dataset(
        f"{folder.name}: trains on `{splits[0]}` and ranks `{splits[1]}`",
        [_VOC_WORDS.get(name, name) for name in names],
        np.array(labels, np.int8).reshape(-1, len(names)),
        np.arange(len(labels)) < len(train),
        [present[image] for image in train + ranked],
        root,
        [place for place, name in enumerate(names) if name not in _LEFT_OUT_OF_THE_PAPER]
        or [*range(len(names))],
    )


def _marks(path: Path) -> dict[str, int]:
    marks = {}
    for number, line in enumerate(read_lines(path, "utf-8"), 1):
        match line.split():
            case [image, "1" | "0" | "-1" as mark]:
                marks[image] = int(mark)
            case [_, *_]:
                raise BadInput(f"Line {number} of {path} is not a picture's name and 1, 0 or -1.")
    return marks


def _by_folder(root: Path) -> Dataset:
    """Half of each class trains, unless the classes lie in `train` and in `test` or `val`."""
    ranked = next((name for name in ("test", "val") if (root / name).is_dir()), None)
    halves = [root / "train", root / ranked] if ranked and (root / "train").is_dir() else [root]
    members: list[tuple[Path, str, bool]] = []
    for half in halves:
        for folder in filter(Path.is_dir, visible(half)):
            name = files.readable(os.fsencode(folder.name)).replace("_", " ")
            paths = [*pictures_in(folder)]
            trains = np.random.default_rng(0).permutation(len(paths)) % 2 == 0
            for path, drawn in zip(paths, trains, strict=True):
                members.append((path, name, drawn if len(halves) == 1 else half == halves[0]))
    if len(classes := sorted({name for _, name, _ in members})) < 2:
        raise BadInput(f"{root} is no VOC folder, and has no two subfolders of pictures either.")
    paths, names, train = map(list, zip(*members, strict=True))
    labels = np.where(np.array(names)[:, None] == np.array(classes), 1, -1).astype(np.int8)
    split = f"`train` and ranks `{ranked}`" if len(halves) > 1 else "one half and ranks the other"
    about = f"{files.readable(os.fsencode(root.name))}: trains on {split}"
    return Dataset(about, classes, labels, np.array(train), paths, root, [*range(len(classes))])


def _stored(path: Path) -> Dataset:
    try:
        with np.load(path) as file:
            vectors, text, labels = unit(file["vectors"]), unit(file["text"]), file["labels"]
            words, train = file["words"].tolist(), file["train"] > 0
        if (labels.shape, text.shape) != ((len(train), len(words)), (len(words), vectors.shape[1])):
            raise ValueError("the shapes of its arrays do not match")
        if len(vectors) != len(train) or not np.isfinite(vectors).all():
            raise ValueError("it needs one finite vector for each row of labels")
    except (ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"{path} is no folder, and no .npz of labelled vectors ({error})."
        ) from error
    about, every = f"{path.name}: trains on its `train` rows and ranks the rest", range(len(words))
    return Dataset(about, words, labels.astype(np.int8), train, [], path, [*every], (vectors, text))
