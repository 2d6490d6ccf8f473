"""What a way of learning gives to the back ends, which know nothing else of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from edge_ml.ir import Node
from edge_ml.ir.ops.layout import Input
from edge_ml.model.guard.limits import Limits
from edge_ml.model.learning.memory import Layout

LABEL = Node(Input(1, 1, 32), name="label")
"""The index of the class that a window is taught as."""


@dataclass(frozen=True, eq=False)
class Graphs:
    """Their inputs are the model's window, the memory's fields and, in a step, `LABEL`."""

    updates: Mapping[Node, Node]
    """For each field, its row after a step."""
    slot: Node
    """Which row that is, in the fields that have several."""
    status: Node
    """Of the step. The rows are kept unless it is below 0."""
    ready: Node
    """1 if the memory has learned enough to answer. It reads only the memory."""
    outputs: Mapping[str, Node]
    """Those of the model's task, from a memory that is ready."""
    scale: tuple[tuple[float, float], ...]
    """For each of their scores, as in a model."""
    limits: Limits
    """The range guard's, once it knows what was learned. They read only the memory."""

    @cached_property
    def layout(self) -> Layout:
        return Layout(list(self.updates))

    @property
    def step(self) -> dict[str, Node]:
        """All that a step computes."""
        return {"status": self.status, "slot": self.slot} | {each.name: row for each, row in self.updates.items()}
