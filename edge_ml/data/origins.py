"""Where each sample comes from. Sound has millions of samples to a file, so that is said once for each run of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Ints

PADDING = "padding"
"""The column that marks made-up samples."""
RATE, FIRST, LENGTH = "rate", "first", "length"
"""Columns of runs of sound: the file's rate, the run's first sample in it (below 0 in padding), and its samples."""


def edges_of(lengths: Sequence[int] | Ints) -> Ints:
    """Where each of these runs starts, and then where the last ends, in the host's own integers, as `repeat` needs."""
    return np.append(0, np.cumsum(lengths, dtype=np.intp))


@dataclass(frozen=True)
class Origins:
    runs: pd.DataFrame
    """For each run: `take` (its recording's number), `file`, `parted` (whether a gap lies before it), and what else
    its table said. Rows of single samples are indexed in file order."""
    edges: Ints | None = None
    """Each run's first sample, followed by the number of samples. Without it, each sample is a run."""

    @property
    def are_sound(self) -> bool:
        """Whether each run is a recording whose times follow from its rate."""
        return RATE in self.runs

    def __contains__(self, column: str) -> bool:
        return column in self.runs or (self.are_sound and column in ("t", "line"))

    def first_rows(self, runs: Ints) -> Ints:
        """The number of runs stands for the number of samples."""
        return runs if self.edges is None else self.edges[runs]

    def for_each_sample(self, cells: NDArray[Any]) -> NDArray[Any]:
        return cells if self.edges is None else cells.repeat(np.diff(self.edges))

    def in_file_order(self, rows: Ints) -> Ints:
        """Each sample's place in its files."""
        return self.runs.index[rows].to_numpy(np.int64) if self.edges is None else rows

    def at(self, rows: ArrayLike) -> pd.DataFrame:
        """A row for each of these samples, indexed in file order."""
        rows = np.asarray(rows, np.int64)
        if self.edges is None:
            return self.runs.iloc[rows]
        runs = np.searchsorted(self.edges, rows, "right") - 1
        since = rows - self.edges[runs]
        about = self.runs.iloc[runs].set_axis(pd.Index(rows))
        about["parted"] &= since == 0
        if not self.are_sound:
            return about
        rate, first, length = (about.pop(column).to_numpy() for column in (RATE, FIRST, LENGTH))
        real = (first + since).clip(0, length - 1)
        beyond = first + since - real
        if PADDING in about:
            about[PADDING] = beyond != 0
        return about.assign(line=real + 1, t=real / rate + beyond / rate)
