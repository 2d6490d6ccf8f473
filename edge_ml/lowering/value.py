"""Real numbers held as integers. A value keeps its own scale, so that a lowering reads like its formula."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Floats, Ints, Node, build, evaluate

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
    """The width of the weights, points or leaves that are applied to this value."""
    meaning: Literal["logits", "shares"] = "logits"
    """For scores: log-probabilities up to a constant, or shares of a vote that sum to 1."""
    origin: tuple["Value", Floats, Floats] | None = field(default=None, repr=False)
    """x, weights and bias, if this value is a linear map of x, so that the next linear map can be folded in."""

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

    def derive(self, node: Node, step: ArrayLike = 1.0, zero: ArrayLike = 0.0) -> "Value":
        """Another value of the same lowering."""
        steps, zeros = (np.broadcast_to(np.asarray(v, np.float64), node.shape[1]) for v in (step, zero))
        return Value(node, steps, zeros, self.known, self.bits)

    def named(self, name: str) -> "Value":
        return replace(self, node=self.node.named(name))

    def scaled(self, times: ArrayLike, plus: ArrayLike = 0.0) -> "Value":
        """self × times + plus, for positive `times`. It costs nothing: only the meaning of the integers changes."""
        times, plus = np.asarray(times, np.float64), np.asarray(plus, np.float64)
        origin = self.origin and (self.origin[0], (self.origin[1].T * times).T, self.origin[2] * times + plus)
        return replace(self, step=self.step * times, zero=self.zero * times + plus, origin=origin)

    def quantize(self, real: ArrayLike) -> Ints:
        """Real rows as this value would hold them."""
        return build.ints((np.asarray(real) - self.zero) / self.step)


def rescale(x: Value, step: ArrayLike, zero: ArrayLike, lo: int, hi: int, exact: bool = False) -> Value:
    """x with about this step and zero, saturating at lo and hi (which fit 16 bits).

    The step is met within 0.03% if `exact`; otherwise within a factor of two, which mostly saves the multiplication.
    """
    centre = build.ints(np.clip((np.asarray(zero) - x.zero) / x.step, -SAFE // 2, SAFE // 2))
    ratio = np.minimum(x.step / np.asarray(step), 2**14)
    exact = exact and not np.allclose(np.log2(ratio), np.rint(np.log2(ratio)), rtol=0, atol=1e-4)
    spare = 15 - max(-lo, hi).bit_length() if exact else 0  # bits kept for the multiplication, to round only once
    down = build.ints(np.clip(np.floor(-np.log2(ratio) + 1e-4) - spare, 0, 30))
    ratio = ratio * 2.0**down
    fraction = build.ints(np.clip(np.floor(13 - np.log2(ratio)), 0, 12 + spare)) * exact
    multiplier = np.maximum(build.ints(ratio * 2.0**fraction), 1)
    node = build.shift(build.sub(build.clamp(x.node, -SAFE - 1, SAFE + 1), centre), down)
    if (node.bounds.peak * multiplier).max() > SAFE:
        node = build.clamp(node, -(2**16), 2**16)
    node = build.clamp(build.shift(build.mul(node, multiplier), fraction), lo, hi)
    return x.derive(node, x.step * 2.0 ** (down + fraction) / multiplier, x.zero + centre * x.step)
