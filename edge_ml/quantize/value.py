"""Holds real numbers as integers, with a scale and zero point for each column (affine, per-channel quantization).

The scale is called `step`. The zero point is kept as `zero`, the real number for which the integer 0 stands.
A value keeps its own, so that a lowering reads like its formula.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Floats, Ints, Node, build, evaluate

CALIBRATION_VALUES = 2**19
"""A network is calibrated on about this many input values."""
SAFE = 2**30 - 1
"""Sums stay below this, which leaves room to round them or to subtract two."""
MAX_SHIFT = 30
"""An int32 is shifted by at most this many bits."""
SCORE_HEADROOM = 4
"""Scores that are given a common scale saturate at this many times the largest one in calibration."""

MAX_MULTIPLIER_BITS = 14
"""Requantization multiplies by at most 2^14, so that the product with a 16-bit integer fits 32 bits."""
MULTIPLIER_BITS = 13
"""An exact requantization's multiplier gets up to 13 bits, which meets the scale within 0.03%."""
FRACTION_BITS = 12
"""That multiplier has at most this many fraction bits, besides the bits that a narrow result leaves spare."""
OCTAVE_TOLERANCE = 1e-4
"""A ratio of scales whose log2 is this close to a whole number counts as a power of two, and needs only a shift."""
LEAST_MULTIPLIER = 1.5
"""A smaller ratio of scales is rounded to 1, so it needs no multiplication."""
BYTE_MULTIPLIER = 255
BYTE_MULTIPLIER_INPUT = 2**21
"""Integers below this, less their centre, can be multiplied by a byte within `SAFE`."""


class LinearMap(NamedTuple):
    """Describes the map source · weightsᵀ + bias, in real numbers."""

    source: "Value"
    weights: Floats
    bias: Floats


class ColumnSplits(NamedTuple):
    """Holds the thresholds with which trees compare one column."""

    column: int
    thresholds: Floats
    resolved: bool
    """This is true if the column's integers separate all calibration examples that the thresholds separate."""


@dataclass(frozen=True, eq=False)
class Value:
    """Gives a node a real meaning: real = node × step + zero, with a step and a zero for each column."""

    node: Node
    step: Floats
    zero: Floats
    known: dict[Node, NDArray[Any]] = field(repr=False)
    """Caches nodes' integers on the calibration examples. All values of one lowering share this cache."""
    bits: int = 8
    """The weights, points or leaves that are applied to this value have this many bits: 8, 16 or 32."""
    activation_bits: int = 16
    """A network keeps the images and signals between its layers in this many bits: 8 or 16."""
    shares_steps: bool = False
    """If true, a network's 16-bit activations get one step for all channels, as weights that were once int8 need."""
    probabilities: "Value | None" = field(default=None, repr=False)
    """A classifier's scores carry each class's probability here, or only the second's. None means their softmax."""
    origin: LinearMap | None = field(default=None, repr=False)
    """This linear map gave the value, if one did. It is kept so that the next linear map can be folded into it."""
    even: bool = False
    """If true, the columns are known to be 16-bit integers of similar spread, as a dense layer wants them."""
    truth: Floats | None = field(default=None, repr=False)
    """While a float pipeline is converted, these are its own values at this point, on the calibration examples."""
    splits: list[ColumnSplits] = field(default_factory=list, repr=False)
    """Trees that read this value record their splits here, so that conversion can fit the counts to them."""

    @property
    def width(self) -> int:
        return self.node.shape[1]

    @property
    def seen(self) -> Ints:
        """Returns the integers on the calibration examples, with a row for each example and each row of the node."""
        if self.node not in self.known:
            (self.known[self.node],) = evaluate([self.node], self.known)
        return self.known[self.node].reshape(-1, self.width).astype(np.int64, copy=False)

    @property
    def real(self) -> Floats:
        real = self.seen * self.step
        real += self.zero
        return real

    def on(self, rows: Any) -> "Value":
        """Returns this value with only some of its calibration examples."""
        return replace(self, known={self.node: self.known[self.node][rows]})

    def reals(self, given: Mapping[Node, NDArray[Any]]) -> Floats:
        """Runs the graph from the given nodes' integers, and returns a row of real numbers for each example."""
        return np.asarray(evaluate([self.node], given)[0][:, 0] * self.step + self.zero)

    def derive(self, node: Node, step: ArrayLike = 1.0, zero: ArrayLike = 0.0) -> "Value":
        """Wraps a new node as a value that shares this one's calibration examples and precision."""
        steps, zeros = (np.asarray(v, np.float64) + np.zeros(node.shape[1]) for v in (step, zero))
        return Value(node, steps, zeros, self.known, self.bits, self.activation_bits, self.shares_steps)

    def named(self, name: str) -> "Value":
        return replace(self, node=self.node.named(name))

    def as_votes(self) -> "Value":
        """Marks scores as shares of a vote, which are their own probabilities."""
        return replace(self, probabilities=self)

    def scaled(self, times: ArrayLike, plus: ArrayLike = 0.0) -> "Value":
        """Returns self × times + plus, for positive `times`. It costs nothing: only the integers' meaning changes."""
        times, plus = np.asarray(times, np.float64), np.asarray(plus, np.float64)
        origin = self.origin
        if origin:
            origin = LinearMap(origin.source, (origin.weights.T * times).T, origin.bias * times + plus)
        return replace(self, step=self.step * times, zero=self.zero * times + plus, origin=origin)

    def __neg__(self) -> "Value":
        return self.derive(build.mul(self.node, -1), self.step, -self.zero)

    def __getitem__(self, columns: Any) -> "Value":
        origin = self.origin
        if origin:
            origin = LinearMap(origin.source, origin.weights[columns], origin.bias[columns])
        taken = self.derive(build.take(self.node, columns, axis=1), self.step[columns], self.zero[columns])
        return replace(taken, origin=origin)

    def centred(self) -> "Value":
        """Returns this value with a zero of 0, so that the integers have the sign of the real numbers."""
        offsets = np.clip(self.zero / self.step, -SAFE, SAFE)
        return self.derive(build.clamp(build.add(self.node, offsets), -SAFE, SAFE), self.step)

    def comparable(self) -> "Value":
        """Returns this value with one step for all columns and a zero of 0, so that their integers can be compared."""
        if np.ptp(self.step) <= 1e-9 * self.step[0]:
            return self.centred()
        step = SCORE_HEADROOM * np.abs(self.real).max() / 2**15 or 1.0
        return self.derive(rescale(self, step, 0, -(2**15), 2**15 - 1, exact=True).node, step)

    def quantize(self, real: ArrayLike) -> Ints:
        """Quantizes real rows with this value's steps and zeros."""
        return build.ints((np.asarray(real) - self.zero) / self.step)


