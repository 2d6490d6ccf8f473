"""Choosing each channel's offset and step from the training values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.lowering.value import Value
from edge_ml.model import Channel, Contract

HEADROOM = 2
"""Counts saturate no nearer to the centre than this many times the farthest training value."""


def fit_channel(name: str, unit: str, column: NDArray[Any], window: int, bits: int) -> Channel:
    values = column.astype(np.float64)
    centre = np.median(values)
    distances = np.abs(values - centre)
    reach = distances.max() or abs(centre) or 16.0
    if bits == 16:  # a rare glitch saturates; it must not coarsen all the other values
        reach = min(reach, 16 * np.quantile(distances, 0.999, method="higher") or reach)
    offset = centre * (abs(centre) > reach)
    step = HEADROOM * (reach + abs(centre - offset)) / 2 ** min(bits - 1, 30)
    if window == 1 and bits == 16:  # like steps for like spreads let a dense layer read the counts as they are
        step = max(step, (np.minimum(distances, reach) ** 2).mean() ** 0.5 / 1024 or reach / 4096)
    step = 2.0 ** np.clip(np.ceil(np.log2(step)), -120, 120)
    whole = max(step, 1.0) if (values == np.rint(values)).all() else step
    return Channel(name, unit, float(np.float32(np.rint(offset / whole) * whole)) + 0.0, float(step))


def fit_contract(
    names: Sequence[str],
    units: Sequence[str],
    values: NDArray[Any],
    window: int = 1,
    hop: int = 1,
    rate_hz: float | None = None,
    bits: int = 16,
) -> Contract:
    channels = (fit_channel(*channel, window, bits) for channel in zip(names, units, values.T, strict=True))
    return Contract(tuple(channels), window, hop, rate_hz, bits)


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
