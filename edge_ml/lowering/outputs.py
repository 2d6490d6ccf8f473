"""Turns a learner's scores into a model with the outputs of its task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats, Graph, Node, Update, build, evaluate
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.elementwise import Abs, Bucketize, Max
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax, Greatest, Smallest, Sum
from edge_ml.model import Contract, Label, Model, Task
from edge_ml.model.guard import OUT_OF_RANGE, Guard
from edge_ml.model.interface import UNKNOWN
from edge_ml.model.metadata import Facts
from edge_ml.quantize.value import SAFE, Value, rescale, side_by_side

AGREEMENT = 0.995
"""An integer model must answer as the float model does on at least this share of examples."""
TOLERANCE = 0.01
"""A regression agrees if its error is under this share of the target's standard deviation."""
FLOAT_NOISE = 1e-6
"""An error of this share of the target's size is always allowed, since float32 itself makes it."""
EXP_STEPS = 32
"""The softmax's table of exp(-x) has this many entries for each unit of x."""
EXP_REACH = 8
"""From here on exp(-x) counts as 0: it is under 0.04%, and confidence is in whole percent."""
EXP_ONE = 4096
"""This integer stands for 1 in the table."""
EXP_TABLE = np.append(EXP_ONE * np.exp(-np.arange(EXP_REACH * EXP_STEPS - 1) / EXP_STEPS), 0)


def softmax_percent(scores: Value) -> Node:
    """Gives the winner's share of the softmax, in percent.

    A search among the sums for each percent saves a division.
    """
    behind = scores.derive(build.sub(Greatest(1)(scores.node).named("best_score"), scores.node), scores.step)
    behind = rescale(behind, 1 / EXP_STEPS, 0, 0, len(EXP_TABLE) - 1, exact=True)
    total = Sum(1)(build.lookup(EXP_TABLE, behind.node).named("exp")).named("softmax")
    sums_at_half_percents = build.ints(100 * EXP_ONE / np.arange(99.5, 0, -1))
    return build.sub(build.constant(100), Bucketize(sums_at_half_percents)(total))


def as_percent(shares: Value) -> Node:
    return rescale(shares, 0.01, 0, 0, 100, exact=True).node


def confidence(scores: Value, probabilities: Value | None, winner: Node) -> Node:
    """Gives the probability of the winning class, in percent."""
    if probabilities is None:
        return softmax_percent(scores)
    if probabilities.node is scores.node:
        return as_percent(scores.derive(Greatest(1)(scores.node).named("best_score"), scores.step[0]))
    percent = as_percent(probabilities)
    if probabilities.width == 1:
        percent = build.concat([build.sub(build.constant(100), percent), percent], axis=1)
    losers = build.clamp(Abs()(build.sub(winner, np.arange(scores.width))), 0, 1)
    return build.clamp(Greatest(1)(build.sub(percent, build.mul(losers, 100))), 0, 100)


def lead(scores: Value) -> Value:
    """Gives how far the winner's score is ahead of the runner-up's."""
    two = build.take(Smallest(2)(build.mul(scores.node, -1)).named("best_two"), [1], axis=1)
    return scores.derive(build.sub(build.take(two, [1], axis=0), build.take(two, [0], axis=0)), scores.step[0])


class Trust(NamedTuple):
    """Holds a classifier's calibration of confidence, and its test for unknown input. Both come from validation."""

    leads: Floats | None = None
    """Lists, for each percent of confidence, the least lead that earns it."""
    is_strange: Callable[[Node], Node] | None = None
    """Takes the predicted class, and gives 1 where the answer is the label `unknown`, and else 0."""
    unknown: int = 0


def with_unknown(scores: Value, strange: Node, unknown: int) -> Value:
    """Raises the score at index `unknown` above all others where `strange` is 1. That index may add a column."""
    lo, hi = scores.node.bounds.lo.min(), scores.node.bounds.hi.max()
    wide = build.concat([scores.node, build.constant(lo)], axis=1) if unknown == scores.width else scores.node
    floors = np.where(np.outer([0, 1], np.arange(wide.shape[1]) == unknown), hi + 1, lo)
    return scores.derive(Max()(wide, build.lookup(floors, strange)).named("unknown"), scores.step[0])


