"""One collection as it grows past the memory: time and memory of each job, and a click's recall."""

import common  # isort: skip

import os
import time

import numpy as np

import workload
from common import pipeline
from flyrank.core.collection.rows import Follower

PART = 3_000_000
TEXTS = workload.TEXTS[1::4]


def grow(real, folder, total, scratch):
    """In parts, each of which is a folder of names."""
    while (done := Follower(folder).latest().count if folder.exists() else 0) < total:
        count, path = min(PART, total - done), scratch / "part.npy"
        workload.expand(real, count, path, part=1 + done)
        names = (f"from-{done:010}/{row:010}.jpg\n" for row in range(done, done + count))
        (scratch / "names.txt").write_text("".join(names))
        took = workload.imported(path, folder, "--names", scratch / "names.txt")
        print(f"import of {count:,} rows, to {done + count:,}: {took}", flush=True)
        path.unlink()


def uncache(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(folder, shards):
    """Returns each query's weights, crossed items and results."""
    started, asked, clicks, texts, pages = time.perf_counter(), [], [], [], []
    with pipeline.serve(folder, "--shards", shards) as client:
        print(f"--shards {shards}: serving after {time.perf_counter() - started:.1f} s")
        client.wait_until_indexed()
        for text in TEXTS:
            texts.append(common.seconds_of(client.search, text=text))
            for seconds, (_, crossed), ranking in workload.clicking(client, text, 12):
                path = f"/v1/queries/{ranking['query']}"
                weights = client.call("GET", f"{path}/weights")["w"]
                clicks.append(seconds)
                asked.append((weights, crossed, pipeline.items_of(ranking)))
            with client.live(text=text, keep=False) as (path, rankings):
                pipeline.settled(rankings)
                for offset in (100, 1000):
                    page = f"{path}/results?offset={offset}&limit=100"
                    pages.append(common.seconds_of(client.call, "GET", page))
        for name, seconds in ("text", texts), ("click", clicks), ("page", pages):
            print(f"  {name}: {common.milliseconds(seconds)}, most {1000 * max(seconds):.0f} ms")
        for within in {"folders": [f"from-{0:010}"]}, {"since": "1900"}:
            times = [common.seconds_of(client.search, text=t, filter=within) for t in TEXTS[:4]]
            print(f"  {within}: first {times[0]:.2f} s, then {common.milliseconds(times[1:])}")
        held = [each.memory_info() for each in client.supervisor().children()]
        print(f"  memory: {sum(each.rss - each.shared for each in held) / 1e6:,.0f} MB")
        print(f"  status: {1000 * common.seconds_of(client.status):.0f} ms", flush=True)
    return asked


def recalls(rows, asked):
    """Item n is row n - 1. The truth goes deep enough to leave the crossed ones out."""
    truths = workload.exact_tops(rows, np.float32([each[0] for each in asked]), common.K + 10) + 1
    for (_, crossed, found), truth in zip(asked, truths, strict=True):
        yield np.isin(truth[~np.isin(truth, crossed)][: common.K], found).mean()


def main():
    parser = common.parser(__doc__, features=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[2 * 10**6, 20 * 10**6])
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    real = np.vstack([*map(workload.seeds_of, arguments.features)])
    with common.scratch(arguments) as scratch:
        for total in arguments.rows:
            grow(real, folder := arguments.keep / "growing", total, scratch)
            rows, asked = Follower(folder).latest(), []
            sizes = dict.fromkeys(("vectors", "derived", "catalogue.sqlite"), 0)
            for path in filter(os.path.isfile, folder.rglob("*")):
                if (part := path.relative_to(folder).parts[0]) in sizes:
                    sizes[part] += path.stat().st_size / rows.count
            print(f"{rows.count:,} rows; bytes a row:", *(f"{n} {b:.0f}" for n, b in sizes.items()))
            print(f"flyrank status: {common.seconds_of(pipeline.status, folder):.2f} s")
            for shards in arguments.shards:
                uncache(rows.layout.vectors(rows.manifest))
                asked += measure(folder, shards)
            found = np.reshape([*recalls(rows, asked)], (len(arguments.shards), -1))
            print("recall, mean / least:", *(f"{e.mean():.4f} / {e.min():.2f};" for e in found))
            del rows  # or its pages could not be uncached


if __name__ == "__main__":
    main()
