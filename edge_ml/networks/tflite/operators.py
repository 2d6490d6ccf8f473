"""Each TFLite operator, float or int8, is translated to layers. To support another, add it to a table at the end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import require
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.layers import Layer, Move, Weights, constant
from edge_ml.networks.normalise import arithmetic, layout, sliding
from edge_ml.networks.normalise.layout import WHOLE
from edge_ml.networks.normalise.transposed import transposed_conv
from edge_ml.networks.tflite.lstm import FUSED
from edge_ml.networks.tflite.operands import BYTES, Operands, grid_of
from edge_ml.networks.tflite.records import TfliteTensor

TfliteTranslation = Callable[[Operands], Layer]

CLIPS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
AS_STORED = (0, 1, 2, 3)


def sides_of(given: Operands, lengths: Sequence[int], sizes: Sequence[int]) -> list[Axis]:
    strides = [given.option(f"stride{side}") for side in "HW"]
    dilations = [given.option(f"dilation{side}Factor", 1) for side in "HW"]
    sides = sliding.sides_over(lengths, sizes, strides, dilations)
    return sides if given.option("padding") == "VALID" else list(map(sliding.with_same_padding, sides))


def convolve(given: Operands, weights: Weights) -> Layer:
    x = given.layer()
    return sliding.conv(x, sides_of(given, x.shape[1:-1], weights.values.shape[1:-1]), weights)


def depthwise(given: Operands) -> Layer:
    weights = given.weights((3, 1, 2, 0))
    require(weights.values.shape[-1] == 1, f"its weights have the shape {given.tensor(1).shape}")
    return convolve(given, weights)


def transpose_conv(given: Operands) -> Layer:
    x = given.layer(2)
    weights = given.weights(AS_STORED, bias_at=3)
    undone = sides_of(given, given.numbers(0)[1:-1], weights.values.shape[1:-1])
    require([side.outputs for side in undone] == list(x.shape[1:-1]), "its output's shape does not fit its input")
    return transposed_conv(x, undone, weights)


def pool(kind: str, given: Operands) -> Layer:
    x = given.layer()
    sizes = given.option("filterHeight"), given.option("filterWidth")
    return sliding.pool(kind, x, sides_of(given, x.shape[1:-1], sizes))


def dense(given: Operands) -> Layer:
    require(not given.option("weightsFormat", 0), "shuffled weights are not supported")
    x = given.layer()
    weights = given.weights((0, 1))
    inputs = weights.values.shape[1]
    require(x.size % inputs == 0, f"it takes rows of {inputs} values, and gets {x.size}")
    return arithmetic.dense(x if given.option("keepNumDims", False) else layout.reshaped(x, (-1, inputs)), weights)


def binary(kind: str, given: Operands) -> Layer:
    return arithmetic.binary(kind, given.layer(0), given.layer(1))


def reduction(kind: str, given: Operands) -> Layer:
    return arithmetic.reduced(kind, given.layer(), given.numbers(1), given.option("keepDims", False))


def activation(kind: str, given: Operands, factor: str = "") -> Layer:
    return arithmetic.activated(kind, given.layer(), given.option(factor) if factor else 1.0)


def pack(given: Operands) -> Layer:
    axis = given.option("axis")
    return layout.joined([layout.expanded(x, [axis]) for x in given.layers()], axis)


def pad(given: Operands) -> Layer:
    """Translates PAD, and PADV2, whose third input is the padding's value."""
    fill = 0.0
    if given.operator.input(2) is not None:
        fill = given.values(2).item()
        if grid := given.layer(2).grid:
            fill = (fill - grid.zero) * grid.scale
    return layout.padded(given.layer(), given.values(1), fill)


def dequantize(given: Operands) -> Layer:
    """In a float network, this only widens weights, which `Operands` has done already."""
    x = given.layer()
    return arithmetic.dequantized(x, x.grid) if given.is_int8 else x


def reshape(given: Operands) -> Layer:
    stated = given.operator.input(1)
    has_input = stated is not None and len(stated.shape) == 1 and stated.shape != (0,)
    return layout.reshaped(given.layer(), given.numbers(1) if has_input else given.option("newShape", ()))


