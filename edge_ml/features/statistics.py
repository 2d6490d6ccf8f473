"""Defines the time-domain features. Each gives a column for each signal, and a row for each of its bands.

Squares are summed in block floating point: each signal of each window is amplified by a power of two, so that a quiet
one keeps its precision, and the result is scaled back by that exponent.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from edge_ml.features.window import Window, in_squared_columns, in_sweeps, once
from edge_ml.ir import INT32_MAX, Node
from edge_ml.ir.build import add, clamp, concat, constant, ints, lookup, mul, shift, sub, take
from edge_ml.ir.ops.elementwise import LOG_ONE, Abs, Log2, Max, Sqrt, Square
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.quantize.gain import amplified, block_exponent
from edge_ml.quantize.value import Value

INT16 = (-(2**15), 2**15 - 1)
PEAK_BITS = 16
"""A deviation from the mean has this many bits at most. The gain brings each signal's peak up to them."""
ROOT_FRACTION_BITS = 6
"""A square root gains this many bits before the gain is taken off, so that a quiet signal's root keeps a fraction."""
LONGEST_AXIS = 18_900
"""An axis is clamped to this, so that the length of a vector of three still fits an int16."""
PARTS = 8
LIMB_BITS = 15


def square_bits(rows: int) -> int:
    """Returns how many bits numbers may have, if the sum of the squares of `rows` of them is to fit an int32."""
    return (31 - (rows - 1).bit_length()) // 2


def root(squares: Node, doublings: Node, rows: int) -> tuple[Node, float]:
    """Returns the root of the summed squares of amplified rows, with the gain taken off, and its step."""
    length = shift(mul(Sqrt()(squares), 2**ROOT_FRACTION_BITS), doublings)
    return length, 2.0 ** (PEAK_BITS - square_bits(rows) - ROOT_FRACTION_BITS)


def log(x: Node) -> Node:
    """Gives log2(x + 1), in units of 1 / LOG_ONE."""
    return Log2()(add(x, 1))


def magnitudes(counts: Value, sensors: Sequence[tuple[int, ...]]) -> Value:
    """Gives each sensor's vector length at each sample, from the real zero, in a step that keeps it in 16 bits."""
    axes = [counts[list(channels)] for channels in zip(*sensors, strict=True)]
    reach = np.max([np.abs(axis.zero) + 2**15 * axis.step for axis in axes], axis=0)
    step = 2.0 ** np.ceil(np.log2(reach / LONGEST_AXIS))
    in_one_step = (add(shift(axis.node, np.log2(step / axis.step).clip(0, 30)), axis.zero / step) for axis in axes)
    squares = (Square()(clamp(axis, -LONGEST_AXIS, LONGEST_AXIS)) for axis in in_one_step)
    return counts.derive(Sqrt()(reduce(add, squares)).named("length"), step)


def one_hot(counts: Value, states: int) -> Value:
    """Gives a column for each state of one channel, which is 1 while the channel is in that state."""
    distance = Abs()(sub(clamp(counts.node, -1, states), np.arange(states)))
    return counts.derive(sub(constant(1), clamp(distance, 0, 1)))


def state_shares(counts: Value, states: int) -> Value:
    """Gives the share of the window that one channel spends in each of its states."""
    return counts.derive(Sum(0)(one_hot(counts, states).node).named("states"), 1 / counts.node.shape[0])


def level(window: Window, node: Node) -> Value:
    """Wraps a node in a value that has the scale and zero point of the window's counts."""
    return window.counts.derive(node, window.counts.step, window.counts.zero)


def value(window: Window) -> Value:
    return window.counts


@in_sweeps
def mean(window: Window) -> Value:
    """Gives the mean with no division: by a shift, or by a coarse reciprocal and a fine one for the remainder."""
    coarse_bits = 14  # a 16-bit mean times a reciprocal of up to 2^15 fits an int32
    fine_bits = 28  # so does the remainder, of at most 4n, times 2^28 / n
    n = window.samples
    bits = (n - 1).bit_length()
    total = Sum(0)(window.counts.node)
    result = shift(total, bits)
    if n != 2**bits:
        estimate = clamp(shift(mul(result, round(2 ** (coarse_bits + bits) / n)), coarse_bits), *INT16)
        remainder = clamp(sub(total, mul(estimate, n)), -4 * n, 4 * n)
        result = add(estimate, shift(mul(remainder, round(2**fine_bits / n)), fine_bits))
    return level(window, clamp(result, *INT16).named("mean"))


@in_sweeps
def minimum(window: Window) -> Value:
    return level(window, Least(0)(window.counts.node).named("min"))


