"""Defines a guard's limits, and builds the part of a graph that tests them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Max, Square
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.model.contract import Contract

OUT_OF_RANGE = "out_of_range"
"""This output is 1 for a window that is out of range, and else 0."""
BEYOND_LIMITS = "beyond_limits"
TOO_SHORT = "too_short"
"""These two name the flags that go into that output, so that a memory can replace them."""
ROWS = ("least_sums", "greatest_sums", "least_swings", "greatest_swings")
"""These fields of a guard hold a limit for each channel."""
WIDEST_SWING = 2**16 - 1
"""No 16-bit channel exceeds it, so a limit at this level is off."""
SWING_IN_DEVIATIONS = 4
"""A peak-to-peak is taken for this many standard deviations, so that a length needs no sum of squared samples."""
LENGTH_BITS = 8
"""A length is computed in fixed point, as a share of its limit, with this many fraction bits."""
MOST_OVERFLOWING = 0.05
OVERFLOW_MARGIN = 0.25
"""Up to 5% of a window's values may lie beyond what 8-bit counts hold by more than a quarter of their range."""

LimitNodes = Sequence[Node]
"""Holds a node for each of `ROWS`, or for the first two. They are constants, or limits that a memory has widened."""


def sums_and_swings(contract: Contract, window: Node) -> tuple[Node, Node | None]:
    """Returns each channel's sum and its swing (peak-to-peak). A single sample has no swing."""
    counts = build.clamp(window, *contract.limits)
    if contract.window == 1:
        return counts, None
    return Sum(0)(counts), build.sub(Greatest(0)(counts), Least(0)(counts))


def excesses(contract: Contract, window: Node, limits: LimitNodes) -> dict[str, Node]:
    """Returns, for each way to be beyond the limits, a row that is above 0 for the channels that are."""
    sums, swings = sums_and_swings(contract, window)
    least, greatest, *on_swings = limits
    found = {"too low": build.sub(least, sums), "too high": build.sub(sums, greatest)}
    if swings and on_swings:
        least, greatest = on_swings
        found |= {"too still": build.sub(least, swings), "too wild": build.sub(swings, greatest)}
    return found


def any_above_zero(*rows: Node) -> Node:
    return build.clamp(Greatest(1)(reduce(Max(), rows)), 0, 1)


def beyond(contract: Contract, window: Node, limits: LimitNodes) -> Node:
    """Returns the flag that a channel is beyond the limits."""
    return any_above_zero(*excesses(contract, window, limits).values()).named(BEYOND_LIMITS)


def as_share(x: Node, zeros: NDArray[Any], reaches: NDArray[Any]) -> Node:
    """Returns (x - zero) / reach for each column, with `LENGTH_BITS` fraction bits, saturated at ±1."""
    one = 2**LENGTH_BITS
    lo, hi = np.clip([np.floor(zeros - reaches), np.ceil(zeros + reaches)], x.bounds.lo[0], x.bounds.hi[0])
    centres = (lo + hi) // 2
    bits = np.maximum(0, np.frexp(hi - lo)[1] - LENGTH_BITS - 2)
    near = build.shift(build.sub(build.minimum(build.binary(Max(), x, lo), hi), centres), bits)
    factors = np.minimum(2**bits / reaches, 2) * one**2
    offsets = np.clip((centres - zeros) / reaches, -2, 2) * one**2
    return build.clamp(build.shift(build.add(build.mul(near, factors), offsets), LENGTH_BITS), -one, one)


