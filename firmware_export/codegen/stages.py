"""Writes a schedule as C functions, one for each stored node, from the op templates."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from edge_ml.ir import Ints, Node
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.elementwise import Elementwise
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Constant, Frames, Input, Reshape, Take
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.schedule import BLOCKS, Schedule, is_view, schedule
from firmware_export.codegen.syntax import flat, indented, literal, templates
from firmware_export.codegen.tiles import tiled

Index = str | int


@dataclass(frozen=True)
class Table:
    name: str
    values: Ints
    holds: str
    dtype: str
    low: bool

    def __getitem__(self, index: Index) -> str:
        return f"EML_READ({self.name}, {self.name}[{index}])"


class Function(NamedTuple):
    name: str
    title: str
    parameters: list[str]
    body: str


class Entry(NamedTuple):
    arenas: dict[str, int]
    calls: list[str]
    reads_window: bool


@dataclass
class Program:
    """The tables and stage functions of all entry points. What two of them share is written once."""

    speed: bool
    """Whether to spend flash on speed."""
    tables: dict[tuple[str, bytes], Table] = field(default_factory=dict)
    functions: dict[tuple[str, ...], Function] = field(default_factory=dict)

    def table(self, stem: str, values: Ints, holds: str, dtype: str = "", low: bool = False) -> Table:
        """Named after the stage that is being written."""
        prefix = f"stage{len(self.functions) + 1}_{stem}"
        twins = sum(table.name.startswith(prefix) for table in self.tables.values())
        table = Table(f"{prefix}{twins + 1 if twins else ''}", values.ravel(), holds, dtype or narrowest(values), low)
        return self.tables.setdefault((stem, values.tobytes()), table)

    def entry(self, outputs: Mapping[str, Node]) -> Entry:
        """The calls that leave each output at the C pointer that is its key."""
        outputs = fused(outputs, branches=self.speed and len(outputs) == 1)
        plan = schedule(outputs)
        calls = [Stage(self, plan, node, at.dtype).call(address(plan, node)) for node, at in plan.buffers.items()]
        calls += [Stage(self, plan, node, "int32", copies=True).call(pointer) for pointer, node in outputs.items()]
        return Entry(plan.arenas, calls, any(re.search(r"\bwindow\b", call) for call in calls))


def address(plan: Schedule, node: Node) -> str:
    if isinstance(node.op, Input):
        return "window"
    dtype, offset = plan.buffers[node]
    return f"work{dtype[3:]}" + f" + {offset}" * bool(offset)


class Stage:
    """One C function. The op templates call its methods to read their inputs and to store their results."""

    def __init__(self, program: Program, plan: Schedule, root: Node, dtype: str, copies: bool = False) -> None:
        self.program, self.plan, self.root, self.dtype, self.copies = program, plan, root, dtype, copies
        self.ops: Any = templates.get_template("ops.c.j2").module
        self.table, self.speed = program.table, program.speed
        self.scopes: list[tuple[str, list[str]]] = [("", [])]
        """The function and its open loops: each one's counter, and statements to put at its start."""
        self.parameters: dict[Node, str] = {}
        self.names: list[str] = []
        self.variables = 0

    def call(self, pointer: str) -> str:
        block = isinstance(self.root.op, BLOCKS) and not self.copies
        blocks = templates.get_template("blocks.c.j2").module
        code = getattr(blocks, self.root.op.kind if block else "each")(self, self.root)
        body = indented("\n".join([*self.scopes[0][1], code]))
        self.names += [self.root.name] * bool(self.root.name)
        parameters = [f"const {self.storage(node)}_t *{name}" for node, name in self.parameters.items()]
        parameters.append(f"{self.dtype}_t *out")
        names = list(dict.fromkeys(self.names)) or [self.root.op.kind]
        title = f"{', '.join(names)}: {self.root.shape[0]} x {self.root.shape[1]}"
        function = Function(f"stage{len(self.program.functions) + 1}_{names[-1]}", title, parameters, body)
        function = self.program.functions.setdefault((*parameters, body), function)
        return f"{function.name}({', '.join([*(address(self.plan, node) for node in self.parameters), pointer])});"

    def storage(self, node: Node) -> str:
        return f"int{node.op.bits}" if isinstance(node.op, Input) else self.plan.buffers[node].dtype

    def fresh(self, stem: str) -> str:
        self.variables += 1
        return f"{stem}{self.variables}"

    def loop(self, count: int, caller: Callable[[Index], str]) -> str:
        if count == 1:
            return caller(0)
        self.scopes.append((i := self.fresh("i"), []))
        code = caller(i)
        return "\n".join([f"for (int {i} = 0; {i} < {count}; {i}++) {{", *self.scopes.pop()[1], code, "}\n"])

    def depth(self, index: Index) -> int:
        """The innermost open loop on which an index depends."""
        words = {"", *re.findall(r"\w+", str(index))}
        return max(depth for depth, (counter, _) in enumerate(self.scopes) if counter in words)

    def from_whole_row(self, node: Node, row: Index, column: Index) -> str | None:
        """A dense layer's element, if its row can be computed at once, ahead of the loop over its columns."""
        x, start = node.inputs[0], flat(row, 0, node.inputs[0].shape[1])
        if isinstance(frames := x.op, Frames) and x not in self.plan.buffers:
            x, start = x.inputs[0], flat(row, 0, frames.stride * x.inputs[0].shape[1])
        while isinstance(x.op, Reshape):
            x = x.inputs[0]
        in_memory = isinstance(x.op, Input) or x in self.plan.buffers
        if not (self.speed and in_memory and self.storage(x) == "int16" and self.depth(row) < self.depth(column)):
            return None
        if not isinstance(node.op, Dense) or not (tiles := tiled(node.op)):
            return None
        sums, pointer = self.fresh("row"), self.parameter(x) + f" + {start}" * (start != "0")
        self.scopes[self.depth(row)][1].append(self.ops.dense_row(self, node, tiles, pointer, sums))
        return f"{sums}[{column}]"

    def read(self, node: Node, row: Index, column: Index, caller: Callable[[str], str]) -> str:
        """The statements that compute one element, then what the caller does with it."""
        lines: list[str] = []
        value = self.element(node, row, column, lines, {})
        return "\n".join([*lines, caller(value)])

    def store(self, row: Index, column: Index, value: str) -> str:
        """A plain copy or fill goes through a volatile pointer, or compilers would turn its loop into a libc call."""
        computed = value.isidentifier() and value != "INT32_MIN"
        out = "out" if computed or self.root.size == 1 else f"((volatile {self.dtype}_t *)out)"
        return f"{out}[{flat(row, column, self.root.shape[1])}] = ({self.dtype}_t){value.removeprefix('(int32_t)')};"

    def memory(self, node: Node, index: str) -> str:
        if isinstance(node.op, Reshape):
            return self.memory(node.inputs[0], index)
        if isinstance(node.op, Constant):
            values = node.op.values
            uniform = values.min() == values.max()
            return literal(values.min()) if uniform else self.table("constants", values, "Operands of a stage")[index]
        return f"(int32_t){self.parameter(node)}[{index}]"

    def parameter(self, node: Node) -> str:
        name = "window" if isinstance(node.op, Input) else node.name or node.op.kind
        return self.parameters.setdefault(node, f"{name}_in{len(self.parameters) + 1}")

    def element(self, node: Node, row: Index, column: Index, lines: list[str], done: dict[Any, str]) -> str:
        """A C expression for one element, after appending to `lines` the statements that it needs."""
        op, place = node.op, [row if node.shape[0] > 1 else 0, column if node.shape[1] > 1 else 0]
        key = node, *place
        stored = node in self.plan.buffers and (node is not self.root or self.copies)
        if stored or not node.inputs or (isinstance(op, Reshape) and not is_view(node)):
            return self.memory(node, flat(place[0], place[1], node.shape[1]))
        if isinstance(op, Frames):
            return self.memory(node.inputs[0], flat(place[0], place[1], op.stride * node.inputs[0].shape[1]))
        if isinstance(op, Reshape):
            return self.element(node.inputs[0], place[1], place[0], lines, done)
        if isinstance(op, Take):
            place[op.axis] = self.renumbered(op.indices, place[op.axis])
            return self.element(node.inputs[0], place[0], place[1], lines, done)
        if key not in done:
            kernel = getattr(self.ops, op.kind)
            if isinstance(op, Elementwise):
                operands = [self.element(x, place[0], place[1], lines, done) for x in node.inputs]
                if operands[0].lstrip("-").isdigit():  # an int may have only 16 bits
                    operands[0] = f"(int32_t){operands[0]}"
                done[key] = self.fresh("v")
                lines.append(f"const int32_t {done[key]} = {kernel(self, node, place[1], *operands).strip()};")
            elif isinstance(op, Dense) and (summed := self.from_whole_row(node, *place)):
                done[key] = summed
            else:
                done[key] = self.fresh("v")
                lines.append(kernel(self, node, *place, done[key]))
            self.names += [node.name] * bool(node.name)
        return done[key]

    def renumbered(self, indices: Ints, at: Index) -> Index:
        if isinstance(at, int):
            return int(indices[at])
        strides = np.unique(np.diff(indices))
        if len(strides) == 1 and strides[0] > 0:
            return flat(at, indices[0], strides[0])
        return self.table("indices", indices, "Which rows or columns are taken")[at]
