import logging
import os

import numpy as np

from flyrank.core.arrays import count_vectors, floats, integers
from flyrank.core.collection.choice import PUBLISHED
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.mapped import Resident
from flyrank.core.runtime.device import OnGpuIfPossible, gpu_in_turn, has_gpu_driver, take_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank.ranker.selector import Answer, Question, Selector
from flyrank.ranker.shard import Shard
from flyrank_protocol.messages import Select, Selected

_BATCH = 16
_READING_SECONDS = 1.0  # a cold disk may take far longer, and queries work meanwhile

log = logging.getLogger(__name__)


class Ranker(Service[Select]):
    accepts = (Select,)

    def __init__(self, settings: Settings, send: Send, name: str) -> None:
        self._send, self._name = send, name
        shard = Shard(number := settings.named("ranker").index(name), settings.shards)
        self._follower = Follower(settings.collection)
        if _uses_faiss(rows := self._follower.latest()):
            # faiss cannot say how much of a GPU it takes, and only torch would count the GPUs.
            kept_off = settings.gpu_memory is not None or settings.device == "cpu"
            on = (
                "cpu"
                if kept_off
                else f"cuda:{gpu_in_turn(settings.device, number, settings.shards)}"
            )
            self._selector = OnGpuIfPossible("cpu", lambda _: warm_selector(rows, "cpu", on, shard))
        else:
            self._selector = OnGpuIfPossible(
                take_device(settings, name),
                lambda on: warm_selector(self._follower.latest(), on, shard=shard),
            )
        self._resident = Resident(self._selector.current.mapped())
        self._resident.wait(_READING_SECONDS)

    def device(self) -> str:
        if published := self._selector.current.published:
            return published.coded.device if published.coded else "cpu"
        return self._selector.device

    def choose(self, waiting: list[Select]) -> list[Select]:
        return waiting[:_BATCH]

    def fault(self, job: Select) -> str | None:
        weights = count_vectors(job.weights, self._selector.current.rows.manifest.dimension)
        sound = weights == 1 and not len(job.excluded) % 8
        return None if sound else "its weights or its items have the wrong size"

    def handle(self, jobs: list[Select]) -> None:
        def answer(selector: Selector) -> list[Selected]:
            questions = [_question(job, selector.rows) for job in jobs]
            found = zip(jobs, questions, selector.select(questions), strict=True)
            return [_reply(self._name, selector, *each) for each in found]

        with timed("rank", *jobs):
            self.tick()
            replies = self._selector.use(answer)
        for reply in replies:
            self._send(reply)

    def tick(self) -> None:
        if (rows := self._follower.latest()) is not self._selector.current.rows:
            if _uses_faiss(rows) != _uses_faiss(self._selector.current.rows) and has_gpu_driver():
                log.info("starting again for the new codes, since faiss and torch share no process")
                os._exit(0)
            self._selector.use(lambda selector: selector.follow(rows))
            self._resident.arrays = self._selector.current.mapped()


def _question(job: Select, rows: Rows) -> Question:
    # A little lower, since adding the bias rounds.
    least = -np.inf if job.least is None else job.least - job.bias - 1e-5 * (1 + abs(job.bias))
    excluded = rows.find(integers(job.excluded))
    return Question(floats(job.weights), excluded, min(job.limit, rows.count), job.within, least)


def _reply(
    name: str, selector: Selector, job: Select, question: Question, best: Answer
) -> Selected:
    def as_sent(answer: Answer) -> tuple[bytes, bytes]:
        return selector.rows.items[answer.rows].tobytes(), answer.scores.tobytes()

    return Selected(
        *as_sent(best),
        job.weights,
        job.bias,
        selector.rows.manifest.generation,
        selector.scope(job.within).count_without(question.excluded),
        {name: selector.scope(None).count / max(selector.rows.count, 1)},
        selector.shard.count,
        *(as_sent(selector.sample(question, job.sample)) if job.sample else (b"", b"")),
        **job.envelope(),
    )


def _uses_faiss(rows: Rows) -> bool:
    choice = rows.manifest.choice
    return choice.kind in PUBLISHED and not choice.is_binary


def warm_selector(
    rows: Rows, device: str, faiss_device: str = "cpu", shard: Shard | None = None
) -> Selector:
    if device == "cpu":
        selector = Selector(rows, None, faiss_device, shard)
    else:
        from flyrank.core.codes.scan_cuda import CudaScanner

        selector = Selector(rows, CudaScanner(device), shard=shard)
    selector.warm_up()
    return selector
