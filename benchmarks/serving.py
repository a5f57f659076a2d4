"""A server as its users meet it: starting, text, clicks, the command line, memory, and indexing."""

import common  # isort: skip

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
from sklearn.svm import LinearSVC
from transformers import AutoTokenizer

import workload
from common import K, milliseconds, numpy_top, pipeline, race
from flyrank.core.runtime.settings import DEFAULT_MODEL
from flyrank.trainer.recipes import POOL_ROWS

LOAD_MODEL = f"from transformers import AutoModel; AutoModel.from_pretrained({DEFAULT_MODEL!r})"


def report(title, seconds):
    (rival, theirs), (_, ours) = seconds.items()
    print(f"{title}: {np.median(theirs) / np.median(ours):.2f}x")
    print(f"    {rival}: {milliseconds(theirs)}\n    flyrank: {milliseconds(ours)}", flush=True)


def run(*command, **environment):
    subprocess.run(command, capture_output=True, check=True, env=os.environ | environment)


def after_pause(client, text, seconds):
    time.sleep(seconds)
    return common.seconds_of(client.search, text=text)


def starting(collection):
    theirs, ours, firsts = [], [], []
    for text in workload.TEXTS[:6]:
        started = time.perf_counter()
        run(sys.executable, "-c", f"{LOAD_MODEL}; import os; os._exit(0)", HF_HUB_OFFLINE="1")
        theirs.append(time.perf_counter() - started)
        started = time.perf_counter()
        with pipeline.serve(collection) as client:
            first = common.seconds_of(client.search, text=text)
            ours.append(time.perf_counter() - started)
            later = np.median([after_pause(client, text, 0.2) for _ in range(5)])
            firsts.append((first, later))
    report("serve until its first answer", {"transformers": theirs[1:], "flyrank": ours[1:]})
    print("    first query {:.1f} ms, later ones {:.1f} ms".format(*1000 * np.median(firsts, 0)))


def texts(client, matrix):
    model, tokenizer = common.reference_model(), AutoTokenizer.from_pretrained(DEFAULT_MODEL)

    def script(text):
        tokens = tokenizer(text.lower(), padding="max_length", max_length=64, return_tensors="pt")
        return numpy_top(matrix, model.text_model(tokens.input_ids).pooler_output[0].numpy())

    def ours(text):
        return np.array(pipeline.items_of(client.search(text=text, k=K))) - 1

    shared = workload.recalls(map(ours, workload.TEXTS), map(script, workload.TEXTS)).mean()
    report("text", race({"transformers + NumPy": script, "flyrank": ours}, workload.TEXTS))
    stages(client.search(text=text, k=K) for text in workload.TEXTS)
    print(f"    {shared:.3f} of the results are the same")


def stages(rankings):
    seconds = [ranking["seconds"] for ranking in rankings]
    medians = {name: np.median([each[name] for each in seconds]) for name in seconds[0]}
    print("   ", *(f"{name} {1000 * value:.2f} ms;" for name, value in medians.items()))


def clicks(client, matrix):
    pool = matrix[np.random.default_rng(0).choice(len(matrix), min(POOL_ROWS, len(matrix)), False)]
    theirs, ours, rankings = [], [], []
    for text in workload.TEXTS[::4]:
        session = [*workload.clicking(client, text)]
        ours.extend(seconds for seconds, _, _ in session)
        rankings.extend(ranking for _, _, ranking in session)
        for _, (ticks, crosses), _ in session[::4]:
            started = time.perf_counter()
            examples = np.vstack([matrix[np.array(ticks + crosses) - 1], pool])
            labels = np.arange(len(examples)) < len(ticks)
            # The paper's batch SVM, with a loose tolerance that makes it quicker.
            svm = LinearSVC(C=0.25, class_weight="balanced", dual=True, tol=0.1).fit(
                examples, labels
            )
            numpy_top(matrix, svm.coef_[0].astype(np.float32))
            theirs.append(time.perf_counter() - started)
    report("a click", {"LinearSVC + NumPy": theirs, "flyrank": ours})
    stages(rankings)


def command_line(collection):
    flyrank = shutil.which("flyrank", path=sys.prefix + "/bin")
    contestants = {
        "import aiohttp": lambda _: run(sys.executable, "-c", "import aiohttp"),
        "flyrank": lambda text: run(flyrank, "search", text, "--collection", collection),
    }
    report("flyrank search", race(contestants, workload.TEXTS[:8]))


def memory(client):
    """What cannot be paged out to a file. Linux only."""
    server = psutil.Process(client.process.pid)
    held = [
        sum(each.anonymous for each in one.memory_maps())
        for one in [server, *server.children(True)]
    ]
    return sum(held) / 1e6


def latencies(client, pause):
    """Of texts and of clicks, at a pace that leaves the indexer room to work."""
    words, marks = [], []
    for text in workload.TEXTS:
        words.append(after_pause(client, text, pause))
        for seconds, _, _ in workload.clicking(client, text, 3):
            marks.append(seconds)
            time.sleep(pause)
    return 1000 * np.array([np.quantile(each, 0.95) for each in (words, marks)])


def while_indexing(collection, photos, scratch):
    copy = shutil.copytree(collection, scratch / "growing")
    with pipeline.serve(copy) as client:
        client.wait_until_indexed()
        idle = latencies(client, 0.15)
    with pipeline.serve(copy, photos) as client:
        pipeline.wait_for(lambda: (client.status()["indexing"] or {}).get("done"), "indexing")
        busy, progress, held = latencies(client, 0.15), client.status()["indexing"], memory(client)
        assert progress["running"], "the folder has too few photos to outlast the queries"
    print(f"p95 while indexing {progress['per_second']:.1f} pictures a second, in {held:.0f} MB")
    for kind, before, during in zip(("text", "click"), idle, busy, strict=True):
        print(f"    {kind}: {during:.1f} ms, {during / before:.2f}x the {before:.1f} ms when idle")
    shutil.rmtree(copy)


def main():
    parser = common.parser(__doc__, features=True, photos=True)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--more-rows", type=int, help="also measure memory at this size")
    arguments = parser.parse_args()
    with common.scratch(arguments) as scratch:
        rows = workload.collection(arguments.features, arguments.rows, arguments.keep)
        collection, matrix = rows.layout.folder, rows.vectors.astype(np.float32)
        starting(collection)
        with pipeline.serve(collection) as client:
            texts(client, matrix)
            clicks(client, matrix)
            command_line(collection)
            idle = [1000 * after_pause(client, "a lake", pause) for pause in (90, 0.2, 0.2, 0.2)]
            print(f"after 90 s idle: {idle[0]:.1f} ms, and then {np.median(idle[1:]):.1f} ms")
            print(f"memory: {(held := memory(client)):.0f} MB", flush=True)
        while_indexing(collection, arguments.photos, scratch)
        if arguments.more_rows:
            more = workload.collection(arguments.features, arguments.more_rows, arguments.keep)
            with pipeline.serve(more.layout.folder) as client:
                latencies(client, 0)
                further = 1e6 * (memory(client) - held) / (arguments.more_rows - arguments.rows)
                print(f"at {arguments.more_rows:,} rows: {further:.0f} bytes for each further one")


if __name__ == "__main__":
    main()
