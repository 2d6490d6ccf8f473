"""Keeps a running centre and spread (the mean absolute deviation) for each of some values, in fixed point.

A spread is kept as its logarithm, so a z-score needs no division. It grows or shrinks until the mean z-score is 1.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.ir import Ints, Node, build
from edge_ml.ir.flags import above
from edge_ml.ir.ops.elementwise import LOG_BITS, LOG_ONE, Abs, Log2, Max
from edge_ml.model.learning.memory import WORD, field
from edge_ml.model.learning.slots import MOST_WEIGHT_BITS, Slot, weight_bits

FRACTION_BITS = 11
"""A centre keeps this many fraction bits in a second word, or it would stop moving after a few dozen windows."""
ONE = 2**FRACTION_BITS
WIDTH_BITS = 3
"""A width (a spread's logarithm) has this many more bits than `Log2` gives, so that it too keeps moving."""
WIDTH_ONE = LOG_ONE * 2**WIDTH_BITS
NARROWEST = -3 * WIDTH_ONE
"""A spread never falls below an eighth of the usual one, as a value that stood still in learning may yet move."""
GLITCH_OCTAVES = 3
"""An error counts as at most 2^3 spreads, as in Huber's method, so one absurd reading does not blind a detector."""
LEAST_WIDTH_WEIGHT_BITS = 2
"""No window has more than a quarter's weight in a width, which would otherwise overshoot."""

Z_ONE = 64
Z_STEP_BITS = 4
Z_LOGS = np.arange(-4 * LOG_ONE, 6 * LOG_ONE + 1, 2**Z_STEP_BITS)
Z_TABLE = np.append(0, Z_ONE * 2 ** (Z_LOGS[1:] / LOG_ONE))
"""A z-score counts as 0 below 1/16, and saturates at 64."""


def z_scores(logs: Node, less: Ints | int = 0) -> Node:
    """Looks up z-scores from their logarithms, as `Log2` gives them, after taking off `less`."""
    index = build.shift(build.sub(logs, less + Z_LOGS[0]), Z_STEP_BITS)
    return build.lookup(Z_TABLE, build.clamp(index, 0, len(Z_TABLE) - 1)).named("z_score")


def log_of(spreads: ArrayLike) -> Ints:
    """Converts spreads in the values' own units to the logarithms that `Running` takes."""
    return build.ints(LOG_ONE * np.log2(np.multiply(spreads, ONE)))


class Running:
    """Tracks the centre and spread of each value in the row `x`. Fields and results have a row for each slot."""

    def __init__(self, name: str, x: Node, slots: int, usual_spreads: Ints) -> None:
        self.x = x
        self.usual_spreads = usual_spreads
        self.centres = field(f"{name}_centres", slots, x.size)
        self.fractions = field(f"{name}_fractions", slots, x.size)
        self.widths = field(f"{name}_widths", slots, x.size)
        """Holds the logarithm of each spread over the usual one, so an empty memory starts with the usual spread."""

    @cached_property
    def log_widths(self) -> Node:
        return build.shift(self.widths, WIDTH_BITS)

    @cached_property
    def errors(self) -> Node:
        return build.sub(build.mul(build.sub(self.x, self.centres), ONE), self.fractions).named("error")

    @cached_property
    def logs(self) -> Node:
        """Gives the logarithm of each z-score, which is the error over its spread."""
        log_errors = Log2()(build.add(Abs()(self.errors), 1))
        return build.sub(build.sub(log_errors, self.log_widths), self.usual_spreads).named("log_z_score")

    def after(self, count: Node, slot: Slot, applies: Node) -> dict[Node, Node]:
        """Returns each field's next row once x is learned after `count` others.

        If `applies` is 0, nothing is learned.
        """
        error, logs = slot.row_of(self.errors), slot.row_of(self.logs)
        follows = above(count, 1)  # the first is often a sensor's start-up, so the second sets the centre anew
        bits = weight_bits(build.sub(count, 1))

        too_far = build.clamp(build.shift(build.sub(logs, GLITCH_OCTAVES * LOG_ONE), LOG_BITS), 0, MOST_WEIGHT_BITS)
        move = build.mul(build.shift(error, build.add(bits, build.mul(too_far, follows))), applies)
        beyond_x = build.sub(move, error).named("next_centre")
        whole = build.shift(beyond_x, FRACTION_BITS)

        # A spread times 1 + weight × (z - 1) has a logarithm that is greater by about weight × (z - 1) / ln 2.
        surprise = build.sub(z_scores(build.minimum(logs, GLITCH_OCTAVES * LOG_ONE)), Z_ONE)
        gain = build.mul(applies, WIDTH_ONE / math.log(2) / Z_ONE)
        growth = build.shift(build.mul(surprise, gain), Max()(bits, build.constant(LEAST_WIDTH_WEIGHT_BITS)))
        width = build.mul(build.add(slot.row_of(self.widths), growth), follows)
        return {
            self.centres: build.clamp(build.add(self.x, whole), *WORD),
            self.fractions: build.clamp(build.sub(beyond_x, build.mul(whole, ONE)), *WORD),
            self.widths: build.clamp(width, NARROWEST, WORD[1]),
        }
