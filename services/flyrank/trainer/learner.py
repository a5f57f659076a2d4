from collections.abc import Callable, Sequence

import numpy as np

from flyrank.core.arrays import Halves
from flyrank.trainer.pegasos import Plan, Solver
from flyrank.trainer.recipes import Anchored, Lesson, Recipe, Weights


class Learner:
    """Lessons to weights, against one sample of the collection."""

    def __init__(
        self, recipe: str, sample: Halves, solver: Solver, fixed: Halves | None = None
    ) -> None:
        self._make_recipe: Callable[[Halves, Halves | None], Recipe] = Anchored
        if recipe == "paper":
            from flyrank.trainer.paper import Paper

            self._make_recipe = Paper
        self._solver = solver
        self.take_sample(sample, fixed)

    def take_sample(self, sample: Halves, fixed: Halves | None = None) -> None:
        """The negatives come from the sample, unless there are fixed ones."""
        if not len(sample):  # there is nothing to rank either, so any weights will do
            sample = np.zeros((1, sample.shape[1]), np.float16)
        self._recipe: Recipe = self._make_recipe(sample, fixed)
        self._solver.load(self._recipe.pool)

    def learn(self, lessons: Sequence[Lesson]) -> list[Weights]:
        planned = [self._recipe.plan(lesson) for lesson in lessons]
        plans = [each for each in planned if isinstance(each, Plan)]
        solved = iter(self._solver.solve(plans) if plans else [])
        return [
            self._recipe.weights(each.anchor + next(solved)) if isinstance(each, Plan) else each
            for each in planned
        ]
