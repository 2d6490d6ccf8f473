"""A network is an encoder: `lower` takes one value and gives another. `OPERATORS` lists all that it can do."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.ir.ops.layout import Reshape
from edge_ml.ir.program import MAX_NODES, MAX_TOTAL_ELEMENTS
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.networks import calibrated, exact
from edge_ml.networks.calibrated.arithmetic import ViewOrConstant
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.layers import AlongAxes, Constant, Layer
from edge_ml.networks.network import SOFTMAXES, Network, refusing
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import Value


class Rules(NamedTuple):
    """These functions lower one operator in each arithmetic. None stands where an arithmetic lacks the operator."""

    calibrated: Callable[..., View] | None
    exact: Callable[..., Node] | None


OPERATORS = {
    "conv": Rules(calibrated.layers.conv, exact.layers.conv),
    "depthwise": Rules(calibrated.layers.conv, exact.layers.conv),
    "dense": Rules(calibrated.layers.dense, exact.layers.dense),
    "max_pool": Rules(calibrated.layers.max_pool, exact.layers.max_pool),
    "average_pool": Rules(calibrated.layers.average_pool, exact.layers.average_pool),
    "mean": Rules(calibrated.layers.mean, exact.arithmetic.mean),
    "sum": Rules(calibrated.layers.total, exact.arithmetic.total),
    "reduce_max": Rules(calibrated.layers.reduce_max, exact.arithmetic.extreme),
    "reduce_min": Rules(calibrated.layers.reduce_min, exact.arithmetic.extreme),
    "product": Rules(None, None),  # it is only folded, where it works out a shape
    "add": Rules(calibrated.arithmetic.add, exact.arithmetic.add_or_sub),
    "sub": Rules(calibrated.arithmetic.sub, exact.arithmetic.add_or_sub),
    "mul": Rules(calibrated.arithmetic.mul, exact.arithmetic.mul),
    "div": Rules(calibrated.arithmetic.div, None),
    "maximum": Rules(calibrated.arithmetic.maximum, exact.arithmetic.maximum),
    "minimum": Rules(calibrated.arithmetic.minimum, exact.arithmetic.minimum),
    "prelu": Rules(calibrated.arithmetic.prelu, exact.arithmetic.prelu),
    "clip": Rules(calibrated.arithmetic.clip, exact.activations.clip),
    "leaky_relu": Rules(calibrated.arithmetic.leaky_relu, exact.activations.leaky_relu),
    "hard_swish": Rules(calibrated.arithmetic.hard_swish, exact.activations.hard_swish),
    "tanh": Rules(calibrated.arithmetic.curve, exact.activations.tanh),
    "logistic": Rules(calibrated.arithmetic.curve, exact.activations.logistic),
    "softmax": Rules(None, exact.activations.softmax),
    "log_softmax": Rules(None, None),
    "quantize": Rules(calibrated.quantized.quantize, exact.activations.quantize),
    "dequantize": Rules(calibrated.quantized.dequantize, exact.layout.unchanged),
    "reshape": Rules(calibrated.layers.move, exact.layout.unchanged),
    "transpose": Rules(calibrated.layers.move, exact.layout.transpose),
    "take": Rules(calibrated.layers.move, exact.layout.take),
    "concat": Rules(calibrated.layers.concat, exact.layout.concat),
    "pad": Rules(calibrated.layers.pad, exact.layout.pad),
}
ON_WHOLE_BATCH = ("reshape", "transpose", "take", "clip", "tanh", "logistic")
"""The calibrated rules for these do not mind along which axis the examples of a batch lie."""
MIXING = "it mixes the examples of a batch"
MAX_OUTPUTS = 2**18
SPARE_NODES = 100
"""This many of a model's nodes are left for what its task adds to the network."""


def check(network: Network) -> None:
    """Refuses a layer that is too large, or for which the network's arithmetic has no rule."""
    batch = 1 if network.is_int8 else network.input.shape[0]
    for layer in network.layers:
        with refusing(network.source, layer.place):
            require(0 < layer.size <= MAX_ELEMENTS * batch, f"its result has the shape {layer.shape}")
            if not layer.inputs:
                continue
            rules = OPERATORS[layer.kind]
            require(layer.kind != "product", "it may only work out a shape")
            if network.is_int8:
                require(rules.exact, "it is not supported in an int8 network")
                continue
            require(layer.kind not in SOFTMAXES, "it may only end a network, and one that is no regression")
            require(rules.calibrated, "it is only supported in an int8 network")


