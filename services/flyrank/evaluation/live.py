"""The paper's Figures 6 and 7: how the live pipeline's ranking improves as examples arrive."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flyrank.core.arrays import Integers
from flyrank.core.runtime.settings import Settings
from flyrank.evaluation import measures
from flyrank.evaluation.datasets import Dataset, Labels
from flyrank.evaluation.features import Cache, Features
from flyrank.evaluation.report import Cell, Findings, Panel, Table
from flyrank.evaluation.scenarios import Extras
from flyrank_protocol import api
from flyrank_protocol.client import Client
from flyrank_protocol.errors import BadInput
from flyrank_protocol.limits import MAX_K

Serve = Callable[[Settings], AbstractContextManager[api.Announcement]]

IMAGES_A_SECOND = 12
_EXAMPLES, _ONE_BY_ONE = 50, 20
_NEAR = 0.02  # of the final precision, for a ranking to have converged
_PAPERS_CLASSES = "aeroplane", "motorbike", "sheep", "sofa"
_CHANGES = "new true positives", "their best rank at first", "mean change of rank"


class Moment(NamedTuple):
    seconds: float
    examples: int
    precision: float


def study(
    cache: Cache, systems: Mapping[str, Settings], extras: Extras, serve: Serve, k: int
) -> Findings:
    rows: list[list[Cell]] = []
    notes = []
    by_time: dict[tuple[str, str], Panel] = {}
    by_count: dict[tuple[str, str], Panel] = {}
    for system, settings in systems.items():
        try:
            data = (features := cache.of(settings.model or "")).data
        except BadInput as error:
            notes.append(f"{system} is left out. {error}")
            continue
        given = {number: _examples(features, number, extras) for number in _classes(data)}
        pool = [*extras.rows_in(extras.pool, features)] or features.rows[data.train].tolist()
        pool = np.setdiff1d(pool, [row for each in given.values() for row in each]).tolist()
        if settings.negatives != "collection" and not extras.pool:
            notes.append(f"For {system}, the other training pictures stand in for the fixed pool.")
        with _serving(features, settings, pool, serve) as client:
            for number, paths in given.items():
                name, labels = data.classes[number], data.labels[~data.train, number]
                examples = [path.read_bytes() for path in paths.values()]
                text = name if features.spec and features.spec.text_length else None
                moments = _as_they_arrive(client, text, examples, labels, k)
                times, used, precisions = zip(*moments, strict=True)
                for what, values in (f"precision at {k}", precisions), ("positives used", used):
                    panel = by_time.setdefault((what, name), Panel(name, "seconds", what, {}, True))
                    panel.series[system] = times, values
                steps = _one_by_one(client, examples[:_ONE_BY_ONE], labels, k)
                for what, steps_values in steps.items():
                    panel = by_count.setdefault((what, name), Panel(name, "positives", what, {}))
                    panel.series[system] = [*range(1, len(steps_values) + 1)], steps_values
                counted = steps[f"precision at {k}"]
                at = [counted[n - 1] if n <= len(counted) else None for n in (1, 5, _ONE_BY_ONE)]
                best = float(min((labels == 1).sum() / k, 1))
                timing = times[0], *_converged(moments)[:2], times[-1]
                rows.append([system, name, *timing, precisions[-1], *at, best])
    if not rows:
        raise BadInput(notes[0])
    columns = [
        "System",
        "Class",
        "First ranking, s",
        "Converged, s",
        "with positives",
        "Settled, s",
    ]
    columns += [f"P@{k}", *(f"from {n}, no text" for n in (1, 5, _ONE_BY_ONE)), "Best possible"]
    table = Table(f"Examples that arrive at {IMAGES_A_SECOND} a second", columns, rows)
    plots = {"precision-by-time": _by_measure(by_time), "precision-by-count": _by_measure(by_count)}
    return Findings(data.about, [table], plots, notes)


@contextmanager
def _serving(
    features: Features, settings: Settings, pool: list[int], serve: Serve
) -> Iterator[Client]:
    """On the ranked pictures."""
    train = features.data.train
    with tempfile.TemporaryDirectory(prefix="flyrank-") as scratch:
        collection = features.as_collection(features.rows[~train], Path(scratch, "ranked"))
        if settings.negatives != "collection":
            folder = features.as_collection(np.array(pool, np.int64), Path(scratch, "pool"))
            settings = replace(settings, negatives=str(folder))
        own = replace(settings, collection=collection, model=None, allow_host=["127.0.0.1"])
        with serve(own) as server, Client(lambda: server, 60) as client:
            yield client


def _classes(data: Dataset) -> list[int]:
    papers = [each for each in data.reported if data.classes[each] in _PAPERS_CLASSES]
    return papers if len(papers) == len(_PAPERS_CLASSES) else data.reported[:4]


def _examples(features: Features, number: int, extras: Extras) -> dict[int, Path]:
    """By their rows, in random order."""
    data = features.data
    if extras.web:
        found = [*extras.rows_in(extras.web[data.classes[number]], features).items()][:_EXAMPLES]
    else:
        members = np.flatnonzero(data.train & (data.labels[:, number] == 1))
        found = [(features.rows[each], data.paths[each]) for each in members]
    return dict(
        found[each] for each in np.random.default_rng(0).permutation(len(found))[:_EXAMPLES]
    )


def _as_they_arrive(
    client: Client, text: str | None, examples: Sequence[bytes], labels: Labels, k: int
) -> list[Moment]:
    limit, moments = min(k + int((labels == 0).sum()), MAX_K), []
    with _paced(examples) as (urls, started):
        query = api.Query(text, [api.Example(url=url) for url in urls], k=limit, keep=False)
        with client.open(query) as live:
            for ranking in live.rankings():
                precision = measures.precision_at(labels[_judged(ranking, labels)] == 1, k)
                moments.append(Moment(time.monotonic() - started, ranking.examples.used, precision))
    return moments


def _one_by_one(
    client: Client, examples: Sequence[bytes], labels: Labels, k: int
) -> dict[str, list[float]]:
    with client.open(like=examples[0], k=MAX_K, keep=False) as live:
        orders = [_judged(live.settled(), labels)]
        for example in examples[1:]:
            live.tick(example)
            orders.append(_judged(live.settled(), labels))
    ranks = np.full((len(orders), len(labels)), MAX_K + 1)
    for own, order in zip(ranks, orders, strict=True):
        own[order] = np.arange(1, len(order) + 1)
    changes = [(np.nan,) * len(_CHANGES)]
    for before, now in pairwise(ranks):
        new = (now <= k) & (before > k) & (labels == 1)
        first = ranks[0][new].min() if new.any() else np.nan
        changes.append((new.sum(), first, np.abs(now - before)[now <= k].mean()))
    precisions = [measures.precision_at(labels[order] == 1, k) for order in orders]
    measured = zip(_CHANGES, np.array(changes).T.tolist(), strict=True)
    return {f"precision at {k}": precisions, **dict(measured)}


def _judged(ranking: api.Ranking, labels: Labels) -> Integers:
    places = np.array([result.item - 1 for result in ranking.results], np.int64)
    return np.asarray(places[labels[places] != 0])


def _converged(moments: list[Moment]) -> Moment:
    """The first from which on the precision is never much below its last."""
    short = (
        n for n, each in enumerate(moments) if each.precision < moments[-1].precision - _NEAR - 1e-9
    )
    return moments[max(short, default=-1) + 1]


def _by_measure(panels: dict[tuple[str, str], Panel]) -> list[Panel]:
    order = [*dict.fromkeys(what for what, _ in panels)]
    return sorted(panels.values(), key=lambda panel: order.index(panel.y))


@contextmanager
def _paced(images: Sequence[bytes]) -> Iterator[tuple[list[str], float]]:
    """A server on this machine that gives up one image after another, as the web would."""
    turns, started = iter(range(1, 2**31)), time.monotonic()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            time.sleep(max(started + next(turns) / IMAGES_A_SECOND - time.monotonic(), 0))
            with suppress(OSError, ValueError, IndexError):
                image = images[int(self.path[1:])]
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(image)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield (
                [f"http://127.0.0.1:{server.server_port}/{n}" for n in range(len(images))],
                started,
            )
        finally:
            server.shutdown()
