"""Writes the fixed-point ops in int32 primitives. Their 64-bit products are made by long multiplication, in limbs."""

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.interchange.primitives import Tensor, constant
from edge_ml.ir import Node
from edge_ml.ir.ops import fixed_point
from edge_ml.ir.ops.fixed_point import FRACTION_BITS, SUM_INTEGER_BITS, Requantize, Softmax

LIMB_BITS = 14
"""Three products of such limbs and a carry fit 31 bits."""
LIMB = 1 << LIMB_BITS
PRODUCT_LIMBS = 5
HALF = 1 << (FRACTION_BITS - 1)


def limbs(x: Tensor) -> list[Tensor]:
    """Splits an int32 into three limbs, from the lowest up. The last has the sign."""
    if x.op == "constant":
        whole = np.asarray(x.values)[0]
        return [constant(part) for part in (whole % LIMB, whole // LIMB % LIMB, whole // LIMB**2)]
    upper = x // LIMB
    top = upper // LIMB
    return [x - upper * LIMB, upper - top * LIMB, top]


def rounded_product(x: Tensor, factor: Tensor, addend: ArrayLike, shifts: ArrayLike, half_up: bool) -> Tensor:
    """Returns (|x| × factor + addend) >> shifts, with the sign of x.

    The factor must not be negative, and the result must fit int32. With `half_up`, a negative x adds one less, so that
    its ties round towards zero.
    """
    sign = (x > -1) * 2 - 1
    magnitude = [limb * sign for limb in limbs(x)]
    factors = limbs(factor)
    carry = (x > -1) - 1 if half_up else x * 0
    digits = []
    for place in range(PRODUCT_LIMBS):
        column = carry + (np.asarray(addend) >> (LIMB_BITS * place)) % LIMB
        for at, limb in enumerate(magnitude):
            if 0 <= place - at < len(factors):
                column = column + limb * factors[place - at]
        carry = column // LIMB
        digits.append(column - carry * LIMB)
    result = x * 0
    for place in reversed(range(PRODUCT_LIMBS)):
        kept_bits = np.clip(LIMB_BITS * (place + 1) - np.asarray(shifts), 0, LIMB_BITS)
        if kept_bits.any():
            result = result * (1 << kept_bits) + digits[place] // (LIMB >> kept_bits) * sign
    return result


def high_product(x: Tensor, factor: Tensor) -> Tensor:
    return rounded_product(x, factor, HALF, FRACTION_BITS, half_up=True)


def requantize(n: Node, op: Requantize, x: Tensor) -> Tensor:
    addend = 1 << (op.shifts - 1)
    if op.roundings == 2:  # two shifts in a row are one, with both of their halves added first
        addend = addend + np.where(op.shifts > FRACTION_BITS, HALF, 0)
    scaled = rounded_product(x, constant(op.multipliers), addend, op.shifts, half_up=op.roundings == 2)
    return (scaled + op.zero).pair("max", op.lo).pair("min", op.hi)


def reciprocal(half: Tensor) -> Tensor:
    x = high_product(half * 0 + fixed_point.RECIPROCAL_SLOPE, half) + fixed_point.RECIPROCAL_START
    for _ in range(fixed_point.NEWTON_STEPS):
        x = x + high_product(high_product(half, x) * -1 + 2**29, x) * 4
    return x.pair("min", HALF - 1) * 2 + (x > HALF - 1)


def softmax(n: Node, op: Softmax, x: Tensor) -> Tensor:
    """Expands `Softmax`.

    Each rounding adds its 1 just before the last halving, as adding a half first could overflow.
    """
    terms = (x.reduce("greatest", 1) - x).pair("min", len(op.exps) - 1).into(op.exps)
    total = ((terms // 2 ** (SUM_INTEGER_BITS - 1) + 1) // 2).reduce("sum", 1)
    least_length = FRACTION_BITS - SUM_INTEGER_BITS + 1  # the greatest element's term alone gives that many bits
    doublings = np.arange(SUM_INTEGER_BITS)
    extra_bits = (total > 2 ** (least_length + doublings[:-1]) - 1).reduce("sum", 1)
    shares = high_product(terms, reciprocal(total * extra_bits.into(2 ** doublings[::-1])))
    halves: Tensor = shares // 2 ** (least_length + SUM_INTEGER_BITS - 10) // extra_bits.into(2**doublings)
    return ((halves + 1) // 2).pair("min", 255) - 128
