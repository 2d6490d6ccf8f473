"""A dense layer's weights, in the order in which its fast loop reads them."""

from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layers import Dense

INPUTS_AT_ONCE = 4
LEAST_WIDTH = 8
"""A narrower layer gains nothing by tiles."""
ROW_CHOICES = (4, 5, 3, 2, 1)
"""How many sums fit a Cortex-M's registers, the best first."""
LOAD_COST = 0.6
"""Loading an input costs about this share of one multiply-add."""


class Tiles(NamedTuple):
    """`rows` outputs are summed at once, so that each input is loaded once for all of them.

    For each such group come, for every four inputs, four weights of each row; then the inputs left over, one by one.
    """

    rows: int
    dtype: str
    order: list[int]
    """Where each of four weights lies. Of bytes, SXTB16 widens the even ones and the odd ones together."""
    weights: Ints
    bias: Ints

    @property
    def bias_dtype(self) -> str:
        return narrowest(self.bias)


def tiled(dense: Dense) -> Tiles | None:
    outputs, width = dense.weights.shape
    dtype = narrowest(dense.weights, among=("int8", "int16", "int32"))
    if width < LEAST_WIDTH or dtype == "int32":
        return None
    rows = min(ROW_CHOICES, key=lambda rows: -(-outputs // rows) * (rows + LOAD_COST))
    order = [0, 2, 1, 3] if dtype == "int8" else [0, 1, 2, 3]
    whole = width - width % INPUTS_AT_ONCE
    groups = np.pad(dense.weights, ((0, -outputs % rows), (0, 0))).reshape(-1, rows, width)
    fours = groups[:, :, :whole].reshape(len(groups), rows, -1, INPUTS_AT_ONCE)[..., order].transpose(0, 2, 1, 3)
    rest = groups[:, :, whole:].transpose(0, 2, 1)
    weights = np.hstack([fours.reshape(len(groups), -1), rest.reshape(len(groups), -1)])
    return Tiles(rows, dtype, order, weights, np.pad(dense.bias, (0, -outputs % rows)))
