"""Freezes a learned memory into a model that gives the same answers without it."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from edge_ml.ir import Graph, Ints, Node, Words, build, evaluate
from edge_ml.ir.freeze import frozen
from edge_ml.ir.state import Layout
from edge_ml.model.definition import Definition
from edge_ml.model.guard.limits import ROWS, Guard
from edge_ml.model.learning.baseline import Baseline
from edge_ml.model.learning.functions import Learning
from edge_ml.model.learning.prototypes import Prototypes
from edge_ml.model.names import Label

AnyModel = TypeVar("AnyModel", bound=Definition)


class Lesson:
    """Reads what one memory has learned, by way of its head."""

    def __init__(self, model: Definition, head: Baseline | Prototypes, memory: Words) -> None:
        self.model = model
        self.head = head
        self.nodes = head.nodes(model, model.graph)
        self.fields = Layout(list(self.nodes.updates)).parts(memory[None])
        self.settled = self.value(head.settled)[:, 0] == 1

    def value(self, node: Node) -> Ints:
        """Returns the value of a node that reads only the memory."""
        return np.asarray(evaluate([node], self.fields)[0][0])

    def outputs(self) -> dict[str, Node]:
        """Returns outputs that need no memory. They are built for the slots that answer, so the others cost nothing."""
        nodes = replace(self.head, slots=int(self.settled.sum())).nodes(self.model, self.model.graph)
        kept = [rows[self.settled] if len(rows) > 1 else rows for (rows,) in self.fields.values()]
        return frozen(nodes.outputs, dict(zip(nodes.updates, kept, strict=True)))

    def limits(self) -> dict[str, Any]:
        """Returns the fields of a guard that has this memory's limits."""
        return {name: tuple(self.value(row)[0].tolist()) for name, row in zip(ROWS, self.nodes.limits, strict=True)}


def with_baseline(model: AnyModel, lesson: Lesson) -> AnyModel:
    graph = Graph(model.input, lesson.outputs())
    model = replace(model, graph=graph, scale=lesson.nodes.scale, guard=Guard(**lesson.limits()))
    threshold = model.real(graph.run(model.check_counts[:1]))[0, 1]
    return replace(model, facts=model.facts | {"threshold": float(threshold), "kind": "baseline"})


def with_prototypes(model: AnyModel, head: Prototypes, lesson: Lesson, labels: tuple[Label, ...]) -> AnyModel:
    """Returns a model in which the taught prototypes are known ones, so it can be taught again with all its slots."""
    outputs = lesson.outputs()
    outputs["scores"] = build.take(outputs["scores"], np.arange(len(labels)), axis=1)
    outputs["prediction"] = build.clamp(outputs["prediction"], 0, len(labels) - 1)
    model = replace(
        model,
        graph=Graph(model.input, outputs),
        labels=labels,
        scale=lesson.nodes.scale[: len(labels)],
        guard=replace(model.guard, **lesson.limits()),
        learning=None,
    )
    known = np.vstack([head.known, lesson.value(head.points)[lesson.settled]])
    return replace(model, learning=Learning.of(replace(head, known=known), model, model.graph))
