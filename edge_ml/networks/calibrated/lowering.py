"""A float network is lowered layer by layer. `RULES` lists all that it can do."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.calibrated import arithmetic, layers, quantized
from edge_ml.networks.calibrated.arithmetic import ViewOrConstant
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.layers import AlongAxes, Constant, Layer
from edge_ml.networks.network import Network, refusing
from edge_ml.quantize.value import Value

RULES: dict[str, Callable[..., View]] = {
    "conv": layers.conv,
    "depthwise": layers.conv,
    "dense": layers.dense,
    "max_pool": layers.max_pool,
    "average_pool": layers.average_pool,
    "mean": layers.mean,
    "sum": layers.total,
    "reduce_max": layers.reduce_max,
    "reduce_min": layers.reduce_min,
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "div": arithmetic.div,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "prelu": arithmetic.prelu,
    "clip": arithmetic.clip,
    "leaky_relu": arithmetic.leaky_relu,
    "hard_swish": arithmetic.hard_swish,
    "tanh": arithmetic.curve,
    "logistic": arithmetic.curve,
    "quantize": quantized.quantize,
    "dequantize": quantized.dequantize,
    "reshape": layers.move,
    "transpose": layers.move,
    "take": layers.move,
    "concat": layers.concat,
    "pad": layers.pad,
}
ON_WHOLE_BATCH = ("reshape", "transpose", "take", "clip", "tanh", "logistic")
"""The calibrated rules for these do not mind along which axis the examples of a batch lie."""
MIXING = "it mixes the examples of a batch"


def lower(network: Network, x: Value) -> Value:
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
    batch = network.input.shape[0]
    if isinstance(layer, AlongAxes) and 0 in layer.axes:
        shape = layer.inputs[0].shape
        require(batch == 1 and (shape[0] > 1 or len(shape) == 1), MIXING)
    if layer.kind not in ON_WHOLE_BATCH:
        inputs = [first_example(x, layer, batch) for x in inputs]
    view = quantized.on_grid(layer, inputs, network.readers[layer]) if network.rounds else None
    view = view or RULES[layer.kind](layer, *inputs)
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
