"""Float networks on images and signals, lowered in each number format and compared with onnxruntime."""

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import edge_ml
from edge_ml import InputError
from edge_ml.engines.runner import ENGINES
from edge_ml.ir import Graph
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.layout import Input
from edge_ml.networks.encoder import lower
from edge_ml.networks.onnx.file import read_onnx
from edge_ml.quantize.formats import INT8, NumberFormat
from edge_ml.quantize.value import Value
from tests.support.families import assert_same_outputs

HEIGHT, WIDTH, CHANNELS = 7, 6, 4
STEP = 2.0**-11
COUNTS = np.rint(np.random.default_rng(0).normal(size=(40, HEIGHT * WIDTH, CHANNELS)) / STEP).astype(np.int64)
ERRORS = {
    INT8: 0.03,
    NumberFormat(weight_bits=8): 0.02,
    NumberFormat(weight_bits=16): 0.003,
    NumberFormat(weight_bits=32): 0.002,
}
"""The root mean square error that each format may make, as a share of the output's."""
FIRST = "x = Transpose<perm=[0,3,1,2]>(image) c = Conv<pads=[1,1,1,1]>(x, w_4_4_3_3, b_4) h = Relu(c)"


def network(body, grid=False):
    """Takes an NHWC `image`. A name such as w_8_4_3_3 stands for random weights of that shape."""
    rng = np.random.default_rng(1)
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 19]>
        net (float[N,{HEIGHT},{WIDTH},{CHANNELS}] image) => (float[N,K] flat) {{ {body} flat = Flatten(y) }}""")
    for name in sorted(set(re.findall(r"\b[a-z]+(?:_\d+)+\b", body))):
        shape = [int(length) for length in name.split("_")[1:]]
        values = rng.integers(-90, 91, shape) / 50 if grid else rng.normal(size=shape)
        values = np.abs(values) + 0.5 if name.startswith("positive") else values / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    return model


def lowered(model, number_format):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "net.onnx"))
        network = read_onnx(path).network("flat", (1, HEIGHT, WIDTH, CHANNELS))
    counts = Input(HEIGHT * WIDTH, CHANNELS, 16)()
    x = Value(counts, np.full(CHANNELS, STEP), np.zeros(CHANNELS), {counts: COUNTS})
    return lower(network, number_format.applied_to(x)).value


def error(model, y):
    images = np.float32(COUNTS * STEP).reshape(-1, HEIGHT, WIDTH, CHANNELS)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": images})
    return np.sqrt(((y.real - expected) ** 2).mean() / (expected**2).mean())


def ints(name, *values):
    return f"{name} = Constant<value_ints={list(values)}>()"


def real(name, value):
    return f"{name} = Constant<value_float={float(value)}>()"


LAYERS = {
    "stride": "y = Conv<strides=[2,3], pads=[0,2,1,0]>(h, w_5_4_3_2, b_5)",
    "dilation": "y = Conv<dilations=[2,3], pads=[2,1,2,1]>(h, w_5_4_3_2)",
    "same upper": 'y = Conv<strides=[2,2], auto_pad="SAME_UPPER">(h, w_5_4_2_3)',
    "same lower": 'y = Conv<strides=[2,2], auto_pad="SAME_LOWER">(h, w_5_4_2_3)',
    "groups": "y = Conv<group=2, pads=[1,0,1,0]>(h, w_6_2_3_1, b_6)",
    "depthwise": "y = Conv<group=4, pads=[1,1,1,1]>(h, w_8_1_3_3, b_8)",
    "batch norm": "n = BatchNormalization(c, gain_4, shift_4, mean_4, positive_4) y = Relu(n)",
    "max pool": "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], dilations=[1,2]>(c)",
    "last window": "p = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(c) y = Relu(p)",
    "average": "p = AveragePool<kernel_shape=[3,3], strides=[2,1], pads=[1,1,1,1]>(c) y = Conv(p, w_3_4_1_1)",
    "average with padding": (
        "y = AveragePool<kernel_shape=[4,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1, ceil_mode=1>(h)"
    ),
    "global pools": "a = GlobalAveragePool(h) b = GlobalMaxPool(h) y = Concat<axis=1>(a, b)",
    "mean of NHWC": f"t = Transpose<perm=[0,2,3,1]>(h) {ints('over', 1, 2)} y = ReduceMean(t, over)",
    "greatest": f"{ints('over', -1, -2)} y = ReduceMax<keepdims=0>(h, over)",
    "mean of lines": f"{ints('over', 2)} y = ReduceMean(h, over)",
    "pad": f"{ints('p', 0, 1, 2, 0, 0, 2, 1, 3)} {real('v', 0.75)} q = Pad(h, p, v) y = Conv(q, w_2_7_2_2)",
    "pad and crop": f"{ints('p', 0, 0, -2, 1, 0, 0, 1, -1)} q = Pad(h, p) y = Conv(q, w_2_4_2_2)",
    "pad and turn": (
        f"{ints('p', 0, 0, 0, 1, 0, 0, 0, 0)} q = Pad(h, p) t = Transpose<perm=[0,1,3,2]>(q) y = Conv(t, w_2_4_2_3)"
    ),
    "reflect": f'{ints("p", 0, 0, 1, 2, 0, 0, 1, 0)} q = Pad<mode="reflect">(h, p) y = Conv(q, w_2_4_2_2)',
    "branches": "a = Conv(h, w_3_4_1_1) j = Concat<axis=1>(a, h, x) y = Conv<pads=[1,1,1,1]>(j, w_2_11_3_3)",
    "stacked": "j = Concat<axis=2>(h, c) y = Conv(j, w_2_4_3_3)",
    "relu6": f"{real('lo', 0)} {real('hi', 0.6)} k = Clip(c, lo, hi) y = Conv<pads=[1,1,1,1]>(k, w_2_4_3_3)",
    "clip": f"{real('lo', -0.5)} {real('hi', 1)} y = Clip(c, lo, hi)",
    "clip of bytes": f"{real('lo', 0.25)} {real('hi', 1)} y = Clip(h, lo, hi)",
    "residual": "d = Conv<pads=[1,1,1,1]>(h, v_4_4_3_3) s = Add(d, h) r = Relu(s) y = Conv(r, w_2_4_1_1)",
    "difference": "y = Sub(h, x)",
    "gate": "m = GlobalAveragePool(h) d = Conv(m, w_4_4_1_1) g = Sigmoid(d) y = Mul(g, h)",
    "swish": "g = Sigmoid(c) s = Mul(c, g) y = Conv(s, w_2_4_1_1)",
    "leaky relu": "k = LeakyRelu<alpha=0.2>(c) y = Conv(k, w_2_4_1_1)",
    "prelu": "k = PRelu(c, slope_4_1_1) y = Conv(k, w_2_4_1_1)",
    "hard swish": "k = HardSwish(c) y = Conv(k, w_2_4_1_1)",
    "greatest of three": "y = Max(c, x, floor_4_1_1)",
    "least of two": "y = Min(c, x)",
    "sum": f"{ints('over', 3)} y = ReduceSum(h, over)",
    "least": f"{ints('over', 2, 3)} y = ReduceMin(c, over)",
    "dense": "f = Flatten(h) y = Gemm<transB=1>(f, w_5_168, b_5)",
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_gives_what_onnxruntime_gives(layer):
    model = network(f"{FIRST} {LAYERS[layer]}")
    for number_format, allowed in ERRORS.items():
        assert error(model, lowered(model, number_format)) < allowed, number_format


def in_nhwc(layer, given, result):
    """As a TFLite layer is translated. The layer's own input is `@`."""
    return f"""
        {result}i = Transpose<perm=[0,3,1,2]>({given})
        {result}o = {layer.replace("@", f"{result}i")}
        {result} = Transpose<perm=[0,2,3,1]>({result}o)"""


