"""The body of an entry point: its arenas, and a call of each stage."""

from collections.abc import Iterator, Mapping

from edge_ml.ir import Node
from firmware_export.codegen import ops as ops  # importing it registers each op's writer
from firmware_export.codegen import printer
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.kernels import PLATFORM, Kernel, with_needs
from firmware_export.codegen.loops import Address, Block, Buffer, Expression, Unused, walk
from firmware_export.codegen.naming import purposes
from firmware_export.codegen.schedule import schedule
from firmware_export.codegen.stages import Program, Stage


def entry(program: Program, window: Node, outputs: Mapping[str, Node], places: Mapping[str, Expression]) -> Block:
    """The statements that read `window` and leave each output at its place, which is an address."""
    outputs = fused(outputs, branches=program.speed and len(outputs) == 1)
    plan, serves, code = schedule(outputs), purposes(outputs), Builder()
    arenas = {dtype: code.array(f"work_{dtype}", dtype, size) for dtype, size in sorted(plan.arenas.items())}
    addresses = {node: arenas[slot.dtype].address(slot.offset) for node, slot in plan.buffers.items()}
    samples = Buffer("window", f"int{window.op.attributes['bits']}", window.size, writable=False)
    addresses[window] = samples.address()

    def call_stage(node: Node, dtype: str, place: Expression, copies: bool) -> None:
        stage = Stage(program, plan, node, Buffer("out", dtype, node.size), serves[node], copies)
        function = stage.function()
        code.do(function, *(addresses[x] for x in stage.parameters), place)

    for node, slot in plan.buffers.items():
        call_stage(node, slot.dtype, addresses[node], copies=False)
    for name, node in outputs.items():
        call_stage(node, "int32", places[name], copies=True)
    if not any(isinstance(item, Address) and item.memory == samples for item in walk(code.body)):
        code.add(Unused(samples))
    return code.body


def kernels_of(program: Program) -> list[Kernel]:
    bodies = tuple(function.body for function in program.functions.values())
    return with_needs([PLATFORM, *(item for item in walk(bodies) if isinstance(item, Kernel))])


def definitions(program: Program) -> Iterator[str]:
    """The C that the entry points need before them: kernels, tables and stages."""
    yield from (kernel.source for kernel in kernels_of(program))
    yield from map(printer.table, program.tables.values())
    yield from map(printer.function, program.functions.values())
