"""Measures the ranges of a model's training windows, with which a gateway detects drift."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model.contract import Contract
from edge_ml.model.metadata import Facts

TAIL = 0.001
"""This share of the values at each end is taken for glitches."""
MARGIN = 0.25
"""A level's range is widened at each end by this share of its width, which also keeps users' samples out of it."""
FACTOR = 1.5
"""The range of a spread or a magnitude is widened by this factor, as its small values matter as much as its large."""
LEAST_MARGIN = 1e-5
"""A level's margin is at least this share of the level, well above a float32's rounding, even if it never varied."""
TINY = 1e-30


class Measure(NamedTuple):
    channel: str
    name: str
    unit: str


def measures(contract: Contract) -> list[Measure]:
    """Lists what is measured of each window. A channel of states has no measure, since a new state is refused."""
    channels = [channel for channel in contract.channels if not channel.states]
    names = ("level", "spread") if contract.window > 1 else ("level",)
    found = [Measure(channel.name, name, channel.unit) for name in names for channel in channels]
    if len(channels) > 1:
        found.append(Measure("all channels", "magnitude", ""))
    return found


def measured(contract: Contract, windows: NDArray[Any]) -> Floats:
    """Returns windows × measures: each channel's mean (level) and standard deviation (spread), and the magnitude.

    The magnitude shows a wrong unit even where each axis may take any share of gravity.
    """
    numeric = [not channel.states for channel in contract.channels]
    values = np.ascontiguousarray(windows.transpose(0, 2, 1)[:, numeric], np.float64)
    level = values.mean(axis=2)
    spread = values.std(axis=2)
    columns = [level]
    if contract.window > 1:
        columns.append(spread)
    if sum(numeric) > 1:
        columns.append(np.sqrt((level**2 + spread**2).sum(axis=1, keepdims=True)))
    return np.hstack(columns)


def usual_range(values: NDArray[Any], classes: NDArray[Any]) -> tuple[Floats, Floats]:
    """Returns each column's low and high, without glitches. Tails are cut class by class, so a rare class is kept."""
    ends = np.stack([np.quantile(values[classes == each], [TAIL, 1 - TAIL], axis=0) for each in np.unique(classes)])
    return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)


def training_ranges(contract: Contract, batches: Iterable[NDArray[Any]], classes: NDArray[Any]) -> list[list[float]]:
    """Returns a low and a high for each measure, with their margins."""
    values = np.concatenate([measured(contract, batch) for batch in batches])
    if not values.size:
        return []
    ranges = []
    wanted = measures(contract)
    typical = {m.channel: np.median(column) for m, column in zip(wanted, values.T, strict=True) if m.name == "spread"}
    for measure, low, high in zip(wanted, *usual_range(values, classes), strict=True):
        if measure.name == "level":  # an offset that is small beside the signal itself is no drift
            margin = max(MARGIN * max(high - low, typical.get(measure.channel, 0)), LEAST_MARGIN * abs(high), TINY)
            ranges.append([rounded(low - margin, margin, math.floor), rounded(high + margin, margin, math.ceil)])
        else:
            low = low / FACTOR
            high = max(high * FACTOR, TINY)
            ranges.append([rounded(low, low or 1, math.floor), rounded(high, high, math.ceil)])
    return ranges


def stored_ranges(contract: Contract, facts: Facts) -> Floats:
    """Returns the stored low and high of each measure, or no rows unless the model has a range for every one."""
    stated = facts.get("ranges", [])
    is_whole = [len(ends) for ends in stated] == [2] * len(measures(contract))
    return np.array(stated if is_whole else [], np.float64).reshape(-1, 2)


def rounded(value: float, size: float, direction: Callable[[float], int]) -> float:
    """Rounds the value, by floor or ceil, to the second significant digit of `size`."""
    power = math.floor(math.log10(size)) - 1
    return float(f"{direction(value / 10.0**power)}e{power}")
