"""Finds the rows of a log that were delivered twice or out of turn, which a gateway would have put right."""

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Ints

REORDERING = 8
"""A message that is more numbers or samples back than this is that of a device that has started anew."""
REMEMBERED = 64
"""A duplicate is one of this many messages before it. A sender repeats only what was unacknowledged, usually 20."""


def without_duplicates(t: Floats, takes: Ints, values: NDArray[np.float32]) -> Ints:
    """Returns the rows that do not repeat a recent one of their recording, in both time and values."""
    order = np.lexsort((t, takes))
    alike = np.flatnonzero((np.diff(t[order]) == 0) & (np.diff(takes[order]) == 0) & (np.diff(order) <= REMEMBERED))
    earlier, later = order[alike], order[alike + 1]
    return np.delete(np.arange(len(t)), later[(values[earlier] == values[later]).all(axis=1)])


def order_of_sending(t: Floats, takes: Ints, period: float) -> Ints:
    """Returns the rows with each single stray one in its place. A clock that was set back has a run of such rows."""
    steps = np.diff(t)
    two_steps = np.pad(steps[1:] + steps[:-1], 1)
    is_stray = (steps >= -(REORDERING + 0.5) * period) & ((two_steps[1:] > 0) | (two_steps[:-1] > 0))
    starts_anew = ((steps < 0) & ~is_stray) | (np.diff(takes) != 0)
    return np.lexsort((t, np.cumsum(np.append(False, starts_anew))))
