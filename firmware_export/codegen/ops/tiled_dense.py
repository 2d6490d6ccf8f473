"""For speed, a dense layer or a convolution of 16-bit inputs sums several outputs at once, from weights in tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Constant, Frames, Reshape
from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen import kernels, naming
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.byte_layers import beneath_reshapes, is_contiguous
from firmware_export.codegen.loops import AddressOf, Buffer, Cursor, Expression, RomTable, Subroutine, Variable
from firmware_export.codegen.ops.byte_dense import dense_on_bytes, reads_row_of_bytes
from firmware_export.codegen.ops.elementwise import fits_16_bits
from firmware_export.codegen.ops.layers import add_product, dense
from firmware_export.codegen.ops.sliding import conv, corner, gather
from firmware_export.codegen.stages import Element, Stage
from firmware_export.codegen.target import Writers

LOAD_COST = 0.6
"""Loading an input costs about this share of one multiply-add."""


class Tiles(NamedTuple):
    """A tile holds the weights of `rows` outputs for a few inputs, so that each input is loaded once for all of them.

    The tiles of those outputs follow each other. After them come the weights of the inputs left over, one by one.
    """

    rows: int
    order: tuple[int, ...]
    """Each row of a tile has the weights of its inputs in this order."""
    dtype: str
    weights: Ints
    bias: Ints


def add_one_by_one(code: Builder, tiles: Tiles, sums: list[Variable], x: Cursor, weight: Cursor) -> None:
    for k in range(len(tiles.order)):
        for row, total in enumerate(sums):
            place = len(tiles.order) * row + tiles.order.index(k)
            add_product(code, total, weight[place], x[k], tiles.dtype, narrow=True)
            code.do(kernels.PIN, total)


def row_in_memory(stage: Stage, at: Element) -> AddressOf | None:
    """Returns where the layer's row of inputs starts, or None unless it lies in memory as int16."""
    (x,) = at.node.inputs
    width = x.shape[1]
    if isinstance(x.op, Frames) and not stage.is_stored(x):
        width = x.op.stride * x.inputs[0].shape[1]
        x = x.inputs[0]
    while isinstance(x.op, Reshape) and not stage.is_stored(x):
        x = x.inputs[0]
    if not stage.is_stored(x) or stage.dtype_of(x) != "int16":
        return None
    return stage.parameter(x).address(at.row.times(width))


