import numpy as np

from flyrank.core.arrays import count_vectors, floats, integers
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.mapped import Resident
from flyrank.core.runtime.device import OnGpuIfPossible, take_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank.ranker.selector import Answer, Question, Selector
from flyrank_protocol.messages import Select, Selected

_BATCH = 16
_READING_SECONDS = 1.0  # a cold disk may take far longer, and queries work meanwhile


class Ranker(Service[Select]):
    accepts = (Select,)

    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        self._follower = Follower(settings.collection)
        device = take_device(settings, "ranker")
        self._selector = OnGpuIfPossible(
            device, lambda on: warm_selector(self._follower.latest(), on)
        )
        self._resident = Resident(self._selector.current.mapped())
        self._resident.wait(_READING_SECONDS)

    def device(self) -> str:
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
            return [_reply(selector, *each) for each in found]

        with timed("rank", *jobs):
            self.tick()
            replies = self._selector.use(answer)
        for reply in replies:
            self._send(reply)

    def tick(self) -> None:
        if (rows := self._follower.latest()) is not self._selector.current.rows:
            self._selector.use(lambda selector: selector.follow(rows))
            self._resident.arrays = self._selector.current.mapped()


def _question(job: Select, rows: Rows) -> Question:
    # A little lower, since adding the bias rounds.
    least = -np.inf if job.least is None else job.least - job.bias - 1e-5 * (1 + abs(job.bias))
    excluded = rows.find(integers(job.excluded))
    return Question(floats(job.weights), excluded, min(job.limit, rows.count), job.within, least)


def _reply(selector: Selector, job: Select, question: Question, best: Answer) -> Selected:
    def as_sent(answer: Answer) -> tuple[bytes, bytes]:
        scores = answer.scores + np.float32(job.bias)
        return selector.rows.items[answer.rows].tobytes(), scores.tobytes()

    return Selected(
        *as_sent(best),
        job.weights,
        job.bias,
        selector.rows.manifest.generation,
        selector.scope(job.within).count_without(question.excluded),
        *(as_sent(selector.sample(question, job.sample)) if job.sample else (b"", b"")),
        **job.envelope(),
    )


def warm_selector(rows: Rows, device: str) -> Selector:
    if device == "cpu":
        selector = Selector(rows)
    else:
        from flyrank.core.codes.scan_cuda import CudaScanner

        selector = Selector(rows, CudaScanner(device))
    selector.warm_up()
    return selector
