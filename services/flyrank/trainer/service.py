import numpy as np

from flyrank.core.arrays import count_vectors, floats
from flyrank.core.collection.rows import Follower, Rows
from flyrank.core.mapped import take
from flyrank.core.runtime.device import OnGpuIfPossible, take_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service, timed
from flyrank.trainer.learner import Learner
from flyrank.trainer.pegasos import Solver
from flyrank.trainer.recipes import Lesson, pool_rows
from flyrank_protocol.messages import Select, Train


class Trainer(Service[Train]):
    """Keeps nothing about a query: each job is whole, and trains from zero."""

    accepts = (Train,)

    def __init__(self, settings: Settings, send: Send) -> None:
        self._send = send
        self._recipe = settings.trainer
        self._follower = Follower(settings.collection)
        self._rows: Rows = self._follower.latest()
        self._most = pool_rows(self._rows.manifest.dimension)
        self._sample = self._rows.sample(self._most)
        self._fixed = None
        if settings.negatives != "collection":
            from flyrank.core.collection.pool import follow_pool

            pool = follow_pool(settings)
            assert pool
            self._fixed = (negatives := pool.latest()).vectors[negatives.sample(self._most)]
        device = take_device(settings, "trainer")
        self._learner = OnGpuIfPossible(device, self._warm)

    def device(self) -> str:
        return self._learner.device

    def choose(self, waiting: list[Train]) -> list[Train]:
        # A GPU trains a batch in the time of one. A CPU does better to pass each on at once.
        return waiting[: 1 if self.device() == "cpu" else 128]

    def fault(self, job: Train) -> str | None:
        dimension, parts = self._rows.manifest.dimension, (job.negatives, job.unwanted)
        texts, positives = (count_vectors(e, dimension) for e in (job.text or b"", job.positives))
        if positives is None or any(count_vectors(each, dimension) is None for each in parts):
            return "its examples are not vectors of the collection's dimension"
        if texts != (job.text is not None) or not (texts or positives):
            return "it needs one text or a positive"
        return (
            "it names a positive that it lacks"
            if max(job.outside, default=-1) >= positives
            else None
        )

    def handle(self, jobs: list[Train]) -> None:
        with timed("train", *jobs):
            self.tick()
            lessons = [self._lesson(job) for job in jobs]
            learnt = self._learner.use(lambda learner: learner.learn(lessons))
        for job, weights in zip(jobs, learnt, strict=True):
            self._send(
                Select(
                    weights=weights.vector.tobytes(),
                    bias=weights.bias,
                    excluded=job.excluded,
                    limit=job.limit,
                    within=job.within,
                    **job.envelope(),
                )
            )

    def tick(self) -> None:
        if (rows := self._follower.latest()) is self._rows:
            return
        renumbered = rows.manifest.segment != self._rows.manifest.segment
        self._rows, sample = rows, rows.sample(self._most)
        if renumbered or not np.array_equal(sample, self._sample):
            self._sample = sample
            self._learner.use(
                lambda learner: learner.take_sample(take(rows.vectors, sample), self._fixed)
            )

    def _lesson(self, job: Train) -> Lesson:
        shape = -1, self._rows.manifest.dimension
        return Lesson(
            None if job.text is None else floats(job.text),
            floats(job.positives).reshape(shape),
            floats(job.negatives).reshape(shape),
            job.outside,
            list(floats(job.unwanted).reshape(shape)),
        )

    def _warm(self, device: str) -> Learner:
        sample = take(self._rows.vectors, self._sample)
        learner = Learner(self._recipe, sample, _make_solver(device), self._fixed)
        example = np.eye(1, self._rows.manifest.dimension, dtype=np.float32)
        learner.learn([Lesson(example[0], example, example[:0], [0])])
        return learner


def _make_solver(device: str) -> Solver:
    if device == "cpu":
        from flyrank.trainer.pegasos_cpu import CpuSolver

        return CpuSolver()
    from flyrank.trainer.pegasos_cuda import CudaSolver

    return CudaSolver(device)
