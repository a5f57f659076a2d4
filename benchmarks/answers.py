"""Filters, counts, questions, folding and exports over HTTP, beside a warm NumPy script."""

import common  # isort: skip

import csv
import io
import shutil
from itertools import count

import numpy as np

import workload
from common import K, pipeline, seconds_of


def annotated(sets, size, keep):
    if not (folder := keep / f"{size}-annotated").exists():
        draft = shutil.copytree(workload.collection(sets, size, keep).layout.folder, keep / "draft")
        years, metres = columns(size)
        lines = (f"{sets[0].name}.npy#{n},{years[n]},{metres[n]}" for n in range(size))
        (keep / "sheet.csv").write_text("\n".join(["path,date,metres", *lines]))
        pipeline.flyrank("annotate", draft, keep / "sheet.csv")
        draft.rename(folder)
    return folder


def columns(size):
    return np.random.default_rng(0).integers([[1950], [0]], [[2020], [1000]], (2, size))


class Script:
    """It has the weights, and all vectors and columns in memory."""

    def __init__(self, rows):
        self.matrix, self.cosine = rows.vectors.astype(np.float32), rows.duplicate_cosine
        self.years, self.metres = columns(len(self.matrix))

    def take(self, weights):
        self.w, self.cutoff = np.float32(weights["w"]), weights["cutoff"] - weights["b"]

    def best(self, passing=None, limit=K):
        rows = np.arange(len(self.matrix)) if passing is None else np.flatnonzero(passing)
        few = len(rows) < len(self.matrix) / 8
        scores = self.matrix[rows] @ self.w if few else (self.matrix @ self.w)[rows]
        best = np.argpartition(-scores, min(limit, len(rows) - 1))[:limit]
        return rows[best[np.argsort(-scores[best])]]

    def matches(self):
        return np.flatnonzero(self.matrix @ self.w >= self.cutoff)

    def by_date(self):
        return (rows := self.matches())[np.argsort(self.years[rows], kind="stable")][:K]

    def questions(self):
        return np.argpartition(np.abs(self.matrix @ self.w - self.cutoff), 10)[:10]

    def varied(self, limit):
        """It reads on until it has as many as flyrank gives."""
        rows, kept = self.best(limit=20 * limit), np.empty(0, np.int64)
        for block in np.array_split(rows, max(len(rows) // 400, 1)):
            if len(kept) >= limit:
                break
            seen = (self.matrix[block] @ self.matrix[kept].T >= self.cosine).any(axis=1)
            new = self.matrix[block[~seen]]
            kept = np.r_[kept, block[~seen][~np.tril(new @ new.T >= self.cosine, -1).any(axis=1)]]
        return kept[:limit]

    def export(self):
        scores = self.matrix @ self.w
        rows = (found := np.flatnonzero(scores >= self.cutoff))[np.argsort(-scores[found])]
        parts = rows, scores[rows], self.years[rows], self.metres[rows]
        csv.writer(io.StringIO()).writerows(zip(*(each.tolist() for each in parts), strict=True))


def session(client, script, text):
    """(job, flyrank's seconds, the script's), each time for weights that are new to flyrank."""
    *_, (_, (ticks, crosses), _) = workload.clicking(client, text, 9)
    ticks, crosses = ([{"item": item} for item in side] for side in (ticks, crosses))
    query = {"text": text, "positives": ticks[:-1], "negatives": crosses}
    with client.live(**query) as (path, rankings):
        revisions, turns = count(2), count()

        def change(**fields):
            client.call("PATCH", path, fields)
            return pipeline.settled(rankings, next(revisions))

        def afresh(**fields):
            change(**{"clear" if next(turns) % 2 else "tick": ticks[-1:]}, **fields)
            return path

        years, metres = script.years, script.metres
        filters = {
            "a filter that passes half": ({"since": "1985"}, lambda: years >= 1985),
            "a seventh": (
                {"since": "1975", "until": "1984"},
                lambda: (years > 1974) & (years < 1985),
            ),
            "a thousandth": (
                {"where": [{"column": "metres", "op": "=", "value": 7}]},
                lambda: metres == 7,
            ),
        }
        script.take(client.call("GET", f"{path}/weights"))
        for name, (wanted, passing) in filters.items():
            yield (
                name,
                seconds_of(change, filter=wanted),
                seconds_of(lambda p=passing: script.best(p())),
            )
            found = np.array(pipeline.items_of(change()), int) - 1
            if len(truth := script.best(passing())):
                yield f"recall: {name}", np.isin(truth, found).mean(), 1
        plain = {"filter": None, "order": "score", "fold": False}
        get = lambda rest: client.request("GET", f"{path}/{rest}")  # noqa: E731
        jobs = {
            "the number of matches": (lambda: get("matches"), script.matches),
            "ten questions": (lambda: client.call("POST", f"{path}/questions"), script.questions),
            "the matches by date": (lambda: change(order="oldest"), script.by_date),
            "a folded page": (lambda: change(fold=True), lambda: script.varied(K)),
            "2,000 varied, as CSV": (
                lambda: get("export?fold=1&limit=2000"),
                lambda: script.varied(2000),
            ),
            "all matches, as CSV": (lambda: get("export?show=matches"), script.export),
        }
        for name, (ours, theirs) in jobs.items():
            afresh(**plain)
            took = seconds_of(ours)
            script.take(client.call("GET", f"{path}/weights"))
            yield name, took, seconds_of(theirs)
        matches = client.call("GET", f"{path}/matches")
        yield "recall: matches", matches["count"] / max(len(script.matches()), 1), matches["count"]


def main():
    parser = common.parser(__doc__, features=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10**6])
    arguments = parser.parse_args()
    with common.scratch(arguments):
        for size in arguments.rows:
            folder, table = annotated(arguments.features, size, arguments.keep), {}
            script = Script(workload.Follower(folder).latest())
            with pipeline.serve(folder) as client:
                for text in workload.TEXTS[::3]:
                    for name, *figures in session(client, script, text):
                        table.setdefault(name, []).append(figures)
            print(f"{size:,} rows")
            for name, figures in table.items():
                ours, theirs = np.array(figures).T
                if name.startswith("recall"):
                    print(f"    {name}: mean {ours.mean():.3f}, least {ours.min():.3f}", end="")
                    print(f"; median count {np.median(theirs):.0f}" * name.endswith("matches"))
                    continue
                first, ours, theirs = 1000 * np.array([ours[0], np.median(ours), np.median(theirs)])
                print(
                    f"    {name:28}{ours:8.1f} ms (first {first:.0f}); "
                    f"script {theirs:.1f} ms, {theirs / ours:.1f}x"
                )


if __name__ == "__main__":
    main()
