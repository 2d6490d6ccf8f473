"""Chooses among the candidates that were tried, by all examples or by one outer fold's training examples."""

from collections.abc import Sequence

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.model import Task
from edge_ml.model.cost import Cost
from edge_ml.training.search.attempts import CandidateTrial
from edge_ml.training.search.pool import ExamplePool

ERRORS_OVER_EXAMPLES, ERRORS_OVER_UNITS = 2.0, 1.0
"""A candidate must lead the most trusted one by this many standard errors to take its place."""
LEAST_LEAD = 0.01
"""It must also lead by this much, or a few examples would decide between two that are nearly always right.

For a regression, this is a share of the error.
"""
TRUSTED_KERNELS = 128
"""A candidate that had room for fewer kernels is not trusted."""
LEAST_GAIN = 0.001
"""A more costly point of the Pareto front must add this much to the score."""


def expense(cost: Cost) -> float:
    """Multiplies the three costs, so that halving the flash is worth as much as halving the RAM or the instructions."""
    return cost.flash_bytes * cost.ram_bytes * cost.instructions


def is_trusted(result: CandidateTrial) -> bool:
    return (result.candidate.keep or TRUSTED_KERNELS) >= TRUSTED_KERNELS


class Comparison:
    """Compares trials on some examples alone, and only through models that were trained on none but those."""

    def __init__(self, pool: ExamplePool, rows: Ints) -> None:
        self.seen = [np.isin(held, rows) & np.isin(train, rows).all() for train, held in pool.splits]
        self.rows = np.concatenate([held[seen] for (_, held), seen in zip(pool.splits, self.seen, strict=True)])
        self.weights = pool.weights[self.rows] / (pool.weights[self.rows].sum() or 1)
        self.regresses = pool.chain.task is Task.REGRESS
        self.units = pool.units[self.rows]

    def credits(self, result: CandidateTrial) -> Floats:
        return np.concatenate([credits[seen] for credits, seen in zip(result.credits, self.seen, strict=True)])

    def score(self, result: CandidateTrial) -> float:
        return float(self.weights @ self.credits(result))

    def clearly_beats(self, result: CandidateTrial, other: CandidateTrial) -> bool:
        """Says whether a trial's lead passes a paired test over the examples, and a milder one over the units."""
        gaps = self.credits(result) - self.credits(other)
        lead = self.weights @ gaps

        least = LEAST_LEAD * (1 - self.score(other)) if self.regresses else LEAST_LEAD

        def error(groups: Ints) -> float:
            return float(np.linalg.norm(np.bincount(groups, self.weights * (gaps - lead))))

        return bool(lead > max(least, ERRORS_OVER_EXAMPLES * error(self.rows), ERRORS_OVER_UNITS * error(self.units)))

    def preferred(self, results: Sequence[CandidateTrial]) -> list[CandidateTrial]:
        """Ranks the trials: those that clearly beat the first trusted one, by score; then that one; then the rest."""
        results = sorted(results, key=lambda result: not is_trusted(result))
        by_score = sorted(results, key=lambda result: -self.score(result))
        ahead = [result for result in by_score if self.clearly_beats(result, results[0])]
        return list(dict.fromkeys([*ahead, *results[:1], *by_score]))

    def pareto_front(self, results: Sequence[CandidateTrial], winner: CandidateTrial) -> list[CandidateTrial]:
        """Returns the winner, and each trial that scores better than all cheaper ones, with the cheapest first."""
        found: list[CandidateTrial] = []
        for result in sorted(results, key=lambda result: expense(result.cost)):
            if result is winner or all(self.score(result) > self.score(other) + LEAST_GAIN for other in found):
                found.append(result)
        return found
