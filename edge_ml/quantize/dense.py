"""Quantizes dense layers, with shifts and roundings under which no sum can overflow."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Floats, GraphError, Ints, Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.layers import Dense
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.value import SAFE, LinearMap, Value, rescale

INT16_MAX = 2**15 - 1

STEPS_PER_DEVIATION = 512
"""A layer's input gets this many steps to a standard deviation, which leaves 16 bits room for 64 deviations."""
FINER_AT_32_BITS = 16
"""With 32-bit weights the input's rounding would be the larger error, so its steps are this many times finer."""
DEVIATIONS_AT_16_BITS = 32
"""With 16-bit weights the input may saturate at this many deviations, to leave the weights room in the sum."""
PEAK_HEADROOM = 2 * HEADROOM
"""A layer's input saturates no sooner than at this many times its largest value in calibration."""
LEAST_DEVIATION = 1e-6
"""A column whose integers vary less than this is constant."""
LIKE_SPREAD = 4
"""Columns whose spreads differ by no more than this factor are not worth a requantization."""

GPTQ_MAX_INPUTS = 1024
"""GPTQ-style rounding inverts the inputs' covariance, which takes too long for a wider layer."""
GPTQ_OWN_DAMPING = 0.01
GPTQ_MEAN_DAMPING = 1e-4
"""These shares of an input's own variance, and of the mean one, are added to it to keep that inverse stable."""

BLOCK_INPUTS = 256
"""Many terms leave each weight few bits. So from this many inputs, wide weights are summed in separate blocks."""
MAX_BLOCK_BITS = 4
"""There are at most 2^4 blocks, since each doubling costs the result a bit."""
WIDENING = 1.05
MOST_WIDENINGS = 200
"""Rounded weights can overflow the sums. Their step is then multiplied by `WIDENING`, up to this many times."""


def even_steps(x: Value, centre: ArrayLike) -> tuple[Floats, int]:
    """Returns a step for each column, and the integer at which to clamp.

    The steps give all columns a similar spread, so that weights of a few bits serve them all.
    """
    offsets = x.seen - (np.asarray(centre) - x.zero) / x.step
    deviation = np.sqrt((offsets**2).mean(axis=0))
    reach = PEAK_HEADROOM * np.abs(offsets).max(axis=0)
    varies = deviation > LEAST_DEVIATION
    deviation[~varies] = np.median(deviation[varies]) if varies.any() else STEPS_PER_DEVIATION
    finest = deviation / STEPS_PER_DEVIATION
    if x.bits == 32:
        finest[varies] /= FINER_AT_32_BITS
    steps = np.maximum(finest, reach / INT16_MAX)
    limit = INT16_MAX
    if x.bits == 16:
        needed = int(max(DEVIATIONS_AT_16_BITS * STEPS_PER_DEVIATION - 1, (reach / steps).max()))
        limit = min(needed, INT16_MAX)
    return steps * x.step, limit


def for_dense(x: Value) -> Value:
    """Requantizes x to 16-bit integers whose columns have a similar spread, unless it already is that."""
    if x.even:
        return x
    centre = x.real.mean(axis=0)
    steps, limit = even_steps(x, centre)
    ratios = steps / x.step
    if x.node.bounds.peak.max() <= limit + 1 and ratios.max() <= LIKE_SPREAD * ratios.min():
        return replace(x, even=True)
    return replace(rescale(x, steps, centre, -limit - 1, limit).named("scale"), even=True)


def weight_limit(bits: int) -> int:
    """Returns the largest weight that a table may hold. A 32-bit weight is kept in two tables of 16 bits."""
    return (1 << (min(bits, 16) - 1)) - 1


class Terms(NamedTuple):
    """Describes the integers that a layer's weights multiply."""

    seen: Ints
    """These are the integers in calibration, with a row for each sum."""
    peak: Ints
    """Each column is proved never to exceed this magnitude."""
    bits: int
    """The weights have this many bits."""
    blocks: list[Ints]
    """Each block lists the columns that are summed together, in 32 bits of their own."""

    @property
    def width(self) -> int:
        return len(self.peak)


def gptq_rounded(weights: Floats, x: Terms) -> Floats:
    """Rounds weights as GPTQ does: each one's rounding error is passed on to the weights of correlated inputs."""
    if x.width > GPTQ_MAX_INPUTS:
        return np.rint(weights)
    limit = weight_limit(x.bits)
    centred = x.seen - x.seen.mean(axis=0)
    covariance = centred.T @ centred / len(centred)
    variances = covariance.diagonal()
    damping = GPTQ_OWN_DAMPING * variances + GPTQ_MEAN_DAMPING * variances.mean() + 1
    passing = np.linalg.cholesky(np.linalg.inv(covariance + np.diag(damping))).T
    rest = weights.copy()
    whole = np.empty_like(weights)
    for column, row in enumerate(passing):
        whole[:, column] = np.clip(np.rint(rest[:, column]), -limit, limit)
        rest[:, column:] -= np.outer(rest[:, column] - whole[:, column], row[column:] / row[column])
    return whole


