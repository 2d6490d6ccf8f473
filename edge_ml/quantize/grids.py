"""Finds float weights that were once int8, as in a network with quantized weights, so that 8 bits hold them exactly."""

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.quantize.dense import weight_limit
from edge_ml.quantize.narrowing import holds_bytes, wants_bytes
from edge_ml.quantize.value import Value

TOLERANCE = 1e-3
"""A weight this near to a whole number of steps is on the grid."""


def grid_levels(x: Value, weights: Floats) -> Ints | None:
    """Returns the int8 value that each row's largest weight had, from which the row's scale follows.

    Returns None if some row's weights are not multiples of one scale, or if x cannot use them: 8-bit activations need a
    step for each channel.
    """
    if x.bits > 8 or holds_bytes(x) or wants_bytes(x):
        return None
    levels = np.zeros(len(weights), np.int64)
    shares = weights / np.abs(weights).max(axis=1, keepdims=True).clip(1e-30)
    for level in range(weight_limit(8) + 1, 0, -1):  # PyTorch's weights reach -128
        (rows,) = np.nonzero(levels == 0)
        steps = shares[rows] * level
        fits = (np.abs(steps - np.rint(steps)) < TOLERANCE) & (np.rint(steps) <= weight_limit(8))
        levels[rows[fits.all(axis=1)]] = level
    return levels if levels.all() else None
