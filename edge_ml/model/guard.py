"""The range guard: a cheap test for windows that lie far outside the training data, such as those in another unit.

It is a part of a classifier's graph, so such a window has a confidence of 0 on every back end.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Node, build, evaluate
from edge_ml.ir.ops.elementwise import Max
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.model.contract import MIN_WINDOWED_HZ, Contract
from edge_ml.model.ranges import usual_range

OUT_OF_RANGE = "out_of_range"
"""The name of the node that is 1 for such a window."""
LEVEL_FACTOR = 3
"""A level may be this many times as far from zero as in training. The seasons stay within that; most units do not."""
SWING_FACTOR = 4
"""A channel's peak-to-peak may be this many times as large, or as small, as in training."""
LEAST_VARYING = 0.1
"""A channel that leaves its usual value in fewer of the windows has shown no scale, and is not tested."""
WIDEST_SWING = 2**16 - 1
"""No 16-bit channel exceeds it, so a limit at this level is off."""
CAUSES_SHOWN = 6


class Limits(NamedTuple):
    """A guard's rows, as nodes: constants, or what a memory has widened them to."""

    least_sums: Node
    greatest_sums: Node
    least_swings: Node
    greatest_swings: Node


def sums_and_swings(contract: Contract, window: Node) -> tuple[Node, Node | None]:
    """What a guard measures of each channel. A single sample has no swing."""
    counts = build.clamp(window, *contract.limits)
    if contract.window == 1:
        return counts, None
    return Sum(0)(counts), build.sub(Greatest(0)(counts), Least(0)(counts))


def excesses(contract: Contract, window: Node, limits: Limits) -> dict[str, Node]:
    """For each way to be out of range, a row that is above 0 for the channels that are."""
    sums, swings = sums_and_swings(contract, window)
    found = {"too low": build.sub(limits.least_sums, sums), "too high": build.sub(sums, limits.greatest_sums)}
    if swings:
        found["too still"] = build.sub(limits.least_swings, swings)
        found["too wild"] = build.sub(swings, limits.greatest_swings)
    return found


def beyond(contract: Contract, window: Node, limits: Limits) -> Node:
    """Returns a node that is 1 for a window that is out of range, and else 0."""
    return build.clamp(Greatest(1)(reduce(Max(), excesses(contract, window, limits).values())), 0, 1)


@dataclass(frozen=True)
class Guard:
    """Limits in counts, one for each channel: on the sum over a window, and on its swing (peak-to-peak)."""

    least_sums: tuple[int, ...]
    greatest_sums: tuple[int, ...]
    least_swings: tuple[int, ...]
    greatest_swings: tuple[int, ...]

    @property
    def limits(self) -> Limits:
        return Limits(*map(build.constant, astuple(self)))

    def fires(self, contract: Contract, window: Node) -> Node:
        return beyond(contract, window, self.limits).named(OUT_OF_RANGE)


def level_margin(low: Floats, high: Floats, swing: Floats | float = 0.0) -> Floats:
    """How far beyond its range in training a channel's level may go. All are real values."""
    return np.asarray(np.maximum(np.maximum(high - low, swing), (LEVEL_FACTOR - 1) * np.maximum(-low, high)))


def fit_guard(contract: Contract, batches: Iterable[NDArray[Any]], classes: NDArray[Any]) -> Guard:
    """Sets the limits from the training windows' counts, and their classes."""
    measured = [(counts.mean(axis=1), np.ptp(counts.astype(np.int64), axis=1)) for counts in batches]
    levels, swings = map(np.concatenate, zip(*measured, strict=True))
    low, high = usual_range(levels, classes)
    stillest, wildest = usual_range(swings, classes)
    steps = contract.steps.astype(np.float64)
    offsets = contract.offsets.astype(np.float64)
    margin = level_margin(low * steps + offsets, high * steps + offsets, np.median(swings, axis=0) * steps) / steps

    varying = ((levels != np.median(levels, axis=0)) | (swings > 0)).mean(axis=0) >= LEAST_VARYING
    tested = varying & [not channel.states for channel in contract.channels]
    # Counts cannot tell how far beyond saturation a value lies. So a limit stops one count short of it, and there is
    # none where that would be close to the training data.
    bottom, top = contract.limits
    close = (high - low) / 4
    least = np.where(tested & (low - close > bottom), np.maximum(np.floor(low - margin), bottom + 1), bottom)
    greatest = np.where(tested & (high + close < top), np.minimum(np.ceil(high + margin), top - 1), top)
    slow = contract.rate_hz is not None and contract.rate_hz < MIN_WINDOWED_HZ  # such a sensor may well rest for long
    least_swings = np.where(tested & (not slow), stillest // SWING_FACTOR, 0)
    allowed_swings = np.maximum(SWING_FACTOR * wildest, margin).clip(max=WIDEST_SWING - 1)
    greatest_swings = np.where(tested, allowed_swings, WIDEST_SWING)
    limits = least * contract.window, greatest * contract.window, least_swings, greatest_swings
    return Guard(*(tuple(np.asarray(limit, np.int64).tolist()) for limit in limits))


@dataclass(frozen=True)
class Hits:
    """How often a guard fired."""

    of: int
    """How many examples were tested."""
    examples: int
    """On how many of them it fired."""
    causes: dict[tuple[str, str], int]
    """For a channel and its way to be out of range, the number of examples. The commonest comes first."""

    @property
    def report(self) -> dict[str, Any]:
        causes = [{"channel": name, "cause": cause, "examples": n} for (name, cause), n in self.causes.items()]
        return {"examples": self.examples, "channels": causes}

    @property
    def notes(self) -> list[str]:
        if not self.examples:
            return []
        causes = [f'"{name}" is {cause} in {count:,}' for (name, cause), count in self.causes.items()]
        return [
            f"{self.examples:,} of {self.of:,} examples lie far outside the training data, and have a confidence of 0: "
            f"{', '.join(causes[:CAUSES_SHOWN])}. Check the units and the sensors."
        ]


def count_hits(guard: Guard, contract: Contract, batches: Iterable[NDArray[Any]]) -> Hits:
    """Counts the windows on which the guard fires, and their causes, over batches of counts."""
    window = contract.input()
    ways = excesses(contract, window, guard.limits)
    total = 0
    fired = 0
    causes = Counter[tuple[str, str]]()
    for counts in batches:
        is_out = np.stack(evaluate(ways.values(), {window: counts}))[:, :, 0] > 0  # causes × examples × channels
        total += len(counts)
        fired += int(is_out.any(axis=(0, 2)).sum())
        for cause, for_channels in zip(ways, is_out.sum(axis=1).tolist(), strict=True):
            causes.update({(name, cause): n for name, n in zip(contract.names, for_channels, strict=True) if n})
    return Hits(total, fired, dict(causes.most_common()))
