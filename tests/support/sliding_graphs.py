"""Graphs that slide along time: a causal network for words with random weights, and random chains of layers."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from edge_ml.features.sound import Spectrogram
from edge_ml.ir import Graph, GraphError, build
from edge_ml.ir.ops.elementwise import Abs
from edge_ml.ir.ops.fixed_point import Softmax
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Sum
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, SumPool, axes
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.quantize.multipliers import requantize
from edge_ml.quantize.value import Value
from tests.support.random_graphs import Draw


def int8_layer(x, window, outputs, rng, depthwise=False):
    """A convolution and its requantization, whose factors keep the bytes varied."""
    taps, each = SumPool(window).taps, 1 if depthwise else x.shape[1]
    weights = rng.integers(-127, 128, (outputs, taps, each))
    sums = Conv(window, weights, rng.integers(-999, 999, outputs), np.zeros(x.shape[1], np.int64))(x)
    return requantize(sums, rng.uniform(0.5, 1, outputs) / 64 / np.sqrt(taps * each), zero=-3)


def along_time(x, size, stride=1, dilation=1):
    return axes(Axis(), Axis(x.shape[0], size, stride, dilation))


@cache
def word_spotter(rate=16_000, width=48, hop_seconds=0.04, seconds=2):
    """Mel frames less their moving mean, five convolutions, a mean of five columns, and a guard on the samples."""
    rng, stride = np.random.default_rng(0), rate // 50
    contract = Contract((Channel("ch1"),), round(seconds * rate), round(hop_seconds * rate), rate)
    window = contract.input()
    spectrogram = Spectrogram.of(f"mel:stride={stride}/bands={min(32, rate // 250)}", contract)
    frames = spectrogram.frames(Value(window, np.ones(1), np.zeros(1), {}), rate).node
    means = build.shift(SumPool(along_time(frames, 32))(frames), 5)
    x = build.sub(build.take(frames, np.arange(31, frames.shape[0]), axis=0), means)
    x = build.clamp(build.shift(x, 3), -128, 127).named("centred")
    x = int8_layer(x, along_time(x, 3, 2), width, rng).named("conv")
    for size in (7, 7, 9, 9):
        x = int8_layer(x, along_time(x, size), width, rng, depthwise=True).named("depthwise")
        x = int8_layer(x, along_time(x, 1), width, rng).named("pointwise")
    pooled = Sum(0)(build.take(x, np.arange(x.shape[0])[-5:], axis=0))
    scores = Dense(rng.integers(-127, 128, (4, width)), np.zeros(4, np.int64))(pooled)
    swing = build.sub(Greatest(0)(window), Least(0)(window))
    level = Abs()(build.shift(Sum(0)(window), 15))
    outputs = {
        "prediction": Argmax(1)(scores),
        "confidence": build.clamp(build.shift(Greatest(1)(scores), 8), 0, 100),
        "scores": scores,
        "out_of_range": build.clamp(build.sub(build.add(swing, level), 40_000), 0, 1),
    }
    return Model(contract, Task.CLASSIFY, tuple("abcd"), ((1, 0),) * 4, Graph(window, outputs))


def as_bytes(x):
    return build.clamp(build.shift(x, max(0, int(x.bounds.peak.max()).bit_length() - 9)), -128, 127)


def slid(draw, x):
    """Adds one random step to a signal."""
    rng, (rows, width) = draw.rng, x.shape
    window = along_time(x, draw.count(1, 5), draw.choice([1, 1, 1, 2, 3]), draw.choice([1, 1, 2]))
    window = window[:: draw.choice([1, -1])]  # an imported signal is an image of one line or of one column
    match draw.count(0, 9):
        case 0 | 1:
            return int8_layer(as_bytes(x), window, draw.count(1, 9), rng)
        case 2:
            return int8_layer(as_bytes(x), window, width * draw.count(1, 2), rng, depthwise=True)
        case 3:
            weights = rng.integers(-300, 300, (3, SumPool(window).taps, width))
            return Conv(window, weights, draw.numbers(3) >> 8, np.zeros(width, np.int64))(draw.narrowed(x))
        case 4:
            return draw.choice([MaxPool, SumPool])(window)(x)
        case 5:
            return build.take(x, np.arange(draw.count(0, 3), rows - draw.count(0, 2), draw.count(1, 2)), axis=0)
        case 6:
            size = draw.choice([2, 3, 5, 8, 16])
            pooled, first = draw.choice([MaxPool, SumPool])(along_time(x, size))(x), draw.count(0, size - 1)
            return build.sub(build.take(x, first + np.arange(pooled.shape[0]), axis=0), pooled)
        case 7:
            image = axes(Axis(rows, draw.count(1, 3), draw.count(1, 2)), Axis(width, 3, before=1, after=1))
            pixels = int8_layer(build.reshape(as_bytes(x), x.size, 1), image, 2, rng)
            return build.reshape(pixels, pixels.shape[0] // width, 2 * width)
        case 8:
            return build.add(Abs()(x), rng.integers(1, 99, width))
    return build.concat([Greatest(1)(x), Softmax(np.array([2**31 - 1, 2**29, 2**20]))(as_bytes(x))], axis=1)


def random_chain(seed):
    """Returns a graph of random layers over time, with a few kinds of reader at its end, and a hop for it."""
    draw = Draw(seed)
    is_sound = seed % 4 == 0
    stride = draw.choice([8, 12, 32]) if is_sound else 1
    hop = stride * draw.choice([1, 2, 2, 4, 6, 12])
    length = stride * 12 * draw.count(3, 6) + draw.choice([0, 0, 1, 5 * stride])
    nodes = [Input(length, draw.count(1, 2 if is_sound else 5), 16 if is_sound else draw.choice([8, 16]))()]
    if is_sound:
        spectrogram = Spectrogram("mel", 32, 16, 4, 4, 100, 4000)
        nodes.append(replace(spectrogram, stride=stride).log_mel(nodes[0], 8000))
    for _ in range(draw.count(2, 7)):
        with suppress(GraphError):
            nodes.append(slid(draw, nodes[-1]))
    last, other = nodes[-1], draw.choice(nodes)
    readers = {
        "newest": build.take(last, np.arange(last.shape[0])[-draw.count(1, 5) :], axis=0),
        "other": Greatest(0)(other),
        "of_samples": draw.choice([Least, Sum])(0)(nodes[0]),
    }
    return Graph(nodes[0], dict([*readers.items()][: draw.count(1, 3)])), hop
