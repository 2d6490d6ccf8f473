"""Helium requantizes four sums at once."""

from typing import NamedTuple

import numpy as np

from edge_ml.ir import INT32_MAX, INT32_MIN, Ints
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, Requantize
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.loops import Cursor, Expression, call
from firmware_export.kernels import helium

WORDS = 4
"""A vector holds this many words."""
GREATEST_ZERO = 2**14
"""The zero point is added in 16 bits, to a value that may be saturated there."""


class Factors(NamedTuple):
    """These vectors hold the multipliers and the shifts of four outputs."""

    multiplier: Expression
    shift: Expression


def scales_in_lanes(op: Requantize, least: int) -> bool:
    """Tells whether the kernels can requantize values from `least` up. Each factor must be under a half."""
    is_small = op.shifts.min() > FRACTION_BITS and op.multipliers.max() <= INT32_MAX
    return bool(is_small and least > INT32_MIN and abs(op.zero) <= GREATEST_ZERO)


def padded(values: Ints, *multiples: int) -> Ints:
    """Returns the values with zeros at the end of each axis, up to that multiple."""
    return np.pad(values, [(0, -length % each) for length, each in zip(values.shape, multiples, strict=True)])


def in_words(rows: Ints, dtype: str = "int8") -> Ints:
    """Returns each row as the words in which its narrow numbers lie. In the C, that is a third less text."""
    return np.ascontiguousarray(rows, np.dtype(dtype).newbyteorder("<")).view("<i4").astype(np.int64)


def factor_rows(op: Requantize, outputs: int) -> list[Ints]:
    """Returns each output's multiplier and each one's shift, as the kernels take them."""
    return [np.broadcast_to(each, (1, outputs))[0] for each in (op.multipliers, FRACTION_BITS - op.shifts)]


def only_factors(code: Builder, op: Requantize) -> Factors:
    """Returns the factors of an op that has the same one for all outputs."""
    multiplier, shift = (call(helium.SPREAD, row.item()) for row in factor_rows(op, 1))
    return Factors(code.let("multiplier", multiplier, helium.LANES), code.let("shift", shift, helium.LANES))


def next_factors(code: Builder, table: Cursor) -> Factors:
    multiplier = code.let("multiplier", next_words(table), helium.LANES)
    return Factors(multiplier, code.let("shift", next_words(table), helium.LANES))


def next_words(cursor: Cursor) -> Expression:
    return call(helium.NEXT_WORDS, cursor.address())


def scaled(op: Requantize, least: int, x: Expression, factors: Factors) -> Expression:
    """Returns x times the factors, without the zero point. Below that, a ReLU hides how a tie is rounded."""
    if op.roundings == 1:
        return call(helium.SCALE_ONCE, x, *factors)
    return call(helium.SCALE_TIES_UP if least >= 0 or op.lo >= op.zero else helium.SCALE_TWICE, x, *factors)


def as_bytes(op: Requantize, *vectors: Expression) -> Expression:
    """Finishes four scaled outputs, or the even and the odd ones of eight."""
    saturated = call(helium.FOUR_TO_BYTES if len(vectors) == 1 else helium.EIGHT_TO_BYTES, *vectors, op.zero)
    if op.lo <= -128 and op.hi >= 127:
        return saturated
    return call(helium.CLAMP_BYTES, saturated, max(op.lo, -128), min(op.hi, 127))