def lower(network: Network, x: Value) -> Value:
    """Returns the network's output as one row. x holds its input in real numbers, with a row for each sample.

    A calibrated network takes its ranges from the examples that x knows, and its widths from the format of x.
    """
    check(network)
    return lower_exactly(network, x) if network.is_int8 else lower_calibrated(network, x)


def as_scores(y: Value) -> Value:
    """If y comes from a dense layer, lowers that layer again with one step for all results, so that they compare."""
    return linear(*y.origin, one_step=True).named("output") if y.origin else y


def lower_exactly(network: Network, x: Value) -> Value:
    """Lowers an int8 network. Each layer is a stage that is named after it, and the last is `OUTPUT_TENSOR`."""
    with refusing(network.source, "its input"):
        require(grid := network.input_grid, "it is float, and is not quantized with one scale")
        assert grid and not network.channels_first
        window = calibrated.quantized.rounded(x.scaled(1 / grid.scale), grid.zero, grid.lo, grid.hi)
    lowered = {network.input: window}
    nodes = {window}
    stages = 0
    for layer in network.layers:
        with refusing(network.source, layer.place):
            if isinstance(layer, Constant):
                lowered[layer] = exact.layout.constant(layer)
            elif layer.inputs and (rule := OPERATORS[layer.kind].exact):
                node = rule(layer, *(lowered[each] for each in layer.inputs))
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
        scale, zero, *_ = exact.rounding.grid_of(network.output)
        return x.derive(row.named(OUTPUT_TENSOR), scale, -zero * scale)


def check_size(nodes: set[Node]) -> None:
    fits = len(nodes) <= MAX_NODES - SPARE_NODES and sum(node.size for node in nodes) <= MAX_TOTAL_ELEMENTS
    require(fits, f"the network is too large: up to here, its layers hold over {MAX_TOTAL_ELEMENTS:,} values")


def lower_calibrated(network: Network, x: Value) -> Value:
    """Lowers a float network for one example. The views keep the file's own batch, which its shapes count on."""
    window = View.of(x)
    if network.channels_first:
        window = replace(window, indices=window.indices.T)
    lowered: dict[Layer, ViewOrConstant] = {network.input: for_batch(window, network.input, network.input.shape[0])}
    for layer in network.layers:
        with refusing(network.source, layer.place):
            if isinstance(layer, Constant):
                lowered[layer] = layer.data.astype(np.float64)
            elif layer.inputs:
                view = calibrated_layer(network, layer, [lowered[each] for each in layer.inputs])
                is_shared = sum(reader.kind != "quantize" for reader in network.readers[layer]) > 1
                lowered[layer] = view.shared() if is_shared else view
    with refusing(network.source, "its output"):
        output = first_example(lowered[network.output], network.output, network.input.shape[0])
        assert isinstance(output, View)
        return replace(output, value=replace(output.value, activation_bits=16)).row()  # the last sums stay wide


def calibrated_layer(network: Network, layer: Layer, inputs: list[ViewOrConstant]) -> View:
    require(any(isinstance(x, View) for x in inputs), "all its inputs are constants")
    rule = OPERATORS[layer.kind].calibrated
    assert rule
    batch = network.input.shape[0]
    if isinstance(layer, AlongAxes) and 0 in layer.axes:
        shape = layer.inputs[0].shape
        require(batch == 1 and (shape[0] > 1 or len(shape) == 1), MIXING)
    if layer.kind not in ON_WHOLE_BATCH:
        inputs = [first_example(x, layer, batch) for x in inputs]
    view = calibrated.quantized.on_grid(layer, inputs, network.readers[layer]) if network.rounds else None
    view = view or rule(layer, *inputs)
    return view if layer.kind in ON_WHOLE_BATCH else for_batch(view, layer, batch)


def first_example(x: ViewOrConstant, reader: Layer, batch: int) -> ViewOrConstant:
    """Cuts a tensor down to the first example of the batch, and likewise a constant that has a row for each."""
    if not isinstance(x, View):
        return x[: len(x) // batch] if x.ndim == len(reader.shape) > 0 and len(x) > 1 else x
    indices = np.atleast_1d(x.indices)
    indices = indices[: len(indices) // batch]
    require(indices.size * batch == x.indices.size and indices.max() < x.value.node.size, MIXING)
    return replace(x, indices=indices)


def for_batch(x: View, layer: Layer, batch: int) -> View:
    """Repeats one example's view for the batch. The second example's indices start at the value's size, and so on."""
    require(x.indices.size * batch == layer.size, MIXING)
    indices = x.indices.ravel() + x.value.node.size * np.arange(batch)[:, None]
    return replace(x, indices=indices.reshape(layer.shape))
