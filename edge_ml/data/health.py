"""Finds signs that a sensor is stuck, or that its range is too small for the signal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.clips import has_rate_of_sound
from edge_ml.data.recordings import Recordings
from edge_ml.ir import Ints
from edge_ml.model.contract import MIN_WINDOWED_HZ

STUCK_ROWS = 50
"""A channel is stuck if one value lasts this many times as long as its values usually do."""
USUAL_SHARE = 0.9
"""The usual length of a run of one value is this quantile of the lengths of all runs."""
REST_SHARE = 0.02
"""A signal that can rest does so within this share of its peak from 0, as an appliance on standby does."""
NO_REST = -1.0
BLOCK = 2**20
FEW_LEVELS = 8
"""A channel with no more levels than this is a switch or a mode, and cannot clip."""
CLIPPED_SHARE = 0.002
CLIPPED_ROWS = 5
CLIPPED_RATIO = 3
"""A clipped level holds this many times the rows of the levels next to it, and meets the two minimums above."""


def runs_of_one_value(values: NDArray[Any]) -> Iterator[tuple[Ints, Ints]]:
    """Yields the starts and lengths of the runs of equal values, a block at a time."""
    first = 0
    for at in range(1, len(values), BLOCK):
        block = values[at - 1 : at + BLOCK]
        edges = np.append(first, at + np.flatnonzero(block[1:] != block[:-1]))
        first = int(edges[-1])
        yield edges[:-1], np.diff(edges)
    yield np.array([first]), np.array([len(values) - first])


def rest_level(recordings: Recordings, values: NDArray[Any]) -> float:
    """Returns the size up to which a value means that nothing happens, or `NO_REST` for a signal that never rests.

    Sound falls silent, and a slow amount that is never negative, such as power or light, is switched off.
    """
    level = REST_SHARE * float(max(values.max(), -values.min()))
    is_slow_amount = 0 < (recordings.rate_hz or 0) < MIN_WINDOWED_HZ and values.min() >= -level
    is_sound = recordings.are_sound_files and has_rate_of_sound(recordings)
    return level if is_sound or is_slow_amount else NO_REST


def stuck(values: NDArray[Any], rest: float = NO_REST) -> tuple[int, int] | None:
    """Returns the start and length of a run of one value that is unusually long, or that is the whole channel.

    A value no larger than `rest` may last for any time.
    """
    lengths: Counter[int] = Counter()
    longest = (0, 0)
    for starts, own in runs_of_one_value(values):
        lengths.update(dict(zip(*(each.tolist() for each in np.unique(own, return_counts=True)), strict=True)))
        active = np.where(np.abs(values[starts]) > rest, own, 0)
        if active.max(initial=0) > longest[1]:
            longest = int(starts[active.argmax()]), int(active.max())
    rising = sorted(lengths)
    place = int(USUAL_SHARE * (lengths.total() - 1))
    usual_length = rising[np.searchsorted(np.cumsum([lengths[length] for length in rising]), place, "right")]
    constant = lengths.total() == 1 and longest[1] > 1
    return longest if constant or longest[1] >= STUCK_ROWS * usual_length else None


def clipped(values: NDArray[Any]) -> list[tuple[float, int]]:
    """Returns each end of the range at which samples pile up, as its level and its number of samples."""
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
    """Returns the `stuck` and the `clipped` channels, each with a description of what was seen."""
    found: dict[str, dict[str, str]] = {"stuck": {}, "clipped": {}}
    for channel, values in zip(recordings.channels, recordings.values.T, strict=True):
        if channel.states:
            continue
        rest = rest_level(recordings, values)
        if run := stuck(values, rest):
            start, length = run
            found["stuck"][channel.name] = f"at {values[start]:.6g} for {length:,} rows from {recordings.place(start)}"
        if piles := [f"at {level:.6g} in {count:,} rows" for level, count in clipped(values) if abs(level) > rest]:
            found["clipped"][channel.name] = " and ".join(piles)
    return found
