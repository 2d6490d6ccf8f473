"""The ranges that a model's training windows kept to, for a gateway to hold live windows against."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model.contract import Contract

TAIL = 0.001
"""The share at each end that is taken for glitches."""
MARGIN = 0.1
"""Of the range's width. Also keeps the limits from being anyone's samples."""
FACTOR = 1.5
"""The margin of a spread or a magnitude, whose small values matter as much as its large ones."""


class Measure(NamedTuple):
    channel: str
    name: str
    unit: str


def measures(contract: Contract) -> list[Measure]:
    """A channel of states has none, since a state that training did not see is refused."""
    channels = [channel for channel in contract.channels if not channel.states]
    names = ("level", "spread") if contract.window > 1 else ("level",)
    together = [Measure("all channels", "magnitude", "")] * (len(channels) > 1)
    return [Measure(channel.name, name, channel.unit) for name in names for channel in channels] + together


def measured(contract: Contract, windows: NDArray[Any]) -> Floats:
    """Windows × measures. The magnitude shows a wrong unit even where each axis may take any share of gravity."""
    numeric = [not channel.states for channel in contract.channels]
    values = np.ascontiguousarray(windows.transpose(0, 2, 1)[:, numeric], np.float64)
    level, spread = values.mean(axis=2), values.std(axis=2)
    magnitude = np.sqrt((level**2 + spread**2).sum(axis=1, keepdims=True))
    return np.hstack([level, *[spread] * (contract.window > 1), *[magnitude] * (sum(numeric) > 1)])


def training_ranges(contract: Contract, batches: Iterable[NDArray[Any]], classes: NDArray[Any]) -> list[list[float]]:
    """A low and a high for each measure. Tails are cut class by class, so a rare class is no glitch."""
    values = np.concatenate([measured(contract, batch) for batch in batches])
    if not values.size:
        return []
    ends = np.stack([np.quantile(values[classes == each], [TAIL, 1 - TAIL], axis=0) for each in np.unique(classes)])
    ranges = []
    for measure, low, high in zip(measures(contract), ends[:, 0].min(axis=0), ends[:, 1].max(axis=0), strict=True):
        margin = max(MARGIN * (high - low), 1e-5 * abs(high), 1e-30)
        low, high = (low - margin, high + margin) if measure.name == "level" else (low / FACTOR, high * FACTOR + 1e-30)
        places = 2 - int(np.floor(np.log10(high - low)))
        # Rounded outwards; to three digits of its own where a low is far smaller than the range.
        fine = places if measure.name == "level" or not low else 2 - int(np.floor(np.log10(low)))
        ranges.append(
            [float(f"{np.floor(low * 10.0**fine):.0f}e{-fine}"), float(f"{np.ceil(high * 10.0**places):.0f}e{-places}")]
        )
    return ranges