CHAINS = {
    "NCHW": f"""{FIRST} {ints("p", 0, 0, 0, 0, 0, 0, 1, 1)} q = Pad(h, p) d = Conv<strides=[2,2]>(q, w_6_4_3_3)
        n = BatchNormalization(d, gain_6, shift_6, mean_6, positive_6) {real("lo", 0)} {real("hi", 6)}
        r = Clip(n, lo, hi) m = MaxPool<kernel_shape=[2,2]>(r) f = Flatten(m) y = Gemm<transB=1>(f, w_3_24)""",
    "NHWC": f"""{in_nhwc("Conv<pads=[1,1,1,1]>(@, w_4_4_3_3)", "image", "c")} h = Relu(c)
        {ints("p", 0, 0, 0, 0, 0, 1, 1, 0)} q = Pad(h, p) {in_nhwc("Conv<strides=[2,2]>(@, w_6_4_3_3)", "q", "d")}
        n = Add(d, b_6) r = Relu(n) {in_nhwc("MaxPool<kernel_shape=[2,2]>(@)", "r", "m")}
        f = Flatten(m) y = Gemm<transB=1>(f, w_3_24)""",
}


@pytest.mark.parametrize("layout", CHAINS)
def test_an_int8_network_is_only_its_layers_and_keeps_bytes_between_them(layout):
    model = network(CHAINS[layout])
    y = lowered(model, INT8)
    nodes = ordered([y.node])
    layers = ["conv", "requantize", "conv", "requantize", "max_pool", "reshape", "dense"]
    assert [node.op.kind for node in nodes] == ["input", *layers]
    for node in nodes[2], nodes[4]:
        assert (node.op.lo, node.op.hi) == (-128, 127)
        assert (node.op.multipliers / 2.0**node.op.shifts).max() < 0.5
    assert error(model, y) < ERRORS[INT8]


