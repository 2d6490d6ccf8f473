"""A dense layer of one row of bytes uses the int8 layers' kernel, also where its sums do not become bytes."""

import numpy as np

from edge_ml.ir import INT32_MAX, Node
from edge_ml.ir.ops.layers import Dense
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import (
    MAX_DEPTH,
    MOST_OUTPUTS_AT_ONCE,
    RAISED,
    TILE,
    beneath_reshapes,
    fits_bytes,
    whole_tiles,
)
from firmware_export.codegen.loops import AddressOf, Expression, Number, call, cast, index
from firmware_export.codegen.ops.fixed_point import parameter
from firmware_export.codegen.ops.tiled_layer import start_of_even_sums, tiles_for_one_pixel
from firmware_export.codegen.stages import Element, Stage


def reads_row_of_bytes(stage: Stage, op: Dense, node: Node) -> bool:
    """Tells whether the kernel can take a layer, and whether the layer is large enough to gain by that."""
    x = beneath_reshapes(node.inputs[0])
    if node.shape[0] > 1 or not stage.is_stored(x) or stage.dtype_of(x) != "int8" or not fits_bytes(op.weights):
        return False
    has_room = x.size <= MAX_DEPTH and np.abs(op.bias).max() + 3 * RAISED**2 * x.size <= INT32_MAX
    return bool(has_room and min(op.weights.shape) >= TILE - 1)


def in_whole_tiles(stage: Stage, x: Node) -> AddressOf:
    """Returns where the bytes lie, with zeros after them to fill the last tile."""
    source = stage.parameter(x)
    if x.size % TILE == 0:
        return source.address()
    padded = stage.array("padded", "int8", whole_tiles(x.size))
    with stage.loop("k", x.size) as k:
        stage.store(padded, k, source[k])
    for at in range(x.size, padded.size):
        stage.store(padded, at, 0)
    return padded.address()


def dense_on_bytes(stage: Stage, op: Dense, at: Element) -> Expression:
    """Computes the sums ahead of the stage's loops. Of many sums, the stack holds just the group that is being read."""
    x = beneath_reshapes(at.node.inputs[0])
    outputs, depth = map(whole_tiles, op.weights.shape)
    weights = tiles_for_one_pixel(stage, op.weights)
    is_in_order = [(term.dtype, stride) for term, stride in at.column.terms] == [("int", 1)]
    at_once = min(outputs, MOST_OUTPUTS_AT_ONCE) if is_in_order else outputs
    with stage.hoisted(0):
        inputs = in_whole_tiles(stage, x)
        start = stage.once(x, lambda: start_of_even_sums(stage, inputs, depth))
        sums = stage.array("sums", "int32", at_once)
        if at_once == outputs:
            stage.do(kernels.ONE_PIXEL, weights.address(), inputs, sums.address(), start, depth, outputs)
        else:
            first = stage.variable("first", -1, "int")
    place: Expression = at.column
    if at_once < outputs:
        place = at.column & at_once - 1
        with stage.when((group := at.column & -at_once).differs_from(first)):
            stage.assign(first, group)
            count = cast(call(kernels.MIN, Number(outputs) - first, at_once), "int")
            group_weights = weights.address(index(first).times(depth))
            stage.do(kernels.ONE_PIXEL, group_weights, inputs, sums.address(), start, depth, count)
    bias = parameter(stage, "bias", op.bias, "The bias of each output.", at.column)
    return stage.let(stage.stem(at.node), sums[place] + bias)