@in_sweeps
def maximum(window: Window) -> Value:
    return level(window, Greatest(0)(window.counts.node).named("max"))


def peak_to_peak(window: Window) -> Value:
    return window.counts.derive(sub(maximum(window).node, minimum(window).node).named("p2p"), window.counts.step)


def deviations(window: Window, rows: slice = slice(None)) -> Node:
    """Gives the samples minus their mean. It is rebuilt for each use, so that the C needs no second window of RAM."""
    return sub(take(window.counts.node, np.arange(window.samples)[rows], axis=0), mean(window).node)


@once
def peak(window: Window) -> Value:
    """Gives the greatest distance of a sample from the mean."""
    centre = mean(window).node
    return window.counts.derive(Max()(sub(maximum(window).node, centre), sub(centre, minimum(window).node)))


@once
def exponent(window: Window) -> Value:
    """Gives the block floating point exponent: how often each signal's deviations can be doubled within `PEAK_BITS`."""
    return window.counts.derive(block_exponent(peak(window).node))


def normalised(window: Window, bits: int) -> Node:
    """Gives the deviations from the mean, amplified to fill `bits` bits."""
    return amplified(deviations(window), exponent(window).node, bits)


@in_squared_columns
def energy(window: Window) -> Value:
    """Gives the sum of the squares of the amplified deviations."""
    return window.counts.derive(Sum(0)(Square()(normalised(window, square_bits(window.samples)))).named("energy"))


@once
def std(window: Window) -> Value:
    length, step = root(energy(window).node, exponent(window).node, window.samples)
    return window.counts.derive(length.named("std"), window.counts.step * step / window.samples**0.5)


def in_limbs(x: Node) -> tuple[Node, Node]:
    """Splits a number into two parts (limbs), such that x = upper × 2^LIMB_BITS + lower."""
    upper = shift(x, LIMB_BITS)
    return upper, clamp(sub(x, mul(upper, 2**LIMB_BITS)), -(2 ** (LIMB_BITS - 1)), 2 ** (LIMB_BITS - 1))


