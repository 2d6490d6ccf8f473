"""An int8 network is lowered layer by layer. `RULES` lists all that it can do."""

from collections.abc import Callable, Mapping

from edge_ml.ir import Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.program import MAX_NODES, MAX_TOTAL_ELEMENTS
from edge_ml.ir.state import Update, state
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.networks.exact import activations, arithmetic, layers, layout, rounding
from edge_ml.networks.layers import Constant, Layer, Variable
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
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "prelu": arithmetic.prelu,
    "clip": activations.clip,
    "leaky_relu": activations.leaky_relu,
    "hard_swish": activations.hard_swish,
    "tanh": activations.tanh,
    "logistic": activations.logistic,
    "softmax": activations.softmax,
    "quantize": activations.quantize,
    "dequantize": layout.unchanged,
    "reshape": layout.unchanged,
    "transpose": layout.transpose,
    "take": layout.take,
    "concat": layout.concat,
    "pad": layout.pad,
}
MAX_OUTPUTS = 2**18
SPARE_NODES = 100
"""This many of a model's nodes are left for what its task adds to the network."""


def state_of(variable: Variable, name: str) -> Node:
    grid = rounding.grid_of(variable)
    start = variable.start.reshape(-1, variable.shape[-1])
    return state(name, (len(start), variable.shape[-1]), grid.lo, grid.hi, start, bits=8)


def lower(network: Network, window: Node) -> tuple[Node, Mapping[Node, Update]]:
    """Returns the output as one row, which is `OUTPUT_TENSOR`, and the updates. Each layer is a named stage."""
    states = {variable: state_of(variable, f"state{at + 1}") for at, variable in enumerate(network.updates)}
    lowered: dict[Layer, Node] = {network.input: window, **states}
    nodes = set(lowered.values())
    stages = 0
    for layer in network.layers:
        with refusing(network.source, layer.place):
            if isinstance(layer, Constant):
                lowered[layer] = layout.constant(layer)
            elif layer.inputs:
                node = RULES[layer.kind](layer, *(lowered[each] for each in layer.inputs))
                if node not in nodes:
                    stages += 1
                    node = node.named(f"{layer.kind}{stages}")
                    nodes.update(ordered([node], nodes))
                    check_size(nodes)
                lowered[layer] = node
    with refusing(network.source, "its output"):
        output = lowered[network.output]
        require(output.size <= MAX_OUTPUTS, f"it has over {MAX_OUTPUTS:,} values")
        row = Reshape(1, output.size)(output) if output is window else build.reshape(output, 1, output.size)
        updates = {
            node: Update(build.reshape(lowered[network.updates[variable]], *node.shape))
            for variable, node in states.items()
        }
        return row.named(OUTPUT_TENSOR), updates


def check_size(nodes: set[Node]) -> None:
    fits = len(nodes) <= MAX_NODES - SPARE_NODES and sum(node.size for node in nodes) <= MAX_TOTAL_ELEMENTS
    require(fits, f"the network is too large: up to here, its layers hold over {MAX_TOTAL_ELEMENTS:,} values")
