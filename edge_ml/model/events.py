"""Builds the decision that turns a stream of answers into events. Every back end runs this one function."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edge_ml.ir import Function, Node, Update, build
from edge_ml.ir.build import Operand
from edge_ml.ir.flags import above, equal, negated, select
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Max
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.ir.state import state
from edge_ml.model.contract import Contract
from edge_ml.model.guard.limits import WIDEST_SWING

NO_LABEL = -1
MOST_WINDOWS = 2**15 - 1
"""The counters are an `int` in C, which may have 16 bits."""
USUAL_CONFIDENCE = 50
CERTAIN = 255
"""A wake word's probability is a byte, in which this stands for 1."""
MOST_AVERAGED = 255


def argument(name: str, lo: int, hi: int) -> Node:
    """Returns an input of one number under that name, clamped to its range."""
    return build.clamp(Node(Input(1, 1, 32), name=name), lo, hi)


def exceeds(window: Node, levels: Operand) -> Node:
    """Returns the flag that some channel's peak-to-peak is above its level."""
    swings = build.sub(Greatest(0)(window), Least(0)(window))
    return above(Greatest(1)(build.sub(swings, levels)), 0).named("trigger")


def event_machine(
    labels: int, background: int, least_confidence: Operand | None, streak: Operand, pause: Operand
) -> Function:
    """Returns the function that takes one answer, and gives the label of a new event or `NO_LABEL`.

    The answer counts for the last `passed` windows, and may be `NO_LABEL`. Unless the window `triggered`, the
    background takes its place. Confidence, streak and pause may be further inputs, so that many rules can run at once.
    """
    bits = 16 if labels <= MOST_WINDOWS else 32
    candidate = state("candidate", (1, 1), NO_LABEL, labels - 1, NO_LABEL, bits)  # the last window's label
    in_a_row = state("streak", (1, 1), 0, MOST_WINDOWS, 0, bits)  # how many windows in a row have had it
    settled = state("settled", (1, 1), NO_LABEL, labels - 1, NO_LABEL, bits)  # the last label with a full streak
    to_wait = state("pause", (1, 1), 0, MOST_WINDOWS, 0, bits)  # the windows that are left of the pause

    passed = argument("passed", 1, MOST_WINDOWS)
    answer = select(argument("triggered", 0, 1), argument("prediction", NO_LABEL, labels - 1), background)
    is_background = equal(answer, background).named("is_background")
    counts = above(passed, to_wait)
    if least_confidence is not None:
        counts = build.mul(counts, above(build.add(argument("confidence", 0, 100), 1), least_confidence))
    label = select(Max()(counts, is_background), answer, NO_LABEL).named("label")

    length = build.minimum(build.add(build.mul(in_a_row, equal(label, candidate)), passed), streak)
    is_new = build.mul(above(label, NO_LABEL), negated(equal(label, settled)))
    settles = build.mul(is_new, equal(length, streak)).named("settles")
    fires = build.mul(settles, negated(is_background)).named("fires")
    updates = {
        candidate: Update(label),
        in_a_row: Update(length),
        settled: Update(select(settles, label, settled)),
        to_wait: Update(select(fires, pause, Max()(build.sub(to_wait, passed), build.constant(0)))),
    }
    event = select(fires, label, NO_LABEL).named("event")
    read = ordered([event, *(update.value for update in updates.values())])
    inputs = {node.name: node for node in read if type(node.op) is Input}
    return Function(inputs, {"event": event}, list(updates), updates)


def wrapped(x: Node, length: int) -> Node:
    """Gives x modulo the length, for an x under twice that."""
    return build.clamp(build.sub(x, build.mul(above(x, length - 1), length)), 0, length - 1)


