"""This module turns a function of the IR into a C routine's body: arenas, calls of stages, and updates of state."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Function, Node, Update, build
from edge_ml.ir.graph import ordered
from edge_ml.ir.node import narrowest
from edge_ml.ir.ops.layout import Concat
from edge_ml.ir.state import Layout
from firmware_export.codegen import kernels
from firmware_export.codegen.builder import Builder
from firmware_export.codegen.byte_layers import beneath_reshapes
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.kept import Kept
from firmware_export.codegen.loops import AddressOf, Buffer, Expression, RomTable, index
from firmware_export.codegen.naming import purposes
from firmware_export.codegen.rings import Accumulate, Delayed
from firmware_export.codegen.schedule import Schedule, schedule, scratch_of
from firmware_export.codegen.stages import Stage
from firmware_export.codegen.unit import Unit

WORD_BYTES = 4

Given = Mapping[Node, Expression]
"""For each input and state, it holds the address or, for a single number, the value."""
Places = Mapping[str, Expression]
"""For each output that is wanted, it holds the address at which to leave it."""


def dtype_of(node: Node) -> str:
    """Returns the type of an input or a state."""
    return f"int{node.op.attributes['bits']}"


def addresses_in(words: Buffer, layout: Layout) -> dict[Node, AddressOf]:
    return {state: words.address(offset) for state, offset in layout.offsets.items()}


def in_whole_words(name: str, dtype: str, size: int) -> Buffer:
    """Returns a field of a struct that is so long that the next one needs no padding."""
    return Buffer(name, dtype, size + -size % (WORD_BYTES // np.dtype(dtype).itemsize))


def fields_of(states: Iterable[Node], prefix: str) -> list[Buffer]:
    return [in_whole_words(f"{prefix}state{at + 1}", dtype_of(x), x.size) for at, x in enumerate(states)]


@dataclass(frozen=True)
class Change:
    """A change is what a call would do to the states. It is computed apart, since all updates read the old values."""

    function: Function

    @cached_property
    def numbers(self) -> list[Node]:
        """Lists the single numbers, which one stage computes: the status, and then updates and outputs."""
        nodes = dict.fromkeys([*self.function.changes, *self.function.outputs.values()])
        return [node for node in nodes if node.size == 1]

    @cached_property
    def rows(self) -> dict[Node, int]:
        """Returns where each update of more than one number starts among the change's rows."""
        sizes = {state: update.value.size for state, update in self.function.updates.items() if update.value.size > 1}
        return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))

    @property
    def words(self) -> int:
        return sum(self.function.updates[state].value.size for state in self.rows)

    @cached_property
    def outputs(self) -> dict[str, Node]:
        """Returns the nodes that make up the change, by name."""
        numbers = {"change": build.concat(self.numbers, axis=1)} if self.numbers else {}
        unique = Builder().fresh  # two states may have the same name
        return numbers | {unique(f"next_{state.name}"): self.function.updates[state].value for state in self.rows}

    def places(self, numbers: Buffer, rows: Buffer) -> dict[str, Expression]:
        addresses = [numbers.address()] * bool(self.numbers) + [rows.address(at) for at in self.rows.values()]
        return dict(zip(self.outputs, addresses, strict=True))


class ScheduledOutputs(NamedTuple):
    """This record says how some outputs are computed."""

    outputs: dict[str, Node]
    """These are the nodes after fusion."""
    in_place: list[Node]
    """These outputs are computed at their places, and are not copied there."""
    schedule: Schedule
    purposes: dict[Node, str]


def planned(unit: Unit, outputs: Mapping[str, Node], window: Node | None = None) -> ScheduledOutputs:
    """Fuses and schedules the outputs. With a `window`, that input lies in the arena, and the outputs stay there."""
    plans: dict[object, ScheduledOutputs] = unit.shared.plans
    if (key := (*outputs.items(), window, unit.layers)) not in plans:
        wanted = fused(outputs, branches=len(outputs) == 1, layers=unit.layers)
        read = {x for node in ordered(wanted.values()) for x in node.inputs}
        joins = [node for node in wanted.values() if isinstance(node.op, Accumulate | Concat) and node not in read]
        in_place = [] if window else joins
        plans[key] = ScheduledOutputs(wanted, in_place, schedule(wanted, window, outside=in_place), purposes(wanted))
    return plans[key]


