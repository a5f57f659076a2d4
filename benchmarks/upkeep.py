"""An unchanged rescan beside `find`, and the other commands that keep a collection."""

import os
import shutil
import subprocess
import time

import common  # isort: skip

import numpy as np
import psutil

from support import made

flyrank = common.pipeline.flyrank


def make_library(root, files, a_folder):
    """Links to a few photos: a rescan cannot tell, and the first scan need not embed them all."""
    photos = sorted(made.write_photos(root.with_name(f"{root.name} photos"), 100).iterdir())
    for number in range(files):
        event = number // a_folder
        folder = root / str(2000 + event // 50) / f"event number {event}"
        if not number % a_folder:
            folder.mkdir(parents=True)
        os.link(photos[number % 100], folder / f"IMG_{number:06}.jpg")


def rescan(files, a_folder, scratch):
    root, collection = scratch / f"library {a_folder}", scratch / f"indexed {a_folder}"
    make_library(root, files, a_folder)
    flyrank("index", collection, root)
    find = ["find", root, "-type", "f", "-printf", "%s %T@ %p\n"]
    contestants = {
        "find": lambda _: subprocess.run(find, stdout=subprocess.DEVNULL, check=True),
        "flyrank": lambda _: flyrank("index", collection, root),
    }
    theirs, ours = (np.median(each) for each in common.race(contestants, range(3)).values())
    (root / "2000").rename(root / "moved")
    moved = common.seconds_of(flyrank, "index", collection, root)
    print(
        f"{files:,} files, {a_folder} a folder: find {theirs:.2f} s, flyrank index {ours:.2f} s, "
        f"{ours / theirs:.2f} times as long; after {50 * a_folder:,} have moved, {moved:.1f} s",
        flush=True,
    )


def measured(verb, collection, *arguments):
    started, peak = time.perf_counter(), 0
    command = common.pipeline.command(verb, collection, *arguments)
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
    assert process.returncode == 0
    print(f"    {verb:<9}{time.perf_counter() - started:6.1f} s {peak / 1e6:6.0f} MB", flush=True)


def exchange(rows, scratch):
    print(f"{rows:,} rows of 768 dimensions")
    (home := scratch / "exchange").mkdir()
    for part, start in enumerate(range(0, rows, 100_000)):
        vectors = made.embeddings(min(100_000, rows - start), 768, classes=1000)[0]
        noise = np.random.default_rng(part).standard_normal(vectors.shape, np.float32) / 300
        np.save(home / f"part-{part}.npy", (vectors + noise).astype(np.float16))
    names = [f"{row * 10 // rows}/{row}.jpg" for row in range(rows)]
    (home / "names.txt").write_text("\n".join(names))
    lines = (f"{name},{1950 + n % 70},Reel {n // 50},{n % 977}.5" for n, name in enumerate(names))
    (home / "sheet.csv").write_text("\n".join(["path,date,title,metres", *lines]))
    measured("import", home / "one", home, "--names", home / "names.txt", "--root", home)
    measured("annotate", home / "one", home / "sheet.csv")
    measured("dump", home / "one", home / "dump.parquet")
    measured("import", home / "other", home / "dump.parquet")
    measured("forget", home / "one", home / "3")
    shutil.rmtree(home)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rows", type=int, nargs="*", default=[1000, 1_000_000])
    arguments = parser.parse_args()
    with common.scratch(arguments) as scratch:
        for a_folder in (100, 10) if arguments.files else ():
            rescan(arguments.files, a_folder, scratch)
        for rows in arguments.rows:
            exchange(rows, scratch)


if __name__ == "__main__":
    main()
