"""The limits beyond which a window is out of range: from a model's stored ranges, or else from its guard."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model import Contract, Interface, Task
from edge_ml.model.contract import MIN_WINDOWED_HZ
from edge_ml.model.guard import LEVEL_FACTOR, SWING_FACTOR, WIDEST_SWING, Guard, level_margin
from edge_ml.model.ranges import FACTOR, LEAST_MARGIN, MARGIN, TINY, Measure, measured, measures

CONSTANT_WIDTH = 4
"""A level's stored range is at most this many of its least margins wide if the channel never varied."""


@dataclass(frozen=True)
class Limits:
    measures: list[Measure]
    measure: Callable[[NDArray[Any]], Floats]
    """Returns windows × measures."""
    trained: Floats
    """A row of lows and a row of highs: what training saw, with a small margin."""
    allowed: Floats
    """The same, with the guard's wide margins. A limit that is not tested is infinite."""


def beyond(values: Floats, bounds: Floats) -> NDArray[np.bool_]:
    return np.asarray((values < bounds[0]) | (values > bounds[1]))


def stored_ranges(interface: Interface) -> Floats:
    """Returns a low and a high for each measure; or no rows, unless the model has a range for each."""
    try:
        stated = getattr(interface, "facts", {})["ranges"]
        return np.array(stated, float).reshape(len(measures(interface.contract)), 2)
    except (KeyError, ValueError):
        return np.empty((0, 2))


def widened(interface: Interface, ranges: Floats) -> Floats:
    """Gives stored ranges the margins that a guard has."""
    contract = interface.contract
    wanted = measures(contract)
    may_rest = contract.window == 1 or (contract.rate_hz is not None and contract.rate_hz < MIN_WINDOWED_HZ)
    constant = set()
    allowed = []
    for measure, (low, high) in zip(wanted, ranges.tolist(), strict=True):
        if measure.name == "level":
            if high - low <= CONSTANT_WIDTH * max(LEAST_MARGIN * abs(high), TINY):
                constant.add(measure.channel)
            stored_margin = (high - low) * MARGIN / (1 + 2 * MARGIN)
            margin = float(level_margin(low + stored_margin, high - stored_margin)) - stored_margin
            least, greatest = low - margin, high + margin
        else:
            factor = (SWING_FACTOR if measure.name == "spread" else LEVEL_FACTOR) / FACTOR
            least = 0.0 if may_rest else low / factor
            greatest = high * factor
        has_no_scale = measure.channel in constant or (measure.name == "magnitude" and bool(constant))
        # A machine that shakes far more than in training is what a detector is there to find.
        is_an_anomaly = interface.task is Task.ANOMALY and measure.name != "level"
        allowed.append((-np.inf, np.inf) if has_no_scale or is_an_anomaly else (least, greatest))
    return np.array(allowed).T


def levels_and_swings(windows: NDArray[Any]) -> Floats:
    values = windows.astype(np.float64)
    return np.hstack([values.mean(axis=1), np.ptp(values, axis=1)])


def guard_limits(contract: Contract, guard: Guard) -> Limits:
    bottom, top = contract.limits
    least = np.array(guard.least_sums) / contract.window
    greatest = np.array(guard.greatest_sums) / contract.window
    levels = np.array([np.where(least > bottom, least, -np.inf), np.where(greatest < top, greatest, np.inf)])
    wildest = np.array(guard.greatest_swings)
    swings = np.array([guard.least_swings, np.where(wildest < WIDEST_SWING, wildest, np.inf)])
    allowed = np.hstack([levels * contract.steps + contract.offsets, swings * contract.steps])
    wanted = [Measure(each.name, name, each.unit) for name in ("level", "peak-to-peak") for each in contract.channels]
    return Limits(wanted, levels_and_swings, allowed, allowed)


def limits_of(interface: Interface) -> Limits | None:
    """Returns None for a model that holds nothing of its training data."""
    contract = interface.contract
    ranges = stored_ranges(interface)
    if len(ranges):
        return Limits(measures(contract), partial(measured, contract), ranges.T, widened(interface, ranges))
    return guard_limits(contract, interface.guard) if interface.guard else None