class Body(Builder):
    """A body holds one routine's statements.

    Its arenas lie on the stack or, if `struct` names one, in the caller's struct.
    """

    def __init__(self, unit: Unit, given: Given, struct: str = "") -> None:
        super().__init__()
        self.unit = unit
        self.given = given
        self.struct = struct
        self.arenas: dict[str, Buffer] = {}
        self.fields: list[Buffer] = []
        """Its stages keep these buffers from one call to the next, beside the states."""
        self.addresses: dict[Node, AddressOf] = {}

    def make_arenas(self, plan: Schedule) -> None:
        """Declares the arenas, the widest type first. In a struct each is whole words, so that none is padded."""
        for dtype, size in sorted(plan.arenas.items(), key=lambda arena: -np.dtype(arena[0]).itemsize):
            if self.struct:
                self.arenas[dtype] = in_whole_words(f"{self.struct}->work_{dtype}", dtype, size)
            else:
                self.arenas[dtype] = self.array(f"work_{dtype}", dtype, size)

    def bind(self, nodes: Collection[Node]) -> None:
        """Gives each input and state an address. Stages read only from memory, so a given number is stored first."""
        for node, value in self.given.items():
            if isinstance(value, AddressOf):
                self.addresses[node] = value
            elif node in nodes:
                held = self.array(f"given_{node.name}", dtype_of(node), 1)
                self.store(held, 0, value)
                self.addresses[node] = held.address()

    def call_stage(self, stage: Stage, *places: Expression) -> None:
        """Adds a call of the stage. `places` are its scratch memory, and then its result."""
        written = self.unit.shared.stages
        stage = written.get(stage.key, stage)
        subroutine = self.unit.numbered(stage.finished)
        if not stage.has_subroutines:  # those belong to its own unit
            written[stage.key] = stage
        self.do(subroutine, *(self.addresses[x] for x in stage.parameters), *places)

    def fill_buffers(self, plan: Schedule, serves: Mapping[Node, str]) -> None:
        self.make_arenas(plan)
        for node, slot in plan.buffers.items():
            is_line = isinstance(node.op, Delayed)
            place = self.addresses[node.inputs[0]] if is_line else self.arenas[slot.dtype].address(slot.offset)
            self.addresses[node] = place
            if node.inputs:
                scratch = [self.arenas[dtype].address(offset) for dtype, offset in plan.scratch[node]]
                self.call_stage(Stage(self.unit, plan, node, slot.dtype, serves[node], copies=False), *scratch, place)

    def compute(self, outputs: Mapping[str, Node], places: Places) -> None:
        """Leaves each output that has a place there. One that accumulates adds to what its place holds."""
        wanted, in_place, plan, serves = planned(self.unit, {name: outputs[name] for name in places})
        self.bind(set(ordered(wanted.values())))
        self.fill_buffers(plan, serves)
        for name, node in wanted.items():
            place = places[name]
            dtype, kept = "int32", []
            if isinstance(place, AddressOf):
                dtype, field = place.memory.dtype, place.memory.name
                scratch = scratch_of(node) if node in in_place else []
                kept = [Buffer(f"{field}_{each.name}", each.dtype, each.size) for each in scratch]
            self.fields += kept
            stage = Stage(self.unit, plan, node, dtype, serves[node], copies=node not in in_place)
            self.call_stage(stage, *(each.address() for each in kept), place)

    def compute_in_arena(
        self, plan: ScheduledOutputs, window: Node, start: int, places: Mapping[str, AddressOf]
    ) -> tuple[AddressOf, AddressOf]:
        """Turns the window, which lies at `start` in its arena, into the first output. Returns the addresses of both.

        The other outputs are copied to their places.
        """
        slot, (output, *_) = plan.schedule.buffers[window], plan.outputs.values()
        moved = plan.schedule.moved(slot.dtype, start - slot.offset)
        self.bind(())
        self.fill_buffers(moved, plan.purposes)
        for name, place in places.items():
            node = plan.outputs[name]
            self.call_stage(Stage(self.unit, moved, node, place.memory.dtype, plan.purposes[node], copies=True), place)
        return self.addresses[window], self.addresses[beneath_reshapes(output)]

    def places_of_next(self, step: Kept) -> dict[str, AddressOf]:
        """Returns where each of a step's next values goes."""
        return {name: self.block_of(state, 0, 0) for name, state in step.targets.items()}

    def take_step(self, step: Kept, places: Places) -> None:
        """Leaves the outputs at their places, and updates the states."""
        self.compute(step.nodes, {**places, **self.places_of_next(step)})

    def block_of(self, state: Node, number: Expression | int, size: int) -> AddressOf:
        """Returns the address of a state's block of that number, where each block has `size` elements."""
        start = self.given[state]
        assert isinstance(start, AddressOf)
        return start.memory.address(start.at + index(number).times(size))

    def append(self, updates: Mapping[Node, Update]) -> None:
        """Writes updates of states that they do not read straight into their blocks, whose numbers are given."""
        outputs, places = {}, {}
        for state, (value, block) in updates.items():
            outputs[state.name] = value
            places[state.name] = self.block_of(state, self.given[block] if block else 0, value.size)
        self.compute(outputs, places)

    def commit(self, change: Change, numbers: Buffer, rows: Buffer) -> None:
        """Copies a change into the states. Rows that follow each other in both are copied together."""
        copies: list[tuple[AddressOf, int, int]] = []
        for state, (value, block) in change.function.updates.items():
            place = self.block_of(state, numbers[change.numbers.index(block)] if block else 0, value.size)
            if state not in change.rows:
                self.store(place.memory, place.at, numbers[change.numbers.index(value)])
            elif copies and copies[-1][0].memory.address(copies[-1][0].at + copies[-1][2]) == place:
                copies[-1] = (*copies[-1][:2], copies[-1][2] + value.size)
            else:
                copies.append((place, change.rows[state], value.size))
        for place, start, size in copies:
            if place.memory.dtype == rows.dtype == "int16":
                self.do(kernels.COPY_WORDS, place, rows.address(start), size)
            else:
                with self.loop("k", size) as k:
                    self.store(place.memory, place.at + k, rows[k + start])

    def call(self, change: Change, places: Mapping[str, AddressOf]) -> None:
        """Leaves the wanted outputs at their places, and updates the states."""
        function = change.function
        if not function.updates:
            return self.compute(function.outputs, places)
        numbers, rows = (
            Buffer("change", "int32", len(change.numbers)),
            Buffer("rows", function.layout.dtype, change.words),
        )
        for buffer in (numbers, rows):
            if buffer.size:
                self.array(buffer.name, buffer.dtype, buffer.size)
        larger = {name: place for name, place in places.items() if function.outputs[name].size > 1}
        self.compute({**function.outputs, **change.outputs}, larger | change.places(numbers, rows))
        for name, place in places.items():
            if name not in larger:
                self.store(place.memory, place.at, numbers[change.numbers.index(function.outputs[name])])
        if function.status:
            with self.when(numbers[0] >= 0):
                self.commit(change, numbers, rows)
        else:
            self.commit(change, numbers, rows)

    def start(self, states: Collection[Node]) -> None:
        """Gives states their first values."""
        for state in states:
            place, first = self.block_of(state, 0, 0), np.broadcast_to(state.op.attributes["start"], state.shape)
            with self.loop("k", state.size) as k:
                if first.min() == first.max():
                    self.store(place.memory, place.at + k, int(first.min()))
                else:
                    table = RomTable("start", narrowest(first), first, f"The first values of {state.name}.")
                    self.store(place.memory, place.at + k, self.unit.table(state.name, table)[k])


def fields_for_all(bodies: Iterable[Body]) -> list[Buffer]:
    """Returns the fields of one struct that has room for the arenas of any of these bodies."""
    arenas = [arena for body in bodies for arena in body.arenas.values()]
    ranked = sorted(arenas, key=lambda arena: (-np.dtype(arena.dtype).itemsize, arena.size))
    return list({arena.dtype: arena for arena in ranked}.values())
