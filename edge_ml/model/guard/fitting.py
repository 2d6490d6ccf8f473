"""Sets a guard's limits: from training windows, from the ranges that a model stored, or from its counts alone."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model.contract import MIN_WINDOWED_HZ, Contract
from edge_ml.model.guard.limits import SWING_IN_DEVIATIONS, WIDEST_SWING, Guard
from edge_ml.model.ranges import FACTOR, LEAST_MARGIN, MARGIN, TINY, rounded, usual_range
from edge_ml.model.tasks import Task

LEVEL_FACTOR = 3
"""A level may be this many times as far from zero as in training. The seasons stay within that; most units do not."""
SWING_FACTOR = 4
"""A channel's peak-to-peak may be this many times larger, or smaller, than in training."""
LENGTH_FACTOR = 2
"""An x, y, z sensor's vector may be this many times shorter than in training."""
LEAST_VARYING = 0.1
"""A channel that varies in less than this share of the windows has shown no scale, and is not tested."""
SWINGS_OF_A_SPREAD = (2, 8)
"""A peak-to-peak is at least 2 standard deviations, and seldom over 8."""
CONSTANT_WIDTH = 4
"""A level's stored range is at most this many of its least margins wide if the channel never varied."""

FEWEST_TO_SATURATE = 32
"""In a window of fewer values than this, any number of them may be saturated."""
MOST_SATURATED = 1 / 8
MOST_WHITE = 15 / 16
"""These shares of an int8 network's input may saturate at the top: in general, and in a picture, where it is white."""
WHITES = (1, 127, 255)
FEWEST_COLOURED_PIXELS = 24 * 24
"""A shorter window of three channels is taken for a sensor's axes, even if its length is a square."""


def has_room(contract: Contract) -> bool:
    """Says whether a window's sums fit 32 bits. They fail to only for a quantized ONNX network in its widest format."""
    return contract.bits < 32 or contract.window == 1


def level_margin(low: Floats, high: Floats, swing: Floats | float = 0.0) -> Floats:
    """Returns how far beyond its range in training a channel's level may go. All are real values."""
    return np.asarray(np.maximum(np.maximum(high - low, swing), (LEVEL_FACTOR - 1) * np.maximum(-low, high)))


