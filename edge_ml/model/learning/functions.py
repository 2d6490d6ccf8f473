"""Holds the functions of a model that learns. Back ends run these, and know nothing of the head that built them."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Engine, Function, Graph, Ints, Node, Outputs, Program, Update, Words
from edge_ml.ir.node import require
from edge_ml.ir.ops.layout import Input
from edge_ml.model import file_format
from edge_ml.model.guard.limits import LimitNodes
from edge_ml.model.hosting import fastest
from edge_ml.model.interface import Interface, Scale
from edge_ml.model.learning.memory import ID_BYTES, MemoryFormat
from edge_ml.model.tasks import Task

LABEL = Node(Input(1, 1, 32), name="label")
"""This input is the index of the class that a window is taught as."""


class Nodes(NamedTuple):
    """Holds the nodes that a head builds. They read the model's window, the memory's fields and, in a step, `LABEL`."""

    updates: Mapping[Node, Node]
    """Maps each field of the memory to its new row after a step."""
    slot: Node
    """Gives the row that a step replaces, in the fields that have several."""
    status: Node
    """Gives the step's `Status`."""
    ready: Node
    """Gives 1 if the memory has learned enough to answer. It reads only the memory."""
    outputs: Mapping[str, Node]
    """These are the outputs of the model's task once the memory is ready."""
    scale: Scale
    """This scale turns the output `scores` into real values."""
    limits: LimitNodes
    """These are the range guard's limits, given the windows that were learned. They read only the memory."""
    poor: Node | None = None
    """For a detector, it gives 1 if the lesson was poor. It reads only the memory."""


class LearningHead(Protocol):
    """Holds the numbers that training fixed for a way to learn. Each kind of head always builds the same functions."""

    kind: ClassVar[str]
    task: ClassVar[Task]

    @property
    def space(self) -> Node:
        """Gives the row of features that the head learns on."""

    @property
    def slots(self) -> int: ...

    @property
    def counts(self) -> Node:
        """Gives the number of windows that each slot has learned."""

    @property
    def settled(self) -> Node:
        """Gives 1 for each slot that has learned enough to affect an answer."""

    def nodes(self, interface: Interface, trained: Graph) -> Nodes: ...


def in_slot(updates: Mapping[Node, Node], slot: Node) -> dict[Node, Update]:
    """Makes updates of new rows. In a field with a row for each slot, only the row of `slot` is replaced."""
    return {field: Update(row, slot if field.shape[0] > 1 else None) for field, row in updates.items()}


@dataclass(frozen=True, eq=False)
class Learning:
    head: LearningHead
    step: Function
    """Learns one window with its label, and gives a status."""
    answer: Function
    """Gives the outputs of the model's task. A classifier's scores have one more column for each slot."""
    ready: Function
    """Gives 1 if a memory has learned enough to answer. Until then, the trained model answers."""
    scale: Scale
    owner: str
    """Every memory of this model carries this id."""
    poor: Function | None = None
    """For a detector, it gives 1 if a memory's lesson varied so much that its `prediction` may miss faults."""

    def __post_init__(self) -> None:
        step, answer, ready = self.step, self.answer, self.ready
        signatures = [list(each.inputs) for each in (step, answer, ready)], list(step.outputs), list(ready.outputs)
        share_a_memory = list(step.states) == list(answer.states) == list(ready.states)
        only_read = not answer.updates and not ready.updates and step.status is step.outputs.get("status")
        fits = signatures == ([["window", "label"], ["window"], []], ["status"], ["ready"])
        takes_a_label = fits and step.inputs["label"].op.attributes == LABEL.op.attributes
        gives_a_flag = fits and ready.outputs["ready"].size == 1
        require(share_a_memory and only_read and takes_a_label and gives_a_flag, "its functions to learn are wrong")
        if poor := self.poor:
            is_a_flag = list(poor.outputs) == ["poor"] and poor.outputs["poor"].size == 1
            only_reads = list(poor.states) == list(step.states) and not poor.inputs and not poor.updates
            require(is_a_flag and only_reads, "its functions to learn are wrong")
        require(self.memory.size and step.states[0].shape == self.head.counts.shape, "its memory does not fit its head")

    @staticmethod
    def of(head: LearningHead, interface: Interface, trained: Graph, owner: str = "") -> "Learning":
        """Builds the functions of a head.

        By default the memory's id is a hash of the learning step, the channels and the labels, so a memory stays valid
        when anything else in the model changes.
        """
        nodes = head.nodes(interface, trained)
        fields, updates = list(nodes.updates), in_slot(nodes.updates, nodes.slot)
        step = Function(trained.inputs | {"label": LABEL}, {"status": nodes.status}, fields, updates, nodes.status)
        if not owner:
            meaning = {"channels": asdict(interface.contract)["channels"], "labels": interface.labels}
            content = file_format.pack(meaning | Program({"learn": step}).description())
            owner = hashlib.sha256(content).hexdigest()[: 2 * ID_BYTES]
        answer = Function(trained.inputs, nodes.outputs, fields)
        poor = Function({}, {"poor": nodes.poor}, fields) if nodes.poor else None
        return Learning(head, step, answer, Function({}, {"ready": nodes.ready}, fields), nodes.scale, owner, poor)

    @cached_property
    def memory(self) -> MemoryFormat:
        return MemoryFormat(self.step.layout, self.owner)

    @cached_property
    def engine(self) -> Engine:
        return fastest(self.step)

    def learn(self, memory: Words, counts: NDArray[Any], labels: ArrayLike = 0) -> Ints:
        """Teaches one memory the windows in turn, in place. Returns each step's `Status`."""
        owners = np.zeros(len(counts), np.int64)
        given = np.broadcast_to(labels, len(counts))
        return self.engine(counts, given, states=memory[None], owners=owners)["status"][:, 0]

    def answers(self, memory: Words, counts: NDArray[Any]) -> Outputs:
        """Returns the outputs of one memory that is ready."""
        return self.answer.run(counts, states=memory[None], owners=np.zeros(len(counts), np.int64))

    def is_ready(self, memory: Words) -> bool:
        return bool(self.ready.run(states=memory[None], owners=np.zeros(1, np.int64))["ready"].item())

    def is_poor(self, memory: Words) -> bool:
        return bool(self.poor and self.poor.run(states=memory[None], owners=np.zeros(1, np.int64))["poor"].item())
