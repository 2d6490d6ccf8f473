"""ONNX networks as onnxruntime's quantizer writes them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static

import edge_ml
from edge_ml import InputError
from tests.support.back_ends import everywhere

SHAPES = {"w1": (8, 3, 3), "b1": (8,), "w2": (8, 1, 3), "w3": (4, 64), "b3": (4,), "w4": (8, 4), "b4": (4,)}
NETWORKS = {
    "plain": """
        c = Conv<pads=[1,1]>(x, w1, b1) r = Relu(c) p = MaxPool<kernel_shape=[2], strides=[2]>(r)
        f = Flatten(p) y = Gemm<transB=1>(f, w3, b3)""",
    "averaged": """
        c = Conv<pads=[1,1]>(x, w1, b1) t = Tanh(c) p = AveragePool<kernel_shape=[2], strides=[2]>(t)
        f = Flatten(p) y = Gemm<transB=1>(f, w3, b3)""",
    "residual": """
        c = Conv<strides=[2]>(x, w1, b1) r = Clip(c, zero, six) d = Conv<group=8, pads=[1,1]>(r, w2) a = Add(r, d)
        s = Sigmoid(a) g = GlobalAveragePool(s) f = Flatten(g) m = MatMul(f, w4) y = Add(m, b4)""",
}
VARIANTS = {
    "int8": {},
    "uint8 for each channel": {"activation_type": QuantType.QUInt8, "per_channel": True},
    "symmetric": {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
    "uint8 weights": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "QOperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "per_channel": True},
}


def windows(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 16, 3)).astype(np.float32)


class Batches(CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": windows(200, seed=0).transpose(0, 2, 1)}]

    def get_next(self):
        return self.left.pop() if self.left else None


def float_network(folder, body):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        net (float[N,3,16] x) => (float[N,K] y) <float zero = {{0}}, float six = {{6}}> {{ {body} }}""")
    random = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        values = random.normal(size=shape) * (0.5 if len(shape) > 1 else 0.1)
        centred = values - values.mean(axis=int(name == "w3"), keepdims=True)  # so that every class wins sometimes
        model.graph.initializer.append(numpy_helper.from_array(centred.astype(np.float32), name))
    for at, node in enumerate(model.graph.node):
        node.name = f"{node.op_type.lower()}{at}"
    onnx.save(model, folder / "float.onnx")
    return folder / "float.onnx"


def quantized(folder, body, **options):
    quantize_static(float_network(folder, body), folder / "net.onnx", Batches(), **options)
    return folder / "net.onnx"


def outputs(path, X):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, {"x": X.transpose(0, 2, 1)})[0]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", NETWORKS)
def test_the_outputs_are_on_the_files_own_grid(name, variant, tmp_path):
    """New input is also louder than the quantizer's, so that every clamp acts."""
    path = quantized(tmp_path, NETWORKS[name], **VARIANTS[variant])
    model = edge_ml.from_onnx(path, windows(100, seed=1), task="regress")
    X = np.concatenate([windows(200, seed=2), 3 * windows(200, seed=3)])
    steps_off = np.abs(model.predict(X) - outputs(path, X)) / model.scale[0][0]
    assert model.contract.bits == 8
    assert (steps_off < 0.5).mean() >= 0.97
    assert steps_off.max() < 2.5


def test_equal_scores_give_the_first_label_as_in_the_file(tmp_path):
    path = quantized(tmp_path, NETWORKS["plain"])
    X = windows(2000, seed=2)
    scores = outputs(path, X)
    tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
    model = edge_ml.from_onnx(path, windows(200, seed=1), task="classify", labels="d,c,b,a")
    assert tied.sum() > 10
    assert model.predict(X[tied]).tolist() == np.array(list("dcba"))[scores[tied].argmax(axis=1)].tolist()


@pytest.mark.parametrize(("ending", "task"), [("Softmax", "classify"), ("Sigmoid", "multilabel")])
def test_a_rounded_ending_decides_as_in_the_file(ending, task, tmp_path):
    path = quantized(tmp_path, NETWORKS["plain"].replace("y =", "z =") + f" y = {ending}(z)")
    model = edge_ml.from_onnx(path, windows(200, seed=1), input_mean=0)
    scores = outputs(path, X := windows(2000, seed=2))
    assert model.task == task
    assert (model.predict(X) == (scores.argmax(axis=1) if task == "classify" else scores > 0.5)).mean() >= 0.999


def test_pytorchs_form_with_casts_and_a_weight_of_minus_128(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]> net (float[N,3,16] x) => (float[N,K] y)
        <float s = {0.03}, float out = {0.0513}, uint8 z = {120}, uint8 low = {90}, uint8 high = {160},
         int8[1,3,2] w = {-128, 127, 3, -77, 50, 1}, float ws = {0.01}, int8 wz = {0}>
        { q = QuantizeLinear(x, s, z) u = Cast<to=2>(q) k = Clip(u, low, high) d = DequantizeLinear(k, s, z)
          v = DequantizeLinear(w, ws, wz)
          c = Conv(d, v) r = QuantizeLinear(c, out, z) e = DequantizeLinear(r, out, z) y = Flatten(e) }""")
    onnx.save(model, path := tmp_path / "net.onnx")
    imported = edge_ml.from_onnx(path, windows(100, seed=1), task="regress")
    X = windows(100, seed=2)
    assert (np.abs(imported.predict(X) - outputs(path, X)) < 0.01).mean() >= 0.999


def test_dynamic_quantization_is_refused_with_the_way_out(tmp_path):
    quantize_dynamic(float_network(tmp_path, NETWORKS["plain"]), tmp_path / "net.onnx")
    with pytest.raises(InputError, match=r"DynamicQuantizeLinear \(node .*quantize_static"):
        edge_ml.from_onnx(tmp_path / "net.onnx", tmp_path / "missing.csv")


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_engine_and_a_chip_agree_on_raw_input(name, tmp_path):
    path = quantized(tmp_path, NETWORKS[name], per_channel=True)
    X = windows(300, seed=1)
    raw = X * [1, 2, 50] + [0, 9.8, 1000]
    model = edge_ml.from_onnx(path, raw, task="regress", input_mean=[0, 9.8, 1000], input_std=[1, 2, 50])
    assert (np.abs(everywhere(model, raw) - outputs(path, X)) < model.scale[0][0] / 2).mean() >= 0.97
