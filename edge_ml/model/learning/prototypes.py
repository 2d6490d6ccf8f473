"""A classifier is taught by example. Each slot holds a label and a prototype: the mean of the windows that it took.

A taught prototype answers where it is nearer than those of all the trained classes. Elsewhere the trained model does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from edge_ml.ir import Graph, Ints, Node, build
from edge_ml.ir.flags import above, choice, equal, negated
from edge_ml.ir.graph import rewritten
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import LOG_BITS, Log2, Max, Min, Sqrt, Square
from edge_ml.ir.ops.layers import Distance
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Sum
from edge_ml.model.guard.limits import BEYOND_LIMITS, OUT_OF_RANGE, ROWS, TOO_SHORT, beyond
from edge_ml.model.interface import UNKNOWN, Interface
from edge_ml.model.learning import slots
from edge_ml.model.learning.functions import LABEL, Nodes
from edge_ml.model.learning.memory import WORD, Status, field
from edge_ml.model.learning.seen import Seen
from edge_ml.model.names import Label, identity
from edge_ml.model.tasks import Task

MOST_SLOTS = 64
MOST_DIMENSIONS = 32
SPACE_LIMIT = 2**11 - 1
FRACTION_BITS = 4
"""A prototype's coordinates have this many fraction bits, with which they just fill a 16-bit word."""
WINDOWS_NEEDED = 3
"""A slot affects answers once it has this many windows. Until then, no window of its label is too far for it."""
REACH_FACTOR = 3
"""A window is out of a prototype's reach if it is over this many times as far from it as its own usually are.

The prototype does not learn such a window. It answers for one only without its head start, and never where the trained
model says "unknown".
"""
WEIGHT_BITS = 4
NEW_CLASS_WEIGHT = 13
"""A new class's squared distance is scaled by this many sixteenths, which gives it a head start.

It needs one because the mean of a few windows lies off its class's centre.
"""
LEAST_CONFIDENCE, MOST_CONFIDENCE = 50, 99
"""A taught answer's confidence rises from one to the other as its rival's squared distance grows to twice its own."""


