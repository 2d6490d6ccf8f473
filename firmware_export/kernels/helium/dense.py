"""A dense layer or a convolution whose sums do not become bytes takes 8 halfwords, or 16 bytes, at once."""

from dataclasses import dataclass

from edge_ml.ir import Ints, Node
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layers import Dense
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.kernels import Kernel
from firmware_export.codegen.loops import AddressOf, Buffer, Expression
from firmware_export.codegen.ops.byte_dense import reads_row_of_bytes
from firmware_export.codegen.ops.tiled_dense import Tiles, Tiling
from firmware_export.codegen.stages import Element, Stage
from firmware_export.kernels import helium
from firmware_export.kernels.dsp.dense import SMLAD_TILING
from firmware_export.kernels.helium.rows import BYTES, blocks_table
from firmware_export.kernels.helium.scaling import WORDS

HALVES = tuple(range(8))
"""This is the order of the inputs in a vector of halfwords."""
KERNELS = {"int8": helium.HALVES_BY_BYTES, "int16": helium.HALVES_BY_HALVES}
LEAST_WEIGHTS = 256
"""A smaller layer keeps the table that all targets share, since it has little to gain."""
MOST_SUMS = 512
"""The stack holds all the sums of a layer of bytes, so one with more is left to the scalar kernel."""


def row_sums(stage: Stage, kernel: Kernel, tiles: Tiles, inputs: AddressOf) -> Buffer:
    outputs, width = tiles.weights.shape
    blocks = blocks_table(stage, tiles.weights, tiles.bias, len(tiles.order), tiles.dtype)
    sums = stage.array("sums", "int32", outputs + -outputs % WORDS)
    stage.do(kernel, blocks.address(), inputs, sums.address(), width, outputs)
    return sums


@dataclass(frozen=True, eq=False)
class LaneTiling(Tiling):
    def packed(self, weights: Ints, bias: Ints) -> Tiles | None:
        dtype = narrowest(weights, among=("int8", "int16", "int32"))
        if dtype in KERNELS and weights.size >= LEAST_WEIGHTS and weights.shape[1] >= len(HALVES):
            return Tiles(WORDS, HALVES, dtype, weights, bias)
        return super().packed(weights, bias)

    def all_sums(self, stage: Stage, node: Node, tiles: Tiles, inputs: AddressOf, width: int) -> Buffer:
        if tiles.order == HALVES:
            return row_sums(stage, KERNELS[tiles.dtype], tiles, inputs)
        return super().all_sums(stage, node, tiles, inputs, width)

    def dense(self, stage: Stage, op: Dense, at: Element) -> Expression:
        gains = op.weights.size >= LEAST_WEIGHTS and len(op.bias) <= MOST_SUMS
        if not (gains and stage.depth(at.row) < stage.depth(at.column) and reads_row_of_bytes(stage, op, at.node)):
            return super().dense(stage, op, at)
        inputs = stage.parameter(beneath_reshapes(at.node.inputs[0])).address()
        tiles = Tiles(WORDS, tuple(range(BYTES)), "int8", op.weights, op.bias)
        with stage.hoisted(0):
            return row_sums(stage, helium.ONE_ROW, tiles, inputs)[at.column]


LANE_TILING = LaneTiling(**vars(SMLAD_TILING))
