"""These rules make a table of each function of one byte, and lower the softmax."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import INT32_MAX, Ints, Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import shifted
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, Softmax, high_product, shifted_away
from edge_ml.networks.evaluation import CURVES
from edge_ml.networks.exact.layout import matrix
from edge_ml.networks.exact.rounding import (
    HIGHEST,
    LOWEST,
    bytes_for,
    grid_of,
    grids_of,
    limits_of,
    round_away,
    saturated,
    scaled_twice,
)
from edge_ml.networks.layers import Activation, Layer, beneath_moves
from edge_ml.quantize.dense import INT16_MAX
from edge_ml.quantize.multipliers import fixed_point

LEVELS = np.arange(LOWEST, HIGHEST + 1)
EXP_FRACTION_BITS = 26
"""The softmax takes the exponential of numbers from -32 to 0, with this many bits after the point."""
EXP_REACH = 31
ROOT_ONE = 2**20


def tabulated(layer: Layer, x: Node, results: ArrayLike) -> Node:
    """Looks x up in `results`, which has the output for each of `LEVELS`. A table that only clips needs no lookup."""
    table = saturated(results)
    if table[0] <= table[-1] and np.array_equal(table, LEVELS.clip(table[0], table[-1])):
        return build.clamp(x, table[0], table[-1])
    return build.lookup(table, build.add(matrix(x, layer.shape), -LOWEST))


def input_reals(layer: Layer) -> Any:
    """Returns the float32 for which each of `LEVELS` stands in a layer's input."""
    given = grid_of(layer.inputs[0])
    return np.float32(given.scale) * (LEVELS - given.zero).astype(np.float32)


def clip(layer: Layer, x: Node) -> Node:
    given, own = grids_of(layer)
    scaled = scaled_twice(LEVELS - given.zero, given.scale / own.scale) + own.zero
    return tabulated(layer, x, scaled.clip(*limits_of(layer)))


def quantize(layer: Layer, x: Node) -> Node:
    """LiteRT scales bytes with a multiplier, and floats by a division. A float input arrives on its grid already."""
    source = beneath_moves(layer.inputs[0])
    if source.kind == "input" and not source.grid:
        return x
    if source.kind == "dequantize":
        return tabulated(layer, x, bytes_for(input_reals(layer), grid_of(layer)))
    return clip(layer, x)


def leaky_relu(layer: Activation, x: Node) -> Node:
    given, own = grids_of(layer)
    require(0 <= layer.factor < np.inf, f"its slope is {layer.factor:g}, and must be 0 or more")
    centred = LEVELS - given.zero
    above = scaled_twice(centred, given.scale / own.scale)
    below = scaled_twice(centred, given.scale * layer.factor / own.scale)
    return tabulated(layer, x, np.where(centred >= 0, above, below) + own.zero)


def from_floats(layer: Layer, x: Node, results: ArrayLike) -> Node:
    own = grid_of(layer)
    return tabulated(layer, x, round_away(np.asarray(results, np.float32) * np.float32(1 / own.scale)) + own.zero)


def logistic(layer: Layer, x: Node) -> Node:
    """Each step is rounded to float32. The exponential is taken as a double first, so that all hosts agree."""
    exps = np.exp(-input_reals(layer).astype(np.float64)).astype(np.float32)
    return from_floats(layer, x, np.float32(1) / (np.float32(1) + exps))


def tanh(layer: Layer, x: Node) -> Node:
    """Follows the float32 steps of the usual C library, whose result LiteRT takes."""
    reals = input_reals(layer)
    is_large = np.abs(reals) >= 1
    grown = np.expm1(np.where(is_large, 2, -2) * np.abs(reals).astype(np.float64)).astype(np.float32)
    return from_floats(layer, x, np.copysign(np.where(is_large, 1 - 2 / (grown + 2), -grown / (grown + 2)), reals))


def elu(layer: Layer, x: Node) -> Node:
    return from_floats(layer, x, CURVES["elu"](input_reals(layer).astype(np.float64)))


def gelu(layer: Layer, x: Node) -> Node:
    return from_floats(layer, x, CURVES["gelu"](input_reals(layer).astype(np.float64)))


def sqrt(layer: Layer, x: Node) -> Node:
    """LiteRT stops at a negative number, which gives 0 here."""
    own = grid_of(layer)
    return tabulated(layer, x, np.trunc(np.sqrt(input_reals(layer).clip(0)) / np.float32(own.scale)) + own.zero)


