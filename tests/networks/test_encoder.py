"""A network lowers from any value, with no contract, recordings or task."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from edge_ml import InputError
from edge_ml.ir import build
from edge_ml.ir.ops.layout import Input
from edge_ml.networks.encoder import lower
from edge_ml.networks.layers import Layer, Weights
from edge_ml.networks.network import Network
from edge_ml.networks.normalise.arithmetic import clipped, dense
from edge_ml.networks.tflite.file import read_tflite
from edge_ml.quantize.value import Value
from tests.support import int8_layers as layers
from tests.support.tflite_files import Writer, litert_outputs

COUNTS = np.random.default_rng(0).integers(-3000, 3000, (200, 6, 3))


def front_end():
    """Gives the squares of the counts, with a scale and a zero point of its own for each channel."""
    counts = Input(6, 3, 16)()
    squares = build.mul(counts, counts)
    return Value(squares, np.array([1.1e-7, 2.3e-7, 3.7e-7]), np.array([-0.5, -1.0, -2.0]), {counts: COUNTS})


def translated(net, folder):
    file = read_tflite(net.save(folder / "net.tflite"))
    return file.network(*file.outputs, net.input.shape)


def test_an_int8_network_rounds_a_front_ends_output_to_its_own_grid(tmp_path):
    net = Writer((1, 6, 1, 3), 0.0137, -9)
    layers.conv(net, net.input, np.random.default_rng(1))
    x = front_end()
    y = lower(translated(net, tmp_path), x).value
    steps = x.real.reshape(COUNTS.shape) / np.float32(0.0137)
    has_no_tie = (np.abs(steps % 1 - 0.5) > 1e-3).all(axis=(1, 2))
    expected = litert_outputs(net.content(), (np.rint(steps) - 9).clip(-128, 127))
    assert has_no_tie.mean() > 0.9 and len(np.unique(expected)) > 20
    assert_array_equal(y.seen[has_no_tie], expected[has_no_tie])


def test_a_float_network_is_calibrated_on_a_front_ends_output():
    weights = np.random.default_rng(1).normal(size=(4, 3))
    given = Layer("input", (), (1, 6, 3))
    network = Network("net", given, clipped(dense(given, Weights(weights, np.ones(4))), (0, np.inf)))
    x = replace(front_end(), bits=16)
    expected = (x.real @ weights.T + 1).clip(0).reshape(len(COUNTS), -1)
    assert np.abs(lower(network, x).value.real - expected).max() < 0.01


def test_a_small_file_cannot_unfold_to_fill_the_memory(tmp_path):
    net = Writer((1, 2), 0.1)
    x = net.input
    for _ in range(20):
        x = net.add("TILE", [x, net.constant([1, 2**21])], 0.1, shape=(1, 2**22))
        x = net.add("SLICE", [x, net.constant([0, 0]), net.constant([1, 2])], 0.1, shape=(1, 2))
    with pytest.raises(InputError, match=r"TILE at node \d+ .* the network is too large"):
        translated(net, tmp_path)
