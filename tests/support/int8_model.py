"""An int8 network that needs no file."""

from functools import cache

import numpy as np

from edge_ml.ir import INT32_MAX, Graph, build
from edge_ml.ir.ops.fixed_point import Softmax
from edge_ml.ir.ops.reductions import Argmax
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, axes
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.quantize.multipliers import requantize


@cache
def every_kind_of_layer():
    """A small classifier, with a scale that is no power of two."""
    rng = np.random.default_rng(0)

    def layer(x, window, outputs, each, zero):
        weights = rng.integers(-127, 128, (outputs, window[:, 1].prod(), each))
        sums = Conv(window, weights, rng.integers(-999, 999, outputs), np.full(x.shape[1], -128))(x)
        return requantize(sums, rng.uniform(0.5, 1, outputs) / (70 * weights[0].size ** 0.5), zero)

    contract = Contract(tuple(Channel(name, step=float(np.float32(0.3)), zero=-7) for name in "xyz"), 30, 30, bits=8)
    x = contract.input()
    same = axes(Axis(6, 3, before=1, after=1), Axis(5, 3, before=1, after=1))
    first = layer(x, same, 8, 3, -128).named("convolution")
    depthwise = layer(first, same, 8, 1, -128).named("depthwise")
    pointwise = layer(depthwise, axes(Axis(6), Axis(5)), 8, 8, 5).named("pointwise")
    added = requantize(build.add(build.mul(first, 300), build.mul(pointwise, 500)), 0.001).named("residual")
    pooled = MaxPool(axes(Axis(6, 2, 2), Axis(5, 2, 2)))(added).named("pool")
    logits = layer(build.reshape(pooled, 1, 48), axes(Axis(), Axis()), 3, 48, 0).named("dense")
    exps = build.ints(np.exp(-np.arange(256) / 16) * INT32_MAX)
    tensor = Softmax(exps)(logits).named(OUTPUT_TENSOR)
    outputs = {"prediction": Argmax(1)(tensor), "scores": tensor, "confidence": build.constant(100)}
    outputs["out_of_range"] = build.constant(0)
    return Model(contract, Task.CLASSIFY, (0, 1, 2), ((1 / 256, 0.5),) * 3, Graph(x, outputs))
