"""A detector learns normal: a centre and a spread for each feature in each operating state, and its threshold.

A window's score is the root mean square of its z-scores, in the state that is nearest. While it learns, it scores each
window before it takes it in (prequentially), and the threshold follows from the centre and the spread of those scores.
"""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from edge_ml.ir import Graph, Ints, Node, build
from edge_ml.ir.flags import above, choice, equal, negated
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import Abs, Max, Sqrt, Square
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Sum
from edge_ml.model.alarm import DEVIATIONS, columns
from edge_ml.model.contract import Contract
from edge_ml.model.guard.limits import OUT_OF_RANGE, beyond
from edge_ml.model.interface import Interface
from edge_ml.model.learning import slots
from edge_ml.model.learning.functions import Nodes
from edge_ml.model.learning.memory import WORD, Status, field
from edge_ml.model.learning.running import WIDTH_ONE, Z_ONE, Z_TABLE, Running, log_of, z_scores
from edge_ml.model.learning.seen import Seen
from edge_ml.model.learning.slots import Slot
from edge_ml.model.learning.watch import Watch
from edge_ml.model.tasks import Task

MOST_STATES = 8
SETTLED = 16
"""An operating state affects answers only once it has learned this many windows."""
WINDOWS_NEEDED = 32
"""Learning normal takes this many windows in one operating state, and `SETTLED` more for each further state."""
NEW_STATE_FACTOR = 1.5
"""A window does not belong to a state in which its score is over this many times the threshold."""
YOUNG_REACHES = (16, 16, 16, 16, 6)
"""Until the threshold is known, a window belongs to a state up to this score, looked up by the state's count.

The limits are wide because a new state's spreads start as a guess.
"""
SCORES_TO_KNOW = 8
YOUNG_WEIGHT = 4
"""A state's windows before it settles weigh as this many, the latest most, as a sensor may still be warming up."""
SET_ASIDE, SET_ASIDE_SHARE_BITS = 24, 3
"""`SET_ASIDE` windows, and one more for every 2^3 learned, may be set aside as a start-up or a disturbance."""
FEATURE_LIMIT = WORD[1]

SQUARES_BITS = 29
"""A sum of squares is kept within this many bits, so that its root fits a 16-bit word."""