def trusted(
    scores: Value, outputs: dict[str, Node], trust: Trust, is_beyond: Node | None, is_out: Node
) -> tuple[Value, dict[str, Node]]:
    """Applies the calibration of confidence, and sets it to 0 where a window is strange or out of range.

    If the model has the label "unknown", a window gets it that is strange or beyond the limits on its channels.
    """
    sure = outputs["confidence"]
    if trust.leads is not None:
        sure = Bucketize(build.ints(np.ceil(trust.leads / scores.step[0]).clip(0, 2 * SAFE + 1)))(lead(scores).node)
    doubted = is_out
    if trust.is_strange:
        strange = trust.is_strange(outputs["prediction"])
        doubted = Max()(strange, is_out)
        scores = with_unknown(scores, Max()(strange, is_beyond) if is_beyond else strange, trust.unknown)
        outputs = {"prediction": Argmax(1)(scores.node).named("decision"), "scores": scores.node}
    sure = build.mul(sure, build.sub(build.constant(1), doubted))
    return scores, outputs | {"confidence": sure.named("confidence")}


def against(score: Value, threshold: float) -> Value:
    """Returns a detector's two scores: the anomaly score and its threshold. The greater one decides the label."""
    limit = build.constant(np.clip(np.floor((threshold - score.zero) / score.step) + 1, -(2**30), 2**30))
    return score.derive(build.concat([score.node, limit], axis=1), score.step, score.zero)


def decide(task: Task, scores: Value, classes: int) -> tuple[Value, dict[str, Node]]:
    """Returns the scores as the model gives them, and the graph's outputs."""
    if task == Task.REGRESS:
        return scores, {"prediction": scores[[0]].node, "scores": scores.node}
    if task == Task.MULTILABEL:
        scores = scores.centred()
        bits = Dense(2 ** np.arange(scores.width)[None], np.zeros(1, np.int64))(build.clamp(scores.node, 0, 1))
        return scores, {"prediction": bits.named("decision"), "scores": scores.node}
    probabilities = scores.probabilities
    if scores.width < classes:
        scores = side_by_side([scores.derive(build.constant(0), scores.step), scores.centred()])
    if task != Task.ANOMALY:
        scores = scores.comparable()
    outputs = {"prediction": Argmax(1)(scores.node).named("decision"), "scores": scores.node}
    if task == Task.CLASSIFY:
        outputs["confidence"] = confidence(scores, probabilities, outputs["prediction"]).named("confidence")
    return scores, outputs


def answers(task: Task, scores: Value, classes: int, given: dict[Node, NDArray[Any]] | None = None) -> NDArray[Any]:
    """Returns class indices, labels as 0 or 1, or real values, for the calibration examples or for those `given`."""
    scores = decide(task, scores, classes)[0]
    whole = scores.seen if given is None else evaluate([scores.node], given)[0][:, 0]
    if task == Task.REGRESS:
        return np.asarray(whole * scores.step + scores.zero)
    if task == Task.MULTILABEL:
        return (whole > 0).astype(int)
    return np.asarray(whole.argmax(axis=1))


class Agreement(NamedTuple):
    share: float
    """This share of examples has the same answer or, for a regression, one within the tolerance."""
    acceptable: bool
    """Says whether that share is enough, or a regression's root mean square error is within the tolerance."""


def agreement(task: Task, actual: NDArray[Any], expected: NDArray[Any]) -> Agreement:
    actual = actual.reshape(len(actual), -1)
    expected = expected.reshape(len(actual), -1)
    if task != Task.REGRESS:
        share = float((actual == expected).all(axis=1).mean())
        return Agreement(share, share >= AGREEMENT)
    allowed = np.maximum(TOLERANCE * expected.std(axis=0), FLOAT_NOISE * np.abs(expected).max(axis=0)).clip(1e-30)
    errors = np.abs(actual - expected) / allowed
    share = float((errors <= 1).all(axis=1).mean())
    return Agreement(share, share >= AGREEMENT or bool((errors**2).mean(axis=0).max() <= 1))


def assemble(
    contract: Contract,
    task: Task,
    labels: Sequence[Label],
    scores: Value,
    facts: Facts,
    trust: Trust | None = None,
    guard: Guard | None = None,
    updates: Mapping[Node, Update] | None = None,
) -> Model:
    """Builds the model that decides on these scores. `trust` is only for a classifier.

    If the scores read states, `updates` gives each one's value for the next window.
    """
    guard = guard or Guard()
    scores, outputs = decide(task, scores, len(labels))
    read = ordered([*outputs.values(), *(update.value for update in (updates or {}).values())])
    window = next((node for node in read if type(node.op) is Input), contract.input())
    is_beyond = guard.beyond(contract, window)
    is_out = guard.fires(contract, window, is_beyond)
    if task == Task.CLASSIFY:
        scores, outputs = trusted(scores, outputs, trust or Trust(), is_beyond, is_out)
        labels = [*labels, UNKNOWN][: scores.width]
    scale = tuple(zip(scores.step.tolist(), scores.zero.tolist(), strict=True))
    graph = Graph(window, outputs | {OUT_OF_RANGE: is_out}, updates)
    return Model(contract, task, tuple(labels), scale, graph, facts=facts, guard=guard)
