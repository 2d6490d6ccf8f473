"""Signs that a sensor, or its range, is at fault."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.recordings import Recordings

STUCK_ROWS = 50
CLIPPED_SHARE = 0.002
FEW_LEVELS = 8


def stuck(values: NDArray[Any]) -> tuple[int, int] | None:
    """The start and length of a long run of one value, in a channel that changes often otherwise, or never."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lengths = np.diff(starts, append=len(values))
    longest = int(lengths.argmax())
    if len(starts) == 1 < len(values) or lengths[longest] >= STUCK_ROWS * np.quantile(lengths, 0.9, method="lower"):
        return int(starts[longest]), int(lengths[longest])
    return None


def clipped(values: NDArray[Any]) -> list[tuple[float, int]]:
    """Each end of the range where samples pile up, and how many."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= FEW_LEVELS:
        return []
    ends = ((0, counts[1:4]), (-1, counts[-4:-1]))
    least = max(5, CLIPPED_SHARE * len(values))
    return [(float(levels[end]), int(counts[end])) for end, near in ends if counts[end] >= max(least, 3 * near.max())]


def faults(recordings: Recordings) -> dict[str, dict[str, str]]:
    """The `stuck` and the `clipped` channels, each with what was seen."""
    found: dict[str, dict[str, str]] = {"stuck": {}, "clipped": {}}
    for channel, values in zip(recordings.channels, recordings.values.T, strict=True):
        if channel.states:
            continue
        if run := stuck(values):
            found["stuck"][channel.name] = (
                f"at {values[run[0]]:.6g} for {run[1]:,} rows from {recordings.place(run[0])}"
            )
        if piles := [f"at {level:.6g} in {count:,} rows" for level, count in clipped(values)]:
            found["clipped"][channel.name] = " and ".join(piles)
    return found