@dataclass(frozen=True)
class Guard:
    """Holds the limits beyond which a window is out of range. A test is off if its limits are left out."""

    least_sums: tuple[int, ...] = ()
    greatest_sums: tuple[int, ...] = ()
    least_swings: tuple[int, ...] = ()
    greatest_swings: tuple[int, ...] = ()
    """These four limit each channel's sum and peak-to-peak (swing) over a window, in counts."""
    sensors: tuple[tuple[int, ...], ...] = ()
    """Each entry lists the channels of a vector whose length is tested. All have equally many."""
    least_lengths: tuple[float, ...] = ()
    """Each sensor's root mean square length must be at least this, in its channels' unit."""
    most_saturated: int | None = None
    """At most this many of a window's counts may be at their upper end."""
    zeroes_confidence: bool = True
    """If true, a classifier's confidence is 0 out of range. A model from an older file keeps its confidence there."""

    @staticmethod
    def described(fields: dict[str, Any]) -> "Guard":
        """Returns the guard that a file's JSON describes."""
        rows = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
        return Guard(**rows | {"sensors": tuple(map(tuple, rows.get("sensors", ())))})  # type: ignore[arg-type]

    @property
    def rows(self) -> list[tuple[int, ...]]:
        """Returns those of the four rows of limits that are set."""
        return [row for name in ROWS if (row := getattr(self, name))]

    def check(self, contract: Contract) -> None:
        channels = len(contract.channels)
        axes = [at for sensor in self.sensors for at in sensor]
        numbers = [*(limit for row in self.rows for limit in row), *axes, self.most_saturated or 0]
        rows_fit = len(self.rows) in (0, 2, 4) and all(len(row) == channels for row in self.rows)
        sensors_fit = len(set(map(len, self.sensors))) < 2 and all(self.sensors) and set(axes) <= set(range(channels))
        lengths_fit = len(self.least_lengths) == len(self.sensors) and all(0 < x < 1e300 for x in self.least_lengths)
        are_whole = all(type(number) is int for number in numbers)
        require(are_whole and rows_fit and sensors_fit and lengths_fit, "its guard is wrong")

    @property
    def limits(self) -> LimitNodes:
        return [build.constant(row) for row in self.rows]

    def shortfalls(self, contract: Contract, window: Node) -> Node:
        """Returns a row that is above 0 for each sensor that is too short."""
        sums, swings = sums_and_swings(contract, window)
        axes = np.array(self.sensors)
        zeros = -contract.origins[axes] / contract.steps[axes] * contract.window
        in_counts = np.array(self.least_lengths)[:, None] / contract.steps[axes]
        reaches = in_counts * contract.window
        if swings:
            sums = build.concat([sums, swings], axis=1)
            axes = np.hstack([axes, axes + len(contract.channels)])
            zeros = np.hstack([zeros, np.zeros_like(zeros)])
            reaches = np.hstack([reaches, in_counts * SWING_IN_DEVIATIONS])
        shares = as_share(build.take(sums, axes.ravel(), axis=1), zeros.ravel(), reaches.ravel())
        squares = Sum(1)(build.reshape(Square()(shares), *axes.shape)).named("squared_lengths")
        return build.sub(build.constant(4**LENGTH_BITS), build.reshape(squares, 1, len(axes)))

    def saturates(self, contract: Contract, window: Node) -> Node:
        """Returns the flag that too many counts are at their upper end."""
        at_the_top = build.clamp(build.sub(window, contract.limits[1] - 1), 0, 1)
        in_each_sample = Sum(1)(at_the_top)  # so a stream keeps one count for each pane, and no samples
        count = (Sum(0)(in_each_sample) if contract.window > 1 else in_each_sample).named("saturated_counts")
        return build.clamp(build.sub(count, self.most_saturated or 0), 0, 1)

    def beyond(self, contract: Contract, window: Node) -> Node | None:
        return beyond(contract, window, self.limits) if self.rows else None

    def fires(self, contract: Contract, window: Node, is_beyond: Node | None = None) -> Node:
        """Returns the output `out_of_range`. `is_beyond` is the result of `beyond`, if the graph has that already."""
        flags = [flag] if (flag := is_beyond or self.beyond(contract, window)) else []
        if self.sensors:
            flags.append(any_above_zero(self.shortfalls(contract, window)).named(TOO_SHORT))
        if self.most_saturated is not None:
            flags.append(self.saturates(contract, window))
        return reduce(Max(), flags) if flags else build.constant(0)


def overflows(contract: Contract, windows: NDArray[Any]) -> NDArray[np.bool_]:
    """Says for each window of real values whether it lies far beyond what 8-bit counts hold.

    An int8 network's counts have no headroom, so they cannot tell a usual value at an end from one far beyond it.
    """
    bottom, top = contract.limits
    margin = OVERFLOW_MARGIN * (top - bottom)
    low, high = contract.reals([[bottom - margin], [top + margin]])
    is_far = ((windows < low) | (windows > high)).reshape(len(windows), contract.window * len(contract.channels))
    return np.asarray(np.count_nonzero(is_far, axis=1) > MOST_OVERFLOWING * is_far.shape[1])