def with_margins(
    contract: Contract, task: Task, levels: Floats, swings: Floats, usual_swings: Floats, varies: NDArray[np.bool_]
) -> Guard:
    """Returns the limits on each channel. `levels` and `swings` have a row of lows and a row of highs, in counts."""
    low, high = levels
    steps = contract.steps.astype(np.float64)
    margin = level_margin(low * steps + contract.origins, high * steps + contract.origins, usual_swings * steps) / steps
    tested = varies & [not channel.states for channel in contract.channels]
    # Counts cannot tell how far beyond saturation a value lies. So a limit stops one count short of it, and there is
    # none where that would be close to the training data.
    bottom, top = contract.limits
    close = (high - low) / 4
    least = np.where(tested & (low - close > bottom), np.maximum(np.floor(low - margin), bottom + 1), bottom)
    greatest = np.where(tested & (high + close < top), np.minimum(np.ceil(high + margin), top - 1), top)
    rows = [least * contract.window, greatest * contract.window]
    if task is not Task.ANOMALY:  # a machine that shakes far more or less is what a detector is there to find
        may_rest = contract.rate_hz is not None and contract.rate_hz < MIN_WINDOWED_HZ
        rows.append(np.where(tested & (not may_rest), swings[0] // SWING_FACTOR, 0))
        wildest = np.maximum(SWING_FACTOR * swings[1], margin).clip(max=WIDEST_SWING - 1)
        rows.append(np.where(tested, wildest, WIDEST_SWING))
    return Guard(*(tuple(np.asarray(row, np.int64).tolist()) for row in rows))  # type: ignore[arg-type]


def vectors(contract: Contract) -> list[tuple[int, ...]]:
    """Returns the sensors of three axes whose channels are named alike, as `ax`, `ay`, `az` or `ch1`, `ch2`, `ch3`."""
    stems = [(re.sub(r"[xyz\d]", "", channel.name.casefold()), channel.unit) for channel in contract.channels]
    return [axes for axes in contract.sensors if len(axes) == 3 and len({stems[at] for at in axes}) == 1]


def lengths(levels: Floats, swings: Floats) -> Floats:
    """Estimates a vector's root mean square length from its axes' real means and peak-to-peaks, with the axes last."""
    return np.asarray(np.sqrt((levels**2 + (swings / SWING_IN_DEVIATIONS) ** 2).sum(axis=-1)))


def with_lengths(guard: Guard, contract: Contract, shortest: dict[tuple[int, ...], float]) -> Guard:
    """Adds a limit for each sensor whose shortest length in training is more than a count."""
    limits = {axes: length / LENGTH_FACTOR for axes, length in shortest.items()}
    kept = {axes: limit for axes, limit in limits.items() if limit > contract.steps[list(axes)].max()}
    least_lengths = tuple(rounded(limit, limit / 10, math.floor) for limit in kept.values())
    return replace(guard, sensors=tuple(kept), least_lengths=least_lengths)


def fit_guard(
    contract: Contract, batches: Iterable[NDArray[Any]], classes: NDArray[Any] | None, task: Task = Task.CLASSIFY
) -> Guard:
    """Sets the limits from the training windows' counts, and their classes if they have any."""
    if not has_room(contract):
        return Guard()
    measured = [(counts.mean(axis=1), counts.max(axis=1).astype(np.int64) - counts.min(axis=1)) for counts in batches]
    levels, swings = map(np.concatenate, zip(*measured, strict=True))
    classes = np.zeros(len(levels)) if classes is None else classes
    varies = ((levels != np.median(levels, axis=0)) | (swings > 0)).mean(axis=0) >= LEAST_VARYING
    level_range, swing_range = (np.array(usual_range(measure, classes)) for measure in (levels, swings))
    guard = with_margins(contract, task, level_range, swing_range, np.median(swings, axis=0), varies)

    shortest = {}
    for sensor in vectors(contract):
        axes = list(sensor)
        steps = contract.steps[axes].astype(np.float64)
        found = lengths(levels[:, axes] * steps + contract.origins[axes], swings[:, axes] * steps)
        if varies[axes].any():
            shortest[sensor] = float(usual_range(found, classes)[0])
    return with_lengths(guard, contract, shortest)


def from_ranges(contract: Contract, task: Task, ranges: Floats) -> Guard:
    """Sets the limits on each channel from the rows of `training_ranges`, whose own margins it first takes off."""
    numeric = contract.numeric
    steps = contract.steps[numeric].astype(np.float64)
    levels, swings = np.zeros((2, 2, len(contract.channels)))
    low, high = ranges[: len(numeric)].T
    stored_margin = (high - low) * MARGIN / (1 + 2 * MARGIN)
    levels[:, numeric] = (np.array([low + stored_margin, high - stored_margin]) - contract.origins[numeric]) / steps
    if contract.window > 1:
        spreads = ranges[len(numeric) : 2 * len(numeric)] * [FACTOR, 1 / FACTOR]
        swings[:, numeric] = (spreads * SWINGS_OF_A_SPREAD).T.clip(0) / steps
    varies = np.zeros(len(contract.channels), bool)
    varies[numeric] = high - low > CONSTANT_WIDTH * np.maximum(LEAST_MARGIN * np.abs(high), TINY)
    return with_margins(contract, task, levels.clip(*contract.limits), swings.clip(max=WIDEST_SWING), swings[0], varies)


def with_stored_length(guard: Guard, contract: Contract, ranges: Floats) -> Guard:
    """Adds the one length that stored ranges hold, which is that of all channels together."""
    if not len(ranges) or not vectors(contract):
        return guard
    return with_lengths(guard, contract, {tuple(contract.numeric): float(ranges[-1, 0])})


def is_picture(contract: Contract) -> bool:
    """Guesses whether a network's input is pixels: its size is a grey or colour square's, or its top value white."""
    channels = len(contract.channels)
    side = math.isqrt(contract.window * channels)
    is_grey = side**2 == contract.window * channels and channels in (1, side, side**2)
    is_coloured = channels == 3 and math.isqrt(contract.window) ** 2 == contract.window >= FEWEST_COLOURED_PIXELS
    tops = contract.reals([contract.limits[1]] * channels)
    return is_grey or is_coloured or bool(np.isclose(tops[:, None], WHITES, rtol=0.02).any())


def most_saturated(contract: Contract, batches: Iterable[NDArray[Any]] = ()) -> int | None:
    """Returns how many of an int8 network's counts may be at their upper end. Usual counts may raise that number.

    The lower end is not tested: it is often black, or silence.
    """
    size = contract.window * len(contract.channels)
    usual = max(((counts == contract.limits[1]).sum(axis=(1, 2)).max() for counts in batches), default=0)
    most = max(int(size * (MOST_WHITE if is_picture(contract) else MOST_SATURATED)), 2 * int(usual))
    return most if size >= FEWEST_TO_SATURATE and most < size else None
