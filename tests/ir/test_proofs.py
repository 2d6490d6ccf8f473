import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from edge_ml.ir import OPS, Graph, GraphError, build, evaluate
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.elementwise import Abs, Log2, Lookup, Sqrt, Square, shifted
from edge_ml.ir.ops.forest import Forest
from edge_ml.ir.ops.layers import Dense, Distance
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax, Sum
from edge_ml.ir.ops.spectral import FftBands
from tests.support.random_graphs import random_graph


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_every_value_lies_inside_its_proven_interval(seed):
    graph = random_graph(seed)
    values = evaluate(graph.nodes, {graph.input: extreme_counts(graph.input, seed=seed)})
    for node, value in zip(graph.nodes, values, strict=True):
        assert ((node.bounds.lo <= value) & (value <= node.bounds.hi)).all(), node


def test_random_graphs_use_every_op():
    assert {node.op.kind for seed in range(20) for node in random_graph(seed).nodes} == set(OPS)


@pytest.mark.parametrize(
    "unsafe",
    [
        lambda x: Sum(1)(Square()(x)),
        lambda x: Distance(np.full((1, 8), -16384), 2)(x),
        lambda x: Dense(np.array([[40000, -40000] * 4]), np.array([0]))(build.clamp(x, 32000, 32001)),
        lambda x: Abs()(build.mul(x, 65536)),
        lambda x: build.shift(build.add(build.mul(x, 65536), 65535), 1),
        lambda x: Lookup(np.zeros((9, 1), np.int64))(build.clamp(x, 0, 9)),
        lambda x: Log2()(Abs()(x)),
        lambda x: Sqrt()(x),
        lambda x: FftBands(8, 14, np.array([1, 5]))(build.reshape(x, 8, 1)),
        lambda x: Forest(*map(np.array, ([0], [0], [0], [[0, -1]], [[1]])))(x),
    ],
)
def test_what_could_go_wrong_cannot_be_built(unsafe):
    with pytest.raises(GraphError):
        unsafe(Input(1, 8, 16)())


def test_shifts_round_half_up():
    assert_array_equal(shifted(np.array([-3, -2, -1, 1, 2, 3, 6]), 2), [-1, 0, 0, 0, 1, 1, 2])


def test_the_lowest_index_wins_a_tie():
    x = Input(1, 4, 16)()
    assert Graph(x, {"at": Argmax(1)(x)}).run(np.array([[3, 7, 7, 1]]))["at"] == 1


def test_log2_rises_and_is_close():
    x = np.unique(np.geomspace(1, 2**31 - 1, 100_000).astype(np.int64))
    assert (np.diff(Log2().run(x)) >= 0).all()
    assert_allclose(Log2().run(x), 256 * np.log2(x), atol=4)


@pytest.mark.parametrize("samples", [3, 4, 8, 100, 128, 1024])
def test_fft_magnitudes_are_numpys(samples):
    size = max(4, 1 << (samples - 1).bit_length())
    x = np.random.default_rng(0).integers(-500, 500, (5, samples, 2))
    bins = FftBands(size, 11, np.arange(1, size // 2 + 2)).run(x)
    assert_allclose(bins / 2, np.abs(np.fft.rfft(x, size, axis=1))[:, 1:], rtol=0.035, atol=size**0.5)
