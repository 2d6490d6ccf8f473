"""From a learner's scores to the graph's outputs."""

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.elementwise import Bucketize
from edge_ml.ir.reductions import Argmax, Greatest, Sum
from edge_ml.lowering.value import Value, rescale

EXP_STEPS, EXP_ONE = 32, 4096
EXP_TABLE = EXP_ONE * np.exp(-np.arange(8 * EXP_STEPS) / EXP_STEPS)
EXP_TABLE[-1] = 0


def against_zero(scores: Value) -> Value:
    """Scores for both classes, where a learner gives only the second one's lead."""
    if scores.width > 1:
        return scores
    return scores.derive(build.concat([build.constant(0), scores.node], axis=1), scores.step)


def confidence(scores: Value) -> Node:
    """The winner's share of the vote or of the softmax, in percent."""
    best = Greatest(1)(scores.node)
    if scores.meaning == "shares":
        return rescale(scores.derive(best, scores.step[0]), 0.01, 0, 0, 100, exact=True).node
    behind = scores.derive(build.sub(best, scores.node), scores.step)
    behind = rescale(behind, 1 / EXP_STEPS, 0, 0, len(EXP_TABLE) - 1, exact=True)
    total = Sum(1)(build.lookup(EXP_TABLE, behind.node))
    return build.sub(build.constant(100), Bucketize(build.ints(100 * EXP_ONE / np.arange(99.5, 0, -1)))(total))


def classify(scores: Value) -> dict[str, Node]:
    return {
        "prediction": Argmax(1)(scores.node).named("decision"),
        "scores": scores.node,
        "confidence": confidence(scores).named("confidence"),
    }
