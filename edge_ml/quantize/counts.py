"""Choosing each channel's offset and step from the training values."""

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


def fit_channel(channel: Channel, column: NDArray[Any], window: int, bits: int) -> Channel:
    if channel.states:
        return channel
    values = column.astype(np.float64)
    centre = np.median(values)
    distances = np.abs(values - centre)
    reach = distances.max() or abs(centre) or 16.0
    if window > 1 and len(values) > 1000:  # a glitch or three saturate, and do not coarsen all the other values
        reach = min(reach, 16 * np.partition(distances, -4)[-4] or reach)
    offset = centre * (abs(centre) > reach)
    step = HEADROOM * (reach + abs(centre - offset)) / 2 ** min(bits - 1, 25)  # a float32 has no finer steps
    if window == 1 and bits == 16:  # like steps for like spreads let a dense layer read the counts as they are
        step = max(step, (distances**2).mean() ** 0.5 / 1024 or reach / 4096)
    step = 2.0 ** np.clip(np.ceil(np.log2(step)), -120, 120)
    whole = max(step, 1.0) if (values == np.rint(values)).all() else step
    return replace(channel, offset=float(np.float32(np.rint(offset / whole) * whole)) + 0.0, step=float(step))


def spanning(
    channel: Channel, thresholds: Sequence[float], bits: int, integers: bool, wanted: Sequence[float]
) -> Channel:
    """Counts that reach just beyond the thresholds: the finest or, for small integers, thresholds that are bytes.

    They also reach the `wanted` values, as far as that takes no more than `SPARE_BITS`.
    """
    lo, hi = min(thresholds), max(thresholds)
    centre = (lo + hi) / 2 * (hi - lo < abs(lo + hi) / 4)  # near enough to subtract from a float32 exactly
    reach = max(hi - centre, centre - lo, abs(centre) * 2**-20) or channel.step
    if integers and bits == 16 and reach < 63:
        centre, step = round(centre), 2.0 ** np.ceil(np.log2((reach + 1) / 127))
        return replace(channel, offset=float(centre), step=float(step))
    reach = np.clip(max((abs(value - centre) for value in wanted), default=0), reach, reach * 2**SPARE_BITS)
    step = 2.0 ** np.clip(np.ceil(np.log2(2.01 * reach / 2 ** min(bits, 31))), -120, 120)
    whole = max(step, 1.0) if integers else step
    if abs((offset := float(np.float32(np.rint(centre / whole) * whole))) - centre) > 0.004 * reach:
        step *= 2
    return replace(channel, offset=offset + 0.0, step=float(step))


def fit_contract(channels: Sequence[Channel], values: NDArray[Any], window: int = 1, bits: int = 16) -> Contract:
    fitted = (fit_channel(channel, column, window, bits) for channel, column in zip(channels, values.T, strict=True))
    return Contract(tuple(fitted), window, bits=bits)


def blurred(contract: Contract, values: NDArray[Any]) -> Floats:
    """For each channel, the greatest share of its distinct values that fall on one count."""
    shares = []
    for column, counts in zip(values.T, contract.quantize(values).T, strict=True):
        distinct = np.unique(column, return_index=True)[1]
        shares.append((np.unique(counts[distinct], return_counts=True)[1].max() - 1) / len(distinct))
    return np.array(shares)


def counts_of(contract: Contract) -> Value:
    """The graph's input, as a value."""
    return Value(contract.input(), contract.steps.astype(np.float64), contract.offsets.astype(np.float64), {})