class Contest(NamedTuple):
    """Holds the result of comparing the nearest taught prototype with all others. Distances are squared."""

    label: Node
    wins: Node
    """Gives 1 if the taught prototype is nearer than those of the trained classes."""
    distance: Node
    rival_distance: Node

    def confidence(self) -> Node:
        lead = build.sub(Log2()(build.add(self.rival_distance, 1)), Log2()(build.add(self.distance, 1)))
        gain = build.shift(build.mul(lead, MOST_CONFIDENCE - LEAST_CONFIDENCE), LOG_BITS)
        return build.clamp(build.add(gain, LEAST_CONFIDENCE), LEAST_CONFIDENCE, MOST_CONFIDENCE)


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Holds the numbers that training fixes for a classifier that learns, and builds its functions from them."""

    kind: ClassVar[str] = "prototypes"
    task: ClassVar[Task] = Task.CLASSIFY

    space: Node
    """Gives the row of features in which distances are measured."""
    slots: int
    known: Ints
    """These are the prototypes of the classes that the model already has."""
    radius: int
    """A window usually lies this far from its class's prototype."""

    def __post_init__(self) -> None:
        rows, width = self.space.shape
        fits = self.space.bounds.peak.max() <= SPACE_LIMIT and np.abs(self.known).max() <= SPACE_LIMIT + 1
        require(np.shape(self.known)[1:] == (width,), "its prototypes do not fit its space")
        require(rows == 1 and width <= MOST_DIMENSIONS and fits, "its space for prototypes is too large")
        require(type(self.slots) is int and 1 <= self.slots <= MOST_SLOTS, "it has too many slots, or none")
        require(type(self.radius) is int and 1 <= self.radius <= WORD[1], "its radius is out of range")

    @cached_property
    def counts(self) -> Node:
        return field("counts", self.slots, 1)

    @cached_property
    def labels(self) -> Node:
        return field("labels", self.slots, 1)

    @cached_property
    def radii(self) -> Node:
        return field("radii", self.slots, 1)

    @cached_property
    def centres(self) -> Node:
        return field("prototypes", self.slots, self.space.size)

    @cached_property
    def points(self) -> Node:
        """Gives the taught prototypes without their fraction bits, in the units of `space`."""
        return build.shift(self.centres, FRACTION_BITS)

    @cached_property
    def squares(self) -> Node:
        """Gives the window's squared distance from each taught prototype."""
        return Sum(1)(Square()(build.sub(self.space, self.points))).named("taught_distances")

    @cached_property
    def distances(self) -> Node:
        return Sqrt()(self.squares)

    @cached_property
    def settled(self) -> Node:
        return above(self.counts, WINDOWS_NEEDED - 1).named("settled")

    @cached_property
    def too_far(self) -> Node:
        return above(self.distances, build.mul(build.clamp(self.radii, self.radius, WORD[1]), REACH_FACTOR))

    def contest(self, labels: Sequence[Label], trained: Node) -> Contest:
        """Compares the nearest taught prototype with its rivals. `trained` is the trained model's prediction."""
        has_a_start = build.mul(above(self.labels, len(labels) - 1), negated(self.too_far))
        weights = build.lookup([2**WEIGHT_BITS, NEW_CLASS_WEIGHT], has_a_start)
        weighted = build.mul(build.shift(self.squares, WEIGHT_BITS), weights).named("weighted_distances")
        eligible = self.settled
        if UNKNOWN in (names := list(map(identity, labels))):
            is_unknown = equal(trained, names.index(UNKNOWN))
            eligible = build.mul(eligible, negated(build.mul(self.too_far, is_unknown))).named("eligible")
        own = slots.least(weighted, eligible)
        label = slots.Slot.numbered(slots.nearest(weighted, eligible), self.slots).row_of(self.labels)
        known = Least(1)(Distance(self.known, 2)(self.space)).named("known_distance")
        rival = Min()(known, slots.least(weighted, build.mul(eligible, negated(equal(self.labels, label)))))
        return Contest(label, above(known, own).named("taught_wins"), own, rival)

    def outputs(self, labels: Sequence[Label], trained: dict[str, Node]) -> dict[str, Node]:
        """Builds the outputs. The scores have one more column for each slot, since each may hold a new class."""
        contest = self.contest(labels, trained["prediction"])
        lo, hi = trained["scores"].bounds.lo.min(), trained["scores"].bounds.hi.max()
        wide = build.concat([trained["scores"], build.constant([lo] * self.slots)], axis=1)
        raised = build.lookup([lo, hi + 1], build.mul(contest.wins, equal(contest.label, np.arange(wide.size))))
        scores = Max()(wide, raised).named("taught_scores")

        overrules = build.mul(contest.wins, negated(equal(contest.label, trained["prediction"])))
        of_taught = build.mul(build.mul(contest.wins, negated(trained[OUT_OF_RANGE])), contest.confidence())
        confidence = Max()(of_taught, build.mul(negated(overrules), trained["confidence"])).named("confidence")
        return trained | {"prediction": Argmax(1)(scores).named("decision"), "scores": scores, "confidence": confidence}

    def guarded(self, trained: Graph, is_beyond: Node) -> dict[str, Node]:
        """Returns the trained outputs with a guard that lets the taught windows pass.

        A memory holds no lengths, so a window is not too short if it lies within a taught prototype's reach.
        """
        is_taught = Greatest(0)(build.mul(self.settled, negated(self.too_far))).named("within_reach")

        def rule(old: Node, new: Node) -> Node:
            if old.name == TOO_SHORT:
                return build.mul(new, negated(is_taught))
            return is_beyond if old.name == BEYOND_LIMITS else new

        return rewritten(trained.outputs, rule)

    def nodes(self, interface: Interface, trained: Graph) -> Nodes:
        room = len(interface.labels) + self.slots
        label = build.clamp(LABEL, -1, room)
        accepts = build.mul(equal(self.labels, label), negated(build.mul(self.settled, self.too_far)))
        ranks = slots.ranks_of(self.counts, accepts).named("ranks")
        slot = slots.slot_for(self.distances, ranks)
        count = slots.counted(slot.row_of(self.counts))
        centre, radius = slot.row_of(self.centres), slot.row_of(self.radii)
        error = build.sub(build.mul(self.space, 2**FRACTION_BITS), centre)
        # The first window has no distance to tell, so the radius is the mean over the others.
        surprise = build.mul(build.sub(slot.row_of(self.distances), radius), above(count, 0))
        radius = build.add(radius, build.shift(surprise, slots.weight_bits(build.sub(count, 1))))
        centre = build.add(centre, build.shift(error, slots.weight_bits(count)))
        updates = {
            self.counts: build.add(count, 1),
            self.labels: label,
            self.radii: build.clamp(radius, *WORD).named("next_radius"),
            self.centres: build.clamp(centre, *WORD).named("next_prototype"),
        }
        no_slot = above(Least(0)(ranks), slots.FREE)
        full = Max()(no_slot, negated(equal(label, build.clamp(label, 0, room - 1))))

        require(len(interface.guard.rows) == len(ROWS), "it has no range guard")
        seen = Seen(interface.contract, trained.input)
        wider = Min(), Max(), Min(), Max()
        limits = [op(a, b) for op, a, b in zip(wider, interface.guard.limits, seen.limits, strict=True)]
        guarded = self.guarded(trained, beyond(interface.contract, trained.input, limits))
        return Nodes(
            updates=updates | seen.updates,
            slot=slot.number,
            status=choice(full, Status.MEMORY_FULL, above(count, WINDOWS_NEEDED - 2)).named("status"),
            ready=Greatest(0)(self.settled).named("ready"),
            outputs=self.outputs(interface.labels, guarded),
            scale=interface.scale + interface.scale[:1] * self.slots,
            limits=limits,
        )
