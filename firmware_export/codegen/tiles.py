"""A dense layer's weights, in the order in which its fast loop reads them."""

from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layers import Dense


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


def tiled(dense: Dense) -> Tiles | None:
    outputs, width = dense.weights.shape
    dtype = narrowest(dense.weights, among=("int8", "int16", "int32"))
    if width < 8 or dtype == "int32":
        return None
    rows = min((4, 5, 3, 2, 1), key=lambda rows: -(-outputs // rows) * (rows + 0.6))
    order, whole = [0, 2, 1, 3] if dtype == "int8" else [0, 1, 2, 3], width // 4 * 4
    groups = np.pad(dense.weights, ((0, -outputs % rows), (0, 0))).reshape(-1, rows, width)
    fours = groups[:, :, :whole].reshape(len(groups), rows, -1, 4)[..., order].transpose(0, 2, 1, 3)
    rest = groups[:, :, whole:].transpose(0, 2, 1)
    weights = np.hstack([fours.reshape(len(groups), -1), rest.reshape(len(groups), -1)])
    return Tiles(rows, dtype, order, weights, np.pad(dense.bias, (0, -outputs % rows)))
