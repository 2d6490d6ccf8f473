"""From a memory that is ready to a model that answers as it does, and needs none."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_ml.ir import Graph, Node, build
from edge_ml.ir.graph import rewritten
from edge_ml.ir.ops.layout import Constant
from edge_ml.model.guard.limits import ROWS, Guard
from edge_ml.model.learning.memory import Words
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.names import Label

if TYPE_CHECKING:
    from edge_ml.model.model import Model


def frozen(model: "Model", memory: Words) -> dict[str, Node]:
    """The outputs with this memory's words as constants, and all that follows from those worked out.

    They are built for only the slots that answer, so the others cost nothing.
    """
    way, learner = model.learning, model.learner
    assert way
    settled = learner.values({"settled": way.settled}, memory[None])["settled"][0] == 1
    graphs = replace(way, slots=int(settled.sum())).graphs(model, model.graph)
    fields = zip(graphs.layout.fields, learner.layout.parts(memory[None]).values(), strict=True)
    words = {field: rows[settled] if len(rows) > 1 else rows for field, (rows,) in fields}

    def rule(old: Node, node: Node) -> Node:
        if old in words:
            return build.constant(words[old])
        if node is not old and all(isinstance(x.op, Constant) for x in node.inputs):
            return build.constant(node.op.run(*(x.op.run() for x in node.inputs))[0])
        return node

    return rewritten(graphs.outputs, rule)


def learned_limits(model: "Model", memory: Words) -> dict[str, Any]:
    """The fields of a guard that has this memory's limits."""
    limits = model.learner.values(dict(zip(ROWS, model.learner.graphs.limits, strict=True)), memory[None])
    return {name: tuple(row[0].tolist()) for name, row in limits.items()}


def with_baseline(model: "Model", memory: Words) -> "Model":
    graph = Graph(model.graph.input, frozen(model, memory))
    learned = replace(
        model, graph=graph, scale=model.learner.graphs.scale, guard=Guard(**learned_limits(model, memory))
    )
    threshold = learned.real(graph.run(model.check_counts[:1]))[0, 1]
    return replace(learned, facts=model.facts | {"threshold": float(threshold), "kind": "baseline"})


def with_prototypes(model: "Model", way: Prototypes, memory: Words, labels: tuple[Label, ...]) -> "Model":
    """The taught prototypes become known ones, so the new model can be taught again with all its slots."""
    learner = model.learner
    outputs = frozen(model, memory)
    outputs["scores"] = build.take(outputs["scores"], np.arange(len(labels)), axis=1)
    outputs["prediction"] = build.clamp(outputs["prediction"], 0, len(labels) - 1)
    found = learner.values({"points": way.points, "settled": way.settled}, memory[None])
    points = found["points"].reshape(way.points.shape)[found["settled"][0] == 1]
    return replace(
        model,
        graph=Graph(model.graph.input, outputs),
        labels=labels,
        scale=learner.graphs.scale[: len(labels)],
        guard=replace(model.guard, **learned_limits(model, memory)),
        learning=replace(way, known=np.vstack([way.known, points])),
    )
