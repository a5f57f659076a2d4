import numpy as np

from flyrank.core.arrays import floats, integers
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.mapped import Resident
from flyrank.core.runtime.device import OnGpuIfPossible, choose_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank.ranker.selector import Question, Selector
from flyrank_protocol.messages import Select, Selected

_BATCH = 16
_READING_SECONDS = 1.0  # a cold disk may take far longer, and queries work meanwhile


class Ranker(Service[Select]):
    accepts = (Select,)

    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        self._follower = Follower(settings.collection)
        device = choose_device(settings.device, mps=False)
        self._selector = OnGpuIfPossible(
            device, lambda on: warm_selector(self._follower.latest(), on)
        )
        self._resident = Resident(self._selector.current.mapped())
        self._resident.wait(_READING_SECONDS)

    def device(self) -> str:
        return self._selector.device

    def choose(self, waiting: list[Select]) -> list[Select]:
        return waiting[:_BATCH]

    def handle(self, jobs: list[Select]) -> None:
        def ask(selector: Selector) -> list[Question]:
            find = selector.rows.find
            return [Question(floats(j.weights), find(integers(j.excluded)), j.limit) for j in jobs]

        with timed("rank", *jobs):
            self.tick()
            answers = self._selector.use(lambda selector: selector.select(ask(selector)))
        rows = self._selector.current.rows
        for job, answer in zip(jobs, answers, strict=True):
            self._send(
                Selected(
                    job=job.job,
                    seconds=job.seconds,
                    items=rows.items[answer.rows].tobytes(),
                    scores=(answer.scores + np.float32(job.bias)).tobytes(),
                    weights=job.weights,
                    bias=job.bias,
                    generation=rows.manifest.generation,
                )
            )

    def tick(self) -> None:
        if (rows := self._follower.latest()) is not self._selector.current.rows:
            self._selector.use(lambda selector: selector.follow(rows))
            self._resident.arrays = self._selector.current.mapped()


def warm_selector(rows: Rows, device: str) -> Selector:
    if device == "cpu":
        selector = Selector(rows)
    else:
        from flyrank.core.codes.scan_cuda import CudaScanner

        selector = Selector(rows, CudaScanner(device))
    selector.warm_up()
    return selector
