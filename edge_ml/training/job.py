"""What a learner is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Ints


@dataclass(frozen=True)
class Job:
    task: str
    X: Floats
    """Examples × features, or examples × window × channels."""
    y: NDArray[Any]
    """Class indices, a 0 or 1 for each label, or the targets."""
    seed: int
    states: tuple[int, ...]
    """How many of the last columns belong to each channel of states."""
    split: Callable[[], tuple[Ints, Ints] | None]
    """Examples to train on and to hold out, with their groups apart, if there are enough."""

    def sample(self, count: int) -> "Job":
        """About `count` rows, with at least one of each class."""
        if len(self.X) <= count:
            return self
        rows = np.random.default_rng(self.seed).choice(len(self.X), count, replace=False)
        if self.y.dtype.kind != "f":
            rows = np.union1d(rows, np.unique(self.y, axis=0, return_index=True)[1])
        return replace(self, X=self.X[rows], y=self.y[rows])
