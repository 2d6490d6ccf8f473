"""Real numbers held as integers. A value keeps its own scale, so that a lowering reads like its formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Floats, Ints, Node, build, evaluate

CALIBRATION_VALUES = 2**19
"""About how many input values a network is calibrated on."""
SAFE = 2**30 - 1
"""Sums stay below this, which leaves room to round them or to subtract two."""


@dataclass(frozen=True, eq=False)
class Value:
    """real = node × step + zero, with a step and a zero for each column."""

    node: Node
    step: Floats
    zero: Floats
    known: dict[Node, NDArray[Any]] = field(repr=False)
    """What some nodes are on the calibration examples, shared by all values of one lowering."""
    bits: int = 8
    """The precision, 8, 16 or 32, of the weights, points or leaves that are applied to this value."""
    probabilities: "Value | None" = field(default=None, repr=False)
    """For a classifier's scores: each class's probability, or only the second's. None means the scores' softmax."""
    origin: tuple["Value", Floats, Floats] | None = field(default=None, repr=False)
    """x, weights and bias, if this value is a linear map of x, so that the next linear map can be folded in."""
    even: bool = False
    """Whether the columns are known to be 16-bit integers of like spread, as a dense layer wants them."""
    truth: Floats | None = field(default=None, repr=False)
    """What a float pipeline has here on the calibration examples, where one is being converted."""
    splits: list[tuple[int, Floats, bool]] = field(default_factory=list, repr=False)
    """Left here by trees: a column, the thresholds that it is held against, and whether its integers resolve them."""

    @property
    def width(self) -> int:
        return self.node.shape[1]

    @property
    def seen(self) -> Ints:
        """The integers on the calibration examples, a row for each example and row of the node."""
        if self.node not in self.known:
            (self.known[self.node],) = evaluate([self.node], self.known)
        return self.known[self.node].reshape(-1, self.width).astype(np.int64, copy=False)

    @property
    def real(self) -> Floats:
        return self.seen * self.step + self.zero

    def on(self, rows: Any) -> "Value":
        """The same, calibrated on some of the examples."""
        return replace(self, known={self.node: self.known[self.node][rows]})

    def reals(self, given: Mapping[Node, NDArray[Any]]) -> Floats:
        """A row of real numbers for each of some other examples."""
        return np.asarray(evaluate([self.node], given)[0][:, 0] * self.step + self.zero)

    def derive(self, node: Node, step: ArrayLike = 1.0, zero: ArrayLike = 0.0) -> "Value":
        """Another value of the same lowering."""
        steps, zeros = (np.asarray(v, np.float64) + np.zeros(node.shape[1]) for v in (step, zero))
        return Value(node, steps, zeros, self.known, self.bits)

    def named(self, name: str) -> "Value":
        return replace(self, node=self.node.named(name))

    def as_votes(self) -> "Value":
        """Scores that are shares of a vote, and so are their own probabilities."""
        return replace(self, probabilities=self)

    def scaled(self, times: ArrayLike, plus: ArrayLike = 0.0) -> "Value":
        """self × times + plus, for positive `times`. It costs nothing: only the meaning of the integers changes."""
        times, plus = np.asarray(times, np.float64), np.asarray(plus, np.float64)
        origin = self.origin and (self.origin[0], (self.origin[1].T * times).T, self.origin[2] * times + plus)
        return replace(self, step=self.step * times, zero=self.zero * times + plus, origin=origin)

    def __neg__(self) -> "Value":
        return self.derive(build.mul(self.node, -1), self.step, -self.zero)

    def __getitem__(self, columns: Any) -> "Value":
        origin = self.origin and (self.origin[0], self.origin[1][columns], self.origin[2][columns])
        taken = self.derive(build.take(self.node, columns, axis=1), self.step[columns], self.zero[columns])
        return replace(taken, origin=origin)

    def centred(self) -> "Value":
        """The same with a zero of 0, so that the integers have the sign of the real numbers."""
        offsets = np.clip(self.zero / self.step, -SAFE, SAFE)
        return self.derive(build.clamp(build.add(self.node, offsets), -SAFE, SAFE), self.step)

    def comparable(self) -> "Value":
        """The same with one step for all columns and a zero of 0, so that the greatest integer is the greatest."""
        if np.ptp(self.step) <= 1e-9 * self.step[0]:
            return self.centred()
        step = 4 * np.abs(self.real).max() / 2**15 or 1.0
        return self.derive(rescale(self, step, 0, -(2**15), 2**15 - 1, exact=True).node, step)

    def quantize(self, real: ArrayLike) -> Ints:
        """Real rows as this value would hold them."""
        return build.ints((np.asarray(real) - self.zero) / self.step)


def side_by_side(parts: Sequence[Value]) -> Value:
    steps, zeros = (np.concatenate([getattr(part, key) for part in parts]) for key in ("step", "zero"))
    return parts[0].derive(build.concat([part.node for part in parts], axis=1), steps, zeros)


def rescale(x: Value, step: ArrayLike, zero: ArrayLike, lo: int, hi: int, exact: bool = False) -> Value:
    """x with about this step and zero, saturating at lo and hi (which fit 16 bits).

    The step is met within 0.03% if `exact`; otherwise within a factor of two, which mostly saves the multiplication.
    Rows of steps or zeros give a row for each.
    """
    centre = build.ints(np.clip((np.asarray(zero) - x.zero) / x.step, -SAFE // 2, SAFE // 2))
    ratio = np.minimum(x.step / np.asarray(step), 2**14)
    exact = exact and not np.allclose(np.log2(ratio), np.rint(np.log2(ratio)), rtol=0, atol=1e-4)
    spare = 15 - max(-lo, hi).bit_length() if exact else 0  # bits kept for the multiplication, to round only once
    down = build.ints(np.clip(np.floor(-np.log2(ratio) + 1e-4) - spare, 0, 30))
    fraction = build.ints(np.clip(np.floor(13 - np.log2(ratio) - down), 0, 12 + spare)) * exact
    if not exact and 1.5 < ratio.max() < 255 / 2 ** down.max() and x.node.bounds.peak.max() < 2**21:
        down, fraction = 0 * down, 0 * down + down.max()  # with a table of multipliers, one shift serves all columns
    ratio = ratio * 2.0**down
    multiplier = np.maximum(build.ints(ratio * 2.0**fraction), 1)
    node = build.shift(build.sub(build.clamp(x.node, -SAFE - 1, SAFE + 1), centre), down)
    if (node.bounds.peak * multiplier).max() > SAFE:
        node = build.clamp(node, -(2**16), 2**16)
    node = build.clamp(build.shift(build.mul(node, multiplier), fraction), lo, hi)
    return x.derive(node, x.step * 2.0 ** (down + fraction) / multiplier, x.zero + centre * x.step)
