"""Chooses among a memory's slots, each of which holds the running mean of its windows (leader clustering).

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
"""This is greater than any distance."""
MOST_COUNTED = 2**12 - 1
"""Counts stop here, since a smaller weight would be lost in rounding. A running mean then becomes a moving one."""
ACCEPTS, FREE, REFUSES = range(3)
"""A window prefers a slot that accepts it, then a free one, and last one that refuses it."""
MOST_WEIGHT_BITS = MOST_COUNTED.bit_length()


class Slot(NamedTuple):
    number: Node
    marks: Node
    """This column is 1 in the slot's own row, and 0 in the others."""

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
    """Gives the shift that is nearest to 1 / (count + 1), the weight of the window that follows `count` others."""
    return build.shift(Log2()(build.add(counted(count), 1)), LOG_BITS).named("weight")


def among(distances: Node, eligible: Node) -> Node:
    return Max()(distances, build.mul(negated(eligible), NEVER))


def least(distances: Node, eligible: Node) -> Node:
    """Gives the least distance among the eligible slots, or `NEVER` if there is none."""
    return Least(0)(among(distances, eligible)).named("least_distance")


def nearest(distances: Node, eligible: Node) -> Node:
    return Argmax(0)(build.mul(among(distances, eligible), -1)).named("nearest_slot")


def ranks_of(counts: Node, accepts: Node) -> Node:
    """Ranks each slot as `ACCEPTS`, `FREE` or `REFUSES`. The flag `accepts` counts only for slots in use."""
    return choice(above(counts, 0), choice(accepts, ACCEPTS, build.constant(REFUSES)), build.constant(FREE))


def slot_for(distances: Node, ranks: Node) -> Slot:
    """Chooses the nearest of the slots that have the lowest rank. Distances must fit a 16-bit word."""
    keys = build.add(build.mul(ranks, WORD[1] + 1), distances)
    return Slot.numbered(Argmax(0)(build.mul(keys, -1)).named("slot"), distances.shape[0])
