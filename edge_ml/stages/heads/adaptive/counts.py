"""Widens the counts' range for another machine or mounting, where gravity lies on another axis or all is louder."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Channel, Contract
from edge_ml.quantize.counts import power_of_two_above, rounded_offset

SHORTEST_BLOCK = 32
MOST_BLOCKS = 4096
QUIET = 0.1
"""A channel's noise is the standard deviation that this share of its blocks of samples stays below."""
WIDE_REACH, WIDE_STEPS = 16, 32
"""Counts reach `WIDE_REACH` times the largest value of any channel, if the noise keeps `WIDE_STEPS` steps."""
OWN_REACH, OWN_STEPS = 4, 2
"""The same rule holds for a channel's own largest value. It serves a steady level that differs between machines."""


def noise_of(column: NDArray[Any], window: int) -> float:
    """Estimates a channel's noise. It is infinite if the channel never varies, since no step is too coarse for that."""
    length = min(max(window, SHORTEST_BLOCK), len(column))
    blocks = column[: len(column) // length * length].reshape(-1, length)
    blocks = blocks[:: 1 + len(blocks) // MOST_BLOCKS].astype(np.float64)
    varying = blocks[np.ptp(blocks, axis=1) > 0]
    return float(np.quantile(varying.std(axis=1), QUIET)) if len(varying) else np.inf


def with_room(contract: Contract, values: NDArray[Any]) -> Contract:
    """Returns the contract with coarser steps where the noise allows.

    Counts of 32 bits have enough room as they are.
    """
    if contract.bits == 32:
        return contract
    magnitudes = np.maximum(values.max(axis=0), -values.min(axis=0)).astype(np.float64)
    top = contract.limits[1]

    def roomy(channel: Channel, column: NDArray[Any], own: float) -> Channel:
        noise = noise_of(column, contract.window)
        wide = WIDE_REACH * magnitudes.max() / top
        if np.isfinite(noise) and contract.window == 1:  # a single row has no faint bands for a coarse step to drown
            wide = np.inf
        wanted = max(min(wide, noise / WIDE_STEPS), min(OWN_REACH * own / top, noise / OWN_STEPS))
        if channel.states or wanted / 2 <= channel.step:
            return channel
        step = power_of_two_above(wanted / 2)
        return replace(channel, step=step, offset=rounded_offset(channel.offset, step, integers=False))

    return replace(contract, channels=tuple(map(roomy, contract.channels, values.T, magnitudes)))
