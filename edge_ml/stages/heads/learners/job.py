"""Defines the `Job` that a learner is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.ir import Floats, Ints
from edge_ml.model import Task
from edge_ml.stages.chain import Chain


def sampled(strata: Ints, count: int, seed: int) -> Ints:
    """Returns a stratified sample of about `count` rows, in order. A rare class keeps more than its share."""
    order = np.random.default_rng(seed).permutation(len(strata))
    members = [order[strata[order] == stratum] for stratum in np.unique(strata)]
    least = math.ceil(count / (4 * len(members)))  # a quarter of an even share
    return np.sort(np.concatenate([rows[: max(least, len(rows) * count // len(strata))] for rows in members]))


@dataclass(frozen=True, kw_only=True)
class Job:
    chain: Chain
    X: Floats
    """The shape is examples × features, or examples × window × channels."""
    y: NDArray[Any]
    """Holds class indices, or a 0 or 1 for each label, or the targets of a regression."""
    states: tuple[int, ...]
    """Says how many of the last columns belong to each channel of states."""
    examples: Examples | None
    """A network is also given the windows of the rows of X."""
    features: Sequence[str] = ()
    """A detector is also told which feature each column is of, unless PCA has mixed them."""

    @property
    def task(self) -> Task:
        return self.chain.task

    @property
    def seed(self) -> int:
        return self.chain.seed

    def subset(self, count: int) -> "Job":
        kinds = np.zeros(len(self.y)) if self.y.dtype.kind == "f" else self.y
        rows = sampled(np.unique(kinds, axis=0, return_inverse=True)[1].ravel(), count, self.seed)
        return replace(self, X=self.X[rows], y=self.y[rows])
