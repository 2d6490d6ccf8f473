"""These TFLite operators move, make or round values, and compute no new ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import require
from edge_ml.networks.layers import Constant, Layer, constant
from edge_ml.networks.normalise import arithmetic, layout, sliding
from edge_ml.networks.normalise.layout import WHOLE
from edge_ml.networks.tflite import lists
from edge_ml.networks.tflite.operands import Operands, grid_of, grids_of
from edge_ml.networks.tflite.records import TfliteTensor


def reverse(given: Operands) -> Layer:
    x = given.layer()
    axes = {layout.axis_in(len(x.shape), axis) for axis in given.numbers(1)}
    return layout.sliced(x, [slice(None, None, -1) if axis in axes else WHOLE for axis in range(len(x.shape))])


def zeros_like(given: Operands) -> Layer:
    dtype = np.float32 if given.operator.outputs[0].dtype == "float32" else np.int64
    return layout.broadcast(constant(np.zeros((), dtype)), given.layer().shape)


def cast(given: Operands) -> Layer:
    x, (output,) = given.layer(), given.operator.outputs
    if given.tensor(0).dtype == output.dtype:
        return x
    require(isinstance(x, Constant) and not x.grid, f"it turns computed values into {output.dtype}")
    values = given.values(0).astype(output.dtype)
    return constant(values if output.dtype == "float32" else values.astype(np.int64))


def update_slice(given: Operands) -> Layer:
    """Translates DYNAMIC_UPDATE_SLICE, with which a loop writes a step's result."""
    x, new = given.layer(0), given.layer(1)
    require(x.shape[1:] == new.shape[1:] and new.shape[0] <= x.shape[0], "it may only write along the first axis")
    first = min(max(given.numbers(2)[0], 0), x.shape[0] - new.shape[0])
    before, _, after = layout.split(x, 0, [first, new.shape[0], x.shape[0] - first - new.shape[0]])
    return replace(layout.joined([before, new, after], 0), grid=x.grid)


def dequantize(given: Operands) -> Layer:
    """In a calibrated network, every tensor holds real numbers already."""
    x = given.layer()
    return arithmetic.dequantized(x, x.grid) if given.is_int8 else x


def quantize(given: Operands) -> Layer:
    x, (output,) = given.layer(), given.operator.outputs
    if given.is_int8:
        return arithmetic.quantized(x, grid_of(output))
    return rounded_as(output, x) if given.rounds else x


def rounded_as(tensor: TfliteTensor, x: Layer) -> Layer:
    """Gives the real numbers that a quantized tensor holds for x, in a calibrated network."""
    grid = grids_of(tensor)
    if isinstance(x, Constant):
        return constant(np.float32((grid.nearest(x.data) - grid.zero) * grid.scale), was_quantized=True)
    return arithmetic.dequantized(arithmetic.quantized(x, grid), grid)


def saturated_as(tensor: TfliteTensor, x: Layer) -> Layer:
    """Holds x within a quantized tensor's range, which may stand for a ReLU. A bounded curve fits that already."""
    scale, zero, lo, hi = grid_of(tensor)
    is_bounded = x.kind in ("softmax", "log_softmax", "logistic", "tanh")
    return x if is_bounded else arithmetic.clipped(x, ((lo - zero) * scale, (hi - zero) * scale))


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


KEEPING: dict[str, Callable[[Operands], Layer | Sequence[Layer]]] = {
    "QUANTIZE": quantize,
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
    "REVERSE_V2": reverse,
    "FILL": lambda given: layout.broadcast(given.layer(1), given.numbers(0)),
    "BROADCAST_TO": lambda given: layout.broadcast(given.layer(), given.numbers(1)),
    "ZEROS_LIKE": zeros_like,
    "CAST": cast,
    "DYNAMIC_UPDATE_SLICE": update_slice,
    **lists.TRANSLATIONS,
    "TILE": lambda given: layout.tiled(given.layer(), given.numbers(1)),
    "RESIZE_NEAREST_NEIGHBOR": resize_nearest,
    "SPACE_TO_BATCH_ND": in_blocks,
    "BATCH_TO_SPACE_ND": in_blocks,
    "SHAPE": lambda given: constant(np.array(given.layer().shape, np.int64)),
}
"""These compute no new values, so they may also work on the floats or uint8 at the ends of an int8 network."""
