"""A dense layer multiplies two 16-bit inputs at once."""

from dataclasses import replace

from firmware_export.codegen.builder import Builder
from firmware_export.codegen.loops import Cursor, Variable, call
from firmware_export.codegen.ops.tiled_dense import PLAIN_TILING, Tiles
from firmware_export.kernels import dsp

DOT_KERNELS = {"int8": dsp.DOT_INT8, "int16": dsp.DOT_INT16}


def add_in_pairs(code: Builder, tiles: Tiles, sums: list[Variable], x: Cursor, weight: Cursor) -> None:
    first = code.let("first_two", call(dsp.PAIR, x.address()))
    second = code.let("second_two", call(dsp.PAIR, x.address(2)))
    for row, total in enumerate(sums):
        code.assign(total, call(DOT_KERNELS[tiles.dtype], total, weight.address(len(tiles.order) * row), first, second))


SMLAD_TILING = replace(PLAIN_TILING, add_tile=add_in_pairs, orders={"int8": (0, 2, 1, 3), "int16": (0, 1, 2, 3)})
"""SXTB16 widens the even bytes of a word together, and then the odd ones."""
