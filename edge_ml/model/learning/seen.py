"""Tracks the ranges of the windows that a memory has learned, and derives the range guard's limits from them."""

from functools import cached_property, partial, reduce

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.ops.elementwise import Max, Min
from edge_ml.model.contract import Contract
from edge_ml.model.guard.fitting import LEVEL_FACTOR, SWING_FACTOR
from edge_ml.model.guard.limits import WIDEST_SWING, LimitNodes, sums_and_swings
from edge_ml.model.learning.memory import WORD, field

UNIT_BITS = 14
"""A sum or a swing is shifted down to this many bits, plus its sign."""
NOTHING = 2**UNIT_BITS
"""This offset is added to each stored extreme, so that the zeros of an empty memory lie below all of them."""
FARTHEST_ZERO = 2**20


class Extremes:
    """Tracks the least and the greatest value of one measure of each channel, in units of 2^bits."""

    def __init__(self, name: str, measure: Node) -> None:
        self.bits = max(0, int(measure.bounds.peak.max() - 1).bit_length() - UNIT_BITS)
        lows, highs = (field(f"{end}_{name}", *measure.shape) for end in ("least", "greatest"))
        self.low = build.sub(build.constant(NOTHING - 1), lows)
        self.high = build.sub(highs, NOTHING - 1)
        """`low` and `high` lie one unit outside what was seen, to allow for the rounding."""
        units = partial(build.shift, measure, self.bits)  # made anew for each use, so that the C stores none
        self.updates = {
            lows: build.clamp(Max()(lows, build.sub(build.constant(NOTHING), units())), *WORD),
            highs: build.clamp(Max()(highs, build.add(units(), NOTHING)), *WORD),
        }

    def whole(self, units: Node) -> Node:
        return build.mul(build.clamp(units, -NOTHING, NOTHING), 2**self.bits)


class Seen:
    """Tracks the extremes of each channel's sum over a window and, if a window has several samples, of its swing."""

    def __init__(self, contract: Contract, window: Node) -> None:
        self.contract = contract
        sums, swings = sums_and_swings(contract, window)
        self.sums = Extremes("sums", sums)
        self.swings = Extremes("swings", swings) if swings else None
        self.updates = self.sums.updates | (self.swings.updates if self.swings else {})

    @cached_property
    def limits(self) -> LimitNodes:
        """Gives the guard's limits, with the margins of `fit_guard`, which stop one count short of saturation."""
        contract = self.contract
        sums = self.sums
        swings = self.swings
        units_in_a_count = contract.window / 2**sums.bits
        offsets = np.clip(contract.offsets / contract.steps * units_in_a_count, -FARTHEST_ZERO, FARTHEST_ZERO)
        from_zero = Max()(build.add(sums.high, offsets), build.sub(build.constant(-offsets), sums.low))
        margins = [build.sub(sums.high, sums.low), build.mul(from_zero, LEVEL_FACTOR - 1)]
        least_swings, greatest_swings = (build.constant([end] * len(offsets)) for end in (0, WIDEST_SWING))
        if swings:
            margins.append(swings.high)
            least_swings = build.shift(swings.whole(swings.low), SWING_FACTOR.bit_length() - 1)
            greatest_swings = swings.whole(build.mul(swings.high, SWING_FACTOR))
        margin = reduce(Max(), margins).named("margin")
        bottom, top = contract.limits
        least = Max()(sums.whole(build.sub(sums.low, margin)), build.constant((bottom + 1) * contract.window))
        greatest = build.minimum(sums.whole(build.add(sums.high, margin)), (top - 1) * contract.window)
        lowest, highest = bottom * contract.window, top * contract.window
        least_sums = build.clamp(Min()(least, sums.whole(sums.low)), lowest, highest - 1)
        greatest_sums = build.clamp(Max()(greatest, sums.whole(sums.high)), lowest + 1, highest)
        return least_sums, greatest_sums, least_swings, greatest_swings
