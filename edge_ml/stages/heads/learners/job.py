"""Defines the `Job` that a learner is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Ints
from edge_ml.model import Task


def sampled(strata: Ints, count: int, seed: int) -> Ints:
    """Returns a stratified sample of about `count` rows, in order. A rare class keeps more than its share."""
    order = np.random.default_rng(seed).permutation(len(strata))
    members = [order[strata[order] == stratum] for stratum in np.unique(strata)]
    least = math.ceil(count / (4 * len(members)))  # a quarter of an even share
    return np.sort(np.concatenate([rows[: max(least, len(rows) * count // len(strata))] for rows in members]))


@dataclass(frozen=True, kw_only=True)
class Job:
    task: Task
    X: Floats
    """The shape is examples × features, or examples × window × channels."""
    y: NDArray[Any]
    """Holds class indices, or a 0 or 1 for each label, or the targets of a regression."""
    seed: int
    states: tuple[int, ...]
    """Says how many of the last columns belong to each channel of states."""
    split: Callable[[], tuple[Ints, Ints] | None]
    """Returns examples to train on and to hold out, with their groups kept apart, or None if there are too few."""

    def subset(self, count: int) -> "Job":
        kinds = np.zeros(len(self.y)) if self.y.dtype.kind == "f" else self.y
        rows = sampled(np.unique(kinds, axis=0, return_inverse=True)[1].ravel(), count, self.seed)
        return replace(self, X=self.X[rows], y=self.y[rows])
