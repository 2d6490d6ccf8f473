"""Learns the normal of each channel's mean and amplitudes, and tells how far a window lies from it.

An amplitude's normal follows the operating point, which is the mean logarithm of the channels' swings. So one lesson
may hold several speeds, or a run-up. A value's limit grows with how much it drifted in the lesson.
"""

from functools import cached_property

import numpy as np

from edge_ml.ir import Ints, Node, build
from edge_ml.ir.flags import above, choice
from edge_ml.ir.ops.elementwise import LOG_BITS, LOG_ONE, Abs, Log2, Max, Min
from edge_ml.ir.ops.reductions import Least, Sum
from edge_ml.model.alarm import MOST_OCTAVES, Deviations, columns
from edge_ml.model.learning.memory import WORD, field
from edge_ml.model.learning.running import Z_ONE, z_scores
from edge_ml.model.learning.slots import MOST_COUNTED, counted, weight_bits

FRACTION_BITS = 14
WIDEST = 2**29
REACH = MOST_OCTAVES * LOG_ONE
PRODUCT_BITS = 6
"""A product of two logarithms gains so many bits in its mean."""
SQUARE_BITS = 12
SQUARE_ONE = 2**SQUARE_BITS
"""This stands for a square octave in a variance."""
SLOPE_BITS = Z_ONE.bit_length() - 1
STEEPEST = 4
STEADY = 1 / 64
"""This is added to the operating point's variance, so that a lesson at one speed gives no slope."""
FOLLOWING = 0.75
"""All the bands follow the operating point if their mean slope is over this."""
LEAST_BAND_BIAS = 0.2
"""By chance, the band that rose least lies about so many octaves under the others."""
LEAST_OCTAVES, SPREADS = 1.125, 2
"""An amplitude's limit is the hypotenuse of so many octaves, and so many of its spreads about its normal."""
DRIFT_BITS = 3
"""A value's drift is what is left of it after an exponential mean of 2^3."""
DRIFT_STEP_BITS = 5
DRIFT_LOGS = np.arange(-4 * LOG_ONE, 1, 2**DRIFT_STEP_BITS)
DEVIATIONS_IN_A_LIMIT = np.sqrt(np.pi / 2) * (0.75 + 24 * 4 ** (DRIFT_LOGS / LOG_ONE))
"""A value's limit is this many mean deviations, by the logarithm of the share of them that is drift."""
UNDER_THE_SWINGS = 2
"""A mean's limit is at least the channel's standard deviation, less so many octaves."""


class Mean:
    """Keeps a running mean of 30 bits for each element of a row, in two words."""

    def __init__(self, name: str, size: int) -> None:
        self.words, self.fractions = field(name, 1, size), field(f"{name}_fractions", 1, size)
        self.value = build.clamp(build.add(fixed(self.words), self.fractions), -WIDEST, WIDEST)

    def towards(self, x: Node, bits: Node) -> Node:
        step = build.shift(build.sub(build.clamp(x, -WIDEST, WIDEST), self.value), bits)
        return build.clamp(build.add(self.value, step), -WIDEST, WIDEST)

    def after(self, x: Node, bits: Node) -> dict[Node, Node]:
        value = self.towards(x, bits).named(f"next_{self.words.name}")
        words = build.clamp(build.shift(value, FRACTION_BITS), *WORD)
        return {self.words: words, self.fractions: build.clamp(build.sub(value, fixed(words)), *WORD)}

    @property
    def in_square_octaves(self) -> Node:
        return build.shift(self.value, 2 * LOG_BITS + PRODUCT_BITS - SQUARE_BITS)


def fixed(words: Node) -> Node:
    return build.mul(words, 2**FRACTION_BITS)


def mean_of(logs: Node) -> Node:
    total = Sum(1)(build.clamp(logs, -2 * REACH, 2 * REACH))
    return build.shift(build.mul(total, round(2**16 / logs.shape[1])), 16)


def log_size(x: Node) -> Node:
    return Log2()(build.add(Abs()(x), 1))


def quotient(x: Node, log_divisor: Node) -> Node:
    """Divides by way of logarithms. The result is in units of 1 / `Z_ONE`."""
    return build.mul(z_scores(build.sub(log_size(x), log_divisor)), build.clamp(x, -1, 1))


class Values:
    """Watches means, or the values of single rows."""

    def __init__(self, x: Node, least_spreads: Ints) -> None:
        self.x, self.least_spreads = fixed(x), least_spreads
        self.centres, self.spreads, self.smoothed, self.drifts = (
            Mean(f"value_{name}", x.size) for name in ("centres", "spreads", "smoothed", "drifts")
        )
        self.distances = build.sub(self.x, self.centres.value)

    def errors(self, least_limits: Node | None) -> Node:
        spreads = log_size(self.spreads.value)
        drift = build.shift(build.sub(build.sub(log_size(self.drifts.value), spreads), DRIFT_LOGS[0]), DRIFT_STEP_BITS)
        factors = build.lookup(LOG_ONE * np.log2(DEVIATIONS_IN_A_LIMIT), build.clamp(drift, 0, len(DRIFT_LOGS) - 1))
        limits = build.add(Max()(spreads, build.constant(self.least_spreads + FRACTION_BITS * LOG_ONE)), factors)
        if least_limits:
            limits = Max()(limits, build.add(least_limits, FRACTION_BITS * LOG_ONE))
        return quotient(self.distances, limits)

    def after(self, bits: Node) -> dict[Node, Node]:
        follows = build.clamp(bits, 0, 1)
        recent_bits = build.minimum(bits, DRIFT_BITS)
        drifts = build.sub(self.smoothed.towards(self.x, recent_bits), self.centres.value)
        updates = self.centres.after(self.x, bits) | self.smoothed.after(self.x, recent_bits)
        updates |= self.spreads.after(build.mul(Abs()(self.distances), follows), bits)
        return updates | self.drifts.after(build.mul(Abs()(drifts), follows), bits)


