"""These ONNX operators round to integers and back (QDQ), or are short for a float one between those (QOperator)."""

from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Grid, Layer, constant
from edge_ml.networks.normalise.arithmetic import dequantized, quantized
from edge_ml.networks.onnx import normalising, operators, pointwise
from edge_ml.networks.onnx.operators import Attributes, OnnxTranslation, data_of, reals_of

FLOAT_TRANSLATIONS = operators.TRANSLATIONS | pointwise.TRANSLATIONS | normalising.TRANSLATIONS
TYPES = ("int8", "uint8", "int16", "uint16")


def grid_of(attributes: Attributes, x: Layer, scale: Layer, zero: Layer | None) -> Grid:
    require(not attributes.get("block_size"), "it has a scale for each block")
    scales, zeros = reals_of(scale), reals_of(zero)
    require(scales.min() > 0, "it has a scale that is not above 0")
    if scales.size == 1:
        return Grid(scales.item(), int(zeros.item()))
    along = [-1 if axis == attributes.get("axis", 1) % len(x.shape) else 1 for axis in range(len(x.shape))]
    return Grid(scales.reshape(along), zeros.reshape(along))


def quantize(attributes: Attributes, x: Layer, scale: Layer, zero: Layer | None = None) -> Layer:
    stated = helper.tensor_dtype_to_np_dtype(attributes.get("output_dtype") or onnx.TensorProto.UINT8)
    dtype = stated if zero is None else data_of(zero).dtype
    require(dtype.name in TYPES, f"it rounds to {dtype.name}, and these are taken: {', '.join(TYPES)}")
    grid = grid_of(attributes, x, scale, zero)._replace(lo=int(np.iinfo(dtype).min), hi=int(np.iinfo(dtype).max))
    return constant(grid.nearest(x.data).astype(dtype)) if isinstance(x, Constant) else quantized(x, grid)


def dequantize(attributes: Attributes, x: Layer, scale: Layer, zero: Layer | None = None) -> Layer:
    grid = grid_of(attributes, x, scale, zero)
    if isinstance(x, Constant):
        return constant((reals_of(x) - grid.zero) * grid.scale, was_quantized=True)
    return dequantized(x, grid)


class Form(NamedTuple):
    """This says where a QOperator has its inputs. Each operand is followed by its scale and its zero point."""

    float_operator: str
    operands: tuple[int, ...]
    """These inputs are the operands. If none is listed, all inputs from the third on are operands."""
    output_scale: int
    bias: int | None = None
    """The bias has the product of the two operands' scales as its own."""


FORMS = {
    "QLinearConv": Form("Conv", (0, 3), 6, bias=8),
    "QGemm": Form("Gemm", (0, 3), 7, bias=6),
    "QLinearMatMul": Form("MatMul", (0, 3), 6),
    "QLinearAdd": Form("Add", (0, 3), 6),
    "QLinearMul": Form("Mul", (0, 3), 6),
    "QLinearAveragePool": Form("AveragePool", (0,), 3),
    "QLinearGlobalAveragePool": Form("GlobalAveragePool", (0,), 3),
    "QLinearSigmoid": Form("Sigmoid", (0,), 3),
    "QLinearLeakyRelu": Form("LeakyRelu", (0,), 3),
    "QLinearSoftmax": Form("Softmax", (0,), 3),
    "QLinearConcat": Form("Concat", (), 0),
}


def qoperator(form: Form, attributes: Attributes, *inputs: Layer) -> Layer:
    require(not attributes.get("channels_last"), "it has its channels last")
    given = {at: x for at, x in enumerate(inputs) if x}
    has_outputs_first = form.float_operator == "Conv" or attributes.get("transB")
    reals = [
        dequantize({"axis": 0 if has_outputs_first else 1}, given[at], given[at + 1], given.get(at + 2))
        for at in form.operands or range(2, len(inputs), 3)
    ]
    if form.bias in given:
        reals.append(dequantize({"axis": 0}, given[form.bias], constant(data_of(given[1]) * data_of(given[4]))))
    result = FLOAT_TRANSLATIONS[form.float_operator](attributes, *reals)
    assert isinstance(result, Layer)
    if form.output_scale not in given:
        return result
    return quantize({}, result, given[form.output_scale], given.get(form.output_scale + 1))


TRANSLATIONS: dict[str, OnnxTranslation] = {
    "QuantizeLinear": quantize,
    "DequantizeLinear": dequantize,
    **{name: partial(qoperator, form) for name, form in FORMS.items()},
}
