"""All of the pipeline's metrics. Workers only measure; their durations ride on their replies."""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

STAGES = (
    "provider",
    "download",
    "decode",
    "featurize",
    "train",
    "rank",
    "thumbnail",
    "clip",
    "first_result",
    "settled",
    *(f"queue_wait_{at}" for at in ("permit", "fetcher", "featurizer", "trainer", "ranker")),
)

_SECONDS = Histogram(
    "flyrank_stage_seconds",
    "Time spent in each stage of a query.",
    ["stage"],
    buckets=[float(f"{step}e{power}") for power in range(-4, 2) for step in (1, 1.5, 2, 3, 5, 7)],
)
_BY_STAGE = {stage: _SECONDS.labels(stage) for stage in STAGES}

RESTARTS = Counter(
    "flyrank_worker_restarts", "Workers that came back as a new process.", ["worker"]
)
FAILED_EXAMPLES = Counter("flyrank_failed_examples", "Examples that could not be used.")
OPEN_QUERIES = Gauge("flyrank_open_queries", "Queries that are open now.")


def observe(seconds: Mapping[str, float]) -> None:
    for stage, duration in seconds.items():
        _BY_STAGE[stage].observe(duration)
