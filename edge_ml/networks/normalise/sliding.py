"""Convolutions and pools have their channels last, and their padding written out for each side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir import Ints
from edge_ml.ir.node import require
from edge_ml.ir.ops.sliding import Axis
from edge_ml.networks.layers import Conv, Layer, Pad, Pool, Sizes, Transpose, Weights
from edge_ml.networks.normalise.layout import long_axes, padded, reshaped, transposed

INTO_BLOCKS = (2, 4, 0, 1, 3, 5)
"""This order takes the place within a block, down and across, out of an image's sides and before its batch."""


def sides_over(
    lengths: Sequence[int], sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[Axis]:
    """Returns the sides of a window that has no padding yet."""
    require(len(lengths) == len(sizes), f"its window has {len(sizes)} dimensions, and its input has {len(lengths)}")
    require(min(*sizes, *strides, *dilations) > 0, "it has a size, stride or dilation below 1")
    return [Axis(*settings) for settings in zip(lengths, sizes, strides, dilations, strict=True)]


def with_same_padding(side: Axis, odd_one_before: bool = False) -> Axis:
    """Pads a side so that it gives one output for each stride. Both ends get half of the padding."""
    total = max(0, (side.length - 1) // side.stride * side.stride + side.reach - side.length)
    before = (total + odd_one_before) // 2
    return side._replace(before=before, after=total - before)


def shape_after(x: Layer, sides: Sequence[Axis], channels: int) -> Sizes:
    require(all(side.outputs > 0 for side in sides), "its window is larger than its input")
    return (x.shape[0], *(side.outputs for side in sides), channels)


def pool(kind: str, x: Layer, sides: Sequence[Axis], counted: tuple[Axis, ...] | None = None) -> Layer:
    return Pool(kind, (x,), shape_after(x, sides, x.shape[-1]), tuple(sides), counted)


def splits_into_blocks(x: Layer) -> bool:
    return isinstance(x, Transpose) and x.order == INTO_BLOCKS


def without_zero_padding(x: Layer) -> tuple[Layer, Ints] | None:
    """If x is a tensor with zeros around it, returns that tensor, with its axes as in x, and the zeros' widths."""
    if x.kind not in ("pad", "reshape", "transpose") or x.grid != x.inputs[0].grid:
        return None
    found = without_zero_padding(x.inputs[0])
    if isinstance(x, Pad):
        inner, widths = found or (x.inputs[0], np.zeros_like(x.widths))
        return (inner, widths + x.widths) if x.fill == 0 else None
    if not found or splits_into_blocks(x):  # `dilated` takes that padding instead
        return None
    inner, widths = found
    if isinstance(x, Transpose):
        return transposed(inner, x.order), widths[list(x.order)]
    old, new = x.inputs[0].shape, x.shape
    if [length for length in old if length != 1] != [length for length in new if length != 1]:
        return None
    moved = np.zeros((len(new), 2), np.int64)
    moved[long_axes(new)] = widths[long_axes(old)]
    return reshaped(inner, new - moved.sum(axis=1)), moved


def conv(x: Layer, sides: Sequence[Axis], weights: Weights) -> Layer:
    """Builds a convolution. Zeros that a layer before it put around the image become its own padding, which is free."""
    outputs, each = weights.values.shape[0], weights.values.shape[-1]
    groups, left_over = divmod(x.shape[-1], each)
    require(not left_over and outputs % groups == 0, "its weights do not fit its input")
    require(weights.bias.shape == (outputs,), "its bias is not one number for each output")
    if found := without_zero_padding(x):
        x, widths = found
        sides = [
            side._replace(length=side.length - before - after, before=side.before + before, after=side.after + after)
            for side, (before, after) in zip(sides, widths[1:-1].tolist(), strict=True)
        ]
        if widths[[0, -1]].any():
            x = padded(x, np.array([widths[0], *[(0, 0)] * len(sides), widths[-1]]))
    kind = "depthwise" if groups > 1 and each == 1 else "conv"
    return Conv(kind, (x,), shape_after(x, sides, outputs), tuple(sides), weights)


def space_to_batch(x: Layer, down: int, across: int) -> Layer:
    """Splits each image into one image for each place within a block of pixels."""
    batch, lines, columns, channels = x.shape
    require(lines % down == 0 and columns % across == 0, "its blocks do not fit its input")
    split = reshaped(x, (batch, lines // down, down, columns // across, across, channels))
    shape = tuple(split.shape[axis] for axis in INTO_BLOCKS)
    turned = Transpose("transpose", (split,), shape, INTO_BLOCKS, grid=x.grid)  # `dilated` looks for this
    return reshaped(turned, (-1, *shape[3:]))


def batch_to_space(x: Layer, down: int, across: int) -> Layer:
    """Undoes `space_to_batch`. Converters write a dilated convolution between the two, and it is made one again."""
    images, lines, columns, channels = x.shape
    require(images % (down * across) == 0, "its blocks do not fit its input")
    if whole := dilated(x, down, across):
        return whole
    woven = transposed(reshaped(x, (down, across, -1, lines, columns, channels)), np.argsort(INTO_BLOCKS))
    return reshaped(woven, (-1, lines * down, columns * across, channels))


def unreshaped(x: Layer) -> Layer:
    while x.kind == "reshape" and x.grid == x.inputs[0].grid:
        (x,) = x.inputs
    return x


def dilated(x: Layer, down: int, across: int) -> Layer | None:
    """If x is split images, or plain convolutions of them, returns the same for the whole images."""
    source = unreshaped(x)
    if splits_into_blocks(source):
        if source.shape[:2] == (down, across) and source.shape[3:] == x.shape[1:]:
            _, lines, columns, channels = x.shape
            return reshaped(unreshaped(source.inputs[0]), (-1, lines * down, columns * across, channels))
    elif isinstance(source, Conv) and source.shape == x.shape:
        is_plain = all(side.stride == 1 and side.padded == side.length for side in source.sides)
        if is_plain and (images := dilated(source.inputs[0], down, across)):
            sides = [
                side._replace(length=side.length * block, dilation=side.dilation * block)
                for side, block in zip(source.sides, (down, across), strict=True)
            ]
            whole = conv(images, sides, source.weights)
            return replace(whole, grid=source.grid, limits=source.limits, place=source.place)
    return None
