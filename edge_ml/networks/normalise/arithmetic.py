"""These layers compute on single elements, along axes, or on rows."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir.node import require
from edge_ml.networks.layers import NO_LIMITS, Activation, AlongAxes, Dense, Grid, Layer, Weights, constant
from edge_ml.networks.normalise.layout import axis_in, expanded, transposed

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def activated(kind: str, x: Layer, factor: float = 1.0) -> Layer:
    return Activation(kind, (x,), x.shape, factor)


def elu(x: Layer, alpha: float = 1.0) -> Layer:
    curve = activated("elu", x)
    return curve if alpha == 1 else activated("leaky_relu", curve, alpha)


def magnitude(x: Layer) -> Layer:
    return activated("leaky_relu", x, -1.0)


def softmax_along(kind: str, x: Layer, axis: int) -> Layer:
    """Gives a softmax or its logarithm along any axis. The layer itself works along the last."""
    order = list(range(len(x.shape)))
    axis = axis_in(len(order), axis)
    if axis == order[-1]:
        return activated(kind, x)
    order[axis], order[-1] = order[-1], axis
    return transposed(activated(kind, transposed(x, order)), order)


def clipped(x: Layer, limits: tuple[float, float]) -> Layer:
    return Layer("clip", (x,), x.shape, limits=limits)


def quantized(x: Layer, grid: Grid) -> Layer:
    """Rounds x to a grid. The same layer does the work of a clip before it, so that x is rounded only once."""
    limits = NO_LIMITS
    if x.kind == "clip" and not x.grid and not any(np.ptp(grid.nearest(end)) for end in x.limits):
        limits = x.limits
        (x,) = x.inputs
    return Layer("quantize", (x,), x.shape, grid=grid, limits=limits)


def dequantized(x: Layer, grid: Grid | None) -> Layer:
    """Gives the real numbers for which the integers of x stand."""
    return Layer("dequantize", (x,), x.shape, grid=grid)


def binary(kind: str, a: Layer, b: Layer) -> Layer:
    """Combines two tensors element by element, with broadcasting."""
    pairs = list(zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    require(all(1 in pair or pair[0] == pair[1] for pair in pairs), f"the shapes {a.shape} and {b.shape} do not fit")
    return Layer(kind, (a, b), tuple(second if first == 1 else first for first, second in pairs))


def scaled(x: Layer, gain: ArrayLike, offset: ArrayLike = 0.0) -> Layer:
    """Gives x × gain + offset, and leaves out a single number that changes nothing."""
    for kind, given, neutral in (("mul", gain, 1), ("add", offset, 0)):
        if not np.array_equal(given, neutral):
            x = binary(kind, x, constant(np.asarray(given, np.float64)))
    return x


def reduced(kind: str, x: Layer, axes: Iterable[int], keeps_axes: bool) -> Layer:
    chosen = sorted({axis_in(len(x.shape), number) for number in axes})
    lengths = [1 if axis in chosen else length for axis, length in enumerate(x.shape)]
    shape = tuple(length for axis, length in enumerate(lengths) if keeps_axes or axis not in chosen)
    return AlongAxes(kind, (x,), shape, tuple(chosen))


def dense(x: Layer, weights: Weights) -> Layer:
    require(weights.values.ndim == 2, f"its weights have the shape {weights.values.shape}")
    outputs, inputs = weights.values.shape
    require(x.shape[-1:] == (inputs,), f"it takes rows of {inputs} values, and gets the shape {x.shape}")
    require(weights.bias.shape == (outputs,), "its bias is not one number for each output")
    return Dense("dense", (x,), (*x.shape[:-1], outputs), weights)


def matrix_by_vector(a: Layer, b: Layer) -> Layer:
    """Gives the matrix product of two computed tensors, of which one is a vector, as when attention pools steps."""
    is_vector = min(len(a.shape), len(b.shape)) > 2 and 1 in (a.shape[-2], b.shape[-1])
    require(is_vector, "it multiplies two computed tensors, as attention does, which is not supported")
    require(a.shape[-1] == b.shape[-2], f"the shapes {a.shape} and {b.shape} do not fit")
    products = binary("mul", expanded(a, [len(a.shape)]), expanded(b, [len(b.shape) - 2]))
    return reduced("sum", products, [-2], keeps_axes=False)


def standardized(x: Layer, axes: Sequence[int], epsilon: float) -> Layer:
    """Gives x a mean of 0 and a variance of 1 along some axes, as layer normalisation does before its gain."""
    centred = binary("sub", x, reduced("mean", x, axes, keeps_axes=True))
    variance = reduced("mean", binary("mul", centred, centred), axes, keeps_axes=True)
    return binary("mul", centred, activated("rsqrt", binary("add", variance, constant(epsilon))))