def inverse_root(value: int) -> int:
    """Returns 2^20 / √value, for a value from 1 to 255, by five of Newton's steps with 28 fraction bits."""
    if value == 1:
        return ROOT_ONE
    pairs = (31 - value.bit_length()) // 2 - 1
    half = value << 2 * pairs - 2
    x = 1 << 28
    for _ in range(5):
        cube = high_product(high_product(x, x), x) << 6
        x = int(high_product(3 << 27, x) - high_product(half, cube)) << 3
    return int(high_product(1 << 9 + pairs, high_product(x, fraction(math.sqrt(0.5)))))


def rsqrt(layer: Layer, x: Node) -> Node:
    """0 gives the greatest byte. So does a negative number, at which LiteRT stops."""
    given, own = grids_of(layer)
    centred = LEVELS - given.zero
    roots = build.ints([inverse_root(value) for value in centred.clip(1).tolist()])
    factor = 1 / float(np.sqrt(np.float32(given.scale)) * np.float32(own.scale))
    return tabulated(layer, x, np.where(centred > 0, scaled_twice(roots, factor / ROOT_ONE) + own.zero, HIGHEST))


def short_multiplier(factor: float) -> tuple[int, int]:
    """Returns a multiplier with 15 fraction bits, and the power of two that goes with it."""
    multipliers, shifts = fixed_point(np.float32(factor))
    return min(int(shifted(multipliers, 16).item()), INT16_MAX), FRACTION_BITS - int(shifts.item())


def doubled(x: Ints, times: int) -> Ints:
    return np.asarray(np.clip(x << min(times, 16), -INT16_MAX - 1, INT16_MAX))


def hard_swish(layer: Layer, x: Node) -> Node:
    """Computes x × relu6(x + 3) / 6, in 16-bit fixed point."""
    given, own = grids_of(layer)
    fine = (LEVELS - given.zero) * 128
    fine_scale = given.scale / 128
    multiplier, exponent = short_multiplier(fine_scale / own.scale)
    require(exponent <= 0, "its output's scale is too fine for its input's")
    gate_multiplier, gate_exponent = short_multiplier(fine_scale / (3 / 2**15))
    if gate_exponent > 0:
        thirds = doubled(shifted(doubled(fine, gate_exponent - 1) * gate_multiplier, 15), 1)
    else:
        thirds = shifted_away(shifted(fine * gate_multiplier, 15), -gate_exponent)
    gate = (thirds + 2**15) >> 1
    gated = np.trunc(gate * shifted(fine * multiplier, 15) / 2**15).astype(np.int64)
    return tabulated(layer, x, shifted_away(gated, -exponent) + own.zero)


def fraction(real: float) -> int:
    return round(math.ldexp(real, FRACTION_BITS))


def fixed_exp(x: Ints) -> Ints:
    """Computes e^x with 31 fraction bits, for x up to 0, from a Taylor series about -1/8 and a factor for each bit."""
    quarter = 1 << EXP_FRACTION_BITS - 2
    last_quarter = x % quarter - quarter
    near = (last_quarter << FRACTION_BITS - EXP_FRACTION_BITS) + fraction(1 / 8)
    square = high_product(near, near)
    higher_terms = shifted_away(high_product(square, square), 2) + high_product(square, near)
    series = near + shifted_away(high_product(higher_terms, fraction(1 / 3)) + square, 1)
    middle = fraction(math.exp(-1 / 8))
    result = middle + high_product(middle, series)
    quarters = (last_quarter - x) // quarter
    for bit in range(7):
        result = np.where(quarters >> bit & 1, high_product(result, fraction(math.exp(-(2**bit) / 4))), result)
    return np.where(x == 0, INT32_MAX, result)


def softmax(layer: Activation, x: Node) -> Node:
    given, own = grids_of(layer)
    is_usual = own.zero == LOWEST and abs(256 * own.scale - 1) <= 0.001
    require(is_usual, "its output must have the scale 1/256 and the zero point -128")
    factor = min(layer.factor * given.scale * 2**EXP_FRACTION_BITS, INT32_MAX)
    require(factor > 1, "its beta or its input's scale is too small")
    multipliers, shifts = fixed_point(factor)
    exponent = FRACTION_BITS - int(shifts.item())
    differences = np.arange(min(EXP_REACH << EXP_FRACTION_BITS >> exponent, len(LEVELS) - 1) + 1)
    exps = fixed_exp(high_product(-differences << exponent, multipliers[0]))
    return Softmax(np.append(np.trim_zeros(exps, "b"), 0))(matrix(x, layer.shape))
