"""A stage is the C function that fills one stored node. The writers in `ops/` say what each op does in it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from edge_ml.ir import Ints, Node, Op
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layout import Constant, Frames, Input, Reshape, Take
from edge_ml.model.metadata import FEATURE_ROW
from firmware_export.codegen import naming
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.loops import (
    Block,
    Buffer,
    Expression,
    Index,
    Number,
    Operand,
    RomTable,
    Subroutine,
    flat,
    index,
    without_unused,
)
from firmware_export.codegen.schedule import Schedule, is_flat_view, scratch_of
from firmware_export.codegen.unit import Unit


@dataclass(frozen=True)
class Element:
    """This names one element of a node, by its row and column."""

    node: Node
    row: Index
    column: Index


Writer = TypeVar("Writer")

ELEMENT_WRITERS: dict[type[Op], Callable[["Stage", Any, Element], Expression]] = {}
"""These writers give one element at a time. Each adds the statements that the element needs, and returns its value."""
BLOCK_WRITERS: dict[type[Op], Callable[["Stage", Any, Node], None]] = {}
"""These writers fill a whole buffer. Each adds the statements that fill the stage's `out`."""


def registering(writers: dict[type[Op], Any], ops: tuple[type[Op], ...]) -> Callable[[Any], Any]:
    def register(writer: Any) -> Any:
        writers.update(dict.fromkeys(ops, writer))
        return writer

    return register


def writes_element(*ops: type[Op]) -> Callable[[Writer], Writer]:
    return registering(ELEMENT_WRITERS, ops)


def writes_block(*ops: type[Op]) -> Callable[[Writer], Writer]:
    return registering(BLOCK_WRITERS, ops)