def side_by_side(parts: Sequence[Value]) -> Value:
    """Joins the values' columns."""
    steps = np.concatenate([part.step for part in parts])
    zeros = np.concatenate([part.zero for part in parts])
    return parts[0].derive(build.concat([part.node for part in parts], axis=1), steps, zeros)


def is_power_of_two(ratio: Floats) -> bool:
    return bool(np.allclose(np.log2(ratio), np.rint(np.log2(ratio)), rtol=0, atol=OCTAVE_TOLERANCE))


def shift_for(ratio: Floats, spare_bits: int = 0) -> Ints:
    """Returns the right shift that comes nearest to the ratio without going below it, less the spare bits."""
    return build.ints(np.clip(np.floor(-np.log2(ratio) + OCTAVE_TOLERANCE) - spare_bits, 0, MAX_SHIFT))


def exact_shifts(ratio: Floats, result_bits: int) -> tuple[Ints, Ints]:
    """Returns the shifts before and after a fixed-point multiplier that meets the ratio."""
    spare_bits = 15 - result_bits  # they are kept through the multiplication, to round only once
    before = shift_for(ratio, spare_bits)
    after = np.clip(np.floor(MULTIPLIER_BITS - np.log2(ratio) - before), 0, FRACTION_BITS + spare_bits)
    return before, build.ints(after)


def rough_shifts(ratio: Floats, peak: int) -> tuple[Ints, Ints]:
    """Returns the shifts before and after a small whole multiplier, which is mostly 1."""
    shifts = shift_for(ratio)
    no_shifts = np.zeros_like(shifts)
    needs_byte_multipliers = LEAST_MULTIPLIER < ratio.max() < BYTE_MULTIPLIER / 2 ** shifts.max()
    if needs_byte_multipliers and peak < BYTE_MULTIPLIER_INPUT:
        # There is a table of multipliers anyway, so one shift can serve all columns.
        return no_shifts, np.full_like(shifts, shifts.max())
    return shifts, no_shifts


def rescale(x: Value, step: ArrayLike, zero: ArrayLike, lo: int, hi: int, exact: bool = False) -> Value:
    """Requantizes x to about this step and zero, saturating at lo and hi (which fit 16 bits).

    It computes (((x - centre) >> before) × multiplier) >> after. The step is met within 0.03% if `exact`; otherwise
    within a factor of two, which mostly saves the multiplication. Rows of steps or zeros give a row for each.
    """
    reach = np.atleast_2d(np.abs(np.asarray(zero) - x.zero) / x.step).max(axis=0) / (SAFE // 2)
    if (spare := np.ceil(np.log2(reach.clip(1, 2**MAX_SHIFT)))).any():  # the centre must fit the integers
        x = x.derive(build.shift(x.node, build.ints(spare)), x.step * 2**spare, x.zero)
    centre = build.ints(np.clip((np.asarray(zero) - x.zero) / x.step, -SAFE // 2, SAFE // 2))
    ratio = np.minimum(x.step / np.asarray(step), 2**MAX_MULTIPLIER_BITS)
    if exact and not is_power_of_two(ratio):
        before, after = exact_shifts(ratio, max(-lo, hi).bit_length())
    else:
        before, after = rough_shifts(ratio, x.node.bounds.peak.max())
    multiplier = np.maximum(build.ints(ratio * 2.0 ** (before + after)), 1)
    node = build.shift(build.sub(build.clamp(x.node, -SAFE - 1, SAFE + 1), centre), before)
    if (node.bounds.peak * multiplier).max() > SAFE:
        node = build.clamp(node, -(2**16), 2**16)  # anything larger saturates the result anyway
    node = build.clamp(build.shift(build.mul(node, multiplier), after), lo, hi)
    return x.derive(node, x.step * 2.0 ** (before + after) / multiplier, x.zero + centre * x.step)
