"""The top 100 beside faiss, for one query and 16 at once, and recall on awkward collections."""

import common  # isort: skip
import faiss_rival  # isort: skip  (first, so that its threads keep their own settings)

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import workload
from flyrank.core.codes import stored
from flyrank.core.codes.estimates import project
from flyrank.core.codes.scan_cpu import make_tables, scan
from flyrank.core.codes.shortlist import POOL_BLOCKS, make_pool, make_room
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.capacity import cores
from flyrank.indexer.writing import coding
from flyrank.ranker.service import warm_selector
from support import made


def prepare(sets, rows):
    """flyrank's search, the queries and their true tops. Prints the recall."""
    ours = partial(workload.top_rows, warm_selector(rows, "cpu"))
    queries = workload.queries(sets, rows)
    tops = workload.exact_tops(rows, np.vstack([*queries.values()]))
    truths = dict(
        zip(queries, np.split(tops, np.cumsum([*map(len, queries.values())])), strict=False)
    )
    for kind, vectors in queries.items():
        recall = workload.recalls(ours(vectors), truths[kind])
        seconds = common.race({"": ours}, vectors[:, None], rounds=1)[""]
        print(
            f"    {len(vectors)} {kind} vectors: recall {recall.mean():.4f} "
            f"(least {recall.min():.2f}), {common.milliseconds(seconds)}",
            flush=True,
        )
    return ours, queries, truths


def beside_faiss(rows, ours, queries, truths, factories):
    settings = faiss_rival.Rival(rows.vectors, factories).settings(queries, truths)
    mixed = np.random.default_rng(0).permutation(np.vstack([*queries.values()]))
    for_all = faiss_rival.quickest(settings["all"], mixed[:60, None], np.median)
    for kind, vectors in queries.items():
        for_kind = faiss_rival.quickest(settings[kind], vectors[::2, None], np.median)
        rivals = {"one setting": for_all, "this kind's": for_kind}
        seconds = common.race({**rivals, "flyrank": ours}, vectors[:, None])
        print(f"    {kind}: flyrank {common.milliseconds(seconds['flyrank'])}")
        for name, rival in rivals.items():
            ratio = np.median(seconds[name]) / np.median(seconds["flyrank"])
            recall = workload.recalls(rival(vectors), truths[kind]).mean()
            times = common.milliseconds(seconds[name])
            print(f"        {ratio:.1f}x {name}: {times}, recall {recall:.4f}, {rival}", flush=True)
    batches = mixed[: len(mixed) // 16 * 16].reshape(-1, 16, mixed.shape[1])
    rival = faiss_rival.quickest(settings["all"], batches[:6], np.mean)
    theirs, rate = (16 / each.mean() for each in common.race({0: rival, 1: ours}, batches).values())
    print(f"    16 at once: flyrank {rate:.0f} rankings a second")
    print(f"        {rate / theirs:.1f}x one setting: {theirs:.0f} a second, {rival}", flush=True)


def bandwidth(rows, weights):
    """The scan kernel over all codes, beside the most that NumPy can read."""
    _, codec, _, blocks = stored.load(rows.layout, rows.manifest.codes)
    pool = make_pool(blocks.view(np.uint8).reshape(len(blocks), -1), make_room())
    query, parts = project(weights, *codec.for_queries()), np.ones((cores(), 2**27), np.float32)
    entries, *constants = make_tables(query.components)

    def scan_all(_):
        for part in np.array_split(np.arange(len(blocks)), len(blocks) // POOL_BLOCKS + 1):
            pool.blocks[: len(part)] = part
            scan(pool, 0, 0 * part, query, (entries, *map(np.float32, constants)), cores())

    with ThreadPoolExecutor(cores()) as threads:
        seconds = common.race({0: lambda _: [*threads.map(np.max, parts)], 1: scan_all}, range(5))
    most, used = (x.nbytes / np.median(seconds[n]) / 1e9 for n, x in enumerate([parts, blocks]))
    print(f"    all codes: {common.milliseconds(seconds[1])}, {used:.0f} of {most:.0f} GB/s")


def main():
    parser = common.parser(__doc__, features=True)
    parser.add_argument("--rows", type=int, nargs="*", default=[1000, 100_000, 10**6, 5 * 10**6])
    parser.add_argument("--skewed", type=int, nargs="*", default=[100_000, 10**6])
    parser.add_argument("--faiss", nargs="+", help="IVF factory strings, for 384 dimensions")
    arguments = parser.parse_args()
    sets = arguments.features
    with common.scratch(arguments) as scratch:
        print("the real rows alone, given codes although they are so few")
        coding.FEWEST_ROWS = 1000
        made.add_rows(scratch / "real", np.vstack([*map(workload.seeds_of, sets)]))
        prepare(sets, Follower(scratch / "real").latest())
        for count in arguments.skewed:
            print(f"{count:,} rows, skewed")
            prepare(sets, workload.collection(sets, count, arguments.keep, skewed=True))
        for count in arguments.rows:
            print(f"{count:,} rows")
            started, rows = time.monotonic(), workload.collection(sets, count, arguments.keep)
            ours, queries, truths = prepare(sets, rows)
            if count >= 10**6:
                bandwidth(rows, queries["text"][0])
            few = min(1 << round(np.log2(count) / 2), 1024)
            usual = [f"IVF{4 * few},PQ192x4fsr", f"IVF{4 * few},PQ384x4fsr"]
            usual += [f"IVF{few},PQ192x4fsr"] * (count <= 10**6)
            beside_faiss(rows, ours, queries, truths, arguments.faiss or usual)
            print(f"    ({time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
