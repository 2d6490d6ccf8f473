"""A fused int8 LSTM gives TFLite Micro's bytes everywhere, and a float one follows LiteRT."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import edge_ml
from edge_ml import InputError
from edge_ml.ir import Graph
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.networks.evaluation import evaluate
from edge_ml.networks.tflite.file import read_tflite
from firmware_export.targets.chips import CHIPS
from tests.support.back_ends import everywhere
from tests.support.chips import installed, run_on_chip, run_sanitized
from tests.support.environment import FIXTURES
from tests.support.fused_lstm import int8_network, random_float_network, random_int8_lstm, stated_bytes
from tests.support.int8_layers import varied_inputs
from tests.support.tflite_files import litert_outputs, output_tensors

slow = pytest.mark.slow


def imported(lstm, folder):
    net = int8_network(lstm)
    return edge_ml.from_tflite(net.save(folder / "net.tflite"), task="regress"), varied_inputs(net.input.shape, 20)


def test_it_gives_the_bytes_that_tflite_micro_gave():
    """Keras 2 made the network, of two bidirectional layers. TFLite Micro was reset before each input."""
    model, recorded = (
        edge_ml.from_tflite(FIXTURES / "int8_lstm.tflite", task="regress"),
        np.load(FIXTURES / "int8_lstm_micro.npz"),
    )
    assert_array_equal(output_tensors(model, recorded["x"]), recorded["y"])


@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 150), marks=slow)], ids=["few", "many"])
def test_random_int8_layers_follow_the_stated_arithmetic(seeds, tmp_path):
    for lstm in map(random_int8_lstm, seeds):
        model, inputs = imported(lstm, tmp_path)
        assert_array_equal(output_tensors(model, inputs), stated_bytes(lstm, inputs))


@pytest.mark.parametrize(
    ("seed", "chip"),
    [(0, "cortex-m4"), *(pytest.param(seed, chip, marks=slow) for seed, chip in enumerate([*CHIPS, *CHIPS], 1))],
)
def test_random_int8_layers_in_c(seed, chip, tmp_path):
    lstm = random_int8_lstm(seed)
    model, inputs = imported(lstm, tmp_path)
    graph, expected = Graph(model.graph.input, {"y": model.graph.node_named(OUTPUT_TENSOR)}), stated_bytes(lstm, inputs)
    assert_array_equal(run_on_chip(graph, inputs, installed(chip), tmp_path)["y"], expected)
    if seed % 4 == 1:
        assert_array_equal(run_sanitized(graph, inputs, tmp_path, speed=seed > 1)["y"], expected)


@slow
def test_every_back_end_runs_a_saved_one(tmp_path):
    edge_ml.from_tflite(FIXTURES / "int8_lstm.tflite", task="regress").save(tmp_path / "model.edgeml")
    model = edge_ml.load(tmp_path / "model.edgeml")
    everywhere(model, np.random.default_rng(0).normal(size=(20, *model.graph.input.shape)))


@pytest.mark.parametrize("seed", range(16))
def test_random_float_layers_follow_litert(seed, tmp_path):
    net = random_float_network(seed)
    file = read_tflite(net.save(tmp_path / "net.tflite"))
    network = file.network(*file.outputs, net.input.shape)
    x = np.random.default_rng(0).normal(size=(1, *net.input.shape))
    (found,) = evaluate([network.output], {network.input: x})
    assert_allclose(found.reshape(1, -1), litert_outputs(net.content(), x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("more", "cause"), [([9, 10, 11], "peepholes"), ([16], "a projection"), ([20], "layer normalisation")]
)
def test_a_rare_option_is_refused_by_name(more, cause, tmp_path):
    net = random_float_network(0, more)
    file = read_tflite(net.save(tmp_path / "net.tflite"))
    with pytest.raises(InputError, match=f"UNIDIRECTIONAL_SEQUENCE_LSTM at node 0.* with {cause}"):
        file.network(*file.outputs, net.input.shape)


def test_coupled_gates_on_bytes_are_refused_by_name(tmp_path):
    net = int8_network(random_int8_lstm(0))
    for place in (1, 5, 12):
        net.graph.operators[0].inputs[place] = -1
    with pytest.raises(InputError, match="CIFG"):
        edge_ml.from_tflite(net.save(tmp_path / "net.tflite"))
