"""Model selection: ranking results by all examples, or by one outer fold's training examples."""

import math
from collections.abc import Iterable

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.model import Task
from edge_ml.training.search.sample import Sample
from edge_ml.training.search.trial import Result

POINT = 0.01
"""One percentage point of score."""
FEW_FEATURES = 0.7
"""A candidate that keeps less than this share of its features' price has few."""
LEAST_GAIN = 0.001
"""What a dearer point of the Pareto front must add to the score."""


def expense(result: Result) -> float:
    """The three costs as one figure: half the flash is worth as much as half the RAM or instructions."""
    return math.prod(result.cost)


class View:
    """Sees only some examples, and only through models that were trained on none but those."""

    def __init__(self, sample: Sample, rows: Ints) -> None:
        self.sample = sample
        self.count = len(rows)
        self.seen = [np.isin(held, rows) & np.isin(train, rows).all() for train, held in sample.splits]
        self.rows = np.concatenate([held[seen] for (_, held), seen in zip(sample.splits, self.seen, strict=True)])
        self.weights = sample.weights[self.rows] / (sample.weights[self.rows].sum() or 1)

    def credits(self, result: Result) -> Floats:
        return np.concatenate([credits[seen] for credits, seen in zip(result.credits, self.seen, strict=True)])

    def score(self, result: Result) -> float:
        return float(self.weights @ self.credits(result))

    def merit(self, result: Result) -> float:
        """One tree, or a few features, can be right on a few examples by luck. So they start one mistake behind."""
        if result.candidate.share < FEW_FEATURES or result.candidate.kind == "tree":
            return self.score(result) - 1 / self.count
        return self.score(result)

    def cannot_tell(self, best: Result, other: Result) -> bool:
        """The one-standard-error rule: the gap is within its error, and gap plus error are within about a point.

        The error is taken over units, such as subjects. Without the second condition, the fewer of them there were,
        the more accuracy would be traded for a cost that the budget allows anyway. For a regression, a point is at
        most a tenth of the squared error.
        """
        gaps = self.credits(best) - self.credits(other)
        units = self.sample.units[self.rows]
        error = float(np.linalg.norm(np.bincount(units, self.weights * (gaps - self.weights @ gaps))))
        point = min(POINT, (1 - self.score(best)) / 10) if self.sample.recipe.task is Task.REGRESS else POINT
        return self.merit(best) - self.merit(other) <= max(0, min(max(error, point / 5), point - error))

    def by_merit(self, results: Iterable[Result | None]) -> list[Result]:
        return sorted((r for r in results if r and r.credits), key=lambda r: (-self.merit(r), expense(r)))

    def preferred(self, results: Iterable[Result | None]) -> list[Result]:
        """Those that cannot be told from the best, the cheapest first; then the rest."""
        ranked = self.by_merit(results)
        return sorted(ranked, key=lambda result: expense(result) if self.cannot_tell(ranked[0], result) else math.inf)

    def pareto_front(self, results: Iterable[Result | None], winner: Result) -> list[Result]:
        """From the cheapest on, each that scores better than all before it; and the winner."""
        found: list[Result] = []
        for result in sorted(self.by_merit(results), key=expense):
            if result is winner or all(self.score(result) > self.score(other) + LEAST_GAIN for other in found):
                found.append(result)
        return found