def test_weights_that_were_int8_stay_exact_in_8_bits():
    body = f"""{FIRST} d = Conv<group=2>(h, w_6_2_3_3) r = Relu(d) e = Conv<group=6>(r, w_6_1_2_2)
        f = Flatten(e) g = Gemm<transB=1>(f, w_9_72) s = Add(g, b_9) t = Relu(s) y = Gemm<transB=1>(t, w_3_9)"""
    errors = [
        error(model, lowered(model, NumberFormat(weight_bits=8))) for model in (network(body, grid=True), network(body))
    ]
    assert errors[0] < 0.001 < 0.004 < errors[1]


def test_a_convolution_in_three_dimensions_is_refused():
    body = f"{ints('s', -1, 1, 7, 6, 4)} x = Reshape(image, s) y = Conv(x, w_2_1_2_2_2)"
    with pytest.raises(InputError, match=r"Conv .* over two dimensions"):
        lowered(network(body), INT8)


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_the_same_on_every_engine(layer):
    model = network(f"{FIRST} {LAYERS[layer]}")
    outputs = lowered(model, INT8)
    (given,) = (node for node in ordered([outputs.node]) if isinstance(node.op, Input))
    graph = Graph(given, {"prediction": outputs[[0]].node, "scores": outputs.node})
    counts = np.concatenate([COUNTS, extreme_counts(graph.input)])
    for engine in ENGINES.values():
        assert_same_outputs(engine(graph)(counts), graph.run(counts))


def blobs(count, seed, gain=1.0):
    """Noisy images, and for each the channel that is brighter than the others."""
    rng = np.random.default_rng(seed)
    bright = rng.integers(CHANNELS, size=count)
    images = rng.normal(size=(count, HEIGHT, WIDTH, CHANNELS)) + 2 * np.eye(CHANNELS)[bright, None, None]
    return np.float32(images * gain), bright


@pytest.fixture
def brightest(tmp_path):
    """A classifier that blurs each channel, and takes the brightest."""
    model = network("""x = Transpose<perm=[0,3,1,2]>(image) c = Conv<group=4>(x, blur_4_1_3_3) h = Relu(c)
        y = GlobalAveragePool(h)""")
    blur = np.random.default_rng(0).dirichlet(np.ones(9), 4).reshape(4, 1, 3, 3)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(blur), "blur_4_1_3_3"))
    onnx.save(model, tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def has_bytes(model):
    return any(node.op.kind == "requantize" for node in model.graph.nodes)


def test_int8_is_taken_where_the_answers_hold_and_has_room_for_louder_input(brightest):
    model = edge_ml.from_onnx(brightest, blobs(400, seed=1)[0], task="classify")
    assert has_bytes(model)
    loud, bright = blobs(200, seed=2, gain=3)
    assert (model.predict(loud.reshape(len(loud), -1, CHANNELS)) == bright).all()


def test_int8_is_passed_over_where_it_changes_the_answers(brightest):
    close_calls = np.random.default_rng(1).normal(size=(400, HEIGHT, WIDTH, CHANNELS)).astype(np.float32)
    model = edge_ml.from_onnx(brightest, close_calls, task="classify")
    assert not has_bytes(model) and model.facts["float_agreement"] >= 0.995


def test_a_regression_on_few_examples_gets_8_bit_weights_only_if_they_hold(tmp_path):
    body = "f = Flatten(image) d = Gemm<transB=1>(f, w_32_168, b_32) h = Relu(d) y = Gemm<transB=1>(h, w_40_32)"
    largest = {}
    for grid in (True, False):
        onnx.save(network(body, grid), tmp_path / "net.onnx")
        model = edge_ml.from_onnx(tmp_path / "net.onnx", blobs(100, seed=1)[0], task="regress")
        largest[grid] = max(np.abs(node.op.weights).max() for node in model.graph.nodes if node.op.kind == "dense")
    assert largest[True] == 90 and largest[False] > 127
