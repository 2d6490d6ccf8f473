"""Records where each sample comes from, once for each run of samples, since a sound file has millions of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Ints

PADDING = "padding"
"""This column marks the samples that were added as padding."""
UNTIL = "until"
"""This column holds the time at which a reading was followed by a missing one, and so ceased to hold."""
RATE, FIRST, LENGTH = "rate", "first", "length"
"""These columns hold a run's rate, its first sample in its file (below 0 in padding), and the file's length."""
SKIPPED = "skipped"
"""If a run is a piece of a sound file, this column holds where it begins. `FIRST` and `LENGTH` are then the piece's."""


def edges_of(lengths: Sequence[int] | Ints) -> Ints:
    """Returns where each run starts, and then where the last one ends, as `np.intp`, which `repeat` needs."""
    return np.append(0, np.cumsum(lengths, dtype=np.intp))


@dataclass(frozen=True)
class Origins:
    runs: pd.DataFrame
    """Holds a row for each run of samples.

    The columns are `take` (its recording's number), `file`, `parted` (whether a gap lies before it), and whatever else
    its table said. If the runs are single samples, the index gives their order in the files.
    """
    edges: Ints | None = None
    """Lists each run's first sample, and then the number of samples. If it is None, each sample is a run."""

    @property
    def are_sound(self) -> bool:
        """Says whether each run is a recording of sound, whose times follow from its rate."""
        return RATE in self.runs

    def __contains__(self, column: str) -> bool:
        return column in self.runs or (self.are_sound and column in ("t", "line"))

    def first_rows(self, runs: Ints) -> Ints:
        """Returns the first sample of each of these runs. The index after the last run gives the number of samples."""
        return runs if self.edges is None else self.edges[runs]

    def for_each_sample(self, cells: NDArray[Any]) -> NDArray[Any]:
        return cells if self.edges is None else cells.repeat(np.diff(self.edges))

    def in_file_order(self, rows: Ints) -> Ints:
        """Returns the position that each of these samples had in the files, before rows were sorted by recording."""
        return self.runs.index[rows].to_numpy(np.int64) if self.edges is None else rows

    def at(self, rows: ArrayLike) -> pd.DataFrame:
        """Returns a frame with the origin of each of these samples, indexed by their order in the files."""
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
        if SKIPPED in about:
            real = real + about.pop(SKIPPED).to_numpy()
        if PADDING in about:
            about[PADDING] = beyond != 0
        return about.assign(line=real + 1, t=real / rate + beyond / rate)
