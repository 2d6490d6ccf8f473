"""Layers of many shapes take the tuned kernels where those are proved safe, and give the reference's bytes."""

from dataclasses import replace

import numpy as np
import pytest

from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.sliding import Axis, Conv, axes
from edge_ml.quantize.multipliers import fixed_point
from firmware_export.codegen.byte_layers import TiledLayer
from firmware_export.codegen.fusion import fused
from firmware_export.kernels.dsp.raw_words import RawWordLayer
from firmware_export.kernels.scalar import DSP
from firmware_export.targets.chips import CHIPS
from tests.support.chips import run_on_chip
from tests.support.families import assert_same_outputs


def layer(x, window, outputs, rng, zero=-128, roundings=2, each=None):
    """Every third factor is a power of two, which gives many ties."""
    weights = rng.integers(-128, 128, (outputs, window[:, 1].prod(), each or x.shape[1]))
    weights[:2, 0, 0] = -128
    sums = Conv(window, weights, rng.integers(-9999, 9999, outputs), rng.integers(-128, 128, x.shape[1]))(x)
    factors = rng.uniform(0.3, 2, (1, outputs)) / (70 * weights[0].size ** 0.5)
    factors[:, ::3] = 2 ** np.log2(factors[:, ::3]).round()
    return Requantize(*fixed_point(factors), roundings, zero, -128, 127)(sums)


def kinds(graph):
    return {type(node.op) for node in fused(graph.outputs, branches=False, layers=DSP.layers).values()}


def assert_exact(graph, chip, folder):
    counts = extreme_counts(graph.input, random=6)[-12:]
    assert_same_outputs(run_on_chip(graph, counts, chip, folder), graph.run(counts))


def full_layers(channels):
    rng, x = np.random.default_rng(channels), Input(35, channels, 8)()
    windows = [
        axes(Axis(7), Axis(5)),
        axes(Axis(7, 1, 2), Axis(5, 1, 2)),
        axes(Axis(7, 3, 2, before=1, after=1), Axis(5, 3, before=1, after=1)),
        axes(Axis(), Axis(35, 4, 2)),
    ]
    ways = zip(windows, rng.permutation([4, 5, 10, 15]), [-128, 9, -128, -77], [2, 2, 1, 2], strict=True)
    return Graph(x, {f"y{at}": layer(x, window, n, rng, *way) for at, (window, n, *way) in enumerate(ways)})


@pytest.mark.parametrize("channels", [4, 7, *(pytest.param(n, marks=pytest.mark.slow) for n in (5, 6, 32, 33))])
def test_raw_words_serve_any_count_of_inputs_outputs_and_pixels(channels, tmp_path):
    graph = full_layers(channels)
    assert kinds(graph) == {RawWordLayer}
    assert_exact(graph, CHIPS["cortex-m4"], tmp_path)


@pytest.mark.parametrize(("depth", "kind"), [(511, RawWordLayer), (512, TiledLayer)])
def test_raw_words_serve_only_sums_under_23_bits(depth, kind, tmp_path):
    x = Input(2, depth, 8)()
    weights = np.repeat([-128, -128, 127, 127], depth).reshape(4, 1, depth)
    sums = Conv(axes(Axis(), Axis(2)), weights, np.zeros(4, np.int64), np.zeros(depth, np.int64))(x)
    graph = Graph(x, {"y": Requantize(*fixed_point([[2.0**-16]]), 2, -3, -128, 127)(sums)})
    assert kinds(graph) == {kind}
    counts = np.array([[[-128] * depth, [127] * depth]])
    assert_same_outputs(run_on_chip(graph, counts, CHIPS["cortex-m4"], tmp_path), graph.run(counts))


@pytest.mark.parametrize("zero", [-128, 5])
def test_a_constant_output_may_have_any_sum(zero, tmp_path):
    x, rng = Input(3, 4, 8)(), np.random.default_rng(0)
    biases = np.array([2**30, -(2**30), 7, 2**30])
    sums = Conv(axes(Axis(), Axis(3)), rng.integers(-128, 128, (4, 1, 4)), biases, np.zeros(4, np.int64))(x)
    graph = Graph(x, {"y": Requantize(*fixed_point([[1e-8, 1e-8, 0.01, 0.3]]), 2, zero, -128, 127)(sums)})
    assert kinds(graph) == {RawWordLayer}
    assert_exact(graph, CHIPS["cortex-m4"], tmp_path)


@pytest.mark.parametrize(
    ("chip", "flags"), [("cortex-m4", "-DEML_KEEP_R9"), ("cortex-m3", ""), ("cortex-m3", "-DEML_KEEP_R9")]
)
def test_thumb_2_and_the_plain_twins_give_the_same_bytes(chip, flags, tmp_path):
    chip = CHIPS[chip]
    chip = replace(chip, gcc_flags=f"{chip.gcc_flags} {flags}", zig_flags=f"{chip.zig_flags} {flags}")
    assert_exact(full_layers(7), chip, tmp_path)


@pytest.mark.parametrize(("height", "width"), [(7, 4), pytest.param(22, 5, marks=pytest.mark.slow)])
def test_square_depthwise_layers_serve_any_stride_and_padding(height, width, tmp_path):
    rng, x = np.random.default_rng(height), Input(height * width, 3, 8)()
    outputs = {}
    for stride, before, after, copies, zero in [
        (1, 1, 1, 1, -128),
        (2, 0, 1, 1, 7),
        (2, 1, 1, 2, -128),
        (1, 0, 0, 1, 0),
    ]:
        window = axes(*(Axis(length, 3, stride, 1, before, after) for length in (height, width)))
        outputs[f"y{len(outputs)}"] = layer(x, window, 3 * copies, rng, zero, each=1)
    assert_exact(Graph(x, outputs), CHIPS["cortex-m4"], tmp_path)


@pytest.mark.parametrize("roundings", [1, 2])
def test_short_products_round_alike_on_both_sides_of_16_bits(roundings, tmp_path):
    x = Input(1, 3, 16)()
    factors = fixed_point([[0.4999999999, 0.25, 0.3333]])
    graph = Graph(x, {"y": Requantize(*factors, roundings, 0, 0, 2**20)(build.add(x, 2**16 - 2**15 + 99))})
    counts = np.arange(2**15 - 200, 2**15).repeat(3).reshape(-1, 1, 3)
    assert_same_outputs(run_on_chip(graph, counts, CHIPS["cortex-m0"], tmp_path), graph.run(counts))