def linear(x: Value, weights: ArrayLike, bias: ArrayLike = 0.0, one_step: bool = False) -> Value:
    """Returns x · weightsᵀ + bias. With `one_step` all results share a step, so that they can be compared."""
    weights = np.atleast_2d(np.asarray(weights, np.float64))
    bias = np.broadcast_to(np.asarray(bias, np.float64), len(weights))
    if x.origin:
        source, first, first_bias = x.origin
        folding_is_cheaper = len(weights) * source.width <= weights.size + first.size
        if folding_is_cheaper:
            return linear(replace(source, bits=x.bits), weights @ first, weights @ first_bias + bias, one_step)
    return replace(weighted_sums(for_dense(x), weights, bias, one_step), origin=LinearMap(x, weights, bias))


@dataclass(frozen=True)
class WholeWeights:
    """Holds a layer's weights as integers: (whole + fraction / 2^fraction_bits) × step, with a step for each output."""

    whole: Floats
    fraction: Floats
    fraction_bits: int
    """This is 0 except at 32 bits, where a second table adds what rounding took from the first."""
    bias: Floats
    step: Floats


def block_bits(x: Value) -> int:
    """Returns the log2 of the number of blocks in which a layer's inputs are summed, each in 32 bits of its own."""
    if x.bits == 8:
        return 0
    return min(MAX_BLOCK_BITS, (x.width // BLOCK_INPUTS).bit_length())


def terms_of(x: Value) -> Terms:
    blocks = np.array_split(np.arange(x.width), 2 ** block_bits(x))
    return Terms(x.seen, x.node.bounds.peak.max(axis=0), x.bits, blocks)


def largest_sum(x: Terms, weights: Floats) -> Floats:
    """Returns, for each output, the largest magnitude that any block's sum can reach."""
    return np.asarray(np.max([np.abs(weights[:, block]) @ x.peak[block] for block in x.blocks], axis=0))


def quantize_weights(
    x: Terms, slopes: Floats, intercepts: Floats, one_step: bool = False, levels: Ints | None = None
) -> WholeWeights:
    """Rounds the weights at the finest step for which they fit their bits and no sum can overflow.

    `levels` is the integer that each output's largest weight should get, if not the largest that fits.
    """
    step_for_weights = np.abs(slopes).max(axis=1) / (weight_limit(x.bits) if levels is None else levels)
    step_for_sums = (largest_sum(x, slopes) + np.abs(intercepts)) / SAFE
    step = np.maximum(step_for_weights, step_for_sums)
    step = np.where(one_step | (step == 0), step.max() or 1.0, step)
    fraction_bits = 0
    if x.bits == 32:
        room = SAFE / (largest_sum(x, np.ones((1, x.width)))[0] + 1)
        fraction_bits = int(np.clip(np.log2(room), 0, INT16_MAX.bit_length()))
    mean = x.seen.mean(axis=0)
    for _ in range(MOST_WIDENINGS):
        exact = slopes / step[:, None]
        if fraction_bits:
            whole = np.rint(exact)
            fraction = gptq_rounded((exact - whole) * 2**fraction_bits, x)
        else:
            whole = gptq_rounded(exact, x) if levels is None else np.rint(exact)
            fraction = np.zeros_like(whole)
        # Bias correction: the bias takes up the mean error that rounding leaves.
        bias = np.rint(intercepts / step + (exact - whole - fraction / 2**fraction_bits) @ mean)
        largest = largest_sum(x, np.abs(whole) + np.abs(fraction) / 2**fraction_bits) + np.abs(bias)
        if largest.max() <= SAFE - 2:  # the two shifts that follow may each round up
            return WholeWeights(whole=whole, fraction=fraction, fraction_bits=fraction_bits, bias=bias, step=step)
        step = step * WIDENING
    raise GraphError("no step lets a layer's sums fit 32 bits")


def weighted_sums(
    x: Value, weights: Floats, bias: ArrayLike = 0.0, one_step: bool = False, levels: Ints | None = None
) -> Value:
    """Does what `linear` does, but on the integers of x as they are, with no requantization first."""
    terms = terms_of(x)
    slopes = weights * x.step
    intercepts = weights @ x.zero + np.asarray(bias)
    require(np.isfinite(slopes).all() and np.isfinite(intercepts).all(), "a weight is NaN or infinite")
    zero = np.zeros_like(intercepts)
    if not one_step:  # a large intercept would crowd the weights out of the sum, so it goes into the zero point
        zero = np.where(np.abs(intercepts) > largest_sum(terms, slopes), intercepts, 0.0)
    rounded = quantize_weights(terms, slopes, intercepts - zero, one_step, levels)
    no_bias = np.zeros(len(slopes), np.int64)
    sums: list[Node] = []
    for block in terms.blocks:
        part = build.take(x.node, block, axis=1)
        block_bias = no_bias if sums else build.ints(rounded.bias)
        node = Dense(build.ints(rounded.whole[:, block]), block_bias)(part).named("dense")
        if rounded.fraction_bits:
            fractions = Dense(build.ints(rounded.fraction[:, block]), no_bias)(part).named("dense_fraction")
            node = build.add(node, build.shift(fractions, rounded.fraction_bits))
        sums.append(build.shift(node, block_bits(x)))
    return x.derive(reduce(build.add, sums), rounded.step * 2 ** block_bits(x), zero)
