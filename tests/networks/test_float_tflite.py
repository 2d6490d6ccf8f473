"""Float TFLite networks, held to LiteRT."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.cli.summaries import purpose
from tests.support.tflite_files import Writer, litert_outputs

STRIDES = {"strideH": 1, "strideW": 1}


class FloatWriter(Writer):
    def __init__(self, *shape):
        super().__init__(shape, dtype="float32")
        self.random = np.random.default_rng(0)

    def op(self, kind, *inputs, table=None, dtype="float32", **options):
        """Inputs that are lists or numbers become int32 constants."""
        tensors = [self.constant(x) if isinstance(x, list | int) else x for x in inputs]
        return self.add(kind, tensors, table=table, dtype=dtype, **options)

    def weights(self, *shape, kept_as="float32"):
        values = self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        scales = np.abs(values).reshape(len(values), -1).max(axis=1) / 127
        levels = np.rint(values.T / scales)
        if kept_as == "int8":
            return self.constant(levels.T, scales, dtype="int8")
        values = (levels * scales).T
        stored = self.constant(values, dtype=kept_as)
        return stored if kept_as == "float32" else self.op("DEQUANTIZE", stored)

    def conv(self, x, outputs, height, width, kept_as="float32", **options):
        weights = self.weights(outputs, height, width, x.shape[3], kept_as=kept_as)
        return self.op("CONV_2D", x, weights, self.weights(outputs), table="Conv2D", **STRIDES | options)

    def dense(self, x, outputs, kept_as="float32", **options):
        inputs = x.shape[-1] if options.get("keepNumDims") else np.prod(x.shape)
        weights = self.weights(outputs, inputs, kept_as=kept_as)
        return self.op("FULLY_CONNECTED", x, weights, self.weights(outputs), table="FullyConnected", **options)

    def pool(self, kind, x, height, width, **options):
        return self.op(kind, x, table="Pool2D", filterHeight=height, filterWidth=width, **STRIDES | options)

    def conv1d(self, x, outputs, size, **options):
        y = self.conv(self.op("EXPAND_DIMS", x, -3), outputs, 1, size, **options)
        return self.op("RESHAPE", y, [y.shape[0], *y.shape[2:]])


def keras_conv1d():
    """With the Flatten of a dynamic batch."""
    net = FloatWriter(1, 16, 3)
    x = net.conv1d(net.input, 4, 3, padding="VALID", fusedActivationFunction="RELU")
    x = net.pool("MAX_POOL_2D", net.op("EXPAND_DIMS", x, 2), 2, 1, strideH=2, padding="VALID")
    x = net.op("SQUEEZE", x, table="Squeeze", squeezeDims=[2])
    shape = net.op("SHAPE", x, table="Shape", outType=2, dtype="int32")
    batch = net.op("STRIDED_SLICE", shape, [0], [1], [1], table="StridedSlice", shrinkAxisMask=1, dtype="int32")
    net.dense(net.op("RESHAPE", x, net.op("PACK", batch, 28, table="Pack", valuesCount=2, dtype="int32")), 3)
    return net


def dilated_conv1d():
    net = FloatWriter(1, 15, 3)
    x = net.conv1d(net.op("SPACE_TO_BATCH_ND", net.input, [2], [[2, 3]]), 4, 3, padding="VALID")
    x = net.op("BATCH_TO_SPACE_ND", x, [2], [[0, 1]])
    net.dense(net.op("RELU", net.op("ADD", x, net.weights(4), table="Add")), 3)
    return net


def dilated_conv2d():
    net = FloatWriter(1, 7, 5, 3)
    x = net.conv(net.op("SPACE_TO_BATCH_ND", net.input, [2, 3], [[2, 3], [3, 4]]), 4, 3, 3, padding="VALID")
    net.dense(net.op("BATCH_TO_SPACE_ND", x, [2, 3], [[0, 1], [0, 1]]), 3)
    return net


def time_by_sensor_image():
    net = FloatWriter(1, 12, 3, 1)
    x = net.conv(net.input, 4, 4, 2, padding="SAME", strideH=2, fusedActivationFunction="RELU6")
    x = net.pool("AVERAGE_POOL_2D", x, 3, 2, padding="SAME", strideH=2)
    net.op("LOGISTIC", net.dense(net.dense(x, 6, fusedActivationFunction="RELU_N1_TO_1"), 3))
    return net


def mobile_block():
    net = FloatWriter(1, 6, 5, 3)
    x = net.conv(net.op("PAD", net.input, [[0, 0], [1, 0], [0, 2], [0, 0]]), 2, 2, 3, padding="VALID")
    options = STRIDES | {"padding": "SAME", "depthMultiplier": 2, "dilationHFactor": 2}
    wide = net.op("DEPTHWISE_CONV_2D", x, net.weights(1, 3, 2, 4), net.weights(4), table="DepthwiseConv2D", **options)
    both = net.op("CONCATENATION", x, net.op("TANH", x), table="Concatenation", axis=-1)
    x = net.op("ADD", wide, both, table="Add", fusedActivationFunction="RELU")
    gate = net.op("LOGISTIC", net.op("MEAN", x, [1, 2], table="Reducer", keepDims=True))
    net.dense(net.op("MEAN", net.op("MUL", x, gate, table="Mul"), [1, -2], table="Reducer"), 3)
    return net


def arithmetic_and_layout():
    net = FloatWriter(1, 8, 3)
    x = net.op("DIV", net.op("SUB", net.weights(3), net.input, table="Sub"), net.weights(3), table="Div")
    x = net.op("LEAKY_RELU", net.dense(x, 5, keepNumDims=True), table="LeakyRelu", alpha=0.25)
    x = net.op("STRIDED_SLICE", x, [0, 6, 1], [0, 0, 0], [1, -2, 1], table="StridedSlice", beginMask=1, endMask=7)
    x = net.op("SLICE", net.op("TRANSPOSE", x, [0, 2, 1]), [0, 1, 0], [1, -1, 3])
    net.op("REDUCE_MAX", x, [2], table="Reducer")
    return net


def upsampling():
    net = FloatWriter(1, 4, 2, 3)
    options = {"table": "TransposeConv", "strideH": 2, "strideW": 3, "padding": "SAME"}
    x = net.op("TRANSPOSE_CONV", [1, 8, 6, 2], net.weights(2, 5, 2, 3), net.input, net.weights(2), **options)
    x = net.op("TRANSPOSE_CONV", [1, 17, 18, 1], net.weights(1, 3, 2, 2), x, **options | {"padding": "VALID"})
    x = net.op("RESIZE_NEAREST_NEIGHBOR", x, [34, 5], table="ResizeNearestNeighbor", halfPixelCenters=True)
    net.dense(net.op("GATHER", net.op("TILE", x, [1, 1, 2, 1]), [7, 0, 3], table="Gather", axis=2), 3)
    return net


def dense_layers(kept_as):
    net = FloatWriter(1, 8, 3)
    x = net.conv1d(net.input, 8, 3, kept_as=kept_as, padding="SAME", fusedActivationFunction="RELU")
    net.dense(x, 3, kept_as=kept_as)
    return net


def examples(net, count, seed, channels=3):
    return np.random.default_rng(seed).normal(size=(count, np.prod(net.input.shape) // channels, channels))


def assert_close(model, content, X):
    expected = litert_outputs(content, X)
    assert (np.sqrt(((model.predict(X) - expected) ** 2).mean(axis=0)) < 0.015 * expected.std(axis=0)).all()


@pytest.mark.parametrize(
    "written",
    [
        keras_conv1d,
        dilated_conv1d,
        dilated_conv2d,
        time_by_sensor_image,
        mobile_block,
        arithmetic_and_layout,
        upsampling,
    ],
)
def test_a_network_answers_new_input_as_in_litert(written, tmp_path):
    net = written()
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), examples(net, 100, seed=1), task="regress")
    assert_close(model, net.content(), examples(net, 100, seed=2))


ONE_OPERATOR = {
    "prelu": lambda net, x: net.op("PRELU", x, net.weights(1, 4)),
    "prelu for each place": lambda net, x: net.op("PRELU", x, net.weights(8, 4)),
    "prelu with slopes of 0 and 1": lambda net, x: net.op("PRELU", x, net.constant([0, 1, 0, 2], dtype="float32")),
    "hard swish": lambda net, x: net.op("HARD_SWISH", x),
    "sum": lambda net, x: net.op("SUM", x, [-2], table="Reducer"),
    "least": lambda net, x: net.op("REDUCE_MIN", x, [1], table="Reducer"),
    "maximum": lambda net, x: net.op("MAXIMUM", x, net.conv1d(net.input, 4, 2, padding="SAME")),
    "minimum": lambda net, x: net.op("MINIMUM", x, net.conv1d(net.input, 4, 2, padding="SAME")),
    "maximum with a constant": lambda net, x: net.op("MAXIMUM", x, net.constant(-0.5, dtype="float32")),
    "minimum with a constant": lambda net, x: net.op("MINIMUM", net.constant([0, 1, -1, 2], dtype="float32"), x),
}


@pytest.mark.parametrize("name", ONE_OPERATOR)
def test_an_operator_that_is_made_of_others_answers_as_in_litert(name, tmp_path):
    net = FloatWriter(1, 8, 3)
    net.dense(ONE_OPERATOR[name](net, net.conv1d(net.input, 4, 3, padding="SAME")), 3)
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), examples(net, 100, seed=1), task="regress")
    assert_close(model, net.content(), examples(net, 100, seed=2))


@pytest.mark.parametrize("kept_as", ["int8", "float16"])
def test_narrow_weights_count_at_their_real_values(kept_as, tmp_path):
    net = dense_layers(kept_as)
    model = edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), examples(net, 100, seed=1), task="regress")
    assert_close(model, dense_layers("float32").content(), examples(net, 100, seed=2))


def test_images_calibrate_from_an_npz_file(tmp_path):
    net = FloatWriter(1, 5, 4, 3)
    net.op("SOFTMAX", net.dense(net.conv(net.input, 4, 2, 2, padding="VALID"), 3), table="Softmax", beta=1.0)
    images = np.random.default_rng(1).integers(0, 256, (100, 5, 4, 3), np.uint8)
    answers = litert_outputs(net.content(), (images - 127.5) / 16).argmax(axis=1)
    np.savez(tmp_path / "images.npz", x=images, y=np.array(["cat", "dog", "fox"])[answers])
    path = net.save(tmp_path / "net.tflite")
    model = edge_ml.from_tflite(path, tmp_path / "images.npz", input_mean=127.5, input_std=16)
    assert (model.labels, model.contract.window, model.facts["accuracy"]) == (("cat", "dog", "fox"), 20, 1)


@pytest.mark.parametrize(("shape", "hop"), [((5, 4, 3), 20), ((20, 3, 1), 10), ((20, 3), 10), ((60,), 10)])
def test_the_windows_of_a_signal_overlap_and_images_do_not(shape, hop, tmp_path):
    net = FloatWriter(1, *shape)
    net.dense(net.input, 1)
    pd.DataFrame(examples(net, 60, seed=1).reshape(-1, 3), columns=list("rgb")).to_csv(tmp_path / "x.csv", index=False)
    model = edge_ml.from_tflite(
        net.save(tmp_path / "net.tflite"), tmp_path / "x.csv", layout="channels-last", task="regress"
    )
    assert model.contract.hop == hop
    assert purpose(model) == f"1 value from 3 channels, on windows of 20 samples, hop {hop}"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("SVDF", "SVDF at node 1 .* not supported"),
        ("SIN", "SIN at node 1 .* docs/networks.md"),
        ("LOG_SOFTMAX", "LOG_SOFTMAX at node 1 .* may only end a network"),
    ],
)
def test_an_operator_is_refused_by_name_before_any_data_is_read(kind, message, tmp_path):
    net = FloatWriter(1, 3)
    y = net.op(kind, net.dense(net.input, 3), shape=(1, 3))
    net.dense(y, 2, shape=(1, 2))
    with pytest.raises(InputError, match=message):
        edge_ml.from_tflite(net.save(tmp_path / "net.tflite"), tmp_path / "missing.csv")


def test_a_float_network_says_why_it_needs_data(tmp_path):
    with pytest.raises(InputError, match="computes in floats, so it needs DATA"):
        edge_ml.from_tflite(dense_layers("int8").save(tmp_path / "net.tflite"))


@pytest.mark.parametrize("name", ["har_conv1d_float", "har_conv1d_quant"])
def test_a_keras_users_network_through_the_commands(name, shared_data, command):
    path, data = shared_data / f"networks/{name}.tflite", shared_data / "hapt"
    options = ["--channels", "ax,ay,az", "--labels", "a,b,c,d,e,f"]
    done = command("import", path, data / "train.csv.gz", *options, "--standardize", "-o", "m.edgeml", "--json")
    assert json.loads(done.stdout)["float_agreement"] >= 0.995
    answers = pd.read_csv(io.StringIO(command("predict", "m.edgeml", data / "test.csv.gz").stdout))
    assert set(answers["prediction"]) == set("abcdef")
    command("verify", "m.edgeml", "--chip", "cortex-m4")