def strided_slice(given: Operands) -> Layer:
    is_plain = not any(given.option(name, 0) for name in ("ellipsisMask", "newAxisMask", "offset"))
    require(is_plain, "an ellipsis, a new axis or an offset is not supported")
    slices, dropped = [], []
    for axis, (begin, end, stride) in enumerate(zip(*map(given.numbers, (1, 2, 3)), strict=True)):
        begin = None if given.option("beginMask") >> axis & 1 else begin
        end = None if given.option("endMask") >> axis & 1 else end
        require(stride, "it has a stride of 0")
        if given.option("shrinkAxisMask") >> axis & 1:
            require(stride > 0, "it drops an axis that it walks backwards")
            dropped.append(axis)
            end, stride = (begin or 0) + 1 or None, 1
        slices.append(slice(begin, end, stride))
    x = layout.sliced(given.layer(), slices)
    return layout.squeezed(x, dropped) if dropped else x


def plain_slice(given: Operands) -> Layer:
    spans = zip(given.numbers(1), given.numbers(2), strict=True)
    return layout.sliced(given.layer(), [slice(begin, None if size == -1 else begin + size) for begin, size in spans])


def gather(given: Operands) -> Layer:
    require(not given.option("batchDims", 0), "it has batch dimensions")
    return layout.taken(given.layer(), given.option("axis", 0), given.values(1))


