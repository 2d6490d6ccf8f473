"""A scan is written as a loop over the rows that calls its body.

Its states lie on the stack, twice: a step reads one half and fills the other, so no update is copied.
"""

from collections.abc import Mapping
from dataclasses import replace

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from edge_ml.ir.ops.layout import Take
from edge_ml.ir.scan import Scan
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.last_rows import LastRow
from firmware_export.codegen.loops import AddressOf, Buffer, Index, Subroutine, cast, index
from firmware_export.codegen.routines import Body, dtype_of, planned
from firmware_export.codegen.schedule import scratch_of
from firmware_export.codegen.stages import Stage, even_stride, writes_block


class Step(Body):
    """In this body, an output that other stages read is computed at its place, and is read from there."""

    def fill(self, outputs: Mapping[str, Node], places: Mapping[str, AddressOf]) -> None:
        wanted, in_place, plan, serves = planned(self.unit, outputs)
        self.bind(set(ordered(wanted.values())))
        direct = {
            node: places[name]
            for name, node in wanted.items()
            if node in plan.buffers and plan.buffers[node].dtype == places[name].memory.dtype
        }
        ends = [(slot, node.size) for node, slot in plan.buffers.items() if node not in direct]
        for node, slots in plan.scratch.items():
            ends += zip(slots, (each.size for each in scratch_of(node)), strict=True)
        arenas = {dtype: end for end, dtype in sorted((slot.offset + size, slot.dtype) for slot, size in ends)}
        self.make_arenas(replace(plan, arenas=arenas))
        for node, slot in plan.buffers.items():
            place = self.addresses[node] = direct.get(node) or self.arenas[slot.dtype].address(slot.offset)
            scratch = [self.arenas[dtype].address(offset) for dtype, offset in plan.scratch[node]]
            self.call_stage(Stage(self.unit, plan, node, slot.dtype, serves[node], copies=False), *scratch, place)
        for name, node in wanted.items():
            if (place := places[name]) is not direct.get(node):
                dtype = place.memory.dtype
                self.call_stage(Stage(self.unit, plan, node, dtype, serves[node], node not in in_place), place)


def row_of(stage: Stage, x: Node, at: Index, dtype: str) -> AddressOf:
    """Returns where a row lies. It is copied only if it is not in memory, or has another type there."""
    source, place, width = x, at, x.shape[1]
    while isinstance(source.op, Take) and source.op.axis == 0 and not stage.is_stored(source):
        falling = even_stride(-source.op.indices)
        place = place.times(-falling) + int(source.op.indices[0]) if falling else stage.taken(source.op, place)
        (source,) = source.inputs
    if not stage.is_stored(source):
        source = beneath_reshapes(source)
    if stage.is_stored(source) and stage.dtype_of(source) == dtype:
        return stage.parameter(source).address(place.times(width))
    current = stage.array("current", dtype, width)
    with stage.loop("column", width) as column:
        stage.store(current, column, stage.read(x, at, column))
    return current.address()


def subroutines(stage: Stage, op: Scan, gives_result: bool) -> tuple[Subroutine, Subroutine]:
    """Returns the subroutine that starts the states, and the one that takes a step.

    The step takes a row, the states, the next states and, if it gives one, the place of its result.
    """
    body = op.body
    first = [Buffer(f"state{at + 1}", dtype_of(state), state.size) for at, state in enumerate(body.states)]
    given = {state: buffer.address() for state, buffer in zip(body.states, first, strict=True)}
    start = Body(stage.unit, given)
    start.start(body.states)

    row = Buffer("row", dtype_of(op.row), op.row.size, writable=False)
    old = [replace(buffer, writable=False) for buffer in first]
    filled = {replace(buffer, name=f"next_{buffer.name}"): value for buffer, value in zip(first, op.nexts, strict=True)}
    if gives_result:
        filled[Buffer("out", stage.out.dtype, op.result.size)] = op.result
    step = Step(stage.unit, given | {op.row: row.address()})
    step.fill({each.name: node for each, node in filled.items()}, {each.name: each.address() for each in filled})
    return (
        stage.subroutine(f"{stage.name}_start", "A scan's first states.", tuple(first), start.body),
        stage.subroutine(f"{stage.name}_step", "One step of a scan.", (row, *old, *filled), step.body),
    )


@writes_block(Scan, LastRow)
def scan(stage: Stage, op: Scan, node: Node) -> None:
    (x,), width = node.inputs, op.result.size
    steps = op.steps if isinstance(op, LastRow) else x.shape[0]
    stays_in_state = isinstance(op, LastRow) and op.result in op.nexts
    start, step = subroutines(stage, op, gives_result=not stays_in_state)
    pairs = [stage.array("states", dtype_of(state), 2 * state.size) for state in op.body.states]

    def halves(which: Index) -> list[AddressOf]:
        return [pair.address(which.times(pair.size // 2)) for pair in pairs]

    stage.do(start, *halves(Index()))
    with stage.loop("row", steps) as at:
        old = index(stage.let("half", cast(at & 1, "int"), "int"))
        out = [] if stays_in_state else [stage.out.address(at.times(width if node.shape[0] > 1 else 0))]
        stage.do(step, row_of(stage, x, at, dtype_of(op.row)), *halves(old), *halves(old.times(-1) + 1), *out)
    if stays_in_state:
        last = halves(index(steps % 2))[op.nexts.index(op.result)]
        with stage.loop("column", width) as column:
            stage.put(0, column, last.memory[last.at + column])
