"""Moves only pick elements of the layer beneath them. So the joined moves of one layer are one take."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.networks.layers import Layer, Move
from edge_ml.networks.normalise import layout


class Picks(NamedTuple):
    source: Layer
    indices: Ints
    """These flat indices into the source have the shape of the tensor that they stand for."""

    def layer(self) -> Layer:
        """Takes whole rows of the source if it can, and otherwise single elements."""
        source, flat = self.source, self.indices.ravel()
        width = source.shape[-1] if source.shape else 1
        rows = flat[::width] // width
        if np.array_equal((rows[:, None] * width + np.arange(width)).ravel(), flat):
            return layout.reshaped(layout.taken(layout.reshaped(source, (-1, width)), 0, rows), self.indices.shape)
        return layout.taken(layout.reshaped(source, (-1,)), 0, self.indices)


def moves_to(x: Layer) -> list[Layer]:
    """Lists the layer beneath the moves that lead to x, and then those moves. None of them changes the grid."""
    way = [x]
    while isinstance(way[-1], Move) and way[-1].grid is way[-1].inputs[0].grid:
        way.append(way[-1].inputs[0])
    return way[::-1]


def picks_of(x: Layer) -> Picks:
    source, *moves = way = moves_to(x)
    require(all(layer.size <= MAX_ELEMENTS for layer in way), f"a step reads from over {MAX_ELEMENTS:,} values")
    indices = np.arange(source.size, dtype=np.int64).reshape(source.shape)
    for move in moves:
        assert isinstance(move, Move)
        indices = move.moved(indices)
    return Picks(source, indices)


def merged(parts: Sequence[Layer], axis: int) -> list[Layer]:
    """Returns fewer parts that join to the same tensor: neighbours that pick from one layer become one."""
    fewer = []
    for source, group in groupby(parts, lambda part: moves_to(part)[0]):
        first, *others = neighbours = list(group)
        require(sum(part.size for part in neighbours) <= MAX_ELEMENTS, f"its steps hold over {MAX_ELEMENTS:,} values")
        if others:
            first = Picks(source, np.concatenate([picks_of(part).indices for part in neighbours], axis)).layer()
        fewer.append(first)
    return fewer
