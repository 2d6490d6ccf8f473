"""An int8 network is lowered layer by layer. `RULES` lists all that it can do."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.program import MAX_NODES, MAX_TOTAL_ELEMENTS
from edge_ml.ir.scan import Scan
from edge_ml.ir.state import Update, state
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.networks.exact import activations, arithmetic, layers, layout, lstm, resizing, rounding
from edge_ml.networks.exact.scans import scanned
from edge_ml.networks.layers import Constant, Layer, Recurrence, Variable
from edge_ml.networks.network import Network, refusing

RULES: dict[str, Callable[..., Node]] = {
    "conv": layers.conv,
    "depthwise": layers.conv,
    "dense": layers.dense,
    "max_pool": layers.max_pool,
    "average_pool": layers.average_pool,
    "mean": arithmetic.mean,
    "sum": arithmetic.total,
    "reduce_max": arithmetic.extreme,
    "reduce_min": arithmetic.extreme,
    "add": arithmetic.add_or_sub,
    "sub": arithmetic.add_or_sub,
    "mul": arithmetic.mul,
    "squared_difference": arithmetic.squared_difference,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "prelu": arithmetic.prelu,
    "clip": activations.clip,
    "leaky_relu": activations.leaky_relu,
    "hard_swish": activations.hard_swish,
    "tanh": activations.tanh,
    "logistic": activations.logistic,
    "elu": activations.elu,
    "gelu": activations.gelu,
    "sqrt": activations.sqrt,
    "rsqrt": activations.rsqrt,
    "softmax": activations.softmax,
    "quantize": activations.quantize,
    "dequantize": layout.unchanged,
    "reshape": layout.unchanged,
    "transpose": layout.transpose,
    "take": layout.take,
    "concat": layout.concat,
    "pad": layout.pad,
    "bilinear": resizing.bilinear,
    "lstm": lstm.lstm,
}
MAX_OUTPUTS = 2**18
SPARE_NODES = 100
"""This many of a model's nodes are left for what its task adds to the network."""


def state_of(variable: Variable, name: str) -> Node:
    grid = rounding.grid_of(variable)
    start = variable.start.reshape(-1, variable.shape[-1])
    return state(name, (len(start), variable.shape[-1]), grid.lo, grid.hi, start, bits=8)


class Lowering:
    """Lowers a network's layers, or those of a cell, and keeps their nodes. Each layer is a named stage."""

    def __init__(self, network: Network, x: Node) -> None:
        self.network = network
        self.states = {variable: state_of(variable, f"state{at + 1}") for at, variable in enumerate(network.updates)}
        self.lowered: dict[Layer, Node] = dict([(network.input, x), *self.states.items()])
        self.nodes = set(self.lowered.values())
        self.stages = 0

    def add(self, wanted: Sequence[Layer]) -> list[Node]:
        for layer in ordered(wanted, self.lowered):
            with refusing(self.network.source, layer.place):
                if isinstance(layer, Constant):
                    self.lowered[layer] = layout.constant(layer)
                elif isinstance(layer, Recurrence) and layer not in self.lowered:
                    self.add_recurrence(layer)
                elif layer not in self.lowered:
                    inputs = (self.lowered[each] for each in layer.inputs)
                    self.lowered[layer] = self.staged(layer, RULES[layer.kind](layer, *inputs))
        return [self.lowered[layer] for layer in wanted]

    def staged(self, layer: Layer, node: Node) -> Node:
        if node not in self.nodes:
            self.stages += 1
            node = node.named(f"{layer.kind}{self.stages}")
            self.nodes.update(ordered([node], self.nodes))
            check_size(self.nodes)
        return node

    def add_recurrence(self, layer: Recurrence) -> None:
        """Adds all the layers that share this one's run of its cell. One scan gives their results side by side."""
        (x,) = layer.inputs
        readers = self.network.readers[x]
        sharing = [each for each in readers if isinstance(each, Recurrence) and each.cell is layer.cell]

        def step(row: Node) -> tuple[Node, Mapping[Node, Update]]:
            cell = Lowering(self.network.cell_of(*sharing), row)
            results = cell.add([each.result for each in sharing])
            parts = [layout.matrix(y, each.result.shape) for y, each in zip(results, sharing, strict=True)]
            return build.concat(parts, axis=1), cell.updates()

        rows = self.staged(layer, scanned(step, self.lowered[x], x.shape))
        ends = np.cumsum([each.shape[2] for each in sharing])
        for each, end in zip(sharing, ends, strict=True):
            self.lowered[each] = build.take(rows, np.arange(end - each.shape[2], end), axis=1)

    def updates(self) -> dict[Node, Update]:
        values = zip(self.states.values(), self.add(list(self.network.updates.values())), strict=True)
        return {node: Update(build.reshape(value, *node.shape)) for node, value in values}


def lower(network: Network, window: Node) -> tuple[Node, Mapping[Node, Update]]:
    """Returns the output as one row, which is `OUTPUT_TENSOR`, and the updates."""
    lowering = Lowering(network, window)
    (output,) = lowering.add([network.output])
    with refusing(network.source, "its output"):
        require(output.size <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS:,} values")
        row = Reshape(1, output.size)(output) if output is window else build.reshape(output, 1, output.size)
        return row.named(OUTPUT_TENSOR), lowering.updates()


def check_size(nodes: set[Node]) -> None:
    scans = [(node.op, node.shape[0]) for node in nodes if isinstance(node.op, Scan)]
    count = len(nodes) + sum(len(op.body.nodes) for op, _ in scans)
    values = sum(node.size for node in nodes) + sum(op.values(rows + 1) for op, rows in scans)
    fits = count <= MAX_NODES - SPARE_NODES and values <= MAX_TOTAL_ELEMENTS
    require(fits, f"the network is too large: up to here, its layers hold over {MAX_TOTAL_ELEMENTS:,} values")
