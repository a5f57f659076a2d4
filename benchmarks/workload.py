"""Realistic collections of any size, and queries for them."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common  # isort: skip

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from flyrank.core.arrays import unit
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower
from flyrank.core.models import source, towers
from flyrank.core.models.tokenizer import Tokenizer
from flyrank.core.runtime.capacity import cores
from flyrank.core.runtime.settings import DEFAULT_MODEL
from flyrank.ranker.selector import Question
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos_cpu import CpuSolver
from flyrank.trainer.recipes import POOL_ROWS, Lesson

# Common things, rare things, and things that the data does not hold at all.
TEXTS = """a wedding; children on a swing; steam locomotive; sunset over the sea; a kitten asleep;
    birthday cake; racing car; snow; a man with a beard; parrot; living room with a fireplace;
    glasses of beer; fighter jet; red double-decker bus; show jumping; lambs in a meadow; laptop;
    sailing regatta; black and white photo; crowd at a concert; christmas tree; puppy on a lead;
    orchard from above; roundabout; swimming pools; muddy estuary; solar farm; railway yard;
    clouds over fields; a marina; an x-ray; handwritten letter; giraffe; ein Fahrrad im Regen;
    un perro en la playa; neon sign at night; blurry; a bowl of soup; chess; volcano"""
TEXTS = [text.strip() for text in TEXTS.split(";")]
HELD_OUT = slice(101, None, 290)  # real rows that seed no row, and serve as uploaded pictures
_CHUNK = 20_000


def seeds_of(features):
    """A set's vectors but those held out, sorted by class."""
    order = np.delete(np.arange(len(features.vectors)), HELD_OUT)
    return features.vectors[order[np.argsort(features.labels[order].argmax(axis=1))]]


def expand(real, count, path, *, in_order=False, part=0):
    """Write rows with the real ones' mean, covariance and most of their clustering."""
    mean = real.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(real.T))
    colouring = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
    rows = np.lib.format.open_memmap(path, "w+", np.float16, (count, real.shape[1]))

    def write(start):
        random = np.random.default_rng([len(real), part, start])
        numbers = np.arange(start, min(start + _CHUNK, count))
        picked = (
            numbers * len(real) // count
            if in_order
            else random.integers(len(real), size=len(numbers))
        )
        noise = random.standard_normal((len(numbers), len(mean)), np.float32) @ colouring
        rows[start : start + _CHUNK] = unit(mean + 0.9 * (real[picked] - mean) + 0.436 * noise)

    with threadpool_limits(1), ThreadPoolExecutor(cores()) as threads:
        list(threads.map(write, range(0, count, _CHUNK)))


def collection(sets, count, folder, *, skewed=False):
    """Skewed: sorted by class, and all of the first set only after the others have their codes."""
    made = folder / f"{count}{'-skewed' * skewed}"
    if not made.exists():
        draft, parts = folder / "draft", [sets[1:], sets[:1]] if skewed else [sets]
        for part in parts:
            path = folder / f"{part[0].name}.npy"
            expand(np.vstack([*map(seeds_of, part)]), count // len(parts), path, in_order=skewed)
            print(f"imported {count // len(parts):,} rows in {imported(path, draft)}", flush=True)
            path.unlink()
        draft.rename(made)
    return Follower(made).latest()


def imported(path, folder, *more):
    """Returns its time, and the most memory that no file backed."""
    command = common.pipeline.command("import", folder, path, "--model", DEFAULT_MODEL, *more)
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, (held := process.memory_info()).rss - held.shared)
            time.sleep(0.05)
    assert process.returncode == 0
    return f"{time.perf_counter() - started:.0f} s and {peak / 1e6:.0f} MB"


def queries(sets, rows, device="cpu"):
    """Vectors by kind. The SVM weights are the trainer's, from examples and from clicks."""
    spec, random = source.describe(DEFAULT_MODEL), np.random.default_rng(1)
    tokenizer = Tokenizer(towers.prepare(spec, device), spec.text_length)
    tokens = [tokenizer(text)[0] for text in TEXTS]
    texts = [*towers.in_batches(towers.load_tower(spec, "text", device), tokens)]
    lessons = []
    for each in sets:
        for text, labels in zip(each.text, each.labels.T, strict=True):
            examples = random.permutation(each.vectors[labels == 1])[: random.integers(2, 21)]
            lessons.append(
                Lesson(text if random.random() < 0.5 else None, examples, examples[:0], [])
            )
            best = np.argsort(-each.vectors @ text)[: random.integers(5, 41)]
            ticks, crosses = (each.vectors[best[labels[best] == mark]] for mark in (1, -1))
            lessons.append(Lesson(text, ticks, crosses, []))
    learner = Learner("anchored", rows.vectors[rows.sample(POOL_ROWS)], CpuSolver())
    own = rows.vectors[random.integers(len(rows.vectors), size=20)]
    return {
        "text": np.vstack([texts, *(each.text for each in sets)]),
        "SVM": np.array([weights.vector for weights in learner.learn(lessons)]),
        "image": np.vstack([own, *(each.vectors[HELD_OUT] for each in sets)], dtype=np.float32),
    }


def top_rows(selector, batch):
    answers = selector.select([Question(each, np.empty(0, np.int64), common.K) for each in batch])
    return [answer.rows for answer in answers]


def exact_tops(rows, vectors, count=common.K):
    """Each query's true top rows, by NumPy in float32."""
    best, scores = np.empty((2, len(vectors), 0))
    for start in range(0, len(rows.vectors), 5 * _CHUNK):
        more = vectors @ rows.vectors[start : start + 5 * _CHUNK].astype(np.float32).T
        places = np.argpartition(more, -count)[:, -count:]
        best = np.hstack([best, start + places])
        scores = np.hstack([scores, np.take_along_axis(more, places, 1)])
    return np.take_along_axis(best, np.argsort(-scores)[:, :count], 1).astype(np.int64)


def recalls(found, truths):
    return np.array([np.isin(truth, one).mean() for one, truth in zip(found, truths, strict=True)])


def clicking(client, text, count=20):
    """Mark one more result at a time, as the page does: a tick first, and then two for a cross.

    Yields the seconds from each click until its settled ranking, the marks, and that ranking.
    """
    random, marks = np.random.default_rng(len(text)), ([], [])
    with client.live(text=text, k=common.K) as (path, rankings):
        ranking = common.pipeline.settled(rankings)
        for click in range(count):
            shown = [item for item in common.pipeline.items_of(ranking) if item not in marks[0]]
            marks[click % 3 == 1].append(shown[random.integers(30)])
            ticks, crosses = ([{"item": item} for item in side] for side in marks)
            started = time.perf_counter()
            client.call("PATCH", path, {"positives": ticks, "negatives": crosses})
            ranking = common.pipeline.settled(rankings, click + 2)
            yield time.perf_counter() - started, [*map(list, marks)], ranking


def index(paths, scratch, device):
    """flyrank's vectors, and the seconds that the whole command took."""
    folder, collection = scratch / "photos", scratch / "indexed"
    for each in (folder, collection):
        shutil.rmtree(each, ignore_errors=True)
    folder.mkdir()
    for number, path in enumerate(paths):
        (folder / f"{number}.jpg").symlink_to(path.absolute())
    started = time.perf_counter()
    common.pipeline.flyrank("index", collection, folder, "--device", device)
    seconds = time.perf_counter() - started
    rows = Follower(collection).latest()
    names = Catalogue(rows.layout).places(rows.items.tolist())
    numbers = [int(Path(os.fsdecode(names[item].path)).stem) for item in rows.items.tolist()]
    return rows.vectors[np.argsort(numbers)], seconds
