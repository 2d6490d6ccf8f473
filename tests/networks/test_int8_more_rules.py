"""Curves, squared differences, resizing, dead channels and cells of int8 layers give LiteRT's bytes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml.ir import Graph
from edge_ml.ir.ops.layout import Input
from edge_ml.networks.exact.lowering import lower
from edge_ml.networks.layers import Cell, Grid, Layer, Recurrence, Weights, constant, variable
from edge_ml.networks.network import Network
from edge_ml.networks.normalise import layout
from edge_ml.networks.normalise.arithmetic import activated, binary, dense
from tests.networks.test_int8_exact import assert_exact, assert_exact_in_c
from tests.support.int8_layers import output, varied_inputs
from tests.support.tflite_files import Writer

SEEDS = [range(3), pytest.param(range(3, 40), marks=pytest.mark.slow)]
LEVELS = np.arange(-128, 128)


@pytest.mark.parametrize("seeds", SEEDS, ids=["few", "many"])
@pytest.mark.parametrize("kind", ["ELU", "GELU", "SQRT", "RSQRT"])
def test_curves_on_every_byte(kind, seeds, tmp_path):
    for rng in map(np.random.default_rng, seeds):
        scale, zero = output(rng, 0.03)
        is_root = kind.endswith("SQRT")  # LiteRT stops at a negative number
        net = Writer((1, 256), scale, zero)
        net.add(kind, [net.input], *output(rng, 0.02), "Gelu" if kind == "GELU" else None, shape=(1, 256))
        assert_exact(net, tmp_path, (LEVELS.clip(zero) if is_root else LEVELS)[None])


@pytest.mark.parametrize("seeds", SEEDS, ids=["few", "many"])
def test_the_squared_difference_of_every_pair_of_bytes(seeds, tmp_path):
    for rng in map(np.random.default_rng, seeds):
        net = Writer((256, 1), *output(rng, 0.05))
        other = net.constant(LEVELS[None], *output(rng, 0.05), "int8")
        net.add("SQUARED_DIFFERENCE", [net.input, other], *output(rng, 0.5))
        assert_exact(net, tmp_path, LEVELS[None])


def resizing(seed):
    rng = np.random.default_rng(seed)
    net = Writer((rng.integers(1, 3), *rng.integers(1, 9, 2), rng.integers(1, 4)), 0.05, 3)
    way = [{}, {"alignCorners": True}, {"halfPixelCenters": True}][seed % 3]
    net.add("RESIZE_BILINEAR", [net.input, net.constant(rng.integers(1, 14, 2))], 0.05, 3, "ResizeBilinear", **way)
    return net


@pytest.mark.parametrize("seeds", SEEDS, ids=["few", "many"])
def test_bilinear_resizing(seeds, tmp_path):
    for seed in seeds:
        assert_exact(resizing(seed), tmp_path)


@pytest.mark.slow
def test_bilinear_resizing_in_c(tmp_path):
    net = resizing(2)
    assert_exact_in_c(net.save(tmp_path / "net.tflite"), varied_inputs(net.input.shape, 8), tmp_path, ["cortex-m4"])


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_a_dead_channel_may_have_the_greatest_bias(kind, tmp_path):
    net, scales = Writer((1, 1, 1, 5), 0.03, -34), np.array([2e-22, 0.004, 1e-15])
    values = np.random.default_rng(0).integers(-127, 128, (3, 1, 1, 5) if kind == "CONV_2D" else (3, 5))
    inputs = [
        net.input,
        net.constant(values, scales, dtype="int8"),
        net.constant([2**31 - 1, 9, 1 - 2**31], 0.03 * scales),
    ]
    options = {"table": "Conv2D", "strideH": 1, "strideW": 1} if kind == "CONV_2D" else {"table": "FullyConnected"}
    net.add(kind, inputs, 0.02, 5, **options)
    assert_exact(net, tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_cell_with_two_results_is_one_scan_that_equals_its_steps(batch):
    rng, grid, steps = np.random.default_rng(0), Grid(1 / 128, 0), 5
    weights = Weights(rng.integers(-127, 128, (3, 7)), rng.integers(-99, 99, 3), np.array([0.01]))

    def step(row, hidden, total):
        sums = replace(dense(replace(layout.joined([row, hidden], 1), grid=grid), weights), grid=Grid(0.03, 4))
        hidden = replace(activated("tanh", sums), grid=grid)
        return hidden, replace(binary("add", total, hidden), grid=total.grid)

    def run(*results):
        window = Input(batch * steps, 4, 8)()
        network = Network("", x, replace(layout.joined(results, 1), grid=grid), is_int8=True)
        graph = Graph(window, {"y": lower(network, window)[0]})
        return graph.run(varied_inputs(window.shape, 20))["y"], sum(node.op.kind == "scan" for node in graph.nodes)

    x, row = Layer("input", (), (batch, steps, 4), grid=grid), Layer("input", (), (batch, 4), grid=grid)
    held = [variable((batch, 3), 7, grid), variable((batch, 3), -9, grid)]
    cell = Cell(row, dict(zip(held, step(row, *held), strict=True)))
    rolled, scans = run(
        *(Recurrence("recurrence", (x,), (batch, steps, 3), cell, y, grid=y.grid) for y in cell.updates.values())
    )
    states = [[constant(each.start, each.grid) for each in held]]
    for at in range(steps):
        states.append(step(layout.taken(x, 1, np.array(at)), *states[-1]))
    assert scans == 1
    assert_array_equal(rolled, run(*(layout.expanded(each[which], [1]) for which in (0, 1) for each in states[1:]))[0])
