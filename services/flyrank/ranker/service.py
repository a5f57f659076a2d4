import numpy as np

from flyrank.core.arrays import floats, integers
from flyrank.core.codes import rotated
from flyrank.core.collection.rows import Follower
from flyrank.core.runtime.device import choose_device, on_gpu_if_possible
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank.ranker.selector import Question, Selector
from flyrank_protocol.messages import Select, Selected

_BATCH = 16


class Ranker(Service[Select]):
    accepts = (Select,)

    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        self._follower = Follower(settings.collection)
        device = choose_device(settings.device, mps=False)
        self._scanner, self.device = on_gpu_if_possible(device, warm_scanner)
        rows = self._follower.latest()
        self._selector = Selector(rows, self._scanner)
        weights = np.random.default_rng(0).standard_normal(rows.manifest.dimension, np.float32)
        self._selector.select([Question(weights, integers(b""), 100)])

    def choose(self, waiting: list[Select]) -> list[Select]:
        return waiting[:_BATCH]

    def handle(self, jobs: list[Select]) -> None:
        with timed("rank", *jobs):
            self.tick()
            rows = self._selector.rows
            answers = self._selector.select(
                [
                    Question(floats(j.weights), rows.find(integers(j.excluded)), j.limit)
                    for j in jobs
                ]
            )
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
        if (rows := self._follower.latest()) is not self._selector.rows:
            self._selector = Selector(rows, self._scanner)


def warm_scanner(device: str) -> rotated.Scanner:
    """Compiled now, even if the collection is still too small to have codes."""
    scanner: rotated.Scanner
    if device == "cpu":
        from flyrank.core.codes.scan_cpu import CpuScanner

        scanner = CpuScanner()
    else:
        from flyrank.core.codes.scan_cuda import CudaScanner

        scanner = CudaScanner(device)
    blank = np.frombuffer(bytes(2 * rotated.BLOCK_BYTES), np.uint8).reshape(2, -1)
    scanner.load("warm-up", blank, None)
    scanner.shortlist(np.ones((1, rotated.COMPONENTS), np.float32), 1)
    return scanner
