"""These layers move, join or pad tensors. Slices, gathers and tiles all become takes along one axis."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import MAX_ELEMENTS, require
from edge_ml.ir.ops.layout import MAX_RANK
from edge_ml.networks.layers import AlongAxes, Grid, Layer, Move, Pad, Sizes, Take, Transpose

WHOLE = slice(None)


def axis_in(rank: int, number: int) -> int:
    """Returns the axis that a number names. Negative numbers count from the end."""
    require(-rank <= number < rank, f"its input has no axis {number}")
    return int(number) % rank


def with_length(shape: Sizes, axis: int, length: int) -> Sizes:
    return (*shape[:axis], length, *shape[axis + 1 :])


def long_axes(shape: Sizes) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length != 1]


def index_range(start: int, stop: int, step: int = 1) -> Ints:
    """Works as `np.arange`, but refuses more indices than a layer may have."""
    require((stop - start) // step <= MAX_ELEMENTS, f"it has an axis of over {MAX_ELEMENTS:,} values")
    return np.arange(start, stop, step, dtype=np.int64)


def reshaped(x: Layer, lengths: Iterable[int]) -> Layer:
    """Gives x another shape, in which one length may be -1 for the rest."""
    shape = tuple(map(int, lengths))
    if shape.count(-1) == 1 and 0 not in shape:
        shape = with_length(shape, shape.index(-1), x.size // -math.prod(shape))
    fits = len(shape) <= MAX_RANK and min(shape, default=0) >= 0 and math.prod(shape) == x.size
    require(fits, f"the shape {x.shape} cannot become {shape[:MAX_RANK]}")
    return x if shape == x.shape else Move("reshape", (x,), shape, grid=x.grid)


def expanded(x: Layer, axes: Sequence[int]) -> Layer:
    """Adds axes of length 1, which have these numbers in the result."""
    lengths = list(x.shape)
    for axis in sorted(axis_in(len(x.shape) + len(axes), number) for number in axes):
        lengths.insert(axis, 1)
    return reshaped(x, lengths)


def squeezed(x: Layer, axes: Sequence[int]) -> Layer:
    """Drops these axes or, if none is given, all those of length 1."""
    gone = {axis_in(len(x.shape), number) for number in axes}
    kept = [axis for axis in range(len(x.shape)) if axis not in gone] if gone else long_axes(x.shape)
    return reshaped(x, [x.shape[axis] for axis in kept])


def transposed(x: Layer, axes: Iterable[int]) -> Layer:
    order = tuple(axis_in(len(x.shape), number) for number in axes)
    require(sorted(order) == list(range(len(x.shape))), "its order of axes does not fit its input")
    shape = tuple(x.shape[axis] for axis in order)
    if [axis for axis in order if x.shape[axis] != 1] == long_axes(x.shape):
        return reshaped(x, shape)
    return Transpose("transpose", (x,), shape, order, grid=x.grid)


def grid_of_picks(x: Layer, axis: int, indices: Ints) -> Grid | None:
    """Where joined inputs have a grid for each channel, the channels of one of them have a plain grid again."""
    grid = x.grid
    if grid is None or axis != len(x.shape) - 1 or not np.shape(grid.scale) == np.shape(grid.zero) == x.shape[-1:]:
        return grid
    scales, zeros = grid.scale[indices], grid.zero[indices]
    is_plain = len(set(scales)) == len(set(zeros)) == 1
    return (
        grid._replace(scale=scales[0].item(), zero=zeros[0].item())
        if is_plain
        else grid._replace(scale=scales, zero=zeros)
    )


def taken(x: Layer, axis: int, indices: Ints) -> Layer:
    """Picks along an axis, which is replaced by the axes of `indices`. Negative indices count from the end."""
    axis = axis_in(len(x.shape), axis)
    length = x.shape[axis]
    require(((-length <= indices) & (indices < length)).all(), "it picks from beyond its input")
    flat = np.where(indices < 0, indices + length, indices).ravel()
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if len(flat) != length or (flat != np.arange(length)).any():
        x = Take("take", (x,), with_length(x.shape, axis, len(flat)), axis, flat, grid=grid_of_picks(x, axis, flat))
    return reshaped(x, shape)


def sliced(x: Layer, slices: Iterable[slice]) -> Layer:
    """Takes a slice along each of the first axes."""
    for axis, wanted in enumerate(slices):
        x = taken(x, axis, index_range(*wanted.indices(x.shape[axis])))
    return x


def split(x: Layer, axis: int, lengths: Sequence[int]) -> list[Layer]:
    """Cuts x along an axis into parts of these lengths."""
    axis = axis_in(len(x.shape), axis)
    require(min(lengths) >= 0 and sum(lengths) == x.shape[axis], "its parts do not add up to its input")
    return [taken(x, axis, index_range(*ends)) for ends in pairwise(accumulate(lengths, initial=0))]


def tiled(x: Layer, times: Sequence[int]) -> Layer:
    for axis, (length, count) in enumerate(zip(x.shape, times, strict=True)):
        x = taken(x, axis, index_range(0, length * count) % length)
    return x


def joined(parts: Sequence[Layer], axis: int) -> Layer:
    axis = axis_in(len(parts[0].shape), axis)
    require(len({with_length(x.shape, axis, 0) for x in parts}) == 1, "its inputs do not line up")
    shape = with_length(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    return AlongAxes("concat", tuple(parts), shape, (axis,))


def stacked(items: Sequence[Layer], axis: int) -> Layer:
    """Joins tensors along a new axis."""
    return joined([expanded(x, [axis]) for x in items], axis)


def broadcast(x: Layer, shape: Sequence[int]) -> Layer:
    x = reshaped(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    require(all(own in (1, length) for own, length in zip(x.shape, shape, strict=True)), "its shapes do not fit")
    return tiled(x, [length if own == 1 else 1 for own, length in zip(x.shape, shape, strict=True)])


def padded(x: Layer, widths: Ints, fill: float = 0.0) -> Layer:
    """Pads x with a real number. `widths` has a row for each axis, with the padding before and after it."""
    require(widths.shape == (len(x.shape), 2) and widths.min() >= 0, "its paddings do not fit its input")
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, widths.tolist(), strict=True))
    return Pad("pad", (x,), shape, tuple(np.flatnonzero(widths.any(axis=1)).tolist()), widths, fill, grid=x.grid)
