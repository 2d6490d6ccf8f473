"""A network is an encoder: `lower` takes one value and gives another, in the network's own arithmetic."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Node
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.ir.state import Update
from edge_ml.networks.calibrated import lowering as calibrated
from edge_ml.networks.calibrated.quantized import rounded
from edge_ml.networks.exact import lowering as exact
from edge_ml.networks.exact.rounding import grid_of
from edge_ml.networks.layers import Recurrence
from edge_ml.networks.network import Network, refusing
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import Value

Updates = Mapping[Node, Update]


class Lowered(NamedTuple):
    value: Value
    """This is the network's output, as one row."""
    updates: Updates
    """A network that keeps a state between calls has an update for each part of it."""


def check(network: Network) -> None:
    """Refuses a layer that is too large, or for which the network's arithmetic has no rule."""
    batch = 1 if network.is_int8 else network.input.shape[0]
    for layer in network.layers:
        with refusing(network.source, layer.place):
            require(0 < layer.size <= MAX_ELEMENTS * batch, f"its result has the shape {layer.shape}")
            if not layer.inputs:
                continue
            if isinstance(layer, Recurrence):
                cell = network.cell_of(layer)
                require(not any(isinstance(each, Recurrence) for each in cell.layers), "it holds another loop")
                check(cell)
                continue
            if network.is_int8:
                require(layer.kind in exact.RULES, "it is not supported in an int8 network")
                continue
            require(layer.kind != "log_softmax", "it may only end a network that chooses one of all its outputs")
            is_exact_only = layer.kind in exact.RULES
            cause = "it is only supported in an int8 network" if is_exact_only else "it may only work out a shape"
            require(layer.kind in calibrated.RULES, cause)


def lower(network: Network, x: Value) -> Lowered:
    """Lowers a network whose input x holds, in real numbers and with a row for each sample.

    A calibrated network takes its ranges from the examples that x knows, and its widths from the format of x.
    """
    check(network)
    if not network.is_int8:
        return Lowered(*calibrated.lower(network, x))
    with refusing(network.source, "its input"):
        require(grid := network.input_grid, "it is float, and is not quantized with one scale")
        assert grid and not network.channels_first
        zero = int(np.ravel(grid.zero)[0])  # several inputs may each have their own
        window = rounded(x.scaled(1 / grid.scale, grid.zero - zero), zero, grid.lo, grid.hi)
    row, updates = exact.lower(network, window)
    with refusing(network.source, "its output"):
        scale, zero, *_ = grid_of(network.output)
    return Lowered(x.derive(row, scale, -zero * scale), updates)


def as_scores(y: Value) -> Value:
    """If y comes from a dense layer, lowers that layer again with one step for all results, so that they compare."""
    return linear(*y.origin, one_step=True).named("output") if y.origin else y