def stdev(window: Window) -> Value:
    """Gives the standard deviation in one pass, from the sum of the squares, which is kept exactly in two limbs.

    With m the rounded mean and r what it leaves of the sum, Σ(x - m)² = Σx² - n m² - 2 m r.
    """
    n = window.samples
    x = window.counts.node
    centre = mean(window).node
    left_over = clamp(sub(Sum(0)(x), mul(centre, n)), -n // 2 - 1, n // 2 + 1)
    of_samples = [Sum(0)(limb) for limb in in_limbs(Square()(x))]
    of_centre = [mul(limb, n) for limb in in_limbs(Square()(centre))]
    of_left_over = [mul(limb, 2) for limb in in_limbs(mul(centre, left_over))]
    upper, lower = (sub(sub(a, b), c) for a, b, c in zip(of_samples, of_centre, of_left_over, strict=True))
    carried, lower = in_limbs(
        clamp(lower, 2**16 - 2**30, 2**30 - 2**16)
    )  # no squares reach this, but the proof needs it
    upper = clamp(add(upper, carried), 0, 2**30 - 1)
    # A sum that fits 31 bits has its root taken whole. Of a larger one, the upper limb tells enough.
    most = 2 ** (31 - LIMB_BITS) - 1
    quiet = Sqrt()(clamp(add(mul(clamp(upper, 0, most), 2**LIMB_BITS), lower), 0, INT32_MAX))
    loud = mul(Sqrt()(mul(upper, 2)), 2 ** (LIMB_BITS // 2))
    return window.counts.derive(Max()(quiet, loud).named("stdev"), window.counts.step / n**0.5)


def rms(window: Window) -> Value:
    """Gives √(mean² + std²), measured from the real zero and not from the channel's offset."""
    fraction_bits = 13  # of the factor that turns the std's steps into counts
    counts = window.counts
    zero = np.clip(counts.zero / counts.step, -(2**29), 2**29)
    down = ints(np.ceil(np.log2(1 + np.abs(zero) / 2**15)))  # keeps the mean, from the real zero, in 16 bits
    centre = Abs()(shift(add(mean(window).node, zero), down))
    steps_in_a_count = (counts.step / std(window).step)[0]
    spread = shift(mul(std(window).node, round(2**fraction_bits / steps_in_a_count)), fraction_bits + down)
    both = clamp(concat([centre, spread], axis=0), 0, 2**PEAK_BITS - 1)
    doublings = block_exponent(Greatest(0)(both))
    length, step = root(Sum(0)(Square()(amplified(both, doublings, square_bits(2)))), doublings, 2)
    return counts.derive(length.named("rms"), counts.step * step * 2.0**down)


def log_ratio(window: Window, logs: Node, octaves: float) -> Value:
    """Gives logs + octaves, as log2 of a ratio between 1 and the number of samples. A flat window has the ratio 1."""
    logs = clamp(add(logs, round(octaves * LOG_ONE)), 0, LOG_ONE * window.samples.bit_length())
    return window.counts.derive(mul(logs, clamp(energy(window).node, 0, 1)), 1 / LOG_ONE)


def crest(window: Window) -> Value:
    """Gives log2 of the crest factor: the peak deviation over the standard deviation."""
    extra_bits = 8  # so that the logarithm of a small peak is as precise as that of a large one
    log_peak = Log2()(mul(clamp(peak(window).node, 1, 2**PEAK_BITS), 2**extra_bits))
    logs = sub(add(log_peak, mul(exponent(window).node, LOG_ONE)), shift(log(energy(window).node), 1))
    octaves = np.log2(window.samples) / 2 + square_bits(window.samples) - (PEAK_BITS + extra_bits)
    return log_ratio(window, logs, octaves).named("crest")


def kurtosis(window: Window) -> Value:
    """Gives log2 of the kurtosis (the fourth moment over the squared second), which is 3 for noise, more for knocks."""
    widest = square_bits(1)
    bits = square_bits(window.samples)
    squares = clamp(shift(Square()(normalised(window, widest)), 2 * widest - bits), 0, 2**bits - 1)
    logs = sub(log(Sum(0)(Square()(squares))), mul(log(energy(window).node), 2))
    return log_ratio(window, logs, np.log2(window.samples) + 2 * bits).named("kurtosis")


def over_energies(products: Node, first: Window, second: Window, name: str) -> Value:
    """Divides a sum of products by the roots of both energies. A table does that, from a difference of logarithms."""
    one = 255
    entries_in_an_octave = 32
    entries = 7 * entries_in_an_octave  # down to 1/128
    logs = sub(add(log(energy(first).node), log(energy(second).node)), mul(log(Abs()(products)), 2))
    index = clamp(shift(logs, np.log2(2 * LOG_ONE / entries_in_an_octave)), 0, entries - 1)
    size = lookup(one * 2 ** (-np.arange(entries) / entries_in_an_octave), index)
    return first.counts.derive(mul(size, clamp(products, -1, 1)).named(name), 1 / one)


def correlation(first: Window, second: Window) -> Value:
    """Gives Pearson's r."""
    bits = square_bits(first.samples)
    return over_energies(Sum(0)(mul(normalised(first, bits), normalised(second, bits))), first, second, "corr")


def area(first: Window, second: Window) -> Value:
    """Gives the signed area that two signals enclose, from -1 to 1. It is above 0 where the first leads the second.

    That is half the difference of their correlations at a lag of a sixteenth of the window, one way and the other.
    """
    n = first.samples
    bits, lag = square_bits(n), max(1, n // 16)

    def lagged(leading: Window, following: Window) -> Node:
        earlier = take(normalised(leading, bits), np.arange(n - lag), axis=0)
        later = take(normalised(following, bits), np.arange(lag, n), axis=0)
        return shift(Sum(0)(mul(earlier, later)), 1)

    return over_energies(sub(lagged(first, second), lagged(second, first)), first, second, "area")


def parts(window: Window) -> Value:
    """Gives the mean of each part of the window, earliest first."""
    counts = window.counts
    count = min(PARTS, window.samples)
    length = window.samples // count
    starts = np.linspace(0, window.samples - length, count).round()
    sums = concat([Sum(0)(take(counts.node, start + np.arange(length), axis=0)) for start in starts], axis=0)
    return counts.derive(sums.named("parts"), counts.step / length, counts.zero)


def duty(window: Window) -> Value:
    """Gives the share of the window in which the signal is above the middle of its range."""
    middle = shift(add(minimum(window).node, maximum(window).node), 1)
    return window.counts.derive(Sum(0)(clamp(sub(window.counts.node, middle), 0, 1)).named("duty"), 1 / window.samples)


def changes(window: Window) -> Value:
    """Counts the samples that differ from the one before."""
    earlier, later = (take(window.counts.node, np.arange(window.samples - 1) + at, axis=0) for at in (0, 1))
    return window.counts.derive(Sum(0)(clamp(Abs()(sub(later, earlier)), 0, 1)).named("changes"))


def crossings(window: Window) -> Value:
    """Counts how often the signal crosses its own mean."""
    was_above = clamp(deviations(window, slice(None, -1)), 0, 1)
    is_above = clamp(deviations(window, slice(1, None)), 0, 1)
    return window.counts.derive(Sum(0)(Abs()(sub(is_above, was_above))).named("crossings"))
