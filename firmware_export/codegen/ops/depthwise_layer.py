"""An int8 depthwise convolution is computed one channel at a time, so that its weights stay in registers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Node
from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import (
    MOST_UNROLLED_TAPS,
    RAISED,
    TILE,
    DepthwiseLayer,
    DepthwisePixel,
    beneath_reshapes,
)
from firmware_export.codegen.loops import (
    Cursor,
    Expression,
    Index,
    Operand,
    RomTable,
    Storage,
    Store,
    Variable,
    cast,
    flat,
)
from firmware_export.codegen.ops.elementwise import product as multiplied
from firmware_export.codegen.ops.fixed_point import Requantizer, parameter
from firmware_export.codegen.stages import Stage, writes_block


class Taps(NamedTuple):
    """Taps are the weights of one output channel, loaded and ready to slide over the plane."""

    add: Callable[[list[Variable], Cursor], None]
    """It adds to each sum the products of its window. The first window starts at the cursor."""
    at_once: int = 1
    """It sums the windows of this many neighbouring pixels at once."""


TapLoader = Callable[[Stage, Conv, RomTable, Index], Taps]
"""It loads the weights that start at that place in the table."""


def load_plane(stage: Stage, conv: Conv, source: Storage, channel: Index, raised: bool) -> None:
    """Copies one channel into the padding. Its bytes are signed, unless they are to be `raised`."""
    plane = stage.scratch["plane"]
    down, across = conv.down, conv.across
    with stage.hoisted(stage.depth(channel) if np.ptp(conv.fill) else 0), stage.loop("k", plane.size) as k:
        fill, holds = (conv.fill ^ -RAISED, ", plus 128") if raised else (conv.fill, "")
        stage.store(plane, k, parameter(stage, "fill", fill, f"Each channel's padding{holds}.", channel))
    at_once = max(count for count in range(1, 7) if across.length % count == 0)
    with stage.loop("line", down.length) as line, stage.loop("column", across.length, step=at_once) as column:
        start = flat(line + down.before, column + across.before, across.padded)
        first = flat(line, column, across.length)
        values = [source[flat(first + ahead, channel, len(conv.fill))] for ahead in range(at_once)]
        if raised:
            for ahead, value in enumerate(values):
                stage.store(plane, start + ahead, value ^ -RAISED)
        else:  # loads that follow each other overlap, and joining the stores would cost more than it saves
            for ahead, byte in enumerate([stage.let("byte", cast(value, "int8"), "int8") for value in values]):
                stage.add(Store(plane, start + ahead, byte, one_by_one=True))


def tap_place(conv: Conv, line: Operand, column: Operand) -> Index:
    return flat(flat(line, 0, conv.down.dilation), flat(column, 0, conv.across.dilation), conv.across.padded)


def raised_byte(window: Cursor, at: Index) -> Expression:
    return cast(cast(window[at], "uint8"), "int32")


def looped_taps(stage: Stage, conv: Conv, weights: RomTable, start: Index) -> Taps:
    def add(totals: list[Variable], window: Cursor) -> None:
        (total,) = totals
        with stage.loop("tap_line", conv.down.size) as line, stage.loop("tap", conv.across.size) as column:
            weight = weights[start + flat(line, column, conv.across.size)]
            stage.increase(total, multiplied(weight, raised_byte(window, tap_place(conv, line, column)), narrow=True))

    return Taps(add)


def unrolled_taps(stage: Stage, conv: Conv, weights: RomTable, start: Index) -> Taps:
    places = [tap_place(conv, *tap) for tap in product(range(conv.down.size), range(conv.across.size))]
    loaded = [stage.let("weight", weights[start + tap]) for tap in range(conv.taps)]

    def add(totals: list[Variable], window: Cursor) -> None:
        (total,) = totals
        for weight, place in zip(loaded, places, strict=True):
            stage.increase(total, multiplied(weight, raised_byte(window, place), narrow=True))
            stage.do(kernels.PIN, total)

    return Taps(add)


def plain_taps(stage: Stage, conv: Conv, weights: RomTable, start: Index) -> Taps:
    return (unrolled_taps if conv.taps <= MOST_UNROLLED_TAPS else looped_taps)(stage, conv, weights, start)


def slide(stage: Stage, op: DepthwiseLayer, output: Index, taps: Taps) -> None:
    """Writes one output channel."""
    down, across = op.conv.down, op.conv.across
    bias = parameter(stage, "bias", op.bias_for_raised_inputs, "The bias of each output.", output)
    requantized = Requantizer.loaded(stage, op.requantize, op.least_sum, op.greatest_sum, output)

    def write(line: Index, column: Index, count: int) -> None:
        start = flat(line.times(down.stride), column.times(across.stride), across.padded)
        window = stage.cursor("window_start", stage.scratch["plane"].address(start), moves=False)
        totals = [stage.variable("total", bias) for _ in range(count)]
        taps.add(totals, window)
        for ahead, total in enumerate(totals):
            stage.put(flat(line, column + ahead, across.outputs), output, requantized(total))

    left_over = across.outputs % taps.at_once
    with stage.loop("line", down.outputs) as line:
        if across.outputs > left_over:
            with stage.loop("column", across.outputs - left_over, step=taps.at_once) as column:
                write(line, column, taps.at_once)
        if left_over:
            write(line, Index(across.outputs - 1), left_over)


@contextmanager
def each_output(stage: Stage, op: DepthwiseLayer, node: Node, raised: bool) -> Iterator[tuple[Index, RomTable]]:
    """Opens a loop in which the plane holds an output's channel. Yields that output's number, and all the weights."""
    conv, channels = op.conv, len(op.conv.fill)
    source = stage.parameter(beneath_reshapes(node.inputs[0]))
    holds = f"The weights: {conv.taps} taps for each output, and spare ones, as they are read four at a time."
    weights = stage.table("taps", np.pad(conv.weights.ravel(), (0, TILE - 1)), holds, "int8")
    copies = node.shape[1] // channels
    with stage.loop("channel", channels) as channel:
        load_plane(stage, conv, source, channel, raised)
        with stage.loop("copy", copies) as copy:
            yield flat(channel, copy, copies), weights


@writes_block(DepthwiseLayer)
def depthwise_layer(stage: Stage, op: DepthwiseLayer, node: Node, load_taps: TapLoader = plain_taps) -> None:
    with each_output(stage, op, node, raised=True) as (output, weights):
        slide(stage, op, output, load_taps(stage, op.conv, weights, output.times(op.conv.taps)))


@writes_block(DepthwisePixel)
def depthwise_pixel(stage: Stage, op: DepthwisePixel, node: Node) -> None:
    conv, channels = op.conv, node.shape[1]
    source = stage.parameter(beneath_reshapes(node.inputs[0]))
    weights = stage.table("taps", conv.weights, f"The weights: {conv.taps} taps for each output.", "int8")
    pixels = np.add.outer(conv.down.places[0] * conv.across.length, conv.across.places[0]).ravel()
    with stage.loop("channel", channels) as channel:
        total = stage.variable("total", parameter(stage, "bias", conv.bias, "The bias of each output.", channel))
        for tap, pixel in enumerate(pixels.tolist()):
            weight, x = weights[flat(channel, tap, conv.taps)], source[flat(pixel, channel, channels)]
            stage.increase(total, multiplied(weight, x, narrow=True))
            stage.do(kernels.PIN, total)
        requantized = Requantizer.loaded(stage, op.requantize, op.least_sum, op.greatest_sum, channel)
        stage.put(0, channel, requantized(total))
