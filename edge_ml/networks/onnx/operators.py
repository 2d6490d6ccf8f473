"""These ONNX operators apply weights, move elements or work out shapes. Each module here has its `TRANSLATIONS`.

A translation takes the node's attributes, with the file's "opset" and its number of "outputs", and then its inputs.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.layers import Constant, Layer, Weights, beneath_moves, constant
from edge_ml.networks.normalise import layout, sliding
from edge_ml.networks.normalise.arithmetic import binary, dense, matrix_by_vector
from edge_ml.networks.normalise.transposed import transposed_conv

Attributes = dict[str, Any]
OnnxTranslation = Callable[..., Layer | Sequence[Layer]]


def attributes_of(node: onnx.NodeProto) -> Attributes:
    """Returns a node's attributes, with each tensor as an array."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for name, x in given.items()}


def place_of(node: onnx.NodeProto) -> str:
    return f'{node.op_type} (node "{node.name or next(filter(None, node.output), "")}")'


def data_of(x: Layer | None, default: Any = None) -> Any:
    """Returns the values of an input that must be a constant, or the default if the input is left out."""
    require(x is None or isinstance(x, Constant), "only its first input may depend on the data")
    return x.data if isinstance(x, Constant) else default


def reals_of(x: Layer | None, default: float = 0.0) -> NDArray[np.float64]:
    return np.asarray(data_of(x, default), np.float64)


def weights_of(given: Layer, values: NDArray[Any], bias: NDArray[Any]) -> Weights:
    """Makes the weights of a layer from the values of a constant, which are now in the order of `Weights`."""
    biases = np.broadcast_to(bias.item(), len(values)) if bias.size == 1 else bias.ravel()
    return Weights(values, biases, were_quantized=isinstance(given, Constant) and given.was_quantized)


def channels_last(x: Layer) -> Layer:
    return layout.transposed(x, (0, *range(2, len(x.shape)), 1))


def channels_first(x: Layer) -> Layer:
    return layout.transposed(x, (0, -1, *range(1, len(x.shape) - 1)))


def sides_of(attributes: Attributes, lengths: Sequence[int], sizes: Sequence[int]) -> list[Axis]:
    count = len(sizes)
    strides, dilations = (attributes.get(key, [1] * count) for key in ("strides", "dilations"))
    sides = sliding.sides_over(lengths, sizes, strides, dilations)
    if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        return [sliding.with_same_padding(side, odd_one_before=mode == b"SAME_LOWER") for side in sides]
    pads = attributes.get("pads", [0] * 2 * count)
    return [side._replace(before=pads[at], after=pads[count + at]) for at, side in enumerate(sides)]


def conv(attributes: Attributes, x: Layer, weights: Layer, bias: Layer | None = None) -> Layer:
    sides = sides_of(attributes, x.shape[2:], weights.shape[2:])
    values = np.moveaxis(data_of(weights), 1, -1)
    return channels_first(sliding.conv(channels_last(x), sides, weights_of(weights, values, reals_of(bias))))


def conv_transpose(attributes: Attributes, x: Layer, weights: Layer, bias: Layer | None = None) -> Layer:
    is_plain = attributes.get("group", 1) == 1 and max(attributes.get("dilations", [1])) == 1
    require(is_plain and "output_shape" not in attributes, "it has groups, a dilation or an output_shape")
    is_same = attributes.get("auto_pad", b"").startswith(b"SAME")
    reaches = np.add(weights.shape[2:], attributes.get("output_padding", 0)).tolist()
    lengths = []
    for side in sides_of(attributes, x.shape[2:], reaches):
        whole = (side.length - 1) * side.stride + side.size
        lengths.append(side.length * side.stride if is_same else whole - side.before - side.after)
    values = np.moveaxis(data_of(weights), 0, -1)
    undone = sides_of(attributes, lengths, reaches)
    return channels_first(transposed_conv(channels_last(x), undone, weights_of(weights, values, reals_of(bias))))


def with_last_window(side: Axis) -> Axis:
    """Applies `ceil_mode`, by which a last window may hang over the padding unless it starts beyond the image."""
    last = min(side.padded - side.reach + side.stride - 1, side.before + side.length - 1) // side.stride * side.stride
    return side._replace(after=max(0, last + side.reach - side.before - side.length))


def pool(kind: str, attributes: Attributes, x: Layer) -> Layer:
    given = sides_of(attributes, x.shape[2:], attributes.get("kernel_shape", x.shape[2:]))
    require(
        all(side.dilation == 1 for side in given) or not attributes.get("auto_pad", b"").startswith(b"SAME"),
        "runtimes differ on a dilation with auto_pad SAME. Export it with explicit pads",
    )
    sides = [with_last_window(side) for side in given] if attributes.get("ceil_mode") else given
    counted = None
    if attributes.get("count_include_pad"):
        counted = tuple(
            side._replace(length=own.padded, before=0, after=max(0, side.after - own.after))
            for side, own in zip(sides, given, strict=True)
        )
    return channels_first(sliding.pool(kind, channels_last(x), sides, counted))


