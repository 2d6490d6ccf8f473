"""An autoencoder's anomaly score is the mean squared difference between its input and its output."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, Node, build
from edge_ml.ir.ops.elementwise import Max, Square
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.value import SAFE, Value, rescale

RANGE_FACTOR = 4
"""The error is measured for input up to this many times as far from the centre as any normal sample."""
INPUT_LIMIT = INT16_MAX // 2
"""The input's integers reach half as far as the output's, so an output that saturates is far from every input."""
LEAST_DIFFERENCE_REACH = 256
"""A difference saturates no sooner than at this many times the root of the threshold."""
LONGEST_SUM = 1024
"""Each doubling of a sum's length costs its terms a bit, so sums longer than this are done in two stages."""


@dataclass(frozen=True)
class NormalRange:
    """This says what normal input is like, in the network's units."""

    centre: Floats
    reach: Floats
    """This is each channel's greatest distance of a sample from the centre."""
    threshold: float
    """This is about the greatest normal score."""

    def alarming(self, size: int) -> float:
        """Returns the difference that, in just one of `size` elements, gives four times the threshold."""
        return 2 * math.sqrt(size * self.threshold)

    def measured_reach(self, size: int) -> Floats:
        return RANGE_FACTOR * self.reach + self.alarming(size)


def beyond_range(x: Value, normal: NormalRange, ends: ArrayLike) -> Node:
    """Gives 1 where a sample reaches `ends`, or saturates in `reconstruction_error`. Its true error is then unknown.

    `ends` has a row of low counts and a row of high ones.
    """
    reach = normal.measured_reach(x.node.size)
    low_end, high_end = np.clip(ends, -SAFE, SAFE)
    lo = np.maximum(np.floor((normal.centre - reach - x.zero) / x.step), low_end)
    hi = np.minimum(np.ceil((normal.centre + reach - x.zero) / x.step), high_end)
    least = greatest = build.clamp(x.node, -SAFE, SAFE)
    if x.node.shape[0] > 1:
        least, greatest = Least(0)(least), Greatest(0)(greatest)
    beyond = Max()(build.sub(greatest, hi - 1), build.sub(build.constant(lo + 1), least))
    return build.clamp(Greatest(1)(beyond).named("beyond_range"), 0, 1)


def mean_square(difference: Node) -> tuple[Node, float]:
    """Returns the scaled sum of the squares, and the factor that makes it their mean."""
    size = difference.size
    if max(difference.shape) > LONGEST_SUM:
        columns = max(length for length in range(1, LONGEST_SUM + 1) if size % length == 0)
        difference = build.reshape(difference, size // columns, columns)
    total = Square()(difference)
    factor = 1 / size
    for axis, length in enumerate(difference.shape):
        if length > 1:
            bits = (length - 1).bit_length()
            total = Sum(axis)(build.shift(total, bits))
            factor *= 2**bits
    return total, factor


def reconstruction_error(x: Value, y: Value, normal: NormalRange) -> Value:
    """Computes the mean of (x - y)², where y has the elements of x, in the same shape or as one row.

    Wherever y or a difference saturates, the score is above the threshold. For x, see `beyond_range`.
    """
    size = x.node.size
    step = x.step * 2 ** np.ceil(np.log2(normal.measured_reach(size) / INPUT_LIMIT / x.step))
    x = rescale(x, step, normal.centre, -INPUT_LIMIT, INPUT_LIMIT)
    repeats = y.width // x.width
    x = x.derive(build.reshape(x.node, *y.node.shape), np.tile(x.step, repeats), np.tile(x.zero, repeats))
    y = rescale(y, x.step, x.zero, -INT16_MAX, INT16_MAX, exact=True)
    difference = x.derive(build.sub(x.node, y.node), x.step, x.zero - y.zero)

    unit = max(normal.alarming(size), LEAST_DIFFERENCE_REACH * math.sqrt(normal.threshold)) / INT16_MAX
    total, factor = mean_square(rescale(difference, unit, 0, -INT16_MAX, INT16_MAX, exact=True).node)
    return x.derive(total.named("reconstruction_error"), factor * unit**2)
