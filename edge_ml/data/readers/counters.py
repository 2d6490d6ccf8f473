"""Recognises columns whose numbers count rows or ticks, and measure nothing."""

import re

import numpy as np

from edge_ml.data.readers.columns import Column
from edge_ml.ir import Floats
from edge_ml.time.clocks import words

COUNTER = re.compile(
    r"#|id|index|idx|n|no|nr|num|number|row|line|record|entry|samples?|seq|sequence|frame|packet|cnt|count|\w*counter"
)
MOSTLY = 0.9
"""This share of a counter's steps must go one way. The others may be resets, overflows or new recordings."""
EVENLY = 0.8
MIN_EVEN_STEPS = 3
MIN_NAMELESS_STEPS = 8
MIN_UNEVEN_STEPS = 30
"""With fewer steps and no name to go by, a real channel may well rise in every row."""
JUDGED_ROWS = 10_000


def steps_of(column: Column) -> Floats:
    numbers = column.numbers[:JUDGED_ROWS]
    numbers = numbers[~np.isnan(numbers)]
    return numbers[1:] - numbers[:-1]


def rises(column: Column) -> bool:
    """Says whether the column rises in every row."""
    return bool((column.numbers[1:] > column.numbers[:-1]).all())


def share(mask: np.ndarray) -> float:
    return np.count_nonzero(mask) / max(1, len(mask))


def is_even(moves: Floats, tolerance: float) -> bool:
    if len(moves) < MIN_EVEN_STEPS:
        return False
    usual = np.median(moves)
    return share(np.abs(moves - usual) <= tolerance * abs(usual)) >= EVENLY


def runs_one_way(steps: Floats) -> bool:
    moves = steps[steps != 0]
    return max(share(moves > 0), share(moves < 0)) >= MOSTLY


def keeps_rising(column: Column) -> bool:
    """Says whether the column rises as a clock does: in most rows or, if it is coarse, by even ticks."""
    steps = steps_of(column)
    moves = steps[steps != 0]
    if len(moves) < 2 or share(moves > 0) < MOSTLY:
        return False
    return 2 * len(moves) > len(steps) or is_even(moves, 0.01)


def rises_steadily(column: Column) -> bool:
    """Says whether the column rises so steadily that it is a clock or a counter, even without a name."""
    steps = steps_of(column)
    ticks = np.flatnonzero(steps)
    if len(ticks) > MIN_NAMELESS_STEPS and 2 * len(ticks) <= len(steps):  # a coarse clock ticks every so many rows
        return share(steps[ticks] > 0) >= MOSTLY and is_even(steps[ticks], 0.01) and is_even(np.diff(ticks), 0.25)
    if len(steps) < MIN_NAMELESS_STEPS or share(steps > 0) < MOSTLY:
        return False
    whole_numbers = not (steps % 1).any()
    if len(steps) < MIN_UNEVEN_STEPS:
        return is_even(steps, 0.1)
    return is_even(steps, 0.25) or (whole_numbers and share(steps > 0) > 0.98)


def is_counter(column: Column) -> bool:
    """Says whether a column is named as a counter and counts, like `PacketCounter` but unlike `people_count`."""
    parts = words(column.name)
    if not any(map(COUNTER.fullmatch, parts)) or not column.holds_numbers:
        return False
    steps = steps_of(column)
    if len(parts) == 1 and rises(column):
        return True
    return not (steps % 1).any() and is_even(steps[steps != 0], 0)
