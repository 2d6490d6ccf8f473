"""The body of an entry point: its arenas, and a call of each stage."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Graph, Node
from firmware_export.codegen import ops as ops  # importing it registers each op's writer
from firmware_export.codegen import printer
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.kernels import PLATFORM, Kernel, with_needs
from firmware_export.codegen.loops import Address, Block, Buffer, Expression, Table, Unused, walk
from firmware_export.codegen.naming import purposes
from firmware_export.codegen.schedule import Schedule, schedule
from firmware_export.codegen.stages import Program, Stage

WORD_BYTES = 4
AVR_POINTER_REACH = 64_000
"""The first 64 kB of flash, less room for the vectors."""
BEYOND_AVR_POINTERS = """#if defined(__AVR__)
#error "These weights are too large for an AVR, whose pointers reach only 64 kB of flash."
#endif
"""


class Invocation(NamedTuple):
    """An int8 network that runs in memory of the caller's."""

    arenas: list[Buffer]
    body: Block
    input: Address
    output: Address

    @property
    def arena_bytes(self) -> int:
        return sum(arena.size * np.dtype(arena.dtype).itemsize for arena in self.arenas)

    @property
    def input_offset(self) -> int:
        """The bytes come last."""
        return self.arena_bytes - self.arenas[-1].size + self.input.at.offset


class Entry(Builder):
    """Calls stages on the buffers of a schedule."""

    def __init__(self, program: Program, outputs: Mapping[str, Node], plan: Schedule) -> None:
        super().__init__()
        self.program = program
        self.plan = plan
        self.serves = purposes(outputs)
        self.addresses: dict[Node, Address] = {}

    def call_stage(self, node: Node, dtype: str, *places: Expression, copies: bool = False) -> None:
        """`places` are its scratch memory, and then its result."""
        stage = Stage(self.program, self.plan, node, Buffer("out", dtype, node.size), self.serves[node], copies)
        function = stage.function()
        self.do(function, *(self.addresses[x] for x in stage.parameters), *places)

    def arenas_on_the_stack(self) -> dict[str, Buffer]:
        return {dtype: self.array(f"work_{dtype}", dtype, size) for dtype, size in sorted(self.plan.arenas.items())}

    def arenas_in(self, struct: str) -> dict[str, Buffer]:
        """They are fields of the caller's struct, the widest type first. Each is whole words, so none is padded."""
        arenas = {}
        for dtype in sorted(self.plan.arenas, key=lambda dtype: -np.dtype(dtype).itemsize):
            in_a_word = WORD_BYTES // np.dtype(dtype).itemsize
            size = -(-self.plan.arenas[dtype] // in_a_word) * in_a_word
            arenas[dtype] = Buffer(f"{struct}->work_{dtype}", dtype, size)
        return arenas

    def give(
        self, outputs: Mapping[str, Node], places: Mapping[str, Expression], arenas: Mapping[str, Buffer] | None = None
    ) -> None:
        """Computes the outputs, by default with arenas on the stack, and leaves each at its place."""
        self.fill_buffers(self.arenas_on_the_stack() if arenas is None else arenas)
        for name, node in outputs.items():
            place = places[name]
            self.call_stage(node, place.memory.dtype if isinstance(place, Address) else "int32", place, copies=True)

    def fill_buffers(self, arenas: Mapping[str, Buffer]) -> None:
        for node, slot in self.plan.buffers.items():
            self.addresses[node] = arenas[slot.dtype].address(slot.offset)
            if node.inputs:
                scratch = [arenas[dtype].address(offset) for dtype, offset in self.plan.scratch[node]]
                self.call_stage(node, slot.dtype, *scratch, self.addresses[node])


def entry(
    program: Program,
    window: Node,
    outputs: Mapping[str, Node],
    places: Mapping[str, Expression],
    parameter: str = "window",
    inputs: Mapping[Node, Address] | None = None,
) -> Block:
    """The statements that read `window` through that parameter, and leave each output at its place, an address.

    `inputs` tells where any other inputs lie."""
    outputs = fused(outputs, branches=program.speed and len(outputs) == 1)
    plan = schedule(outputs)
    code = Entry(program, outputs, plan)
    samples = Buffer(parameter, f"int{window.op.attributes['bits']}", window.size, writable=False)
    code.addresses[window] = samples.address()
    code.addresses.update(inputs or {})
    code.give(outputs, places)
    if not any(isinstance(item, Address) and item.memory == samples for item in walk(code.body)):
        code.add(Unused(samples))
    return code.body


def entry_with_work(program: Program, graph: Graph, places: Mapping[str, Expression]) -> tuple[list[Buffer], Block]:
    """As `entry`, with the arenas in the caller's `work`. Returns them too."""
    outputs = fused(graph.outputs, branches=program.speed and len(graph.outputs) == 1)
    code = Entry(program, outputs, schedule(outputs))
    counts_type = f"int{graph.input.op.attributes['bits']}"
    code.addresses[graph.input] = Buffer("window", counts_type, graph.input.size, writable=False).address()
    arenas = code.arenas_in("work")
    code.give(outputs, places, arenas)
    return list(arenas.values()), code.body


def invocation(program: Program, window: Node, tensor: Node) -> Invocation:
    """The statements that turn the input in the caller's `arena` into the output tensor."""
    outputs = fused({"tensor": tensor}, branches=False)
    code = Entry(program, outputs, schedule(outputs, window))
    arenas = code.arenas_in("arena")
    code.fill_buffers(arenas)
    output = code.addresses[beneath_reshapes(outputs["tensor"])]
    return Invocation(list(arenas.values()), code.body, code.addresses[window], output)


def kernels_of(program: Program) -> list[Kernel]:
    bodies = tuple(function.body for function in program.functions.values())
    return with_needs([PLATFORM, *(item for item in walk(bodies) if isinstance(item, Kernel))])


def tables_of(program: Program) -> list[Table]:
    """Those that a stage reads. An index into an axis of length 1 is dropped, and its table with it."""
    bodies = tuple(function.body for function in program.functions.values())
    read = {item.name for item in walk(bodies) if isinstance(item, Table)}
    return [table for table in program.tables.values() if table.name in read]


def definitions(program: Program) -> Iterator[str]:
    """The C that the entry points need before them: kernels, tables and stages."""
    tables = tables_of(program)
    low = [table for table in tables if table.for_kernel]
    if sum(table.values.size * np.dtype(table.dtype).itemsize for table in low) > AVR_POINTER_REACH:
        yield BEYOND_AVR_POINTERS
    yield from (kernel.source for kernel in kernels_of(program))
    yield from map(printer.table, tables)
    yield from map(printer.function, program.functions.values())
