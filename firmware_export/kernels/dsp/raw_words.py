"""One kernel widens an int8 layer's windows, multiplies them by words of weights as they lie, and requantizes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.ops.fixed_point import FRACTION_BITS
from firmware_export.codegen import kernels
from firmware_export.codegen.byte_layers import RAISED, TILE, TiledLayer, beneath_reshapes, in_tiles, is_contiguous
from firmware_export.codegen.loops import Operand, call, cast, index
from firmware_export.codegen.ops.sliding import corner, gather, only_if
from firmware_export.codegen.stages import Stage, even_stride, writes_block
from firmware_export.kernels import dsp

SPARE_BITS = 7
"""The kernel has 256 times each sum, so the upper word of its product has this many bits after the point."""
MOST_SHIFT = 15
"""With a longer shift after the product, the zero point would not fit beside those bits."""


class Factors(NamedTuple):
    multipliers: Ints
    shifts: Ints
    """Each counts the bits that are dropped after the product's first rounding."""
    zeros: Ints


class RawWordLayer(TiledLayer, abstract=True):
    """This layer needs sums that are proved under 2^23. Its tiles overlap where a count is no multiple of theirs."""

    @cached_property
    def extreme_sums(self) -> Ints:
        """Returns a row of each output's least sum, and one of its greatest, for any bytes."""
        products = np.stack([-128 * self.rows, 127 * self.rows])
        return np.asarray(np.stack([products.min(axis=0), products.max(axis=0)]).sum(axis=2) + self.conv.bias)

    @cached_property
    def factors(self) -> Factors:
        """Returns each output's factor. One that is constant gets a multiplier of 0, so its sum may be anything."""
        op = self.requantize
        ((least, greatest),) = op.run(self.extreme_sums[None])
        varies = least < greatest
        shifts = np.where(varies, op.shifts[0] - FRACTION_BITS, 1)
        return Factors(op.multipliers[0] * varies, shifts, np.where(varies, op.zero, least))

    @property
    def is_rectified(self) -> bool:
        """Tells whether all negative sums give the least byte, so that it does not matter how they are rounded."""
        return self.requantize.zero <= self.requantize.lo

    @property
    def serves(self) -> bool:
        op = self.requantize
        has_tiles = self.conv.groups == 1 and self.conv.pixels > 1 and min(self.rows.shape) >= TILE
        fills_bytes = (op.lo, op.hi) == (-128, 127) and op.lo <= op.zero <= op.hi
        if not (has_tiles and fills_bytes and self.fits_raised and (op.roundings == 2 or self.is_rectified)):
            return False
        multipliers, shifts, _ = self.factors
        largest = np.abs(self.extreme_sums[:, multipliers > 0]).max(initial=0)
        return bool(shifts.min() >= 1 and shifts.max() <= MOST_SHIFT and largest < 2**23)

    @property
    def step(self) -> int:
        """Returns the bytes from each window's start to the next's, or 0 if they are not all the same."""
        down, across = self.conv.down, self.conv.across
        starts = np.add.outer(down.places[:, 0] * across.length, across.places[:, 0])
        return even_stride(starts.ravel()) * len(self.conv.fill)

    @property
    def reads_in_place(self) -> bool:
        return is_contiguous(self.conv) and self.step > 0


def in_words(values: Ints) -> Ints:
    """Returns bytes four at a time, the first as the lowest."""
    return values.astype(np.uint8).view("<i4").astype(np.int64)


def packed(op: RawWordLayer) -> Ints:
    """Returns the tiles, from the last outputs to the first.

    The first word of inputs is read where the window starts, and the others up to its end. Inputs that two words hold
    have weights only in the second.
    """
    rows, shifts = op.rows, op.factors.shifts + SPARE_BITS
    repeated = op.depth - rows.shape[1]
    rows = np.insert(rows, [TILE - repeated] * repeated, 0, axis=1)
    rounding = ((2 * op.factors.zeros + 1) << (shifts - 1)) + ((op.requantize.roundings - 1) << (SPARE_BITS - 1))
    factors = np.column_stack([op.factors.multipliers, rounding])
    biases, parts = op.bias_for_raised_inputs, []
    for first in np.arange(len(rows) - TILE, -TILE, -TILE).clip(0):
        own = slice(first, first + TILE)
        even, odd = biases[own].reshape(2, 2).T
        weights = in_tiles(rows[own])
        weights[::2] += RAISED
        starts, place = np.column_stack([even + 256 * odd, even]).ravel(), 2 * first + (not op.is_rectified)
        parts += [starts, in_words(weights), np.array([place]), in_words(shifts[own]), factors[own].ravel()]
    return np.concatenate(parts).astype(np.int32).astype(np.int64)


@writes_block(RawWordLayer)
def raw_word_layer(stage: Stage, op: RawWordLayer, node: Node) -> None:
    conv, source = op.conv, stage.parameter(beneath_reshapes(node.inputs[0]))
    (outputs, depth), column = op.rows.shape, stage.scratch["widened"].address()
    holds = (
        f"For each {TILE} outputs: where their sums start; their weights, an even output's plus {RAISED}; twice the "
        "first one's number, plus 1 without a ReLU; a byte for each shift; and each multiplier with its rounding."
    )
    tiles = stage.table("words", packed(op), holds, "int32", for_kernel=True).address()
    if op.reads_in_place:
        out = stage.out.address()
        stage.do(dsp.RAW_WORDS, tiles, source.address(), out, column, depth, outputs, op.step, conv.pixels)
        return
    patches = stage.scratch["patches"]
    with stage.loop("pixel", conv.pixels, step=2) as first:
        count: Operand = 2
        if conv.pixels % 2:
            count = stage.let("count", cast(call(kernels.MIN, first.times(-1) + conv.pixels, 2), "int"), "int")
        with stage.loop("turn", 2) as turn, only_if(stage, turn < count if conv.pixels % 2 else None):
            pixel = index(stage.let("gathered", first + turn, "int"))
            gather(stage, conv, source, corner(stage, conv, pixel), patches.address(turn.times(op.depth)))
        out = stage.out.address(first.times(outputs))
        stage.do(dsp.RAW_WORDS, tiles, patches.address(), out, column, depth, outputs, op.depth, count)
