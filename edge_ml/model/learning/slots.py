"""A memory's slots, each of which holds the running mean of the windows that it took: leader clustering.

A column here has a row for each slot.
"""

from typing import NamedTuple

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.flags import above, choice, equal, negated
from edge_ml.ir.ops.elementwise import LOG_BITS, Log2, Max
from edge_ml.ir.ops.reductions import Argmax, Least, Sum
from edge_ml.model.learning.memory import WORD

NEVER = 2**30
"""Farther than any distance."""
MOST_COUNTED = 2**12 - 1
"""Beyond so many windows a running mean is a moving one, since a smaller weight would be lost in rounding."""
ACCEPTS, FREE, REFUSES = range(3)
"""The ranks of slots for a window."""
MOST_WEIGHT_BITS = MOST_COUNTED.bit_length()


class Slot(NamedTuple):
    number: Node
    marks: Node
    """A column that is 1 for this slot."""

    @staticmethod
    def numbered(number: Node, slots: int) -> "Slot":
        number = build.clamp(number, 0, slots - 1) if slots > 1 else build.constant(0)
        return Slot(number, equal(number, np.arange(slots)[:, None]).named("slot_marks"))

    def row_of(self, table: Node) -> Node:
        if table.shape[0] == 1:
            return table
        row = Sum(0)(build.mul(table, self.marks))
        return build.clamp(row, table.bounds.lo.min(), table.bounds.hi.max())


def counted(counts: Node) -> Node:
    return build.clamp(counts, 0, MOST_COUNTED)


def weight_bits(count: Node) -> Node:
    """After `count` windows the next has the weight 1 / (count + 1). A shift by the nearest power of two gives it."""
    return build.shift(Log2()(build.add(counted(count), 1)), LOG_BITS).named("weight")


def among(distances: Node, eligible: Node) -> Node:
    return Max()(distances, build.mul(negated(eligible), NEVER))


def least(distances: Node, eligible: Node) -> Node:
    """`NEVER` if no slot is eligible."""
    return Least(0)(among(distances, eligible)).named("least_distance")


def nearest(distances: Node, eligible: Node) -> Node:
    return Argmax(0)(build.mul(among(distances, eligible), -1)).named("nearest_slot")


def ranks_of(counts: Node, accepts: Node) -> Node:
    """The flag `accepts` counts only for slots that are in use."""
    return choice(above(counts, 0), choice(accepts, ACCEPTS, build.constant(REFUSES)), build.constant(FREE))


def slot_for(distances: Node, ranks: Node) -> Slot:
    """Of the slots of the lowest rank, the nearest. A distance fits a word."""
    keys = build.add(build.mul(ranks, WORD[1] + 1), distances)
    return Slot.numbered(Argmax(0)(build.mul(keys, -1)).named("slot"), distances.shape[0])
