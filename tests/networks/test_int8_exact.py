"""Imported int8 networks give the very bytes that LiteRT's reference kernels give."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml.engines.runner import open_engine
from edge_ml.ir import Graph
from edge_ml.ir.graph import ordered
from edge_ml.model.metadata import OUTPUT_TENSOR
from firmware_export.targets.chips import CHIPS
from tests.support import int8_layers as layers
from tests.support.chips import run_on_chip, run_sanitized
from tests.support.families import assert_same_outputs
from tests.support.int8_layers import MAKERS, random_layer, random_network, varied_inputs
from tests.support.tflite_files import Writer, litert_outputs, output_tensors

REAL = ("keywords", "resnet8", "visual_wake", "autoencoder", "hello_world", "micro_speech", "magic_wand")
CORTEX = ("cortex-m0", "cortex-m4")
slow = pytest.mark.slow


def assert_exact(net, folder, inputs=None):
    inputs = varied_inputs(net.input.shape, 14) if inputs is None else inputs
    model = edge_ml.from_tflite(net.save(folder / "net.tflite"), task="regress")
    assert_array_equal(output_tensors(model, inputs), litert_outputs(net.content(), inputs))
    return model


def assert_exact_in_c(path, inputs, folder, chips):
    graph = edge_ml.from_tflite(path, task="regress").graph
    graph = Graph(graph.input, {"tensor": next(node for node in graph.nodes if node.name == OUTPUT_TENSOR)})
    expected = litert_outputs(path.read_bytes(), inputs)
    assert_array_equal(run_sanitized(graph, inputs, folder)["tensor"], expected)
    for chip in chips:
        assert_array_equal(run_on_chip(graph, inputs, CHIPS[chip], folder)["tensor"], expected)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 100), marks=slow)], ids=["few", "many"])
@pytest.mark.parametrize("name", MAKERS)
def test_random_layers(name, seeds, tmp_path):
    for seed in seeds:
        assert_exact(random_layer(name, seed), tmp_path)


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 300), marks=slow)], ids=["few", "many"])
def test_random_networks(seeds, tmp_path):
    for seed in seeds:
        assert_exact(random_network(seed), tmp_path)


@pytest.mark.parametrize("in_c", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("name", ["conv", "depthwise", "average_pool_2d", "max_pool_2d", "pad_and_slide"])
def test_a_window_slides_over_each_image_of_a_batch(name, in_c, tmp_path):
    for seed in range(6):
        net = Writer((3, 5, 4, 2), 0.03, 7)
        MAKERS[name](net, net.input, np.random.default_rng(seed))
        assert_exact(net, tmp_path)
        if in_c:
            assert_exact_in_c(tmp_path / "net.tflite", varied_inputs(net.input.shape, 8), tmp_path, ())


@slow
@pytest.mark.parametrize("name", MAKERS)
def test_random_layers_in_c(name, tmp_path):
    for seed, chips in enumerate([CORTEX, ()]):
        net = random_layer(name, seed)
        assert_exact_in_c(net.save(tmp_path / "net.tflite"), varied_inputs(net.input.shape, 8), tmp_path, chips)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=slow) for seed in range(2, 24))])
def test_random_networks_in_c(seed, tmp_path):
    net = random_network(seed)
    assert_exact_in_c(net.save(tmp_path / "net.tflite"), varied_inputs(net.input.shape, 8), tmp_path, CORTEX)


@slow
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_every_pair_of_bytes(kind, tmp_path):
    """A factor that is wrong in its 24th bit shows for only a few pairs, at a few scales."""
    levels = np.arange(-128, 128)
    for rng in map(np.random.default_rng, range(100)):
        net = Writer((256, 1), *layers.output(rng, 0.05))
        other = net.constant(levels[None], *layers.output(rng, 0.05), "int8")
        net.add(kind, [net.input, other], *layers.output(rng, 0.25 if kind == "MUL" else 0.1), kind.title())
        assert_exact(net, tmp_path, levels[None])


@pytest.mark.parametrize("kind", ["RELU", "QUANTIZE", "LEAKY_RELU", "PRELU", "MUL", "MEAN", "SUM"])
@pytest.mark.parametrize(
    ("before", "after", "slope"),
    [(0.020894620567560196, 0.0382327102124691, 1), (0.036239512264728546, 0.03844405710697174, 0.8619265556335449)],
)
def test_scales_at_which_a_float32_factor_would_change_a_byte(kind, before, after, slope, tmp_path):
    net = Writer((256, 1), before)
    if kind in ("PRELU", "MUL"):
        net.add(kind, [net.input, net.constant([1], slope, 0, "int8")], after, 0, "Mul" if kind == "MUL" else None)
    elif kind in ("MEAN", "SUM"):
        net.add(kind, [net.input, net.constant([1])], after, 0, "Reducer")
    elif kind == "LEAKY_RELU":
        net.add(kind, [net.input], after, 0, "LeakyRelu", alpha=slope)
    else:
        net.add(kind, [net.input], after)
    assert_exact(net, tmp_path, np.arange(-128, 128)[None])


def test_a_convolution_on_every_sum_in_a_range(tmp_path):
    rng = np.random.default_rng(0)
    net = Writer((1, 32, 128, 2), 0.0371)
    scales = rng.uniform(0.005, 0.01, 32)
    weights = net.constant(np.tile([127, 1], (32, 1, 1, 1)), scales, dtype="int8")
    bias = net.constant(np.zeros(32), 0.0371 * scales)
    net.add("CONV_2D", [net.input, weights, bias], 0.0413, -3, "Conv2D", strideH=1, strideW=1)
    assert_exact(net, tmp_path, np.indices((256, 128)).transpose(1, 2, 0).reshape(8, -1, 2) - [128, 0])


def summing_to(sums, width):
    """Rows whose products with the weights 1, 127, 127 and so on add up to these sums."""
    wholes, rest = np.divmod(sums, 127)
    return np.column_stack([rest, (wholes[:, None] + np.arange(width - 1)) // (width - 1)])


def dense_with_fine_thresholds(scales):
    """Returns a network, and inputs on both sides of each sum at which one of its outputs steps up."""
    width = 2000
    net = Writer((1, width), 0.0371)
    weights = net.constant(np.tile([1] + [127] * (width - 1), (len(scales), 1)), scales, dtype="int8")
    net.add("FULLY_CONNECTED", [net.input, weights, None], 0.413, 0, "FullyConnected")
    factors = np.float32(scales).astype(float) * float(np.float32(0.0371)) / float(np.float32(0.413))
    edges = np.ceil(np.outer(np.arange(-127, 128) - 0.5, 1 / factors)).astype(int).ravel()
    return net, summing_to(np.concatenate([edges - 1, edges]), width)


def test_a_dense_layer_steps_where_a_double_does_even_if_no_multiplier_can(tmp_path):
    scales = np.random.default_rng(0).uniform(4.5e-5, 4.8e-5, 12)
    searched = 0
    for chosen in [scales, *scales[:, None]]:
        net, inputs = dense_with_fine_thresholds(chosen)
        model = assert_exact(net, tmp_path, inputs)
        searched += sum(node.op.kind == "bucketize" for node in model.graph.nodes)
    assert 0 < searched < len(scales)


@slow
def test_such_a_dense_layer_in_c(tmp_path):
    net, inputs = dense_with_fine_thresholds(np.random.default_rng(0).uniform(4.5e-5, 4.8e-5, 12))
    assert_exact_in_c(net.save(tmp_path / "net.tflite"), inputs, tmp_path, ())


@pytest.mark.parametrize("scale", [0.0371, 0.25, 1 / 255])
def test_floats_at_both_ends(scale, tmp_path):
    """On each tie between two counts, and on the floats beside it."""
    net = Writer((1, 900), dtype="float32")
    x = net.add("QUANTIZE", [net.add("RESHAPE", [net.input, net.constant([300, 3])], dtype="float32")], scale, 11)
    net.add("DEQUANTIZE", [x], dtype="float32")
    ties = np.float32((np.arange(-150, 150) + 0.5) * scale)
    values = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])[None]
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), task="regress")
    expected = litert_outputs(net.content(), values)
    assert_array_equal(output_tensors(model, model.quantize(values)), np.rint(expected / scale) + 11)
    assert np.abs(model.predict(values) - expected).max() < scale / 10


def test_uint8_at_both_ends(tmp_path):
    net = Writer((1, 256), 1 / 128, 120, "uint8")
    x = layers.tanh(net, net.add("QUANTIZE", [net.input], 0.011, -3), None)
    net.add("QUANTIZE", [x], 1 / 128, 128, dtype="uint8")
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), task="regress")
    pixels = np.arange(256)[None]
    expected = litert_outputs(net.content(), pixels)
    assert_array_equal(output_tensors(model, model.quantize((pixels - 120) / 128)) + 128, expected)


def test_a_pad_before_a_convolution_costs_nothing(tmp_path):
    rng = np.random.default_rng(0)
    net = Writer((1, 9, 3), 0.02, 7)
    x = layers.moved(net, "PAD", net.input, net.constant([[0, 0], [4, 1], [0, 0]]))
    layers.conv(net, layers.moved(net, "EXPAND_DIMS", x, net.constant(1)), rng)
    assert "concat" not in {node.op.kind for node in assert_exact(net, tmp_path).graph.nodes}


@pytest.mark.parametrize("name", ["conv1d", "dilated_in_batches"])
def test_a_dilated_convolution_that_a_converter_split_up_is_one_layer_again(name, tmp_path):
    dilations = set()
    for seed in range(8):
        nodes = ordered([assert_exact(random_layer(name, seed), tmp_path).graph.node_named(OUTPUT_TENSOR)])
        assert not {"transpose", "concat"} & {node.op.kind for node in nodes}
        dilations |= {node.op.across.dilation for node in nodes if node.op.kind == "conv"}
    assert max(dilations) > 1


def real_random_and_extreme_inputs(name, data, shape, count):
    inputs = varied_inputs(shape, count)
    if (path := data / "networks" / f"{name}_inputs.npz").exists():
        return np.concatenate([inputs, np.load(path)["x"][:count].reshape(-1, *shape)])
    return inputs


@pytest.mark.parametrize("name", REAL)
def test_real_networks(name, shared_data):
    path = shared_data / "networks" / f"{name}.tflite"
    model = edge_ml.from_tflite(path)
    inputs = real_random_and_extreme_inputs(name, shared_data, model.graph.input.shape, 100)
    assert_array_equal(output_tensors(model, inputs), litert_outputs(path.read_bytes(), inputs))
    assert_same_outputs(open_engine(model, "native")[1](inputs), model.graph.run(inputs))


@pytest.mark.parametrize("name", REAL)
def test_real_networks_in_c(name, shared_data, tmp_path):
    path = shared_data / "networks" / f"{name}.tflite"
    inputs = real_random_and_extreme_inputs(name, shared_data, edge_ml.from_tflite(path).graph.input.shape, 5)
    assert_exact_in_c(path, inputs, tmp_path, CORTEX)
