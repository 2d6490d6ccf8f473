"""The reference for learning: the graphs on a host, for many memories at once."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Graph, Ints, Node, Outputs, evaluate
from edge_ml.ir.graph import Engine, ordered
from edge_ml.ir.ops.layout import Constant
from edge_ml.model.learning.graphs import LABEL, Graphs
from edge_ml.model.learning.memory import Words

Observed = dict[Node, NDArray[Any]]
"""All that learning and answering need of some windows. Each array has a row for each window."""


def of_windows(observed: Observed, chosen: Any) -> Observed:
    return {node: values[chosen] for node, values in observed.items()}


def readers_of(inputs: Iterable[Node], outputs: Iterable[Node]) -> set[Node]:
    """The inputs, and all nodes that depend on them."""
    found = set(inputs)
    for node in ordered(outputs):
        if found.intersection(node.inputs):
            found.add(node)
    return found


class Learner:
    """A window's features are the dear part and need no memory, so an engine computes them in batches."""

    def __init__(self, window: Node, graphs: Graphs, engine: Callable[[Graph], Engine] | None = None) -> None:
        self.graphs = graphs
        self.layout = graphs.layout
        outputs = [*graphs.step.values(), *graphs.outputs.values()]
        learned = readers_of([*self.layout.fields, LABEL], outputs)
        read = dict.fromkeys(x for node in ordered(outputs) if node in learned for x in node.inputs)
        observed = [node for node in read if node not in learned and not isinstance(node.op, Constant)]
        self.observer = Graph(window, {f"observed{at}": node for at, node in enumerate(observed)})
        self.engine = engine(self.observer) if engine else self.observer.run

    def observe(self, counts: NDArray[Any]) -> Observed:
        values = self.engine(counts)
        return {node: values[name].reshape(-1, *node.shape) for name, node in self.observer.outputs.items()}

    def values(self, wanted: Mapping[str, Node], memories: Words, observed: Observed | None = None) -> Outputs:
        """For each memory and its window, a row of each wanted node."""
        found = evaluate(wanted.values(), self.layout.parts(memories) | (observed or {}))
        return {name: value.reshape(len(memories), -1) for name, value in zip(wanted, found, strict=True)}

    def step(self, memories: Words, observed: Observed, labels: ArrayLike = 0) -> Ints:
        """Each memory, in place, learns one window. Returns each one's `Status`."""
        given = observed | {LABEL: np.broadcast_to(labels, len(memories)).reshape(-1, 1, 1)}
        step = self.values(self.graphs.step, memories, given)
        kept = np.flatnonzero(step["status"][:, 0] >= 0)
        for field, words in self.layout.parts(memories).items():
            rows = step["slot"][kept, 0] if field.shape[0] > 1 else 0
            words[kept, rows] = step[field.name][kept]
        return step["status"][:, 0]

    def learn(self, memory: Words, observed: Observed, labels: Ints) -> Ints:
        """One memory, in place, learns the windows in turn. Returns each step's `Status`."""
        steps = [self.step(memory[None], of_windows(observed, [at]), label)[0] for at, label in enumerate(labels)]
        return np.array(steps, np.int64)

    def ready(self, memories: Words) -> NDArray[np.bool_]:
        """Which have learned enough to answer. For the others, the trained model does."""
        return np.asarray(self.values({"ready": self.graphs.ready}, memories)["ready"][:, 0] == 1)

    def answer(self, memories: Words, observed: Observed) -> Outputs:
        """Each ready memory's outputs for its window."""
        return self.values(self.graphs.outputs, memories, observed)