USUAL_SCORE_SPREAD = 0.25
LEAST_THRESHOLD = 1.0
"""`USUAL_SCORE_SPREAD` and this are scores. A window one spread out in every feature is never an anomaly."""
MARGIN_BITS = 4
MOST_MARGIN = 2**10
POOR_SHARE, POOR_SPREAD = 0.25, 3
"""A lesson is poor if, in some state, over that share of the features have so many times their usual spread."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """Holds the numbers that training fixes for a detector that learns, and builds its functions from them."""

    kind: ClassVar[str] = "baseline"
    task: ClassVar[Task] = Task.ANOMALY

    space: Node
    """Gives the features, as a row of 16-bit words."""
    slots: int
    """The detector can tell this many operating states apart."""
    spreads: Ints
    """A new state starts with these usual spreads of the features, as `log_of` gives them."""
    allowances: Ints
    """Says how much farther each feature strays later than while it is learned, as a logarithm from `Log2`."""
    margin: int
    """The threshold lies this many spreads of the score above its centre. It has `MARGIN_BITS` fraction bits."""
    _: KW_ONLY
    refuses_dead: bool = False
    """Says whether it learns nothing from a dead sensor. Files of format 2 do not."""

    def __post_init__(self) -> None:
        rows, width = self.space.shape
        require(rows == 1 and self.space.bounds.peak.max() <= FEATURE_LIMIT + 1, "its features do not fit words")
        require(self.spreads.shape == self.allowances.shape == (width,), "its spreads do not fit its features")
        require(np.abs([self.spreads, self.allowances]).max() <= WORD[1], "its spreads are out of range")
        require(type(self.slots) is int and 1 <= self.slots <= MOST_STATES, "it has too many slots, or none")
        require(type(self.margin) is int and 0 <= self.margin <= MOST_MARGIN, "its margin is out of range")

    @cached_property
    def counts(self) -> Node:
        return field("counts", self.slots, 1)

    @cached_property
    def set_aside(self) -> Node:
        return field("set_aside", 1, 1)

    @cached_property
    def features(self) -> Running:
        return Running("feature", self.space, self.slots, self.spreads)

    @cached_property
    def settled(self) -> Node:
        return above(self.counts, SETTLED - 1).named("settled")

    @cached_property
    def score(self) -> Node:
        """Gives the window's score in the nearest state that has settled."""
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
        """Gives the features' z-scores, with a row for each state."""
        return z_scores(self.features.logs, less=self.allowances)

    @cached_property
    def distances(self) -> Node:
        """Gives the window's score in each state."""
        return Sqrt()(Sum(1)(build.shift(Square()(self.z_scores), self.squares_shift))).named("state_scores")

    @cached_property
    def threshold(self) -> Node:
        """Gives the greatest score that is still normal."""
        usual_margin = self.margin / 2**MARGIN_BITS * USUAL_SCORE_SPREAD / self.score_step
        margin = build.shift(build.mul(z_scores(self.scores.log_widths), usual_margin), Z_ONE.bit_length() - 1)
        least = round(LEAST_THRESHOLD / self.score_step)
        return build.clamp(build.add(self.scores.centres, margin), least, WORD[1] - 1).named("threshold")

    @cached_property
    def scored(self) -> Node:
        """Counts the windows that have gone into the threshold."""
        return Sum(0)(build.clamp(build.sub(self.counts, SETTLED), 0, slots.MOST_COUNTED)).named("windows_scored")

    @cached_property
    def is_poor(self) -> Node:
        """Gives 1 if some state is so wide that its score may miss even a large fault."""
        wide = Sum(1)(above(self.features.widths, round(WIDTH_ONE * math.log2(POOR_SPREAD))))
        return Greatest(0)(build.mul(self.settled, above(wide, int(POOR_SHARE * self.space.size)))).named("is_poor")

    def is_dead(self) -> Node:
        """Gives 1 if the window is just like the only one that was learned."""
        repeats = equal(slots.least(self.distances, above(self.counts, 0)), 0)
        return build.mul(repeats, equal(Sum(0)(self.counts), 1)).named("repeats")

    def too_far(self) -> Node:
        """Gives a flag for each state, which is 1 if the window does not belong to it."""
        young = build.lookup(
            np.divide(YOUNG_REACHES, self.score_step), build.clamp(self.counts, 0, len(YOUNG_REACHES) - 1)
        )
        is_known = build.mul(self.settled, above(self.scored, SCORES_TO_KNOW - 1))
        reach = choice(is_known, build.shift(build.mul(self.threshold, 2 * NEW_STATE_FACTOR), 1), young)
        return build.mul(above(self.counts, 0), above(self.distances, reach)).named("too_far")

    def step(self) -> tuple[Slot, dict[Node, Node], Node]:
        """Returns the state that takes the window, the fields' next rows, and the flag that they are enough.

        A window that belongs to no state starts one in a free slot. With none free it is a stray, and one of the two is
        set aside: a state that has not settled starts again from the window, and one that has passes it over. Once too
        much has been set aside, it is no disturbance, and the state widens to take it in.
        """
        too_far = self.too_far()
        counts = slots.counted(self.counts)
        ranks = build.add(slots.ranks_of(counts, negated(too_far)), build.mul(self.settled, too_far))
        slot = slots.slot_for(self.distances, ranks.named("ranks"))
        is_stray, is_settled, count = map(slot.row_of, (too_far, self.settled, counts))

        set_aside = self.set_aside
        allowed = build.add(build.shift(self.scored, SET_ASIDE_SHARE_BITS), SET_ASIDE)
        sets_aside = build.mul(is_stray, above(allowed, set_aside))
        restarts = build.mul(sets_aside, negated(is_settled))
        learns = negated(build.mul(sets_aside, is_settled)).named("learns")
        kept = build.mul(count, negated(restarts)).named("windows_kept")
        dropped = build.add(build.sub(count, kept), negated(learns))
        is_scored = build.mul(is_settled, learns)

        updates = {self.counts: build.add(kept, learns), set_aside: build.clamp(build.add(set_aside, dropped), *WORD)}
        weighed = Max()(build.minimum(kept, YOUNG_WEIGHT), build.sub(kept, SETTLED - YOUNG_WEIGHT))
        updates |= self.features.after(weighed, slot, learns)
        updates |= self.scores.after(self.scored, slot, is_scored)
        return slot, updates, above(build.add(self.scored, is_scored), WINDOWS_NEEDED - SETTLED - 1)

    def nodes(self, interface: Interface, trained: Graph) -> Nodes:
        slot, updates, enough = self.step()
        seen = Seen(interface.contract, trained.input)
        clipped = reaches(self.space, FEATURE_LIMIT)
        if interface.contract.window > 1:  # a single row's features saturate where its counts do, or before
            clipped = Max()(clipped, saturates(interface.contract, trained.input))

        if self.refuses_dead:
            enough = choice(self.is_dead(), Status.DEAD_SENSOR, enough)

        both = build.concat([self.score, build.add(self.threshold, 1)], axis=1).named("score_and_threshold")
        is_out = beyond(interface.contract, trained.input, seen.limits)
        return Nodes(
            updates=updates | seen.updates,
            slot=slot.number,
            status=choice(clipped, Status.OUT_OF_REACH, enough).named("status"),
            ready=above(self.scored, WINDOWS_NEEDED - SETTLED - 1).named("ready"),
            outputs={"prediction": Argmax(1)(both).named("decision"), "scores": both, OUT_OF_RANGE: is_out},
            scale=((self.score_step, 0.0),) * 2,
            limits=seen.limits,
            poor=self.is_poor,
        )


