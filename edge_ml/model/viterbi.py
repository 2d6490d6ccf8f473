"""Builds a causal Viterbi filter: a decision that follows a lasting state through the scores of many windows.

Its state is, for each label, the cost of the likeliest history that ends in it. A cost is minus a log probability.
"""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Function, Node, Update, build
from edge_ml.ir.flags import above, equal, negated, select
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.ir.state import state
from edge_ml.model.events import MOST_WINDOWS, NO_LABEL, argument

NAT = 16
"""A cost rises by this much where a probability falls by a factor of e."""
MOST_EVIDENCE = 12 * NAT
"""One window costs a label no more than this, however sure the classifier is."""
MOST_COST = 255
MARGIN = NAT
"""A label settles in a window that is predicted as it, if all others then cost at least this much more."""
MOST_LABELS = 255
GAIN_BITS = 16
MOST_SCORE = 2**30 - 1
"""Scores are clamped to this, so that two can be subtracted."""


@dataclass(frozen=True)
class ViterbiFilter:
    reach: int
    """A label whose integer score is this far behind the best gets `MOST_EVIDENCE` against it."""
    changes: tuple[tuple[int, ...], ...]
    """This is the cost of going from the row's label to the column's, from one window to the next."""

    def check(self, labels: int) -> None:
        costs = [cost for row in self.changes for cost in row]
        is_square = [len(row) for row in self.changes] == [labels] * labels and labels <= MOST_LABELS
        is_whole = all(type(number) is int for number in (self.reach, *costs))
        fits = is_square and is_whole and 1 <= self.reach <= MOST_SCORE and 0 <= min(costs) <= max(costs) <= MOST_COST
        require(fits, "its Viterbi filter is wrong")

    def evidence(self, scores: Node) -> Node:
        """Gives each label's cost in one window."""
        scores = build.clamp(scores, -MOST_SCORE, MOST_SCORE)
        bits = max(0, self.reach.bit_length() - GAIN_BITS)
        behind = build.shift(build.clamp(build.sub(Greatest(1)(scores), scores), 0, self.reach), bits)
        return build.shift(build.mul(behind, MOST_EVIDENCE * 2 ** (GAIN_BITS + bits) / self.reach), GAIN_BITS)

    def function(self) -> Function:
        """Returns the function that takes one result, and gives the label of a new state or `NO_LABEL`.

        The result counts for the last `passed` windows. One with no label or no confidence changes nothing.
        """
        labels = len(self.changes)
        costs = state("costs", (1, labels), 0, MOST_COST)
        settled = state("settled", (1, 1), NO_LABEL, labels - 1, NO_LABEL)
        scores = Node(Input(1, labels, 32), name="scores")
        prediction = argument("prediction", NO_LABEL, labels - 1)
        confidence, triggered = argument("confidence", 0, 1), argument("triggered", 0, 1)
        passed = argument("passed", 1, MOST_WINDOWS)
        counts = build.mul(build.mul(above(prediction, NO_LABEL), confidence), triggered).named("counts")

        arrivals = Least(0)(build.add(build.reshape(costs, labels, 1), np.array(self.changes))).named("arrivals")
        paths = build.add(arrivals, build.mul(self.evidence(scores), passed)).named("paths")
        relative = build.clamp(build.sub(paths, Least(1)(paths)), 0, MOST_COST).named("relative_costs")
        close = Sum(1)(negated(above(relative, MARGIN - 1)))
        own = Sum(1)(build.mul(relative, equal(prediction, np.arange(labels))))
        leads = build.mul(equal(own, 0), equal(close, 1)).named("leads")
        fires = build.mul(build.mul(counts, leads), negated(equal(prediction, settled))).named("fires")

        updates = {costs: Update(select(counts, relative, costs)), settled: Update(select(fires, prediction, settled))}
        inputs = {"scores": scores} | {
            x.inputs[0].name: x.inputs[0] for x in (prediction, confidence, triggered, passed)
        }
        return Function(inputs, {"event": select(fires, prediction, NO_LABEL).named("event")}, list(updates), updates)
