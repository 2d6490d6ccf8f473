"""A detector learns normal: a centre and a spread for each feature in each operating state, and its threshold.

A window's score is the root mean square of its z-scores, in the state that is nearest. While it learns, it scores each
window before it takes it in (prequentially), and the threshold follows from the centre and the spread of those scores.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from edge_ml.ir import Graph, Ints, Node, build
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Abs, Max, Sqrt, Square
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Sum
from edge_ml.model.contract import Contract
from edge_ml.model.guard import beyond
from edge_ml.model.interface import Interface
from edge_ml.model.learning import slots
from edge_ml.model.learning.flags import above, choice, negated
from edge_ml.model.learning.graphs import Graphs
from edge_ml.model.learning.memory import WORD, Status, field
from edge_ml.model.learning.running import Z_ONE, Z_TABLE, Running, log_of, z_scores
from edge_ml.model.learning.seen import Seen
from edge_ml.model.tasks import Task

MOST_STATES = 8
SETTLED = 8
"""A state with fewer windows has no say in an answer."""
WINDOWS_NEEDED = 32
"""In one state. Each further state needs `SETTLED` more."""
NEW_STATE_FACTOR = 3
"""A window starts a state if it scores so many times the threshold in all others."""
YOUNG_REACH = 16
"""Or more than this in those of few windows, whose spreads and scores are still a guess."""
FEATURE_LIMIT = WORD[1]

SQUARES_BITS = 29
"""The root of a sum with so many bits fits a word."""

USUAL_SCORE_SPREAD = 0.25
LEAST_THRESHOLD = 1.0
"""Both are scores. A window that lies one spread out in every feature is never an anomaly."""
MARGIN_BITS = 4
MOST_MARGIN = 2**10


@dataclass(frozen=True, eq=False)
class Baseline:
    """What the host fixes for a detector."""

    task: ClassVar[Task] = Task.ANOMALY

    space: Node
    """The features, as a row of words."""
    slots: int
    """How many operating states it can tell apart."""
    spreads: Ints
    """Each feature's usual spread, with which a state starts, as `log_of` gives it."""
    allowances: Ints
    """The logarithm, as `Log2` gives it, of how much farther each feature strays later than while it is learned."""
    margin: int
    """The threshold lies so many spreads of the score above its centre. It has `MARGIN_BITS`."""

    def __post_init__(self) -> None:
        rows, width = self.space.shape
        require(rows == 1 and self.space.bounds.peak.max() <= FEATURE_LIMIT + 1, "its features do not fit words")
        require(self.spreads.shape == self.allowances.shape == (width,), "its spreads do not fit its features")
        require(type(self.slots) is int and 1 <= self.slots <= MOST_STATES, "it has too many slots, or none")
        require(type(self.margin) is int and 0 <= self.margin <= MOST_MARGIN, "its margin is out of range")

    @cached_property
    def counts(self) -> Node:
        return field("counts", self.slots, 1)

    @cached_property
    def features(self) -> Running:
        return Running("feature", self.space, self.slots, self.spreads)

    @cached_property
    def settled(self) -> Node:
        return above(self.counts, SETTLED - 1).named("settled")

    @cached_property
    def score(self) -> Node:
        """In the nearest state that has settled."""
        return build.minimum(slots.least(self.distances, self.settled), WORD[1]).named("score")

    @cached_property
    def scores(self) -> Running:
        return Running("score", self.score, 1, log_of([USUAL_SCORE_SPREAD / self.score_step]))

    @property
    def squares_shift(self) -> int:
        return max(0, (self.space.size * int(Z_TABLE[-1]) ** 2).bit_length() - SQUARES_BITS)

    @property
    def score_step(self) -> float:
        return math.sqrt(2**self.squares_shift / self.space.size) / Z_ONE

    @cached_property
    def z_scores(self) -> Node:
        """A row for each state."""
        return z_scores(self.features.logs, less=self.allowances)

    @cached_property
    def distances(self) -> Node:
        """The window's score in each state."""
        return Sqrt()(Sum(1)(build.shift(Square()(self.z_scores), self.squares_shift))).named("state_scores")

    def threshold(self) -> Node:
        """The greatest score that is normal."""
        usual_margin = self.margin / 2**MARGIN_BITS * USUAL_SCORE_SPREAD / self.score_step
        margin = build.shift(build.mul(z_scores(self.scores.log_widths), usual_margin), Z_ONE.bit_length() - 1)
        least = round(LEAST_THRESHOLD / self.score_step)
        return build.clamp(build.add(self.scores.centres, margin), least, WORD[1] - 1).named("threshold")

    def graphs(self, interface: Interface, trained: Graph) -> Graphs:
        counts, settled = slots.counted(self.counts), self.settled
        scored = Sum(0)(build.clamp(build.sub(counts, SETTLED), 0, WORD[1])).named("windows_scored")
        threshold = self.threshold()
        is_known = above(counts, 2 * SETTLED - 1)
        reach = choice(is_known, build.mul(threshold, NEW_STATE_FACTOR), build.constant(YOUNG_REACH / self.score_step))
        too_far = above(self.distances, reach)
        # With no slot free, a state that has not settled gives way before one that has: it may be a glitch's.
        ranks = build.add(slots.ranks_of(counts, negated(too_far)), build.mul(settled, too_far))
        slot = slots.slot_for(self.distances, ranks.named("ranks"))
        count = slot.row_of(counts)
        is_scored = slot.row_of(settled)

        seen = Seen(interface.contract, trained.input)
        updates = {self.counts: build.add(count, 1)}
        updates |= self.features.after(count, slot)
        updates |= self.scores.after(scored, slot, applies=is_scored)
        enough = above(build.add(scored, is_scored), WINDOWS_NEEDED - SETTLED - 1)
        clipped = reaches(self.space, FEATURE_LIMIT)
        if interface.contract.window > 1:  # a single row's features saturate where its counts do, or before
            clipped = Max()(clipped, saturates(interface.contract, trained.input))

        both = build.concat([self.score, build.add(threshold, 1)], axis=1).named("score_and_threshold")
        return Graphs(
            updates=updates | seen.updates,
            slot=slot.number,
            status=choice(clipped, Status.OUT_OF_REACH, enough).named("status"),
            ready=above(scored, WINDOWS_NEEDED - SETTLED - 1).named("ready"),
            outputs={"prediction": Argmax(1)(both).named("decision"), "scores": both},
            scale=((self.score_step, 0.0),) * 2,
            limits=seen.limits,
            outside=beyond(interface.contract, trained.input, seen.limits),
        )


def reaches(row: Node, limit: int) -> Node:
    return above(Greatest(1)(Abs()(row)), limit - 1)


def saturates(contract: Contract, window: Node) -> Node:
    """1 if a count is at its limit. A normal that is learned there would hide all that lies beyond."""
    extremes = build.concat([Least(0)(window), Greatest(0)(window)], axis=1)
    return reaches(extremes, contract.limits[1]).named("saturates")
