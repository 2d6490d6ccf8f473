"""Removing dead channels changes no output, and leaves only the channels that matter."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.ir import Graph, Update, build
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax, Sum
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, SumPool, axes
from edge_ml.ir.pruning import pruned
from edge_ml.ir.state import state
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.model.metadata import OUTPUT_TENSOR
from firmware_export.codegen.source import batch_source, model_sources
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify

SIDE, ZERO = 4, -128


def square(size, padding):
    return axes(*[Axis(SIDE, size, 1, 1, padding, padding)] * 2)


def to_bytes(sums, rng):
    multipliers = rng.integers(2**30, 2**31, (1, sums.shape[1]))
    return Requantize(multipliers, np.full_like(multipliers, 39), 2, ZERO, -128, 127)(sums)


def conv(x, rng, outputs, size=1, groups=1, constant=(), unread=(), level=0):
    """The outputs that are `constant` lie at the zero point, or above it if `level` is positive."""
    weights = rng.integers(-128, 128, (outputs, size * size, x.shape[1] // groups))
    weights[list(constant)], weights[:, :, list(unread)] = 0, 0
    bias = -ZERO * weights.sum(axis=(1, 2)) + np.where(np.isin(np.arange(outputs), constant), level, 9000)
    return to_bytes(Conv(square(size, size // 2), weights, bias, np.full(x.shape[1], ZERO))(x), rng)


def dense(x, rng):
    return Dense(rng.integers(-128, 128, (3, x.shape[1])), rng.integers(-99, 99, 3))(x)


def same_but_smaller(graph, rng, whole=()):
    (lean,) = pruned([graph], whole)
    counts = np.concatenate([rng.integers(-128, 128, (6, *graph.input.shape)), np.stack(graph.input.bounds)])
    for ours, theirs in zip(lean.run_anew(counts).values(), graph.run_anew(counts).values(), strict=True):
        assert_array_equal(ours, theirs)
    return lean


BETWEEN = {
    "depthwise": lambda x, rng: conv(x, rng, 12, 3, groups=12),
    "two from each": lambda x, rng: conv(x, rng, 24, 3, groups=12),
    "groups": lambda x, rng: conv(x, rng, 6, groups=3),
    "max pool": lambda x, rng: MaxPool(square(3, 1))(x),
    "sum pool": lambda x, rng: SumPool(square(2, 0))(x),
    "mean": lambda x, rng: to_bytes(Sum(0)(x), rng),
    "add": lambda x, rng: build.add(x, build.mul(x, np.arange(12))),
    "flatten": lambda x, rng: build.reshape(x, 1, x.size),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_constant_channels_go(between):
    rng, x = np.random.default_rng(0), Input(SIDE**2, 3, 8)()
    first = conv(x, rng, 12, constant=range(4, 12)).named("first")
    lean = same_but_smaller(Graph(x, {"y": dense(BETWEEN[between](first, rng), rng)}), rng)
    assert lean.node_named("first").shape[1] == 4


@pytest.mark.parametrize(("size", "level", "left"), [(3, 0, 4), (1, 9000, 4), (3, 9000, 12)])
def test_a_constant_stays_only_if_it_differs_from_the_padding_beside_it(size, level, left):
    rng, x = np.random.default_rng(1), Input(SIDE**2, 3, 8)()
    first = conv(x, rng, 12, constant=range(8), level=level).named("first")
    assert same_but_smaller(Graph(x, {"y": conv(first, rng, 5, size)}), rng).node_named("first").shape[1] == left


def test_unread_channels_go_unless_they_are_an_output_a_state_or_asked_for():
    rng, x = np.random.default_rng(2), Input(SIDE**2, 3, 8)()
    first = conv(x, rng, 12).named("first")
    y, last = conv(first, rng, 5, unread=range(9)), state("last", first.shape, -128, 127, 0)
    graphs = Graph(x, {"y": y}), Graph(x, {"y": y, "z": first}), Graph(x, {"y": y, "z": last}, {last: Update(first)})
    assert [same_but_smaller(graph, rng).node_named("first").shape[1] for graph in graphs] == [4, 12, 12]
    assert same_but_smaller(graphs[0], rng, whole=[first]).node_named("first").shape[1] == 12
    assert batch_source(graphs[0]) == batch_source(*pruned(graphs[:1]))


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_keep_their_outputs(seed):
    rng, x = np.random.default_rng(seed), Input(SIDE**2, 3, 8)()
    width = int(rng.integers(1, 14))

    def some():
        return np.flatnonzero(rng.random(width) < rng.choice([0.5, 0.8, 1])).tolist()

    nodes = [conv(x, rng, width, constant=some())]
    for _ in range(6):
        a, b = (nodes[at] for at in rng.integers(len(nodes), size=2))
        size, level = int(rng.choice([1, 3])), int(rng.choice([0, 9000]))
        choices = [
            conv(a, rng, width, size, constant=some(), unread=some(), level=level),
            conv(a, rng, width, size, groups=width, constant=some(), level=level),
            to_bytes(build.mul(build.add(build.add(a, b), 256), 200), rng),
            build.lookup(rng.integers(-128, 128, (256, width)), build.add(a, 128)),
        ]
        nodes.append(choices[rng.integers(len(choices))])
    ends = [conv(node, rng, 2, 3, unread=some()) for node in nodes[-3:]]
    same_but_smaller(Graph(x, {"y": build.concat(ends, axis=1)}), rng)


def test_a_models_c_has_no_dead_channels_and_the_whole_output_tensor():
    rng, contract = np.random.default_rng(3), Contract(tuple(map(Channel, "xyz")), SIDE**2, SIDE**2, bits=8)
    x = contract.input()
    first = conv(x, rng, 12, constant=range(8)).named("first")
    tensor = conv(first, rng, 8, 3, constant=range(4)).named(OUTPUT_TENSOR)
    scores = dense(Sum(0)(tensor), rng)
    outputs = {"prediction": Argmax(1)(scores), "scores": scores}
    outputs |= {"confidence": build.constant(100), "out_of_range": build.constant(0)}
    model = Model(contract, Task.CLASSIFY, (0, 1, 2), ((1.0, 0.0),) * 3, Graph(x, outputs))
    source = model_sources(model, "m")["m.c"]
    assert "First: 16 x 4." in source and "Output tensor: 16 x 8." in source
    assert verify(model, CHIPS["cortex-m4"]).mismatches == 0
