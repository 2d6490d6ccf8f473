"""These rules work element by element."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from edge_ml.ir import Floats
from edge_ml.ir.node import require
from edge_ml.lowering.families import networks
from edge_ml.networks.calibrated.curves import LOWERINGS, power
from edge_ml.networks.calibrated.views import View
from edge_ml.networks.layers import Activation, Layer
from edge_ml.quantize.narrowing import clipped
from edge_ml.quantize.value import Value

ViewOrConstant = View | Floats
"""An operand is a view of a computed tensor, or a constant."""


def combined(a: View, b: View, formula: Callable[[Value, Value], Value]) -> View:
    """Applies a formula whose operands may be swapped. The smaller one stays a single row if it can."""
    if b.indices.size > a.indices.size:
        a, b = b, a
    first, second = np.broadcast_arrays(a.indices, b.indices)
    a = replace(a, indices=first)
    axis = a.channel_axis
    order = np.moveaxis(second, axis, -1).reshape(-1, first.shape[axis])
    if (order == order[0]).all():
        order = order[:1]
    return View.of_image(formula(a.image(axis), b.matrix(order)), a.lengths(axis), axis)


def tensor_first(a: ViewOrConstant, b: ViewOrConstant) -> tuple[View, ViewOrConstant]:
    first, second = (a, b) if isinstance(a, View) else (b, a)
    assert isinstance(first, View)
    return first, second


def applied(formula: Callable[[Value], Value], x: View) -> View:
    """Applies a function to each element. Columns of the value that are no part of the tensor are left out first."""
    rows, columns = np.divmod(x.indices, x.value.width)
    kept = np.unique(columns)
    value = x.value if len(kept) == x.value.width else replace(x.value[kept], even=x.value.even)
    return View(formula(value), rows * len(kept) + np.searchsorted(kept, columns))


def shared(x: ViewOrConstant) -> ViewOrConstant:
    return x.shared() if isinstance(x, View) else x


def add(_layer: Layer, a: ViewOrConstant, b: ViewOrConstant) -> View:
    x, other = tensor_first(a, b)
    return combined(x, other, networks.plus) if isinstance(other, View) else x.affine(1.0, other)


def sub(layer: Layer, a: ViewOrConstant, b: ViewOrConstant) -> View:
    return add(layer, a, b.affine(-1.0, 0.0) if isinstance(b, View) else -b)


def mul(_layer: Layer, a: ViewOrConstant, b: ViewOrConstant) -> View:
    x, other = tensor_first(a, b)
    return combined(x, other, networks.times) if isinstance(other, View) else x.affine(other, 0.0)


def div(layer: Layer, x: ViewOrConstant, divisor: ViewOrConstant) -> View:
    if isinstance(divisor, View):
        return mul(layer, x, applied(partial(power, exponent=-1), divisor))
    require(divisor.all(), "it divides by 0")
    return mul(layer, x, 1 / divisor)


def within(x: View, least: float, most: float = np.inf) -> View:
    return applied(lambda value: clipped(value, least, most).named("relu" if least == 0 else "clip"), x)


def clip(layer: Layer, x: View) -> View:
    return within(x, *layer.limits)


def maximum(layer: Layer, a: ViewOrConstant, b: ViewOrConstant) -> View:
    b = shared(b)
    return add(layer, b, within(sub(layer, a, b), 0))


def minimum(layer: Layer, a: ViewOrConstant, b: ViewOrConstant) -> View:
    a = shared(a)
    return sub(layer, a, within(sub(layer, a, b), 0))


def prelu(layer: Layer, x: View, slopes: Floats) -> View:
    require(not isinstance(slopes, View), "its slopes must be constants")
    x = x.shared()
    return add(layer, within(x, 0).affine(1 - slopes, 0.0), x.affine(slopes, 0.0))


def leaky_relu(layer: Activation, x: View) -> View:
    return prelu(layer, x, np.array(layer.factor))


def hard_swish(layer: Layer, x: View) -> View:
    x = x.shared()
    return mul(layer, x, within(x.affine(1.0, 3.0), 0, 6).affine(1 / 6, 0.0))


def curve(layer: Layer, x: View) -> View:
    return applied(lambda value: LOWERINGS[layer.kind](value).named(layer.kind), x)
