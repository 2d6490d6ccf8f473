"""A float network is lowered layer by layer. `RULES` lists all that it can do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir import Floats, Function, Ints, Node, Update
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.scan import Scan
from edge_ml.networks.calibrated import arithmetic, curves, layers, quantized, states
from edge_ml.networks.calibrated.arithmetic import ViewOrConstant
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.evaluation import evaluate
from edge_ml.networks.layers import AlongAxes, Layer, Recurrence, Variable
from edge_ml.networks.network import Network, refusing
from edge_ml.quantize import wide
from edge_ml.quantize.narrowing import as_kept, narrowed
from edge_ml.quantize.value import Value, side_by_side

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
    **dict.fromkeys(curves.LOWERINGS, arithmetic.curve),
    "softmax": layers.softmax,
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
STREAMS = 32
"""The examples of a network with state are calibrated as up to this many streams, side by side."""
LEAST_STREAM = 256


def lower(network: Network, x: Value) -> tuple[Value, Mapping[Node, Update]]:
    """Returns the output as one row, and the updates. With state, the examples of x must be in their order."""
    window = View.of(x)
    if network.channels_first:
        window = replace(window, indices=window.indices.T)
    held = {}
    if network.updates:
        calls = x.real.reshape(-1, x.node.size)[:, window.indices.ravel()]
        streams = int(np.clip(len(calls) // LEAST_STREAM, 1, STREAMS))
        in_streams = np.resize(calls, (streams, -(-len(calls) // streams), x.node.size))
        with refusing(network.source, "its state"):
            held = states_of(network, x, in_streams, np.arange(len(calls)))
    lowered = lower_layers(network, window, held)
    with refusing(network.source, "its output"):
        output = one_example(network, lowered, network.output)
        updates = {
            state.node: Update(states.stored(one_example(network, lowered, network.updates[variable]), state).node)
            for variable, state in held.items()
        }
        return replace(output, value=without_bytes(output.value)).row(), updates  # last sums stay wide


def without_bytes(x: Value) -> Value:
    return replace(x, activation_bits=max(16, x.activation_bits))


def states_of(network: Network, like: Value, inputs: Floats, kept: Ints) -> dict[Variable, Value]:
    found = states.visited(network, inputs, kept)
    return {held: states.state_of(held, *found[held], like, f"state{at + 1}") for at, held in enumerate(found)}


def lower_layers(network: Network, x: View, held: Mapping[Variable, Value]) -> dict[Layer, ViewOrConstant]:
    """Lowers the layers for one example. The views keep the file's own batch, which its shapes count on."""
    batch = network.input.shape[0]
    lowered: dict[Layer, ViewOrConstant] = {}
    with refusing(network.source, network.input.place):
        for layer, view in [(network.input, x), *((variable, View.of(state)) for variable, state in held.items())]:
            lowered[layer] = for_batch(view, layer, batch)
    for layer in network.layers:
        if layer in lowered:
            continue
        with refusing(network.source, layer.place):
            if not any(isinstance(lowered[each], View) for each in layer.inputs):
                constants = {each: np.asarray(lowered[each])[None] for each in layer.inputs}
                lowered[layer] = evaluate([layer], constants)[0][0]
            elif isinstance(layer, Recurrence):
                readers = network.readers[layer.inputs[0]]
                alike = [each for each in readers if isinstance(each, Recurrence) and each.cell is layer.cell]
                views = recurrence(network, alike, one_example(network, lowered, *layer.inputs))
                lowered |= {each: for_batch(view, each, batch) for each, view in zip(alike, views, strict=True)}
            else:
                view = calibrated_layer(network, layer, lowered)
                is_shared = sum(reader.kind != "quantize" for reader in network.readers[layer]) > 1
                lowered[layer] = view.shared() if is_shared else view
    return lowered


def one_example(network: Network, lowered: Mapping[Layer, ViewOrConstant], layer: Layer) -> View:
    view = first_example(lowered[layer], layer, network.input.shape[0])
    require(isinstance(view, View), "it is a constant")
    assert isinstance(view, View)
    return view


def recurrence(network: Network, layers: Sequence[Recurrence], x: View) -> list[View]:
    """Lowers the layers that share one run of a cell, as one scan. The cell is calibrated on some of its steps."""
    cell = network.cell_of(*layers)
    require(len(x.indices) == 1, "it runs over several sequences of one example")
    is_narrow = not wide.is_wanted(x.value)
    image = x.image()
    rows = narrowed(image) if is_narrow else wide.at_step(image, wide.step_for(image))
    steps, width = rows.node.shape
    seen = rows.seen
    most = states.MOST_KEPT // (width + sum(held.size for held in cell.updates) // cell.input.shape[0])
    extremes = [seen.argmin(axis=0), seen.argmax(axis=0)]
    kept = np.unique(np.concatenate([np.random.default_rng(0).permutation(len(seen))[:most], *extremes]))
    node = Input(1, width, 16 if is_narrow else 32)()
    row = replace(without_bytes(rows), node=node, known={node: seen[kept, None]}, origin=None, even=is_narrow)
    held = states_of(cell, row, rows.real.reshape(-1, steps, width), kept)
    lowered = lower_layers(cell, View.of(row), held)
    nexts = [states.stored(one_example(cell, lowered, cell.updates[each]), state) for each, state in held.items()]
    new = dict(zip(cell.updates.values(), nexts, strict=True))
    results = [new.get(each.result) or as_kept(one_example(cell, lowered, each.result).row()) for each in layers]
    result = side_by_side(results)
    updates = {state.node: Update(value.node) for state, value in zip(held.values(), nexts, strict=True)}
    scan = Scan(Function({"row": node}, {"result": result.node}, list(updates), updates))(rows.node)
    whole = View.of(replace(rows.derive(scan.named("recurrence"), result.step, result.zero), even=is_narrow))
    ends = np.cumsum([each.width for each in results])[:-1]
    return [replace(whole, indices=part) for part in np.split(whole.indices, ends, axis=1)]


def calibrated_layer(network: Network, layer: Layer, lowered: Mapping[Layer, ViewOrConstant]) -> View:
    rule, sources = RULES[layer.kind], layer.inputs
    if layer.kind == "mean" and sources[0].kind == "mul" and len(set(sources[0].inputs)) == 1:
        rule, sources = layers.mean_square, sources[0].inputs[:1]
    inputs = [lowered[each] for each in sources]
    batch = network.input.shape[0]
    if isinstance(layer, AlongAxes) and 0 in layer.axes:
        shape = layer.inputs[0].shape
        require(batch == 1 and (shape[0] > 1 or len(shape) == 1 or layer.kind == "concat"), MIXING)
    if layer.kind not in ON_WHOLE_BATCH:
        inputs = [first_example(x, layer, batch) for x in inputs]
    view = quantized.on_grid(layer, inputs, network.readers[layer]) if network.rounds else None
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
