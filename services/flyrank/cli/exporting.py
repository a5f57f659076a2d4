"""`flyrank export`."""

import filecmp
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from flyrank.cli.connecting import connected, report
from flyrank.cli.outputs import check_new, writing
from flyrank.cli.querying import Asked, Viewed, check_not_empty, make_query
from flyrank.cli.terminal import counted, warn
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.collection.originals import best_copy, names_for_copy
from flyrank.core.runtime.settings import Settings
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, Unavailable

Way = Literal["copy", "link"]

_LISTS, _WEIGHTS = ("csv", "jsonl", "zip"), ("npz", "json")


def export(
    settings: Settings,
    target: Path,
    asked: Asked,
    viewed: Viewed,
    k: int | None,
    *,
    show: api.Show,
    way: Way | None,
    force: bool,
) -> None:
    kind = target.suffix.lower().removeprefix(".")
    if not way and kind not in (*_LISTS, *_WEIGHTS):
        raise BadInput(
            f"{target} must end in .csv, .jsonl or .zip, or in .npz or .json for the weights; "
            "a folder needs --copy or --link."
        )
    if not way:
        check_new(target, force=force)
    elif target.exists() and not target.is_dir():
        raise BadInput(f"{target} is a file, not a folder.")
    query = check_not_empty(make_query(asked, viewed, k=1, show=show, keep=False))
    with connected(settings, asked) as client, client.open(query) as live:
        report(live.settled(), asked)
        if way:
            _place_all(settings, live.results(k), target, way)
            return
        with writing(target) as file:
            if kind in _WEIGHTS:
                _write_weights(live.weights(), kind, file)
            else:
                file.writelines(live.export(kind, k))
    if kind in _LISTS:
        print(f"{_contents(target, kind)} written.")


def _contents(written: Path, kind: str) -> str:
    """Read back, since the server learns the length of a list only as it sends it."""
    if kind == "zip":
        from zipfile import ZipFile

        with ZipFile(written) as archive:
            if "missing.txt" in (names := archive.namelist()):
                warn("Some files are out of reach, and the archive's missing.txt lists them.")
        return counted(len(set(names) - {"missing.txt"}), "file")
    with written.open("rb") as lines:
        if kind == "jsonl":
            return counted(sum(1 for _ in lines), "item")
        # A line break inside quotes is a cell's own.
        quotes = accumulate(line.count(b'"') for line in lines)
        return counted(sum(count % 2 == 0 for count in quotes) - 1, "item")


def _write_weights(weights: api.Weights, kind: str, file: BinaryIO) -> None:
    if kind == "json":
        file.write(msgspec.json.encode(weights) + b"\n")
        return
    import numpy as np

    cutoff = np.inf if weights.cutoff is None else weights.cutoff
    np.savez(file, w=np.array(weights.w, np.float32), b=np.float32(weights.b), cutoff=cutoff)


def _place_all(settings: Settings, results: Iterable[api.Result], folder: Path, way: Way) -> None:
    """Each file once, however many of its moments match."""
    folder.mkdir(parents=True, exist_ok=True)
    outcomes: Counter[bool | None] = Counter()
    done = set()
    with closing(Catalogue(Layout(settings.collection))) as catalogue:
        for result in results:
            if (key := catalogue.key_of(result.item)) is None or key in done:
                continue
            done.add(key)
            if file := best_copy(catalogue.originals(result.item)):
                outcomes[_place(file.path, key, bytes(folder), way)] += 1
            else:
                warn(f"Left out {result.path}: it has no file in reach.")
                outcomes[None] += 1
    made = f"{counted(outcomes[True], 'file')} {'copied' if way == 'copy' else 'linked'}"
    print(f"{made}, {outcomes[False]:,} already there.")
    if outcomes[None]:
        raise Unavailable(f"{counted(outcomes[None], 'file')} could not be reached.")


def _place(source: bytes, key: bytes, folder: bytes, way: Way) -> bool:
    """Returns whether it was not there yet."""
    for name in names_for_copy(source, key):
        target = os.path.join(folder, name)
        try:
            (os.symlink if way == "link" else _copy)(source, target)
            return True
        except FileExistsError:
            # A link does not stand for a copy: the user may go on to delete the original.
            fits = os.path.isfile(target) and not (way == "copy" and os.path.islink(target))
            if fits and (os.path.samefile(source, target) or filecmp.cmp(source, target, False)):
                break
    return False


def _copy(source: bytes, target: bytes) -> None:
    open(target, "xb").close()  # claims the name, or fails
    try:
        shutil.copyfile(source, target)
    except BaseException:
        os.unlink(target)
        raise
    with suppress(OSError):  # not every file system keeps times
        status = os.stat(source)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