@dataclass(frozen=True, eq=False)
class Tiling:
    """A tiling says how a target packs such weights, and how it multiplies one tile."""

    add_tile: Callable[[Builder, Tiles, list[Variable], Cursor, Cursor], None]
    """It adds to each sum its products in the tile. It is given the place of the inputs, and then that of the tile."""
    row_choices: tuple[int, ...]
    """The registers can hold any of these numbers of sums. Of two that cost the same, the first is taken."""
    orders: dict[str, tuple[int, ...]]
    """For each type of weight, it gives the `order` of the tiles."""

    @property
    def writers(self) -> Writers:
        return {Dense: self.dense, Conv: self.conv}

    def packed(self, weights: Ints, bias: Ints) -> Tiles | None:
        """Returns None for weights of 32 bits, and for a layer that is too narrow to gain by tiles."""
        outputs, width = weights.shape
        dtype = narrowest(weights, among=("int8", "int16", "int32"))
        if not (order := self.orders.get(dtype)) or width < 2 * len(order):
            return None
        rows = min(self.row_choices, key=lambda rows: -(-outputs // rows) * (rows + LOAD_COST))
        whole = width - width % len(order)
        groups = np.pad(weights, ((0, -outputs % rows), (0, 0))).reshape(-1, rows, width)
        tiles = groups[:, :, :whole].reshape(len(groups), rows, -1, len(order))[..., order].transpose(0, 2, 1, 3)
        rest = groups[:, :, whole:].transpose(0, 2, 1)
        packed = np.hstack([tiles.reshape(len(groups), -1), rest.reshape(len(groups), -1)])
        return Tiles(rows, order, dtype, packed, np.pad(bias, (0, -outputs % rows)))

    def whole_row(self, stage: Stage, node: Node, tiles: Tiles, width: int) -> Subroutine:
        """Returns a subroutine from one row of inputs to all the layer's sums. Each stage that needs them calls it."""
        name, at_once = naming.identifier(f"{node.name or stage.name}_layer"), len(tiles.order)
        holds = f"The weights, in tiles of {tiles.rows} outputs by {at_once} inputs."
        weights = stage.unit.table(name, RomTable("tiles", tiles.dtype, tiles.weights, holds))
        bias = stage.unit.table(name, RomTable("bias", narrowest(tiles.bias), tiles.bias, "The bias of each output."))
        inputs, out = Buffer("inputs", "int16", width, writable=False), Buffer("out", "int32", tiles.bias.size)
        code, left_over = Builder(), width % at_once
        weight = code.cursor("weight", weights.address())
        with code.loop("output", out.size, step=tiles.rows) as output:
            x = code.cursor("x", inputs.address())
            sums = [code.variable(f"sum{row}", bias[output + row]) for row in range(tiles.rows)]
            with code.repeat(x.address().differs_from(inputs.address(width - left_over)), at_least_once=True):
                self.add_tile(code, tiles, sums, x, weight)
                code.advance(x, at_once)
                code.advance(weight, at_once * tiles.rows)
            if left_over:
                with code.repeat(x.address().differs_from(inputs.address(width))):
                    for row, total in enumerate(sums):
                        add_product(code, total, weight[row], x[0], tiles.dtype, narrow=True)
                    code.advance(x, 1)
                    code.advance(weight, tiles.rows)
            for row, total in enumerate(sums):
                code.store(out, output + row, total)
        title = f"A dense layer: {node.shape[1]} weighted sums of {width} inputs."
        return stage.subroutine(name, title, (inputs, out), code.body)

    def all_sums(self, stage: Stage, node: Node, tiles: Tiles, inputs: AddressOf, width: int) -> Buffer:
        sums = stage.array("sums", "int32", tiles.bias.size)
        stage.do(self.whole_row(stage, node, tiles, width), inputs, sums.address())
        return sums

    def dense(self, stage: Stage, op: Dense, at: Element) -> Expression:
        """Computes a whole row of sums ahead of the loop over its columns, where it can."""
        can_hoist = stage.depth(at.row) < stage.depth(at.column)
        if can_hoist and reads_row_of_bytes(stage, op, at.node):
            return dense_on_bytes(stage, op, at)
        if can_hoist and (tiles := self.packed(op.weights, op.bias)) and (start := row_in_memory(stage, at)):
            with stage.hoisted(stage.depth(at.row)):
                return self.all_sums(stage, at.node, tiles, start, op.weights.shape[1])[at.column]
        return dense(stage, op, at)

    def conv(self, stage: Stage, op: Conv, at: Element) -> Expression:
        """Computes all the sums of a pixel as a dense layer of its window, where it can."""
        x, width = beneath_reshapes(at.node.inputs[0]), op.weights[0].size
        can_hoist = op.groups == 1 and stage.depth(at.row) < stage.depth(at.column)
        is_narrow = fits_16_bits(x) and abs(op.fill).max() < 2**15 and not isinstance(x.op, Constant)
        if not (can_hoist and is_narrow and (tiles := self.packed(op.weights.reshape(-1, width), op.bias))):
            return conv(stage, op, at)
        with stage.hoisted(stage.depth(at.row)):
            source, first = stage.parameter(x), corner(stage, op, at.row)
            patch = source.address(first.start(op, len(op.fill)))
            if not is_contiguous(op) or source.dtype != "int16":
                patch = stage.array("patch", "int16", width).address()
                gather(stage, op, source, first, patch)
            return self.all_sums(stage, at.node, tiles, patch, width)[at.column]


PLAIN_TILING = Tiling(add_one_by_one, row_choices=(4, 5, 3, 2, 1), orders={"int8": (0, 2, 1, 3), "int16": (0, 1, 2, 3)})
"""Plain C is as fast in any order. In the order that SMLAD needs, one table serves both."""
