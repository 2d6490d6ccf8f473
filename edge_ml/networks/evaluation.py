"""Evaluates a float network in NumPy. That finds the ranges of its states, and runs a file that no runtime can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.special import erf, expit, log_softmax, softmax

from edge_ml.ir import Floats, Ints
from edge_ml.ir.function import turns
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.layers import AlongAxes, Constant, Conv, Layer, Pad, Pool, Recurrence, Take, Transpose, Variable

Tensors = Mapping[Layer, Floats]
"""Each array has an axis of examples, and then its layer's shape. That axis has the length 1 where all are alike."""

CURVES: dict[str, Callable[[Floats], Floats]] = {
    "tanh": np.tanh,
    "logistic": expit,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "gelu": lambda x: x * (1 + erf(x / np.sqrt(2))) / 2,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
"""These kinds of layer are functions of one number."""


def taps(x: Floats, sides: Sequence[Axis], fill: float) -> Iterator[Floats]:
    """Yields, for each tap of a window, the pixels that lie under it as it moves."""
    wide = np.pad(x, [(0, 0), (0, 0), *((side.before, side.after) for side in sides), (0, 0)], constant_values=fill)
    for tap in product(*(range(side.size) for side in sides)):
        firsts = (at * side.dilation for at, side in zip(tap, sides, strict=True))
        spans = (
            slice(first, first + side.outputs * side.stride, side.stride)
            for first, side in zip(firsts, sides, strict=True)
        )
        yield wide[:, :, *spans]


def conv(layer: Conv, x: Floats) -> Floats:
    values = layer.weights.values
    groups = x.shape[-1] // values.shape[-1]
    by_tap = np.moveaxis(values.reshape(groups, len(values) // groups, -1, values.shape[-1]), 2, 0)
    total = 0.0
    for pixels, weights in zip(taps(x, layer.sides, 0.0), by_tap, strict=True):
        total += pixels.reshape(-1, groups, weights.shape[-1]).swapaxes(0, 1) @ weights.swapaxes(1, 2)
    return np.asarray(np.swapaxes(total, 0, 1).reshape(len(x), *layer.shape) + layer.weights.bias)


def average_pool(layer: Pool, x: Floats) -> Floats:
    counted = layer.counted or layer.sides
    ones = np.ones((1, 1, *(side.length for side in counted), 1))
    return np.asarray(sum(taps(x, layer.sides, 0.0)) / sum(taps(ones, counted, 0.0)))


def after_examples(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def transpose(layer: Transpose, x: Floats) -> Floats:
    return x.transpose(0, *after_examples(layer.order))


def take(layer: Take, x: Floats) -> Floats:
    return x.take(layer.indices, layer.axis + 1)


def concat(layer: AlongAxes, *parts: Floats) -> Floats:
    count = max(map(len, parts))
    return np.concatenate([np.broadcast_to(x, (count, *x.shape[1:])) for x in parts], layer.axes[0] + 1)


def pad(layer: Pad, x: Floats) -> Floats:
    return np.pad(x, [(0, 0), *layer.widths.tolist()], constant_values=layer.fill)


def reduction(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda layer, x: formula(x, after_examples(layer.axes))


def pairwise(formula: Callable[..., Any]) -> Callable[..., Any]:
    def rule(layer: Layer, *operands: Floats) -> Any:
        return formula(*(np.expand_dims(x, tuple(range(1, len(layer.shape) + 2 - x.ndim))) for x in operands))

    return rule


def quantize(layer: Any, x: Floats) -> Floats:
    return np.asarray(layer.grid.nearest(x.clip(*layer.limits)), np.float64)


def recurrence(layer: Recurrence, x: Floats) -> Floats:
    rows = np.moveaxis(x, 2, 0)
    return np.stack([each[0] for each in stepped([layer.result], layer.cell.row, layer.cell.updates, rows)], axis=2)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("conv", "depthwise"), conv),
    "dense": lambda layer, x: x.reshape(-1, x.shape[-1]) @ layer.weights.values.T + layer.weights.bias,
    "max_pool": lambda layer, x: np.maximum.reduce(list(taps(x, layer.sides, -np.inf))),
    "average_pool": average_pool,
    "mean": reduction(np.mean),
    "sum": reduction(np.sum),
    "reduce_max": reduction(np.max),
    "reduce_min": reduction(np.min),
    "add": pairwise(np.add),
    "sub": pairwise(np.subtract),
    "mul": pairwise(np.multiply),
    "div": pairwise(np.divide),
    "maximum": pairwise(np.maximum),
    "minimum": pairwise(np.minimum),
    "prelu": pairwise(lambda x, slopes: np.where(x > 0, x, x * slopes)),
    "clip": lambda layer, x: x.clip(*layer.limits),
    "leaky_relu": lambda layer, x: np.where(x > 0, x, x * layer.factor),
    "hard_swish": lambda _layer, x: x * (x + 3).clip(0, 6) / 6,
    **dict.fromkeys(CURVES, lambda layer, x: CURVES[layer.kind](x)),
    "softmax": lambda layer, x: softmax(x * layer.factor, axis=-1),
    "log_softmax": lambda _layer, x: log_softmax(x, axis=-1),
    "quantize": quantize,
    "dequantize": lambda layer, x: (x - layer.grid.zero) * layer.grid.scale,
    "reshape": lambda _layer, x: x,
    "transpose": transpose,
    "take": take,
    "concat": concat,
    "pad": pad,
    "recurrence": recurrence,
}


def evaluate(wanted: Sequence[Layer], given: Tensors) -> list[Floats]:
    """Computes the wanted layers from the given ones. A value is freed after its last use."""
    layers = ordered(wanted, given)
    last_reader = {x: layer for layer in layers for x in layer.inputs} | dict.fromkeys(wanted)
    values = dict(given)
    for layer in layers:
        if isinstance(layer, Constant):
            values[layer] = layer.data[None].astype(np.float64)
            continue
        with np.errstate(all="ignore"):  # callers refuse what is not finite
            values[layer] = RULES[layer.kind](layer, *(values[x] for x in layer.inputs)).reshape(-1, *layer.shape)
        for x in layer.inputs:
            if last_reader[x] is layer:
                values.pop(x, None)
    count = max(map(len, given.values()), default=1)
    return [np.broadcast_to(values[layer], (count, *layer.shape)) for layer in wanted]


def stepped(
    wanted: Sequence[Layer], given: Layer, updates: Mapping[Variable, Layer], rows: Floats
) -> Iterator[list[Floats]]:
    """Gives a layer one of the rows after another, and yields the wanted layers, while variables keep their values."""
    states: Tensors = {held: held.start[None].astype(np.float64) for held in updates}
    for row in rows:
        values = evaluate([*updates.values(), *wanted], {given: row, **states})
        states = {held: value.reshape(-1, *held.shape) for held, value in zip(updates, values, strict=False)}
        yield values[len(updates) :]


def in_turns(wanted: Layer, given: Layer, updates: Mapping[Variable, Layer], calls: Floats, streams: Ints) -> Floats:
    """Gives a layer after each call, where the variables start anew for each stream. Streams are numbered from 0."""
    states = {held: np.repeat(held.start[None].astype(np.float64), streams.max() + 1, axis=0) for held in updates}
    results = np.empty((len(calls), *wanted.shape))
    for turn in turns(streams):
        owners = streams[turn]
        before: Tensors = {held: values[owners] for held, values in states.items()}
        results[turn], *after = evaluate([wanted, *updates.values()], {given: calls[turn], **before})
        for held, value in zip(updates, after, strict=True):
            states[held][owners] = value.reshape(-1, *held.shape)
    return results
