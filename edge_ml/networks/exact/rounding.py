"""LiteRT's reference kernels round real numbers, and scale integers by real factors, in these ways."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import INT32_MAX, Floats, Ints
from edge_ml.ir.node import require
from edge_ml.ir.ops.fixed_point import Requantize, shifted_away
from edge_ml.networks.layers import Grid, Layer
from edge_ml.quantize.multipliers import fixed_point

LOWEST, HIGHEST = -128, 127


def grid_of(layer: Layer) -> Grid:
    require(layer.grid, "it takes or gives a tensor that is not int8")
    assert layer.grid
    return layer.grid


def grids_of(layer: Layer) -> list[Grid]:
    """Returns the grid of each input, and then the layer's own."""
    return list(map(grid_of, (*layer.inputs, layer)))


def round_away(x: ArrayLike) -> Any:
    """Rounds to the nearest whole number, and half away from zero."""
    fraction, whole = np.modf(np.asarray(x, np.float64))
    return whole + np.trunc(2 * fraction)


def saturated(values: ArrayLike) -> Ints:
    return np.asarray(np.clip(np.asarray(values), LOWEST, HIGHEST), np.int64)


def bytes_for(real: ArrayLike, grid: Grid) -> Ints:
    steps = np.clip(np.asarray(real, np.float32) / np.float32(grid.scale), -256, 256)
    return saturated(round_away(steps) + grid.zero)


def limits_of(layer: Layer) -> tuple[int, int]:
    """Returns the bytes at which a layer's result saturates."""
    lo, hi = bytes_for(layer.limits, grid_of(layer)).tolist()
    return lo, hi


def scaled_twice(x: Ints, factor: ArrayLike) -> Ints:
    """Multiplies x by the factor, with a 31-bit multiplier and two roundings."""
    multipliers, shifts = fixed_point(factor)
    op = Requantize(multipliers, shifts, roundings=2, zero=0, lo=0, hi=0)
    op.shape((1, 1))  # refuses a factor that no shift can reach
    return op.scaled(x[None]).ravel()


def thresholds(factors: Floats, levels: Ints) -> Ints:
    """Returns, for each level and factor, the least sum whose product with it, as a double, rounds up to the level."""
    guesses = np.clip(np.ceil((levels[:, None] - 0.5) / factors), -INT32_MAX, INT32_MAX)
    reached = [round_away((guesses + offset) * factors) >= levels[:, None] for offset in (-1, 0)]
    return np.asarray(guesses + 1 - np.sum(reached, axis=0), np.int64).clip(-INT32_MAX, INT32_MAX)


def multipliers_for_doubles(factors: Floats, levels: Ints, lo: Ints, hi: Ints) -> tuple[Ints, Ints, np.ndarray]:
    """Returns 31-bit multipliers and shifts that, rounding once, pass each level at the same sum as the doubles do.

    Sums lie from `lo` to `hi`. The third array says for which factors there is such a multiplier. The factor lies
    between two multipliers, and if any multiplier fits then one of those two does.
    """
    nearest, shifts = fixed_point(factors)
    edges = thresholds(factors, levels)
    sums = np.clip(np.concatenate([edges - 1, edges]), lo, hi)
    ends = levels.min(initial=INT32_MAX) - 1, levels.max(initial=-INT32_MAX)
    wanted = np.clip(round_away(sums * factors), *ends)
    candidates = np.clip(nearest + np.array([[0], [1], [-1]]), 0, INT32_MAX)
    fits = np.array([(np.clip(shifted_away(sums * m, shifts), *ends) == wanted).all(axis=0) for m in candidates])
    return np.take_along_axis(candidates, fits.argmax(axis=0)[None], axis=0), shifts, np.asarray(fits.any(axis=0))
