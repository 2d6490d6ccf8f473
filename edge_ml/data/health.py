"""Signs that a sensor, or its range, is at fault."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.recordings import Recordings

STUCK_ROWS = 50
"""A channel is stuck if one value lasts this many times as long as its values usually do."""
FEW_LEVELS = 8
"""A channel with no more levels than this is a switch or a mode, and cannot clip."""
CLIPPED_SHARE = 0.002
CLIPPED_ROWS = 5
CLIPPED_RATIO = 3
"""A clipped level holds at least that share and number of rows, and this many times those of the levels next to it."""


def stuck(values: NDArray[Any]) -> tuple[int, int] | None:
    """The start and length of a long run of one value, in a channel that changes often otherwise, or never."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lengths = np.diff(starts, append=len(values))
    longest = int(lengths.argmax())
    constant = len(starts) == 1 and len(values) > 1
    usual_length = np.quantile(lengths, 0.9, method="lower")
    if constant or lengths[longest] >= STUCK_ROWS * usual_length:
        return int(starts[longest]), int(lengths[longest])
    return None


def clipped(values: NDArray[Any]) -> list[tuple[float, int]]:
    """Each end of the range where samples pile up, and how many."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= FEW_LEVELS:
        return []
    least = max(CLIPPED_ROWS, CLIPPED_SHARE * len(values))
    piles = []
    for end, neighbours in ((0, counts[1:4]), (-1, counts[-4:-1])):
        if counts[end] >= max(least, CLIPPED_RATIO * neighbours.max()):
            piles.append((float(levels[end]), int(counts[end])))
    return piles


def faults(recordings: Recordings) -> dict[str, dict[str, str]]:
    """The `stuck` and the `clipped` channels, each with what was seen."""
    found: dict[str, dict[str, str]] = {"stuck": {}, "clipped": {}}
    for channel, values in zip(recordings.channels, recordings.values.T, strict=True):
        if channel.states:
            continue
        if run := stuck(values):
            start, length = run
            found["stuck"][channel.name] = f"at {values[start]:.6g} for {length:,} rows from {recordings.place(start)}"
        if piles := [f"at {level:.6g} in {count:,} rows" for level, count in clipped(values)]:
            found["clipped"][channel.name] = " and ".join(piles)
    return found
