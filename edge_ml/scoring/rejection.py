"""Moves the limit of a stored `--unknown` model, with no retraining.

Such a model answers "unknown" where the node `strangeness` is above one constant, the limit. It also does so, whatever
the limit, where a feature or a channel is far outside its range.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Graph, Node, build
from edge_ml.ir.graph import rewritten
from edge_ml.ir.ops.elementwise import Max, Sub
from edge_ml.ir.overlap import sharing
from edge_ml.model import Model
from edge_ml.model.interface import UNKNOWN
from edge_ml.model.learning.functions import Learning
from edge_ml.model.names import identity
from edge_ml.quantize.value import SAFE
from edge_ml.scoring.conformal import threshold


class Rejection(NamedTuple):
    """Holds the nodes of a graph's test for unknown input. Models of every format have these three in a row."""

    distance: Node
    raised: Node
    """This is the distance, raised above the limit where a feature is far outside its range."""
    excess: Node
    """This is the raised distance less the limit."""

    @staticmethod
    def of(model: Model) -> "Rejection":
        def reader(node: Node | None, op: type) -> Node | None:
            return next((x for x in model.graph.nodes if type(x.op) is op and x.inputs[0] is node), None)

        if "false_rejections" not in model.facts:
            raise InputError("--false-rejections is only for a model that was trained with --unknown.")
        distance = model.graph.node_named("strangeness")
        raised = reader(distance, Max)
        excess = reader(raised, Sub)
        if not (distance and raised and excess):
            raise InputError('This model has no limit for "unknown" that can be moved. Train it again.')
        return Rejection(distance, raised, excess)

    def moved(self, graph: Graph, limit: int) -> Graph:
        """Returns the graph with another limit."""

        def rule(old: Node, new: Node) -> Node:
            if old is self.raised:
                is_outside = old.inputs[1].inputs[0]
                return Max()(self.distance, build.lookup([0, SAFE + 1], is_outside))
            return Sub()(new.inputs[0], build.constant(limit)) if old is self.excess else new

        return Graph(graph.input, rewritten(graph.outputs, rule))


def unknown_index(model: Model) -> int:
    return list(map(identity, model.labels)).index(UNKNOWN)


def stored_limit(model: Model) -> int:
    """Returns the greatest distance that the model accepts."""
    return int(Rejection.of(model).excess.inputs[1].bounds.lo.item())


def distances(model: Model, examples: Examples) -> Floats:
    """Returns each window's distance: the model answers "unknown" exactly where that is above its limit.

    It is infinite for a window that every limit rejects, and 0 for one that none does, as of a class that was taught.
    """
    rejection = Rejection.of(model)
    strictest, mildest = (rejection.moved(model.graph, limit).outputs["prediction"] for limit in (-1, SAFE))
    graph = Graph(model.input, {"distance": rejection.distance, "strictest": strictest, "mildest": mildest})
    found = {name: values[:, 0] for name, values in examples.run(model.contract, sharing(graph)).items()}
    unknown = unknown_index(model)
    return np.select([found["mildest"] == unknown, found["strictest"] == unknown], [np.inf, found["distance"]], 0.0)


def of_known_classes(model: Model, examples: Examples) -> NDArray[np.bool_]:
    """Marks the windows of the model's own classes. If the recordings have no labels at all, it marks every window."""
    y = examples.labels(model.labels)[0] if examples.recordings.answers.shape[1] else np.full(len(examples), -1)
    if (y < 0).all():
        return np.ones(len(examples), bool)
    return np.asarray((y >= 0) & (y < len(model.labels)) & (y != unknown_index(model)))


def limit_for(known: Floats, share: float) -> int:
    """Returns the limit that rejects this share of such distances, or as few more as any limit can."""
    return int(min(threshold(known, share), known[np.isfinite(known)].max(initial=0)))


def with_false_rejections(model: Model, examples: Examples, share: float) -> Model:
    """Returns the model with the limit at which it rejects this share of windows like those of its classes here.

    Nothing else changes, and the memories that devices have learned with the model stay valid.
    """
    rejection, source = Rejection.of(model), examples.recordings.source
    if not 0 < share < 1:
        raise InputError(f"--false-rejections is a share between 0 and 1, not {share:g}.")
    if not (is_known := of_known_classes(model, examples)).any():
        raise InputError(f"{source} has no example of the model's classes, and --false-rejections is a share of those.")
    known = distances(model, examples[is_known])
    if np.isinf(threshold(known, share)):
        raise InputError(
            f'{source}: {np.isinf(known).mean():.1%} of the examples of known classes are "unknown" at any limit, as '
            "they lie far outside the training data. Check the units, train with them, or raise --false-rejections."
        )
    facts = model.facts | {"false_rejections": share}
    if "options" in facts:
        facts["options"] = facts["options"] | {"false_rejections": share}
    moved = replace(model, graph=rejection.moved(model.graph, limit_for(known, share)), facts=facts)
    if learning := model.learning:
        return replace(moved, learning=Learning.of(learning.head, moved, moved.graph, learning.owner))
    return moved
