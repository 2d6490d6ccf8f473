"""This module places buffers in an arena.

Two share a place if they live at different times, or if a stage works in place.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Ints


class Overlap(NamedTuple):
    """An overlap says how a stage's output may lie over an input that no later stage reads.

    The output starts at least `lead` elements lower or, if there is a `period`, any whole number of periods away.
    """

    lead: int = 0
    period: int = 0

    def allows(self, below: Ints) -> NDArray[np.bool_]:
        """Tells, for each distance by which the output might start below the input, whether that is allowed."""
        return np.asarray(below % self.period == 0 if self.period else below >= self.lead)


@dataclass(frozen=True)
class Lifetime:
    """A lifetime holds a buffer's size, the stage that fills it, and the last stage that reads it."""

    size: int
    first: int
    last: int


Overlaps = Mapping[tuple[Hashable, Hashable], Overlap]
"""It holds the overlap that is allowed for each pair of an output and an input."""


def placed_in_order(
    order: Sequence[Hashable], lives: Mapping[Hashable, Lifetime], overlaps: Overlaps, alignment: int
) -> dict[Hashable, int]:
    """Gives each buffer in turn the place that grows the arena least, at either end."""
    offsets: dict[Hashable, int] = {}
    bottom = top = 0
    for key in order:
        life = lives[key]
        inside = np.arange(bottom, top + alignment, alignment)
        places = np.concatenate([inside, np.arange(bottom - alignment, bottom - life.size - alignment, -alignment)])
        free = np.ones(len(places), bool)
        for other, offset in offsets.items():
            if lives[other].last < life.first or life.last < lives[other].first:
                continue
            fits = (places + life.size <= offset) | (offset + lives[other].size <= places)
            if (key, other) in overlaps:
                fits |= overlaps[key, other].allows(offset - places)
            if (other, key) in overlaps:
                fits |= overlaps[other, key].allows(places - offset)
            free &= fits
        places = places[free]
        spans = np.maximum(top, places + life.size) - np.minimum(bottom, places)
        offsets[key] = int(places[spans.argmin()])
        bottom = min(bottom, offsets[key])
        top = max(top, offsets[key] + life.size)
    return {key: offset - bottom for key, offset in offsets.items()}


def arena_size(offsets: Mapping[Hashable, int], lives: Mapping[Hashable, Lifetime]) -> int:
    return max(offset + lives[key].size for key, offset in offsets.items())


def placed(lives: Mapping[Hashable, Lifetime], overlaps: Overlaps, alignment: int) -> dict[Hashable, int]:
    """Returns the offsets that give the smallest arena, of a few orders of placing.

    The orders are by time, by size, and outward from the largest buffer, each forward and backward.
    """
    orders = []
    for by_time in (list(lives), list(lives)[::-1]):
        by_size = sorted(by_time, key=lambda key: -lives[key].size)
        from_peak = {key: abs(lives[key].first - lives[by_size[0]].first) for key in lives}
        orders += [by_time, by_size, sorted(by_size, key=from_peak.__getitem__)]
    tried = [placed_in_order(order, lives, overlaps, alignment) for order in orders]
    return min(tried, key=lambda offsets: arena_size(offsets, lives))
