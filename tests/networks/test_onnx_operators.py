"""ONNX's activations, normalisations, resizing and shape arithmetic are translated as onnxruntime computes them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import edge_ml
from edge_ml import InputError
from tests.support.onnx_files import assert_translated_exactly, in_runtime, written

ROWS = np.float32(np.random.default_rng(0).normal(size=(300, 4)))
NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "root": 2**0.5, "tiny": 1e-3, "twenty": 20.0, "last": [-1]}
CENTRED = "m = ReduceMean(x, last) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p, last) e = Add(v, tiny) s = Sqrt(e)"
PLACINGS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
BODIES = [
    *(
        f"z = {name}(x)"
        for name in ("Neg", "Abs", "Elu", "Selu", "Gelu", "Softplus", "Softsign", "Mish", "HardSigmoid")
    ),
    *(f"z = {name}<alpha=1.7>(x)" for name in ("Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid")),
    "c = Greater(x, zero) n = Mul(x, half) z = Where(c, x, n)",
    "n = Mul(x, half) z = Max(x, n)",
    "c = Less(x, zero) e = Exp(x) n = Sub(e, one) z = Where(c, n, x)",
    "c = Greater(x, twenty) s = Softplus(x) z = Where(c, x, s)",
    "e = Exp(x) a = Add(e, one) z = Log(a)",
    "n = Neg(x) e = Exp(n) a = Add(e, one) z = Reciprocal(a)",
    "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) z = Mul(m, half)",
    "h = Mul(half, x) d = Div(x, root) e = Erf(d) a = Add(one, e) z = Mul(h, a)",
    "z = LayerNormalization(x, g_4, b_4)",
    "z = LayerNormalization<axis=1, epsilon=0.1>(x, g_6_4)",
    "z = InstanceNormalization(x, g_6, b_6)",
    f"{CENTRED} z = Div(d, s)",
    f"{CENTRED} r = Reciprocal(s) z = Mul(r, d)",
    "z = LpNormalization<axis=1>(x)",
    "z = ReduceL2(x, last)",
    *(f'f = Flatten(x) z = ai.onnx.ml.Normalizer<norm="{norm}">(f)' for norm in ("L1", "L2", "MAX")),
    "a, b, c = Split<axis=1, num_outputs=3>(x) z = Sum(c, a, b)",
    "f = Flatten(x) a, b, c, d, z = Split<axis=-1, num_outputs=5>(f)",
    "n = Constant<value_ints=[1, 3]>() a, z = Split<axis=2>(x, n)",
    "z = Mean(x, w_4, x)",
    "z = MatMul(w_3_6, x)",
    "z = MatMul(x, w_4)",
    "z = Softmax<axis=1>(x)",
    "z = Softmax(x)",
    "s = MatMul(x, w_4_1) t = Transpose<perm=[0,2,1]>(x) z = MatMul(t, s)",
    """m = ReduceMean(x, last) n = Constant<value_ints=[-1, -1, 3]>() s = Shape(x) e = Equal(n, last)
    size = Where(e, s, n) z = Expand(m, size)""",
    """a = Constant<value_int=5>() b = Constant<value_int=0>() c = Constant<value_int=-2>() r = Range(a, b, c)
    z = Gather<axis=1>(x, r)""",
    """t = Transpose<perm=[1,0,2]>(x) at = Constant<value=int64[3,1] {4, -1, 0}>() g = GatherND(t, at)
    z = Transpose<perm=[1,0,2]>(g)""",
]


@pytest.mark.parametrize("body", BODIES)
def test_an_operator_gives_the_runtimes_outputs(body, tmp_path):
    assert_translated_exactly(written(tmp_path, f"{body} y = Flatten(z)", **NUMBERS))


@pytest.mark.parametrize("mode", ['mode="linear"', *(f'nearest_mode="{way}"' for way in ROUNDINGS)])
@pytest.mark.parametrize("placing", PLACINGS)
def test_resizing_gives_the_runtimes_outputs(placing, mode, tmp_path):
    for sizing in ("scales", '"", sizes'):
        body = f'z = Resize<{mode}, coordinate_transformation_mode="{placing}">(x, "", {sizing}) y = Flatten(z)'
        path = written(tmp_path, body, "float[1,2,6,4] x", scales=[1, 1, 0.75, 2.0], sizes=[1, 2, 8, 1])
        assert_translated_exactly(path, (1, 2, 6, 4))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("name", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_resizing_in_old_opsets(name, opset, mode, tmp_path):
    body = f'z = {name}<mode="{mode}">(x, scales) y = Flatten(z)'
    path = written(tmp_path, body, "float[1,2,6,4] x", opset=opset, scales=[1, 1, 1.5, 2])
    assert_translated_exactly(path, (1, 2, 6, 4))


@pytest.mark.parametrize(
    ("takes", "gives", "body"),
    [
        ("4", "2", "a = MatMul(x, w_4_4) b = Tanh(a) y = MatMul(b, w_4_2)"),
        ("3,4", "1,2", "a = Flatten<axis=0>(x) y = MatMul(a, w_12_2)"),
    ],
)
def test_an_input_may_have_no_batch_axis(takes, gives, body, tmp_path):
    path = written(tmp_path, body, f"float[{takes}] x", f"float[{gives}] y")
    model = edge_ml.from_onnx(path, ROWS, task="regress")
    window = ROWS[: model.contract.window]
    assert_allclose(model.predict(window[None]).ravel(), in_runtime(path, window.squeeze()).ravel(), atol=0.02)


@pytest.mark.parametrize(
    ("body", "opset", "cause"),
    [
        ("z = LogSoftmax(x)", 13, "LogSoftmax .* may only end a network that chooses"),
        ("f = Flatten(x) z = Softmax<axis=0>(f)", 13, "Softmax .* along axis 0"),
        ("t = Transpose<perm=[0,2,1]>(x) z = MatMul(x, t)", 20, "MatMul .* attention"),
        ("z = own.Mine(x)", 20, 'Mine .* custom operator of "own"'),
        ("z = Exp(x)", 20, "Exp .* only supported on constants"),
        ("c = Greater(x, twenty) z = Where(c, zero, x)", 20, "Greater .* a test on the data"),
        ('u = Unsqueeze(x, last) z = Resize<mode="cubic">(u, "", scales)', 20, "Resize .* cubic"),
    ],
)
def test_what_is_left_is_refused_by_its_cause(body, opset, cause, tmp_path):
    path = written(tmp_path, f"{body} y = Flatten(z)", opset=opset, scales=[1, 1, 2.0, 2], **NUMBERS)
    with pytest.raises(InputError, match=cause):
        edge_ml.from_onnx(path, ROWS)


def test_an_old_softmax_spans_the_axes_from_its_own_on(tmp_path):
    assert_translated_exactly(written(tmp_path, "z = Softmax(x) y = Flatten(z)", opset=11))


@pytest.mark.parametrize(
    "pooling", ["m = Mul(a, x) z = ReduceSum(m, steps)", "t = Transpose<perm=[0,2,1]>(a) z = MatMul(t, x)"]
)
def test_attention_pools_the_steps(pooling, tmp_path):
    path = written(tmp_path, f"s = MatMul(x, w_4_1) a = Softmax<axis=1>(s) {pooling} y = Flatten(z)", steps=[1])
    windows = np.random.default_rng(1).normal(size=(20, 6, 4))
    assert_allclose(
        edge_ml.from_onnx(path, ROWS, task="regress").predict(windows), in_runtime(path, windows), atol=0.02
    )
