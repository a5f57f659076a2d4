"""Kills and freezes the workers of a loaded server, and compares every ranking."""

import common  # isort: skip

import time

import workload
from common import pipeline
from support import faults
from support.web import FakeWeb


def main():
    parser = common.parser(__doc__, features=True, photos=True)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--faults", type=int, default=100)
    arguments = parser.parse_args()
    with common.scratch(arguments):
        rows = workload.collection(arguments.features, arguments.rows, arguments.keep)
        photos, web = sorted(arguments.photos.glob("*.jpg"))[:20], FakeWeb()
        web.reset(path.read_bytes() for path in photos[10:])
        jobs = faults.make_jobs(photos, [*map(web.picture_url, range(10))], workload.TEXTS[:6])
        with pipeline.serve(rows.layout.folder, "--allow-host", "127.0.0.1") as server:
            started = time.monotonic()
            compared, wrong = faults.disturb(server, jobs, arguments.faults)
            seconds = time.monotonic() - started
            restarts = server.metric("flyrank_worker_restarts_total")
            retries = server.metric("flyrank_retries_total")
    print(f"{restarts:.0f} restarts and {retries:.0f} jobs sent again in {seconds:.0f} s")
    print(f"{compared:,} rankings, of which {len(wrong)} differed or failed", *wrong, sep="\n")


if __name__ == "__main__":
    main()
