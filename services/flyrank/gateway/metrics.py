"""All of the pipeline's metrics. Workers only measure; their figures ride on their messages."""

from collections.abc import Mapping
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from flyrank_protocol.errors import Cause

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
_BUCKETS = [float(f"{step}e{power}") for power in range(-4, 2) for step in (1, 1.5, 2, 3, 5, 7)]

disable_created_metrics()  # type: ignore[no-untyped-call]

_STAGE_SECONDS = Histogram(
    "flyrank_stage_seconds", "Time spent in each stage of a query.", ["stage"], buckets=_BUCKETS
)
REQUEST_SECONDS = Histogram(
    "flyrank_request_seconds", "Time to a successful reply's end.", ["route"], buckets=_BUCKETS[::2]
)
REQUESTS = Counter("flyrank_requests", "Requests that have ended.", ["port", "route", "status"])
FAILED_QUERIES = Counter("flyrank_failed_queries", "Revisions that ended in an error.", ["reason"])
FAILED_EXAMPLES = Counter("flyrank_failed_examples", "Examples that were not used.", ["reason"])
FAILED_SEARCHES = Counter("flyrank_provider_failures", "Searches that gave nothing.", ["reason"])
WEB_CACHE = Counter("flyrank_web_cache", "Look-ups of found examples.", ["outcome"])
RETRIES = Counter("flyrank_retries", "Jobs that were sent again.", ["reason"])
RESTARTS = Counter("flyrank_worker_restarts", "Workers that came back as new.", ["worker"])

OPEN_QUERIES = Gauge("flyrank_open_queries", "Queries that are open.")
UNSETTLED_QUERIES = Gauge("flyrank_unsettled_queries", "Queries that are being worked on.")
CONNECTIONS = Gauge("flyrank_connections", "Clients' connections.", ["port"])
HELD_BYTES = Gauge("flyrank_held_bytes", "Bodies being answered, and open queries' examples.")
JOBS = Gauge("flyrank_jobs", "Jobs that wait or run.", ["lane"])
BACKLOG = Gauge("flyrank_backlog_seconds", "The wait that a new query can expect.", ["lane"])
SILENCE = Gauge("flyrank_worker_silence_seconds", "Since the last heartbeat.", ["worker"])
MEMORY = Gauge("flyrank_memory_bytes", "Resident memory that no file backs.", ["process"])
GPU_MEMORY = Gauge("flyrank_gpu_memory_bytes", "What torch holds on the GPU.", ["process"])
OPEN_FILES = Gauge("flyrank_open_files", "File handles, sockets included.", ["process"])
CPU = Counter("flyrank_cpu_seconds", "Processor time.", ["process"])
Gauge("flyrank_gateway_start_seconds", "When it started, in Unix time.").set_to_current_time()
ITEMS = Gauge("flyrank_items", "Items in the collection.")
INDEXING_LEFT = Gauge("flyrank_indexing_files_left", "Files that wait to be indexed.")
INDEXING_RATE = Gauge("flyrank_indexing_files_per_second", "How fast they are being indexed.")
INDEXING_STOPPED = Gauge("flyrank_indexing_problem", "1 while a problem stops the indexer.")

_BY_STAGE = {stage: _STAGE_SECONDS.labels(stage) for stage in STAGES}
# A series that starts above zero has no rate, so its first failure would go unseen.
for _counter, _labels in {
    FAILED_QUERIES: ("bad_input", "unusable", "unavailable"),
    FAILED_EXAMPLES: get_args(Cause),
    FAILED_SEARCHES: ("refused", "network", "timeout", "content", "empty"),
    WEB_CACHE: ("hit", "miss"),
    RETRIES: ("death", "deadline"),
}.items():
    for _label in _labels:
        _counter.labels(_label)


def observe(seconds: Mapping[str, float]) -> None:
    for stage in seconds.keys() & _BY_STAGE.keys():
        _BY_STAGE[stage].observe(seconds[stage])
