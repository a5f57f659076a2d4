"""Each kind of code: the time to make it and to search it, and how much of the truth it finds."""

import common  # isort: skip

import shutil

import numpy as np

import workload
from common import pipeline
from flyrank.core.collection.rows import Follower
from flyrank.ranker.service import warm_selector

UNSUPERVISED = "exact cells2 pq4 pq8 ivfpq frame1024 frame2048 itq autoencoder circulant cbe"


def main():
    parser = common.parser(__doc__, features=True)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--codes", nargs="+", default=UNSUPERVISED.split())
    arguments = parser.parse_args()
    with common.scratch(arguments) as scratch:
        rows = workload.collection(arguments.features, arguments.rows, arguments.keep)
        queries = workload.queries(arguments.features, rows)["SVM"][::3]
        truths = workload.exact_tops(rows, queries)
        folder = shutil.copytree(rows.layout.folder, scratch / "recoded")
        for kind in arguments.codes:
            seconds = common.seconds_of(pipeline.flyrank, "recode", folder, "--codes", kind)
            selector = warm_selector(Follower(folder).latest(), "cpu")
            took = [common.seconds_of(workload.top_rows, selector, [each]) for each in queries]
            recalls = [workload.recalls(workload.top_rows(selector, queries), truths).mean()]
            if selector.published:
                selector.published.rescore = False
                recalls.append(
                    workload.recalls(workload.top_rows(selector, queries), truths).mean()
                )
            print(
                f"{kind}: {pipeline.status(folder)['row_bytes']} bytes, made in {seconds:.0f} s,",
                end=" ",
            )
            print(
                f"p50 {1000 * np.median(took):.1f} ms, recall",
                *(f"{each:.3f}" for each in recalls),
                flush=True,
            )


if __name__ == "__main__":
    main()