def gemm(attributes: Attributes, x: Layer, weights: Layer, bias: Layer | None = None) -> Layer:
    """Translates Gemm, and MatMul, which has none of its attributes."""
    require(not attributes.get("transA"), "it transposes the batch")
    if isinstance(x, Constant) and not isinstance(weights, Constant) and not bias and not attributes.get("transB"):
        return from_the_left(attributes, x, weights)
    if not isinstance(weights, Constant):
        return matrix_by_vector(x, weights)
    if len(weights.shape) == 1:
        return layout.squeezed(gemm(attributes, x, constant(data_of(weights)[:, None])), [-1])
    if bias and not isinstance(bias, Constant):
        return binary("add", gemm(attributes, x, weights), binary("mul", bias, constant(attributes.get("beta", 1.0))))
    values = data_of(weights) if attributes.get("transB") else data_of(weights).T
    if attributes.get("alpha", 1) != 1:
        values = values * np.float64(attributes["alpha"])
    return dense(x, weights_of(weights, values, attributes.get("beta", 1) * reals_of(bias)))


def from_the_left(attributes: Attributes, weights: Constant, x: Layer) -> Layer:
    """Translates weights × x, where x holds its examples in columns."""
    require(len(weights.shape) == 2, f"its weights have the shape {weights.shape}")
    order = [*range(len(x.shape))]
    order[-2:] = order[:-3:-1]
    return layout.transposed(gemm(attributes | {"transB": 1}, layout.transposed(x, order), weights), order)


def axes_of(attributes: Attributes, given: Layer | None) -> list[int]:
    """Returns a node's axes, which are an attribute in older opsets and an input in newer ones."""
    return list(np.ravel(data_of(given, attributes.get("axes", []))).tolist())


def pad(
    attributes: Attributes, x: Layer, pads: Layer | None = None, fill: Layer | None = None, given: Layer | None = None
) -> Layer:
    """Negative pads cut the tensor short. Each mode but "constant" pads it with its own elements."""
    widths = np.zeros((len(x.shape), 2), np.int64)
    widths[axes_of({}, given) or layout.WHOLE] = np.reshape(data_of(pads, attributes.get("pads")), (2, -1)).T
    x = layout.sliced(x, [slice(before, -after or None) for before, after in (-widths).clip(0).tolist()])
    widths = widths.clip(0)
    mode = attributes.get("mode", b"constant").decode()
    if mode == "constant" and widths.any():
        return layout.padded(x, widths, reals_of(fill, attributes.get("value", 0.0)).item())
    require(widths.max() <= MAX_ELEMENTS, "it pads too much")
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        x = layout.taken(x, axis, np.pad(layout.index_range(0, x.shape[axis]), widths[axis], mode))
    return x


def reshape(attributes: Attributes, x: Layer, given: Layer) -> Layer:
    keeps = not attributes.get("allowzero")
    return layout.reshaped(x, [x.shape[at] if keeps and not each else each for at, each in enumerate(data_of(given))])


def flatten(attributes: Attributes, x: Layer) -> Layer:
    axis = attributes.get("axis", 1)
    return layout.reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def plain_slice(attributes: Attributes, x: Layer, *given: Layer | None) -> Layer:
    inputs = dict(zip(("starts", "ends", "axes", "steps"), given, strict=False))
    count = len(starts := data_of(inputs.get("starts"), attributes.get("starts")))
    ends = data_of(inputs.get("ends"), attributes.get("ends"))
    axes = axes_of(attributes, inputs.get("axes")) or range(count)
    slices = [layout.WHOLE] * len(x.shape)
    for axis, *span in zip(axes, starts, ends, data_of(inputs.get("steps"), [1] * count), strict=True):
        slices[axis] = slice(*map(int, span))
    return layout.sliced(x, slices)


def concat(attributes: Attributes, *parts: Layer) -> Layer:
    """Steps and stacked states have the batch along their second axis. They are joined with the batch first."""
    rank = len(parts[0].shape)
    if rank < 3 or layout.axis_in(rank, attributes["axis"]):
        return layout.joined(parts, attributes["axis"])
    order = (1, 0, *range(2, rank))
    return layout.transposed(layout.joined([layout.transposed(x, order) for x in parts], 1), order)


