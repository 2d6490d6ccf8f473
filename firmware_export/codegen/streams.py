"""The parts of NAME_feed and NAME_answer: the state's fields, one step, and the answers from the rings."""

from collections.abc import Mapping
from typing import NamedTuple

from edge_ml.ir import Node
from edge_ml.ir.graph import ordered
from firmware_export.codegen.entries import Entry
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.loops import Address, Block, Buffer, Expression, Variable, flat, index
from firmware_export.codegen.panes import Cut, Streamed
from firmware_export.codegen.rings import Accumulate, Ring
from firmware_export.codegen.schedule import schedule, scratch_of
from firmware_export.codegen.stages import Program

SLOT, POSITION, OLDEST = Variable("slot", "int"), Variable("position", "int"), Variable("oldest", "int")
"""Parameters: the pane that is being filled, the chunk's number in it, and the pane at which a window starts."""


class Stream(NamedTuple):
    cut: Cut
    slots: int
    """The panes in each ring."""
    fields: list[Buffer]
    step: Block


def field_of(ring: Ring) -> Buffer:
    memory = ring.memory
    return Buffer(f"state->{memory.name}", f"int{memory.op.attributes['bits']}", memory.size)


def given_number(code: Entry, node: Node, value: Expression) -> None:
    """Stages read all their inputs from memory."""
    held = code.array(node.name, "int32", 1)
    code.store(held, 0, value)
    code.addresses[node] = held.address()


def stream_of(program: Program, parts: Streamed) -> Stream:
    steps = dict(
        zip(
            parts.steps,
            fused({ring.memory.name: node for ring, node in parts.steps.items()}, branches=False).values(),
            strict=True,
        )
    )
    outputs = {ring.memory.name: node for ring, node in steps.items()}
    sweeps = [node for node in steps.values() if isinstance(node.op, Accumulate)]
    code = Entry(program, outputs, schedule(outputs, outside=sweeps))
    code.addresses[parts.chunk] = Buffer(
        "chunk", f"int{parts.chunk.op.attributes['bits']}", parts.chunk.size, writable=False
    ).address()
    if sweeps:
        given_number(code, parts.position, POSITION)
    code.fill_buffers(code.arenas_on_the_stack())
    fields = []
    for ring, node in steps.items():
        fields.append(memory := field_of(ring))
        width = ring.memory.shape[1]
        if node in sweeps:
            waiting = [Buffer(f"{memory.name}_{each.name}", each.dtype, each.size) for each in scratch_of(node)]
            fields += waiting
            code.call_stage(
                node, memory.dtype, *(each.address() for each in waiting), memory.address(index(SLOT).times(node.size))
            )
        else:
            row = flat(SLOT, index(POSITION).times(node.shape[0]), ring.rows_in_a_pane)
            code.call_stage(node, memory.dtype, memory.address(row.times(width)), copies=True)
    return Stream(parts.cut, parts.slots, fields, code.body)


def answer_from(
    program: Program, parts: Streamed, places: Mapping[str, Expression], inputs: Mapping[Node, Address] | None = None
) -> Block:
    """The statements that leave each of these outputs at its place, for the window that starts at pane `oldest`."""
    outputs = fused({name: parts.outputs[name] for name in places}, branches=program.speed and len(places) == 1)
    code = Entry(program, outputs, schedule(outputs))
    read = set(ordered(outputs.values()))
    for ring, oldest in parts.oldest.items():
        if oldest in read:
            code.addresses[ring.memory] = field_of(ring).address()
            given_number(code, oldest, index(OLDEST).times(ring.rows_in_a_pane))
    code.addresses.update(inputs or {})
    code.give(outputs, places)
    return code.body
