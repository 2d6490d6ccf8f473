"""These writers sum dense layers and convolutions of 16 bits with a lane for each output."""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layers import Dense
from firmware_export.codegen import naming
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.loops import Buffer, Expression, Index, RomTable, Subroutine, call, flat, index
from firmware_export.codegen.ops.layers import dense
from firmware_export.codegen.ops.tiled_dense import Tiles, Tiling, row_in_memory
from firmware_export.codegen.stages import Element, Stage
from firmware_export.kernels.vector.layers import LEAST_BUSY_SUMS, filled_up
from firmware_export.kernels.vector.primitives import STORE_SUMS, SUMS, VECTOR, WIDE_DOT, VectorUnit

LEAST_OUTPUTS = 4
"""With fewer outputs, a compiler does better by a vector along the inputs."""
MOST_ON_STACK = 4096
"""A row's sums, and a convolution's window, wait on the stack."""


@dataclass(frozen=True, eq=False)
class VectorTiling(Tiling):
    """A tile holds whole vectors of outputs. A row's last group of inputs moves back to end with it."""

    unit: VectorUnit

    def packed(self, weights: Ints, bias: Ints) -> Tiles | None:
        (outputs, width), lanes, group = weights.shape, self.unit.lanes, self.unit.wide_dot.group
        is_narrow = narrowest(weights, among=("int16", "int32")) == "int16"
        if not (is_narrow and LEAST_OUTPUTS <= outputs <= MOST_ON_STACK and group <= width <= MOST_ON_STACK):
            return None
        vectors = max(count for count in range(1, LEAST_BUSY_SUMS + 1) if -(-outputs // lanes) % count == 0)
        rows = np.insert(filled_up(weights, 0, lanes), [width - width % group] * (-width % group), 0, axis=1)
        in_order = self.unit.wide_dot.in_order(rows, lanes, vectors)
        return Tiles(vectors * lanes, tuple(range(group)), "int16", in_order, filled_up(bias, 0, lanes))

    def whole_row(self, stage: Stage, node: Node, tiles: Tiles, width: int) -> Subroutine:
        name, group = naming.identifier(f"{node.name or stage.name}_layer"), len(tiles.order)
        holds = "The weights, in the order of their use."
        weights = stage.unit.table(name, RomTable("weights", tiles.dtype, tiles.weights, holds, aligned=True))
        bias = stage.unit.table(name, RomTable("bias", "int32", tiles.bias, "The bias of each output.", aligned=True))
        inputs, out = Buffer("inputs", "int16", width, writable=False), Buffer("out", "int32", tiles.bias.size)
        code, whole, starts = Builder(), width - width % group, range(0, tiles.rows, self.unit.lanes)
        with code.loop("first", out.size, step=tiles.rows) as first:
            sums = {start: code.variable("sums", call(SUMS, bias.address(first + start)), VECTOR) for start in starts}

            def add_group(k: Index, place: Index) -> None:
                for start, total in sums.items():
                    at = first.times(width + -width % group) + flat(k, start * group, tiles.rows)
                    code.assign(total, call(WIDE_DOT, total, inputs.address(place), weights.address(at)))

            with code.loop("k", whole, step=group) as k:
                add_group(k, k)
            if whole < width:
                add_group(index(whole), index(width - group))
            for start, total in sums.items():
                code.do(STORE_SUMS, out.address(first + start), total)
        title = f"A dense layer: {node.shape[1]} weighted sums of {width} inputs."
        return stage.subroutine(name, title, (inputs, out), code.body)

    def dense(self, stage: Stage, op: Dense, at: Element) -> Expression:
        """Leaves a row of bytes to the simplest loop, which a compiler vectorises."""
        return super().dense(stage, op, at) if row_in_memory(stage, at) else dense(stage, op, at)