def split(attributes: Attributes, x: Layer, given: Layer | None = None) -> list[Layer]:
    """Without lengths, the parts are equal, except that the last may be shorter."""
    axis, count = attributes.get("axis", 0), attributes["outputs"]
    each = -(-x.shape[axis] // count)
    equal = [each] * (count - 1) + [x.shape[axis] - each * (count - 1)]
    return layout.split(x, axis, np.ravel(data_of(given, attributes.get("split", equal))).tolist())


def expand(_attributes: Attributes, x: Layer, given: Layer) -> Layer:
    return layout.broadcast(x, np.broadcast_shapes(x.shape, tuple(data_of(given).tolist())))


def gather_nd(attributes: Attributes, x: Layer, given: Layer) -> Layer:
    require(not attributes.get("batch_dims"), "its batch_dims are not supported")
    indices = data_of(given)
    lengths, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices + (indices < 0) * lengths, -1, 0)), lengths)
    return layout.taken(layout.reshaped(x, (-1, *rest)), 0, np.asarray(flat, np.int64))


def cast(attributes: Attributes, x: Layer) -> Layer:
    """A tensor may only be cast to a type that keeps its values, as PyTorch does after a QuantizeLinear."""
    dtype = helper.tensor_dtype_to_np_dtype(attributes["to"])
    if isinstance(x, Constant):
        return constant(x.data.astype(dtype), was_quantized=x.was_quantized)
    source = beneath_moves(x, "clip", "max_pool")
    grid = source.grid if source.kind == "quantize" and dtype.kind in "iu" else None
    keeps_integers = grid and np.iinfo(dtype).min <= grid.lo and grid.hi <= np.iinfo(dtype).max
    require(keeps_integers or dtype.name in ("float32", "float64"), "it rounds")
    return x


def cast_like(_attributes: Attributes, x: Layer, like: Layer) -> Layer:
    dtype = like.data.dtype if isinstance(like, Constant) else np.dtype(np.float32)
    return cast({"to": helper.np_dtype_to_tensor_dtype(dtype)}, x)


def number_range(_attributes: Attributes, *given: Layer) -> Layer:
    start, stop, step = map(data_of, given)
    count = math.ceil((stop.item() - start.item()) / step.item())
    return constant((start + step * layout.index_range(0, count)).astype(start.dtype))


def stated_constant(attributes: Attributes) -> Layer:
    """Translates a Constant that holds plain numbers. One that holds a tensor is read as a weight is."""
    ((name, value),) = (item for item in attributes.items() if item[0].startswith(("value", "sparse")))
    require(name.startswith(("value_int", "value_float")), "it holds no dense numbers")
    return constant(value)


def constant_of_shape(attributes: Attributes, given: Layer) -> Layer:
    value = attributes["value"].reshape(()) if "value" in attributes else np.float32(0)
    require(math.prod(shape := data_of(given).tolist()) <= MAX_ELEMENTS, "it makes too large a constant")
    return constant(np.full(shape, value))


def remainder(attributes: Attributes, a: Layer, b: Layer) -> Layer:
    require(isinstance(a, Constant), "it may only work out a shape")
    return constant((np.fmod if attributes.get("fmod") else np.mod)(data_of(a), data_of(b)))


TRANSLATIONS: dict[str, OnnxTranslation] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gemm": gemm,
    "MatMul": gemm,
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(pool, "max_pool")),
    "AveragePool": partial(pool, "average_pool"),
    "Concat": concat,
    "Pad": pad,
    "Reshape": reshape,
    "Flatten": flatten,
    "Squeeze": lambda attributes, x, axes=None: layout.squeezed(x, axes_of(attributes, axes)),
    "Unsqueeze": lambda attributes, x, axes=None: layout.expanded(x, axes_of(attributes, axes)),
    "Transpose": lambda attributes, x: layout.transposed(x, attributes.get("perm", range(len(x.shape))[::-1])),
    "Slice": plain_slice,
    "Gather": lambda attributes, x, at: layout.taken(x, attributes.get("axis", 0), data_of(at).astype(np.int64)),
    "Tile": lambda _attributes, x, times: layout.tiled(x, data_of(times).tolist()),
    "Expand": expand,
    "Split": split,
    "GatherND": gather_nd,
    "Cast": cast,
    "CastLike": cast_like,
    **dict.fromkeys(("Identity", "Dropout", "ZipMap"), lambda _attributes, x, *_: x),
    "Shape": lambda attributes, x: constant(np.int64(x.shape[attributes.get("start") : attributes.get("end")])),
    "Constant": stated_constant,
    "ConstantOfShape": constant_of_shape,
    "Mod": remainder,
    "Size": lambda _attributes, x: constant(np.int64(x.size)),
    "Range": number_range,
}