@dataclass(frozen=True, eq=False)
class WatchingBaseline(Baseline):
    """It also learns the normal that its alarm goes by. A channel with too small swings is dead."""

    kind: ClassVar[str] = "watching baseline"

    watched: Node
    """Gives the alarm's features, as a row of 16-bit words."""
    least_spreads: Ints
    """Each watched value's spread counts as at least this, as a logarithm from `Log2`."""
    least_swings: Ints
    """A channel is dead if the logarithm of its swings is less than this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        fits_words = self.watched.shape[0] == 1 and self.watched.bounds.peak.max() <= FEATURE_LIMIT + 1
        require(fits_words and not self.watched.size % len(self.least_spreads), "it watches the wrong features")

    @cached_property
    def watch(self) -> Watch:
        return Watch(self.watched, self.least_spreads)

    def is_dead(self) -> Node:
        if not self.watch.amplitudes:
            return super().is_dead()
        swings = columns(self.watched, self.watch.channels, self.watch.channels)
        return Max()(super().is_dead(), Greatest(1)(above(build.constant(self.least_swings), swings))).named("is_dead")

    def nodes(self, interface: Interface, trained: Graph) -> Nodes:
        nodes, watch = super().nodes(interface, trained), self.watch
        return nodes._replace(
            updates={**nodes.updates, **watch.updates},
            outputs={**nodes.outputs, DEVIATIONS: watch.deviations(decides=True)},
        )


def reaches(row: Node, limit: int) -> Node:
    return above(Greatest(1)(Abs()(row)), limit - 1)


def saturates(contract: Contract, window: Node) -> Node:
    """Gives 1 if a count is at its limit. A normal that was learned there would hide all that lies beyond."""
    extremes = build.concat([Least(0)(window), Greatest(0)(window)], axis=1)
    return reaches(extremes, contract.limits[1]).named("saturates")