def wake_word_machine(cutoff: int, averaged: int, pause: int) -> Function:
    """Returns ESPHome's rule for a wake word, as a function like that of `event_machine`.

    The word is label 1, and its score is a byte. It fires when the mean of the last `averaged` bytes is over `cutoff`.
    At the start and after a firing it is deaf, until `pause` bytes have been under the cutoff.
    """
    recent = state("recent", (1, averaged), 0, CERTAIN)
    oldest = state("oldest", (1, 1), 0, averaged - 1)  # where in that ring the next byte goes
    waited = state("waited", (1, 1), 0, pause)
    scores = Node(Input(1, 2, 32), name="scores")
    prediction, triggered = argument("prediction", NO_LABEL, 1), argument("triggered", 0, 1)
    passed = argument("passed", 1, MOST_WINDOWS)

    is_answered = build.mul(above(prediction, NO_LABEL), triggered)
    byte = build.mul(build.clamp(build.take(scores, [1], axis=1), 0, CERTAIN), is_answered).named("probability")
    ages = wrapped(build.sub(build.constant(averaged + np.arange(averaged)), oldest), averaged)
    last = select(above(passed, ages), byte, recent)
    fires = build.mul(above(Sum(1)(last), averaged * cutoff), equal(waited, pause)).named("fires")
    longer = build.minimum(build.add(waited, build.mul(negated(above(byte, cutoff - 1)), passed)), pause)
    updates = {held: Update(build.mul(value, negated(fires))) for held, value in ((recent, last), (waited, longer))}
    updates[oldest] = Update(wrapped(build.add(oldest, build.minimum(passed, averaged)), averaged))
    inputs = {"scores": scores} | {x.inputs[0].name: x.inputs[0] for x in (prediction, triggered, passed)}
    return Function(inputs, {"event": select(fires, 1, NO_LABEL).named("event")}, list(updates), updates)


@dataclass(frozen=True)
class EventRule:
    """Says when answers make an event, which is a change of the settled label to any but the background."""

    confidence: int
    """An answer counts only with at least this confidence, in percent. The background needs none."""
    streak: int
    """A label settles when this many windows in a row have it."""
    pause: int = 0
    """For this many windows after an event, only the background counts."""
    background: int = NO_LABEL
    """This label means that nothing is happening."""
    trigger: tuple[int, ...] = ()
    """Each channel has a peak-to-peak threshold, in counts. A window that exceeds none is background, unclassified."""
    cutoff: int | None = None
    """With this byte, the rule is `wake_word_machine`, which averages `streak` windows. `confidence` is its percent."""

    @staticmethod
    def of_wake_word(probability: float, averaged: int, pause: int) -> "EventRule":
        return EventRule(round(100 * probability), averaged, pause, background=0, cutoff=int(probability * CERTAIN))

    @staticmethod
    def debouncing(contract: Contract) -> "EventRule":
        """Returns the rule for lasting states, whose streak is one window more than a single bad sample can spoil.

        In a log of changes the briefest state lasts about a window, so there half of one is enough.
        """
        span = contract.window / 2 if contract.hold_seconds else contract.window
        return EventRule(USUAL_CONFIDENCE, min(math.ceil(span / contract.hop) + 1, MOST_WINDOWS))

    def with_threshold(self, confidence: int, streak: int) -> "EventRule":
        """Returns a stricter or a milder rule. Its streak and its pause add up as in this one, if they can."""
        if self.cutoff is not None:
            is_same = confidence == self.confidence
            return replace(self if is_same else self.of_wake_word(confidence / 100, streak, self.pause), streak=streak)
        pause = min(max(0, self.streak + self.pause - streak), MOST_WINDOWS)
        return replace(self, confidence=confidence, streak=streak, pause=pause)

    def check(self, contract: Contract, labels: int) -> None:
        numbers = (self.confidence, self.streak, self.pause, self.background, *self.trigger)
        require(all(type(number) is int for number in numbers), "its event rule holds more than whole numbers")
        counts_fit = 1 <= self.streak <= MOST_WINDOWS and 0 <= self.pause <= MOST_WINDOWS
        in_range = counts_fit and 0 <= self.confidence <= 100 and NO_LABEL <= self.background < labels
        require(in_range, "its event rule is out of range")
        if self.cutoff is not None:
            is_a_byte = type(self.cutoff) is int and 0 <= self.cutoff <= CERTAIN
            is_one_word = labels == 2 and self.background == 0 and self.streak <= MOST_AVERAGED
            require(is_a_byte and is_one_word, "its rule for a wake word is wrong")
        if self.trigger:
            fits = len(self.trigger) == len(contract.channels) and contract.window > 1 and contract.bits <= 16
            levels_fit = all(0 <= level <= WIDEST_SWING for level in self.trigger)
            require(fits and levels_fit and self.background != NO_LABEL, "its trigger is wrong")

    def trigger_node(self, window: Node) -> Node:
        """Returns the flag that a window needs the classifier."""
        return exceeds(window, self.trigger) if self.trigger else build.constant(1)

    def function(self, labels: int, has_confidence: bool) -> Function:
        if self.cutoff is not None:
            return wake_word_machine(self.cutoff, self.streak, self.pause)
        least_confidence = self.confidence if has_confidence else None
        return event_machine(labels, self.background, least_confidence, self.streak, self.pause)
