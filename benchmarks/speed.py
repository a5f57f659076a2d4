"""flyrank beside the obvious alternatives, in one run: ranking, text over HTTP, and indexing."""

import argparse
import json
import os
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Or NumPy's threads spin on after each product, and slow the rival script's own next step.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "16"

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer, logging

from common import Features, hardware, pipeline, race
from flyrank.core.arrays import unit
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.device import choose_device, cores
from flyrank.core.runtime.settings import DEFAULT_MODEL
from flyrank.ranker.selector import Question, Selector
from flyrank.ranker.service import warm_scanner
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos_cpu import CpuSolver
from flyrank.trainer.recipes import POOL_ROWS, Lesson

K = 100


def expand(real, count):
    """Any number of rows with the real ones' mean, covariance and most of their clustering."""
    random, mean = np.random.default_rng(0), real.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(real.T))
    colouring = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
    rows = np.empty((count, real.shape[1]), np.float16)
    for part in np.array_split(rows, max(count // 20_000, 1)):
        noise = random.standard_normal(part.shape, np.float32) @ colouring
        picked = real[random.integers(len(real), size=len(part))]
        part[:] = unit(mean + 0.9 * (picked - mean) + 0.436 * noise)
    return rows


def numpy_top(matrix, weights):
    scores = matrix @ weights
    best = np.argpartition(scores, -K)[-K:]
    return best[np.argsort(-scores[best])]


def report(title, seconds, *notes):
    (rival, theirs), (_, ours) = seconds.items()
    print(f"{title}: {np.median(theirs) / np.median(ours):.1f}x {rival}", *notes, sep=", ")
    for name, times in seconds.items():
        p50, p99 = 1000 * np.quantile(times, [0.5, 0.99])
        print(f"    {name:<22} p50 {p50:7.2f} ms   p99 {p99:7.2f} ms", flush=True)


def ranking(collection, matrix, sets, device):
    rows = Follower(collection).latest()
    selector = Selector(rows, warm_scanner(device if device.startswith("cuda") else "cpu"))
    learner = Learner("anchored", rows.vectors[rows.sample(POOL_ROWS)], CpuSolver())
    lessons = [
        Lesson(text, each.vectors[each.labels[:, label] == 1][:count], matrix[:0], [])
        for each in sets
        for label in range(len(each.text))
        for text, count in ((each.text[label], 5), (None, 20))
    ]
    queries = {
        "text": np.vstack([each.text for each in sets]),
        "SVM": np.array([weights.vector for weights in learner.learn(lessons)]),
    }

    def ours(weights):
        return selector.select([Question(weights, np.empty(0, np.int64), K)])[0].rows

    for kind, vectors in queries.items():
        recall = [len(np.intersect1d(ours(each), numpy_top(matrix, each))) / K for each in vectors]
        contestants = {"NumPy float32": lambda each: numpy_top(matrix, each), "flyrank": ours}
        seconds = race(contestants, vectors)
        speeds = [
            len(matrix) * size / np.median(times) / 1e9
            for size, times in zip((matrix[0].nbytes, 100), seconds.values(), strict=True)
        ]
        report(
            f"top {K} of {len(matrix):,} for {len(vectors)} {kind} vectors",
            seconds,
            f"recall {np.mean(recall):.4f} (least {min(recall):.2f})",
            "rows read at {:.0f} GB/s and codes at {:.0f} GB/s".format(*speeds),
        )


def text_over_http(collection, matrix, sets, model, device):
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    texts = [word for each in sets for word in each.words]

    @torch.inference_mode()
    def script(text):
        tokens = tokenizer(text, padding="max_length", max_length=64, return_tensors="pt")
        return numpy_top(matrix, model.text_model(tokens.input_ids).pooler_output[0].numpy())

    with pipeline.serve(collection, "--device", device) as client:
        client.wait_until_indexed()

        def ours(text):
            return np.array(pipeline.items_of(client.search(text=text, k=K))) - 1

        shared = np.mean([len(np.intersect1d(ours(text), script(text))) / K for text in texts])
        seconds = race({"transformers + NumPy": script, "flyrank": ours}, texts)
        stages = [client.search(text=text, k=K)["seconds"] for text in texts]
    report(
        f"text to settled ranking at {len(matrix):,}", seconds, f"{shared:.3f} of results shared"
    )
    for stage in ("featurize", "train", "rank"):
        print(f"        {stage:<18} p50 {1000 * np.median([s[stage] for s in stages]):7.2f} ms")


def onnx_runtime(paths, model, scratch):
    """Its vectors, and its images a second in the best of three arrangements."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    file, batch = str(scratch / "vision.onnx"), {"pixels": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 3, 224, 224),)
        options = {"input_names": ["pixels"], "dynamic_axes": batch, "dynamo": False}
        torch.onnx.export(model.vision_model, example, file, **options)

    def run(chosen, streams, size):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores() // streams
        session = onnxruntime.InferenceSession(file, options)

        def embed(group):
            pictures = [Image.open(path).convert("RGB").resize((224, 224), 2) for path in group]
            pixels = np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(127.5) - 1
            return session.run(None, {"pixels": pixels})[1]

        groups = [chosen[start : start + size] for start in range(0, len(chosen), size)]
        embed(groups[0])
        with ThreadPoolExecutor(streams) as threads:
            started = time.perf_counter()
            vectors = np.vstack(list(threads.map(embed, groups)))
            return unit(vectors), len(chosen) / (time.perf_counter() - started)

    trial = paths[: 16 * cores()]
    return run(
        paths, *max([(1, 8), (cores(), 1), (cores(), 8)], key=lambda way: run(trial, *way)[1])
    )


def indexing(paths, model, scratch, device):
    exact, their_rate = onnx_runtime(paths, model, scratch)
    folder, collection = scratch / "photos", scratch / "indexed"
    folder.mkdir()
    for number, path in enumerate(paths):
        (folder / f"{number}.jpg").symlink_to(path.absolute())
    # Timed from outside, between the first commit and the last.
    commits, manifest = {}, collection / "manifest.json"
    arguments = pipeline.command("index", collection, folder, "--device", device)
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as index:
        while True:
            ended = index.poll() is not None
            if manifest.exists() and (count := json.loads(manifest.read_bytes())["rows"]):
                commits.setdefault(count, time.perf_counter())
            if ended:
                break
            time.sleep(0.05)
    first, last = min(commits), max(commits)
    rate = (last - first) / (commits[last] - commits[first])
    rows = Follower(collection).latest()
    names = Catalogue(rows.layout).names(rows.items.tolist())
    order = [int(Path(os.fsdecode(names[item].path)).stem) for item in rows.items.tolist()]
    cosines = (exact[order] * rows.vectors).sum(axis=1)
    print(
        f"indexing {len(paths)} JPEGs: {rate / their_rate:.2f}x ONNX Runtime float32, "
        f"cosine mean {cosines.mean():.4f} (least {cosines.min():.4f})\n"
        f"    {'ONNX Runtime float32':<22} {their_rate:.2f} a second\n"
        f"    {'flyrank index':<22} {rate:.2f} a second"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", help="labelled vectors, for the first two")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs, for indexing")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--images", type=int, default=320)
    parser.add_argument("--device", default="cpu", help="flyrank's; the rivals use the CPU")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    device, model = choose_device(arguments.device), AutoModel.from_pretrained(DEFAULT_MODEL)
    print(hardware(), device, flush=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.features:
            sets = [Features.read(path) for path in arguments.features]
            rows = expand(np.vstack([each.vectors for each in sets]), arguments.rows)
            np.save(scratch / "rows.npy", rows)
            collection, matrix = scratch / "imported", rows.astype(np.float32)
            started = time.perf_counter()
            pipeline.flyrank("import", collection, scratch / "rows.npy", "--model", DEFAULT_MODEL)
            print(f"import, with codes: {time.perf_counter() - started:.1f} s", flush=True)
            ranking(collection, matrix, sets, device)
            text_over_http(collection, matrix, sets, model, device)
        if arguments.photos:
            paths = sorted(arguments.photos.glob("*.jpg"))
            chosen = paths[:: max(len(paths) // arguments.images, 1)][: arguments.images]
            indexing(chosen, model, scratch, device)


if __name__ == "__main__":
    main()