class Amplitudes:
    """Watches logarithms of amplitudes. The first of them are the swings of so many `channels`."""

    def __init__(self, x: Node, channels: int) -> None:
        self.x, self.channels = x, channels
        self.point = mean_of(columns(x, 0, channels)).named("operating_point")
        self.centres, self.variances, self.covariances = (
            Mean(f"amplitude_{name}", x.size) for name in ("centres", "variances", "covariances")
        )
        self.point_centre, self.point_variance = Mean("point_centre", 1), Mean("point_variance", 1)
        self.lowest, self.highest = field("lowest_point", 1, 1), field("highest_point", 1, 1)
        self.distances = build.clamp(build.sub(x, self.centres.words), -REACH, REACH)

    @cached_property
    def slopes(self) -> Node:
        divisor = log_size(build.add(self.point_variance.in_square_octaves, STEADY * SQUARE_ONE))
        slopes = quotient(self.covariances.in_square_octaves, divisor)
        return build.clamp(slopes, -STEEPEST * Z_ONE, STEEPEST * Z_ONE).named("slopes")

    @cached_property
    def shift(self) -> Node:
        """Gives how far the operating point lies from its centre, within the lesson's range.

        Where all the bands follow it, the one that rose least tells it, since a fault only adds to some of them.
        """
        by_band = mean_of(build.reshape(self.distances, self.x.size // self.channels, self.channels))
        by_least = build.add(self.point_centre.words, build.add(Least(0)(by_band), LEAST_BAND_BIAS * LOG_ONE))
        all_follow = above(Sum(1)(self.slopes), FOLLOWING * Z_ONE * self.x.size)
        point = choice(all_follow, by_least, self.point) if by_band.size > 1 else self.point
        known = Max()(Min()(point, self.highest), self.lowest)
        return build.clamp(build.sub(known, self.point_centre.words), -REACH, REACH).named("shift_of_point")

    @cached_property
    def normals(self) -> Node:
        moved = build.mul(self.slopes, self.shift)
        return build.add(self.centres.words, build.shift(moved, SLOPE_BITS)).named("normals")

    @cached_property
    def octaves(self) -> Node:
        return build.clamp(build.sub(self.x, self.normals), -REACH, REACH).named("octaves")

    def errors(self) -> Node:
        """A fall counts half."""
        along = build.shift(build.mul(self.slopes, self.point_variance.in_square_octaves), SLOPE_BITS)
        unexplained = build.sub(along, build.mul(self.covariances.in_square_octaves, 2))
        change = build.shift(build.mul(self.slopes, unexplained), SLOPE_BITS)
        residual = build.clamp(build.add(self.variances.in_square_octaves, change), 0, 2**24)
        squares = build.add(build.mul(residual, SPREADS**2), LEAST_OCTAVES**2 * SQUARE_ONE)
        limits = build.add(build.shift(Log2()(squares), 1), (LOG_BITS - SQUARE_BITS // 2) * LOG_ONE)
        return quotient(self.octaves, build.sub(limits, build.mul(build.clamp(self.octaves, -1, 0), LOG_ONE)))

    def after(self, bits: Node) -> dict[Node, Node]:
        """Updates the moments as Welford does, by the distances from the old and from the new centres."""

        def product(old: Node, other: Node) -> Node:
            new = build.clamp(build.sub(other, build.shift(other, bits)), -REACH, REACH)
            return build.mul(build.mul(old, new), 2**PRODUCT_BITS)

        own = build.clamp(build.sub(self.point, self.point_centre.words), -REACH, REACH)
        follows = build.clamp(bits, 0, 1)
        updates = self.centres.after(fixed(self.x), bits) | self.point_centre.after(fixed(self.point), bits)
        updates |= self.variances.after(product(self.distances, self.distances), bits)
        updates |= self.covariances.after(product(own, self.distances), bits)
        updates |= self.point_variance.after(product(own, own), bits)
        for end, further in ((self.lowest, Min()), (self.highest, Max())):
            updates[end] = build.clamp(choice(follows, further(end, self.point), self.point), *WORD)
        return updates


class Watch:
    """It is given a row of features in the order of `Alarm`, whose logarithms of swings are those of counts."""

    def __init__(self, row: Node, least_spreads: Ints) -> None:
        self.channels = channels = len(least_spreads)
        self.count = field("windows_watched", 1, 1)
        self.values = Values(columns(row, 0, channels), least_spreads)
        has_amplitudes = row.size > channels
        self.amplitudes = Amplitudes(columns(row, channels, row.size - channels), channels) if has_amplitudes else None

    @cached_property
    def updates(self) -> dict[Node, Node]:
        # The first window is often a sensor's start-up, so the second starts anew.
        bits = weight_bits(build.sub(self.count, 1))
        updates = {self.count: build.minimum(build.add(counted(self.count), 1), MOST_COUNTED)} | self.values.after(bits)
        return updates | self.amplitudes.after(bits) if self.amplitudes else updates

    def deviations(self, decides: bool) -> Node:
        flag = build.constant(int(decides))
        if not (amplitudes := self.amplitudes):
            return Deviations(flag, self.values.errors(None), None).row
        least_limits = build.sub(columns(amplitudes.normals, 0, self.channels), UNDER_THE_SWINGS * LOG_ONE)
        errors = build.concat([self.values.errors(least_limits), amplitudes.errors()], axis=1)
        return Deviations(flag, errors, amplitudes.octaves).row
