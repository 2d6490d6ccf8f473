"""Quantizes the input: chooses each channel's scale (step) and zero point (offset) from the training values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model import Channel, Contract
from edge_ml.quantize.value import Value

HEADROOM = 2
"""Counts saturate no nearer to the centre than this many times the farthest training value."""
SPARE_BITS = 4
"""Counts for trees give up at most this many bits to reach values beyond the thresholds."""
FLOAT32_BITS = 25
"""Counts use no more bits than this, since a float32 has no finer steps."""
MAX_EXPONENT = 120
"""A step lies between 2^-120 and 2^120, so that both it and its inverse are normal float32 numbers."""
SILENT_REACH = 16.0
"""A channel that is 0 in all training values is quantized as if it reached this far."""

GLITCHES = 3
GLITCH_FACTOR = 16
GLITCH_LEAST_VALUES = 1000
"""Among more values than this, up to `GLITCHES` saturate if they are `GLITCH_FACTOR` times as far out as the rest."""

ROW_STEPS_PER_DEVIATION = 1024
"""Single rows get at most this many steps to a standard deviation, so that a dense layer can read them as they are."""
ROW_STEPS_IF_CONSTANT = 4096
"""A constant channel has no deviation, so its range is cut into this many steps."""

BYTE_REACH = 63
"""Thresholds on whole numbers within this of their centre fit a byte, at a step that tells the numbers apart."""
LEAST_RELATIVE_REACH = 2**-20
"""Counts span at least this share of their centre, which is a few steps of a float32."""
SPAN = 2.01
"""Counts span this many times the reach: both sides of the centre, and 0.5% more on each."""
CENTRE_TOLERANCE = 0.004
"""Rounding may move the centre by this share of the reach, which is within that 0.5%."""
BLOCK = 2**20
"""Values are examined in blocks of this many, to bound the memory."""


def power_of_two_above(step: float) -> float:
    return float(2.0 ** np.clip(np.ceil(np.log2(step)), -MAX_EXPONENT, MAX_EXPONENT))


def rounded_offset(centre: float, step: float, integers: bool) -> float:
    """Rounds the centre to a float32 that is a whole number of steps, and a whole number if the values are."""
    unit = max(step, 1.0) if integers else step
    return float(np.float32(np.rint(centre / unit) * unit)) + 0.0  # adding 0 turns -0 into 0


def in_blocks(column: NDArray[Any]) -> list[NDArray[Any]]:
    return np.split(column, range(BLOCK, len(column), BLOCK))


def fit_channel(channel: Channel, column: NDArray[Any], window: int, bits: int) -> Channel:
    """Returns the channel with a step and an offset at which its counts hold the column, with headroom."""
    if channel.states:
        return channel
    rising = np.sort(column)
    centre = rising[(len(rising) - 1) // 2 : len(rising) // 2 + 1].mean(dtype=np.float64)
    outermost = np.append(rising[: GLITCHES + 1], rising[-GLITCHES - 1 :])
    distances = np.sort(np.abs(outermost.astype(np.float64) - centre))
    reach = distances[-1] or abs(centre) or SILENT_REACH
    if window > 1 and len(column) > GLITCH_LEAST_VALUES and (usual_reach := distances[-GLITCHES - 1]):
        reach = min(reach, GLITCH_FACTOR * usual_reach)
    offset = centre if abs(centre) > reach else 0.0
    step = HEADROOM * (reach + abs(centre - offset)) / 2 ** min(bits - 1, FLOAT32_BITS)
    if window == 1 and bits == 16:
        deviation = (np.subtract(column, centre, dtype=np.float64) ** 2).mean() ** 0.5
        step = max(step, deviation / ROW_STEPS_PER_DEVIATION or reach / ROW_STEPS_IF_CONSTANT)
    step = power_of_two_above(step)
    integers = all((block == np.rint(block)).all() for block in in_blocks(rising))
    return replace(channel, offset=rounded_offset(offset, step, integers), step=step)


def spanning(
    channel: Channel, thresholds: Sequence[float], bits: int, integers: bool, wanted: Sequence[float]
) -> Channel:
    """Returns the channel with counts that reach just beyond the thresholds of some trees.

    The step is the finest possible or, for small integers, one at which the thresholds fit bytes. The counts also
    reach the `wanted` values, as far as that takes no more than `SPARE_BITS`.
    """
    lo, hi = min(thresholds), max(thresholds)
    subtracts_exactly = hi - lo < abs(lo + hi) / 4  # float32 numbers within a factor of two of each other do
    centre = (lo + hi) / 2 if subtracts_exactly else 0.0
    reach = max(hi - centre, centre - lo, abs(centre) * LEAST_RELATIVE_REACH) or channel.step
    if integers and bits == 16 and reach < BYTE_REACH:
        step = power_of_two_above((reach + 1) / np.iinfo(np.int8).max)
        return replace(channel, offset=float(round(centre)), step=step)
    wanted_reach = max((abs(value - centre) for value in wanted), default=0)
    reach = np.clip(wanted_reach, reach, reach * 2**SPARE_BITS)
    step = power_of_two_above(SPAN * reach / 2 ** min(bits, 31))  # 32-bit counts stay within ±2^30
    offset = rounded_offset(centre, step, integers)
    if abs(offset - centre) > CENTRE_TOLERANCE * reach:
        step *= 2
    return replace(channel, offset=offset, step=step)


def fit_contract(channels: Sequence[Channel], values: NDArray[Any], window: int = 1, bits: int = 16) -> Contract:
    fitted = (fit_channel(channel, column, window, bits) for channel, column in zip(channels, values.T, strict=True))
    return Contract(tuple(fitted), window, bits=bits)


def blurred(contract: Contract, values: NDArray[Any]) -> Floats:
    """Returns, for each channel, the greatest share of its distinct values that quantizing merges into one count."""
    shares = []
    for channel, column in zip(contract.channels, values.T, strict=True):
        alone = replace(contract, channels=(channel,))
        tallies = []
        last = np.nan
        for block in in_blocks(np.sort(column)):
            distinct = block[block != np.append(last, block[:-1])]
            tallies.append(np.unique(alone.quantize(distinct[:, None]), return_counts=True))
            last = block[-1]
        counts, repeats = map(np.concatenate, zip(*tallies, strict=True))
        on_each_count = np.bincount(np.unique(counts, return_inverse=True)[1], repeats)
        shares.append((on_each_count.max() - 1) / on_each_count.sum())
    return np.array(shares)


def counts_of(contract: Contract) -> Value:
    """Returns the graph's input as a `Value`."""
    steps = contract.steps.astype(np.float64)
    return Value(contract.input(), steps, contract.offsets - contract.zeros * steps, {})
