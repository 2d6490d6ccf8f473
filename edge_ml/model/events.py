"""The state machine that turns a stream of answers into events. NAME_event, in event.c.j2, is its twin in C."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.reductions import Greatest, Least
from edge_ml.model.contract import Contract
from edge_ml.model.guard.limits import WIDEST_SWING

NO_LABEL = -1
MOST_WINDOWS = 2**15 - 1
"""The counters are an `int` in C, which may have 16 bits."""
USUAL_CONFIDENCE = 50


class EventState(NamedTuple):
    """What the machine remembers from one window to the next. The defaults are the start of a stream."""

    candidate: int = NO_LABEL
    """The last window's label."""
    streak: int = 0
    """How many windows in a row have had it."""
    settled: int = NO_LABEL
    """The last label whose streak was long enough."""
    pause: int = 0
    """The windows that are left of the pause after an event."""


@dataclass(frozen=True)
class EventRule:
    """An event is a change of the settled label, to any but the background."""

    confidence: int
    """The percent that an answer must reach to count. The background needs none."""
    streak: int
    """A label settles when so many windows in a row have it."""
    pause: int = 0
    """For so many windows after an event, only the background counts."""
    background: int = NO_LABEL
    """The label that means that nothing is happening."""
    trigger: tuple[int, ...] = ()
    """For each channel, a peak-to-peak in counts. A window that exceeds none is background, with no classifier run."""

    @staticmethod
    def debouncing(contract: Contract) -> "EventRule":
        """For lasting states. The streak is one window more than a single bad sample can spoil."""
        return EventRule(USUAL_CONFIDENCE, min(math.ceil(contract.window / contract.hop) + 1, MOST_WINDOWS))

    def check(self, contract: Contract, labels: int) -> None:
        numbers = (self.confidence, self.streak, self.pause, self.background, *self.trigger)
        require(all(type(number) is int for number in numbers), "its event rule holds more than whole numbers")
        counts_fit = 1 <= self.streak <= MOST_WINDOWS and 0 <= self.pause <= MOST_WINDOWS
        in_range = counts_fit and 0 <= self.confidence <= 100 and NO_LABEL <= self.background < labels
        require(in_range, "its event rule is out of range")
        if self.trigger:
            fits = len(self.trigger) == len(contract.channels) and contract.window > 1 and contract.bits <= 16
            levels_fit = all(0 <= level <= WIDEST_SWING for level in self.trigger)
            require(fits and levels_fit and self.background != NO_LABEL, "its trigger is wrong")

    def triggered(self, counts: NDArray[Any]) -> NDArray[np.bool_]:
        """For examples × window × channels, which need the classifier."""
        if not self.trigger:
            return np.ones(len(counts), bool)
        swings = counts.max(axis=1).astype(np.int64) - counts.min(axis=1)
        return np.asarray((swings > self.trigger).any(axis=1))

    def trigger_node(self, window: Node) -> Node:
        """The same test as a part of a graph: 1 or 0."""
        swings = build.sub(Greatest(0)(window), Least(0)(window))
        return build.clamp(Greatest(1)(build.sub(swings, self.trigger)), 0, 1).named("trigger")

    def step(self, state: EventState, prediction: int, confidence: int, passed: int = 1) -> tuple[EventState, int]:
        """Takes the answer for the last of `passed` windows, which counts for them all.

        Returns the next state, and the label of a new event or NO_LABEL.
        """
        counts = prediction == self.background or (confidence >= self.confidence and state.pause < passed)
        label = prediction if counts else NO_LABEL
        streak = min(passed + (state.streak if label == state.candidate else 0), self.streak)
        pause = max(state.pause - passed, 0)
        if label in (NO_LABEL, state.settled) or streak < self.streak:
            return EventState(label, streak, state.settled, pause), NO_LABEL
        if label == self.background:
            return EventState(label, streak, label, pause), NO_LABEL
        return EventState(label, streak, label, self.pause), label