def split(given: Operands) -> list[Layer]:
    x, (axis,), count = given.layer(1), given.numbers(0), len(given.operator.outputs)
    return layout.split(x, axis, [x.shape[axis] // count] * count)


def split_by_lengths(given: Operands) -> list[Layer]:
    """One length may be -1, for the rest."""
    x, lengths, (axis,) = given.layer(), given.numbers(1), given.numbers(2)
    return layout.split(x, axis, [x.shape[axis] - sum(lengths) - 1 if each == -1 else each for each in lengths])


def unpack(given: Operands) -> list[Layer]:
    x, axis = given.layer(), given.option("axis", 0)
    require(x.shape[axis] == len(given.operator.outputs), "its parts do not add up to its input")
    return [layout.taken(x, axis, np.array(at)) for at in range(x.shape[axis])]


def nearest_indices(given: Operands, length: int, wanted: int) -> Ints:
    """Returns the input's index for each index of a resized side. The arithmetic is float32, as in LiteRT."""
    require(wanted > 0, f"it asks for a size of {wanted}")
    aligns = given.option("alignCorners", False)
    ends = 1 if aligns and wanted > 1 else 0
    centres = np.float32(layout.index_range(0, wanted) + (0.5 if given.option("halfPixelCenters", False) else 0))
    places = np.float64(centres * (np.float32(length - ends) / np.float32(wanted - ends)))
    return np.asarray(np.minimum(places + (0.5 if aligns else 0), length - 1), np.int64)


def resize_nearest(given: Operands) -> Layer:
    x = given.layer()
    for axis, sizes in enumerate(zip(x.shape[1:-1], given.numbers(1), strict=True), start=1):
        x = layout.taken(x, axis, nearest_indices(given, *sizes))
    return x


def in_blocks(given: Operands) -> Layer:
    """Translates SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND. A signal counts as an image of one line."""
    x = given.layer()
    rank = len(x.shape)
    blocks, margins = given.values(1), given.values(2)
    fits = rank in (3, 4) and blocks.shape == (rank - 2,) and margins.shape == (rank - 2, 2)
    require(fits and blocks.min() > 0 and margins.min() >= 0, "its blocks do not fit its input")
    down, across = [1, *blocks.tolist()][-2:]
    widths = np.pad(margins, ((5 - rank, 1), (0, 0)))
    x = x if rank == 4 else layout.expanded(x, [1])
    if given.operator.kind == "SPACE_TO_BATCH_ND":
        x = sliding.space_to_batch(layout.padded(x, widths), down, across)
    else:
        crops = [slice(before, -after or None) for before, after in widths[1:3].tolist()]
        x = layout.sliced(sliding.batch_to_space(x, down, across), [WHOLE, *crops])
    return x if rank == 4 else layout.squeezed(x, [1])


COMPUTING: dict[str, TfliteTranslation] = {
    "CONV_2D": lambda given: convolve(given, given.weights(AS_STORED)),
    "DEPTHWISE_CONV_2D": depthwise,
    "TRANSPOSE_CONV": transpose_conv,
    "FULLY_CONNECTED": dense,
    "AVERAGE_POOL_2D": partial(pool, "average_pool"),
    "MAX_POOL_2D": partial(pool, "max_pool"),
    "MEAN": partial(reduction, "mean"),
    "SUM": partial(reduction, "sum"),
    "REDUCE_MAX": partial(reduction, "reduce_max"),
    "REDUCE_MIN": partial(reduction, "reduce_min"),
    "REDUCE_PROD": partial(reduction, "product"),
    "ADD": partial(binary, "add"),
    "SUB": partial(binary, "sub"),
    "MUL": partial(binary, "mul"),
    "DIV": partial(binary, "div"),
    "MAXIMUM": partial(binary, "maximum"),
    "MINIMUM": partial(binary, "minimum"),
    "PRELU": partial(binary, "prelu"),
    **dict.fromkeys(CLIPS, lambda given: arithmetic.clipped(given.layer(), CLIPS[given.operator.kind])),
    "LEAKY_RELU": partial(activation, "leaky_relu", factor="alpha"),
    "HARD_SWISH": partial(activation, "hard_swish"),
    "TANH": partial(activation, "tanh"),
    "LOGISTIC": partial(activation, "logistic"),
    "SOFTMAX": partial(activation, "softmax", factor="beta"),
    "LOG_SOFTMAX": partial(activation, "log_softmax"),
    "CONCATENATION": lambda given: layout.joined(given.layers(), given.option("axis")),
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
}
"""In an int8 network, the last layer that each of these makes rounds to the grid of the operator's output."""
KEEPING: dict[str, Callable[[Operands], Layer | Sequence[Layer]]] = {
    "QUANTIZE": lambda given: arithmetic.quantized(given.layer(), grid_of(given.operator.outputs[0])),
    "DEQUANTIZE": dequantize,
    "RESHAPE": reshape,
    "EXPAND_DIMS": lambda given: layout.expanded(given.layer(), given.numbers(1)),
    "SQUEEZE": lambda given: layout.squeezed(given.layer(), given.option("squeezeDims", ())),
    "TRANSPOSE": lambda given: layout.transposed(given.layer(), given.numbers(1)),
    "STRIDED_SLICE": strided_slice,
    "SLICE": plain_slice,
    "GATHER": gather,
    "SPLIT": split,
    "SPLIT_V": split_by_lengths,
    "UNPACK": unpack,
    "READ_VARIABLE": Operands.layer,
    "ASSIGN_VARIABLE": Operands.layer,
    "TILE": lambda given: layout.tiled(given.layer(), given.numbers(1)),
    "RESIZE_NEAREST_NEIGHBOR": resize_nearest,
    "SPACE_TO_BATCH_ND": in_blocks,
    "BATCH_TO_SPACE_ND": in_blocks,
    "SHAPE": lambda given: constant(np.array(given.layer().shape, np.int64)),
}
"""These compute no new values, so they may also work on the floats or uint8 at the ends of an int8 network."""


def is_fused(kind: str, is_int8: bool) -> bool:
    """Where an operator is in two tables, `FUSED` has its int8 form."""
    return kind in FUSED and (is_int8 or kind not in COMPUTING)


def held_as(output: TfliteTensor, layer: Layer, is_int8: bool) -> Layer:
    """Gives a layer the grid of its tensor. The same bytes may then stand for other numbers."""
    is_rescaled = is_int8 and output.dtype in BYTES and layer.grid != grid_of(output)
    return Move("reshape", (layer,), layer.shape, grid=grid_of(output)) if is_rescaled else layer


def translated(given: Operands) -> Layer | Sequence[Layer]:
    kind = given.operator.kind
    if is_fused(kind, given.is_int8):
        return FUSED[kind](given)
    if kind in KEEPING:
        results = KEEPING[kind](given)
        pairs = zip(given.operator.outputs, [results] if isinstance(results, Layer) else results, strict=True)
        return [held_as(output, layer, given.is_int8) for output, layer in pairs]
    (output,) = given.operator.outputs
    is_rounded = given.is_int8 and output.dtype in BYTES
    layer = COMPUTING[kind](given)
    fused = given.option("fusedActivationFunction", "NONE")
    if fused == "TANH" and not is_rounded:
        return arithmetic.activated("tanh", layer)
    require(fused in ("NONE", *CLIPS), f"the fused activation {fused} is not supported")
    if is_rounded:
        return replace(layer, grid=grid_of(output), limits=CLIPS.get(fused, layer.limits))
    return arithmetic.clipped(layer, CLIPS[fused]) if fused in CLIPS else layer
