"""Moves the threshold of a stored detector, with no retraining."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Node, build
from edge_ml.ir.graph import rewritten
from edge_ml.ir.ops.elementwise import Lookup, Max
from edge_ml.ir.ops.layout import Concat
from edge_ml.model import Model
from edge_ml.model.hosting import fastest


class Alarm(NamedTuple):
    """Holds the nodes that decide a detector's answer. Its two scores are the anomaly score and a constant."""

    score: Node
    is_outside: Node | None
    """Where this flag is 1, a feature is far outside its range, and the score is raised to an alarm."""
    limit: int
    """This is the greatest score that is normal."""

    @staticmethod
    def of(model: Model) -> "Alarm":
        scores = model.graph.outputs["scores"]
        if type(scores.op) is not Concat or np.ptp(scores.inputs[-1].bounds):
            raise InputError("This detector has no threshold that can be moved. Train one with --task anomaly.")
        score, constant = scores.inputs
        limit = int(constant.bounds.lo.item()) - 1
        if type(score.op) is Max and type(score.inputs[1].op) is Lookup:
            return Alarm(score.inputs[0], score.inputs[1].inputs[0], limit)
        return Alarm(score, None, limit)


def anomaly_scores(model: Model, examples: Examples) -> Floats:
    """Returns each window's integer score. It is infinite for a window that raises an alarm at any threshold."""
    alarm = Alarm.of(model)
    graph = model.graph.giving({"score": alarm.score, "is_outside": alarm.is_outside or build.constant(0)})
    found = examples.run(model.contract, fastest(graph), graph.layout)
    return np.where(found["is_outside"][:, 0], np.inf, found["score"][:, 0])


def real_threshold(model: Model, limit: int) -> float:
    step, zero = model.scale[0]
    return (limit + 0.5) * step + zero


def with_limit(model: Model, limit: int) -> Model:
    """Returns the detector that raises an alarm above this integer score. What devices have learned stays valid."""
    score, is_outside, _ = Alarm.of(model)
    if is_outside:
        score = Max()(score, build.lookup([score.bounds.lo.min(), limit + 1], is_outside))
    stored = model.graph.outputs["scores"]
    moved = build.concat([score, build.constant(limit + 1)], axis=1).named(stored.name)
    graph = model.graph.giving(rewritten(model.graph.outputs, lambda old, new: moved if old is stored else new))
    return replace(model, graph=graph, facts=model.facts | {"threshold": real_threshold(model, limit)})