class Stage(Builder):
    """A stage is one function, which fills `out` with its root. Nodes that are not stored are computed in passing."""

    def __init__(self, unit: Unit, plan: Schedule, root: Node, dtype: str, purpose: str, copies: bool) -> None:
        """A stage that `copies` gives an output: it reads its root from the root's own buffer, if there is one."""
        super().__init__()
        self.unit = unit
        self.plan = plan
        self.root = root
        self.out = Buffer("out", dtype, root.size)
        self.copies = copies
        self.parameters: dict[Node, Buffer] = {}
        needed = [] if copies else scratch_of(root)
        self.scratch = {each.name: Buffer(self.fresh(each.name), each.dtype, each.size) for each in needed}
        self.written: dict[Node, Expression] = {}
        self.computed: list[dict[Element, Expression]] = []
        """For each element that is being written, it holds the elements that were computed on the way."""
        self.inlined = ordered([root], known=plan.buffers.keys() - ([] if copies else [root]))
        self.has_subroutines = False
        self.steps = naming.steps_named(self.inlined)
        if self.steps:
            self.name = naming.identifier(self.steps[-1])
        elif self.is_stored(root):
            self.name = naming.identifier(f"{purpose}_copy")
        else:
            self.name = naming.identifier(purpose if copies else f"{purpose}_{naming.result_of(root)}")

    def writer(self, op: Op) -> Callable[..., Any]:
        """Returns the target's writer for the op, or else the op's own."""
        return self.unit.writers.get(type(op)) or BLOCK_WRITERS.get(type(op)) or ELEMENT_WRITERS[type(op)]

    @property
    def key(self) -> Hashable:
        """Returns a key that is the same for stages that come out alike, whatever their targets are."""
        own_writers = (self.unit.writers.get(type(node.op)) for node in self.inlined)
        return self.plan, self.root, self.out, self.copies, *own_writers

    def subroutine(self, name: str, title: str, parameters: tuple[Buffer, ...], body: Block) -> Subroutine:
        """Adds a subroutine for this stage to call."""
        self.has_subroutines = True
        return self.unit.numbered(self.unit.subroutine(name, title, parameters, body))

    @cached_property
    def finished(self) -> Subroutine:
        """Writes the stage's statements, and returns them as a subroutine."""
        if type(self.root.op) in BLOCK_WRITERS and not self.copies:
            self.writer(self.root.op)(self, self.root.op, self.root)
        else:
            self.fill(self.root)
        rows, columns = self.root.shape
        title = f"{', '.join(self.steps or [self.name]).replace('_', ' ').capitalize()}: {rows} x {columns}."
        parameters = (*self.parameters.values(), *self.scratch.values(), self.out)
        return self.unit.subroutine(self.name, title, parameters, without_unused(self.body))

    def fill(self, node: Node, top: int = 0, left: int = 0) -> None:
        """Stores each element of a node in `out`, from that row and column on."""
        with self.loop("row", node.shape[0]) as row, self.loop("column", node.shape[1]) as column:
            self.put(row + top, column + left, self.read(node, row, column))

    def put(self, row: Operand, column: Operand, value: Operand) -> None:
        self.store(self.out, flat(row, column, self.root.shape[1]), value)

    def table(
        self, role: str, values: Ints, holds: str, dtype: str = "", for_kernel: bool = False, aligned: bool = False
    ) -> RomTable:
        wanted = RomTable(role, dtype or narrowest(values), values, holds, for_kernel, aligned)
        return self.unit.table(self.name, wanted)

    def once(self, node: Node, write: Callable[[], Expression]) -> Expression:
        """Calls `write` the first time that it is asked about a node, and returns that same result from then on."""
        if node not in self.written:
            self.written[node] = write()
        return self.written[node]

    def stem(self, node: Node) -> str:
        """Returns the start of the name of a variable that holds one of a node's elements."""
        return f"{naming.identifier(node.name)}_value" if node.name else naming.result_of(node)

    def is_stored(self, node: Node) -> bool:
        return isinstance(node.op, Input) or (node in self.plan.buffers and (node is not self.root or self.copies))

    def dtype_of(self, node: Node) -> str:
        """Returns the type in which a stored node lies in memory."""
        return f"int{node.op.bits}" if isinstance(node.op, Input) else self.plan.buffers[node].dtype

    def parameter(self, node: Node) -> Buffer:
        """Returns the parameter through which this stage reads a stored node."""
        if node not in self.parameters:
            name = (
                "window"
                if isinstance(node.op, Input) and not node.name
                else f"{naming.identifier(node.name or naming.result_of(node))}_in"
            )
            self.parameters[node] = Buffer(self.fresh(name), self.dtype_of(node), node.size, writable=False)
        return self.parameters[node]

    def read(self, node: Node, row: Operand, column: Operand) -> Expression:
        """Adds the statements that compute one element, and returns its value."""
        self.computed.append({})
        value = self.element(node, index(row), index(column))
        self.computed.pop()
        return value

    def read_numbers(self, nodes: Sequence[Node]) -> list[Expression]:
        """Returns the values of nodes that have one element each. What they share is computed once."""
        self.computed.append({})
        values = [self.element(node, Index(), Index()) for node in nodes]
        self.computed.pop()
        return values

    def element(self, node: Node, row: Index, column: Index, reader: Node | None = None) -> Expression:
        """Reads an operand of the element that is being written. What two operands share is computed once."""
        op = node.op
        row = row if node.shape[0] > 1 else Index()
        column = column if node.shape[1] > 1 else Index()
        if self.is_stored(node) or isinstance(op, Constant):
            return self.from_memory(node, flat(row, column, node.shape[1]), reader)
        if is_flat_view(node):
            (x,) = node.inputs
            width = op.stride * x.shape[1] if isinstance(op, Frames) else node.shape[1]
            return self.from_memory(x, flat(row, column, width))
        if isinstance(op, Reshape):
            return self.element(node.inputs[0], column, row)
        if isinstance(op, Take) and op.axis == 0:
            return self.element(node.inputs[0], self.taken(op, row), column)
        if isinstance(op, Take):
            return self.element(node.inputs[0], row, self.taken(op, column))
        wanted, computed = Element(node, row, column), self.computed[-1]
        if wanted not in computed:
            computed[wanted] = self.writer(op)(self, op, wanted)
        return computed[wanted]

    def from_memory(self, node: Node, at: Index, reader: Node | None = None) -> Expression:
        while isinstance(node.op, Reshape) and not self.is_stored(node):
            node = node.inputs[0]
        if not isinstance(node.op, Constant):
            return self.parameter(node)[at]
        values = node.op.values
        if values.min() == values.max():
            return Number(int(values.min()))
        role, what = naming.OPERANDS.get(reader.op.kind if reader else "", ("constants", "The value"))
        return self.table(role, values, f"{what} for each {self.column_noun(node)}.")[at]

    def column_noun(self, constant: Node) -> str:
        """Returns the words for what a constant has one number for, such as "channel", to put in its comment."""
        rows, columns = constant.shape
        if rows > 1:
            return "row" if columns == 1 else f"element, in rows of {columns}"
        sources = [x for node in self.inlined for x in node.inputs if x.shape[1] == columns]
        if any(x.name == FEATURE_ROW for x in sources):
            return "feature, in the order of the list at the top"
        return "channel" if any(isinstance(x.op, Input) for x in sources) else f"column of {self.name}"

    def taken(self, take: Take, at: Index) -> Index:
        """Returns where a row or a column of a Take lies in its input."""
        if not at.terms:
            return index(int(take.indices[at.offset]))
        if stride := even_stride(take.indices):
            return at.times(stride) + int(take.indices[0])
        return index(self.table("places", take.indices, f"Which {('rows', 'columns')[take.axis]} are taken.")[at])


def even_stride(indices: Ints) -> int:
    """Returns the step by which the indices rise, or 0 if they do not rise evenly."""
    strides = np.unique(np.diff(indices))
    return int(strides[0]) if len(strides) == 1 and strides[0] > 0 else 0
