from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from edge_ml.ir import Graph
from edge_ml.lowering.outputs import decide
from edge_ml.model import Channel, Contract, Task
from edge_ml.quantize.counts import counts_of, fit_contract
from edge_ml.quantize.dense import linear
from edge_ml.quantize.distances import distances


def value_of(rows, contract=None, bits=8):
    names = [f"x{column}" for column in range(rows.shape[1])]
    contract = contract or fit_contract(list(map(Channel, names)), rows)
    x = counts_of(contract)
    x.known[x.node] = contract.quantize(rows)[:, None]
    return replace(x, bits=bits)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_distance_beyond_32_bits_does_not_wrap(bits):
    x = value_of(np.full((1, 8), 16384.0), Contract(tuple(Channel(f"x{c}") for c in range(8))), bits)
    far, near = distances(x, np.array([[-16384.0] * 8, [16384.0] * 8])).real[0]
    assert far == pytest.approx(8 * 32768**2, rel=0.01)
    assert near == 0


@pytest.mark.parametrize(("bits", "error"), [(8, 0.03), (16, 0.005)])
def test_a_linear_map_holds_across_twelve_decades_of_scale(bits, error):
    rng, scales = np.random.default_rng(0), 10.0 ** np.arange(-6, 6)
    rows, weights = rng.normal(3, 1, (500, 12)) * scales, rng.normal(size=(4, 12)) / scales
    exact = rows @ weights.T + 5
    assert_allclose(linear(value_of(rows, bits=bits), weights, 5).real, exact, atol=error * exact.std(axis=0).max())


def test_two_linear_maps_fold_into_one_where_that_is_cheaper():
    rng = np.random.default_rng(0)
    x = value_of(rng.normal(size=(99, 20)))
    projected = linear(x, rng.normal(size=(4, 20)))
    for outputs, layers in ((3, 1), (30, 2)):
        graph = Graph(x.node, {"y": linear(projected, rng.normal(size=(outputs, 4))).node})
        assert [node.op.kind for node in graph.nodes].count("dense") == layers


def test_confidence_is_the_softmax_of_the_scores():
    x = value_of(np.random.default_rng(0).normal(0, 2, (300, 5)))
    scores = linear(x, np.eye(5), one_step=True)
    shares = np.exp(scores.real) / np.exp(scores.real).sum(axis=1, keepdims=True)
    percent = Graph(x.node, decide(Task.CLASSIFY, scores, 5)[1]).run(x.seen)["confidence"][:, 0]
    assert_allclose(percent, 100 * shares.max(axis=1), atol=1)


def test_one_glitch_does_not_coarsen_a_channel():
    clean = np.random.default_rng(0).normal(size=(5000, 1))
    glitched = np.append(clean, [[1e9]], axis=0)
    steps = [fit_contract([Channel("x")], rows, window=8).channels[0].step for rows in (clean, glitched)]
    assert steps[1] <= 16 * steps[0]


def test_rare_events_do_not_saturate():
    rows = np.random.default_rng(0).normal(0, 0.002, (200_000, 1))
    rows[::2000], rows[1000::2000] = 1, 4
    for window in (1, 1024):
        small, large = fit_contract([Channel("x")], rows, window).quantize([[1], [4]])
        assert 4 * small == large < 32767


def test_counts_of_integer_channels_need_no_float():
    (channel,) = fit_contract([Channel("x")], np.array([[2001.0], [2010], [2047]]), window=8).channels
    assert channel.offset % 1 == 0
    assert np.log2(channel.step) % 1 == 0
