"""This module writes a model's entry points, on a window and on a stream, as routines of the loop IR.

The templates add only what no function can say: the handshake with an interrupt, and a memory's checksum.
"""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Graph, Node, build
from edge_ml.ir.graph import ordered, rewritten
from edge_ml.ir.ops.kernels import KernelShares
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.pruning import pruned
from edge_ml.model import Model, Task
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.metadata import OUTPUT_TENSOR
from firmware_export.codegen.kept import Kept, kept
from firmware_export.codegen.levels import TOLD, alarm_reading, in_bounds
from firmware_export.codegen.loops import Buffer, Expression, Member, Routine, Variable, flat, index
from firmware_export.codegen.panes import Ring, Streamed, streamed
from firmware_export.codegen.routines import (
    Body,
    Change,
    Given,
    Places,
    addresses_in,
    dtype_of,
    fields_for_all,
    fields_of,
    planned,
)
from firmware_export.codegen.unit import Unit

PUBLIC = ("predict", "run", OUT_OF_RANGE, "input", "invoke", "interpret")
"""Users call these routines as they are. The templates wrap the others."""
APART = ("reading_of_", "learned_reading_of_", "advance")
"""Routines whose names start so are never inlined, so that another routine can use their stack again."""
SLOT, POSITION, OLDEST = Variable("slot", "int"), Variable("position", "int"), Variable("oldest", "int")
"""These parameters name the pane being filled, the chunk's number in it, and the pane at which a window starts."""


def output_tensor(model: Model) -> Node | None:
    """Returns the node that NAME_invoke gives. Only an imported int8 network has one, if it holds any state."""
    tensor = model.graph.node_named(OUTPUT_TENSOR) if model.contract.bits == 8 else None
    return tensor if tensor and model.graph.giving({"tensor": tensor}).states == model.graph.states else None


def without_dead_channels(model: Model) -> Model:
    """Returns a copy of the model from which to write routines. It gives the same outputs and output tensor."""
    learning, tensor, lean = model.learning, output_tensor(model), copy(model)
    functions = [model.graph, learning.step, learning.answer] if learning else [model.graph]
    graph, *learned = pruned(functions, whole=[tensor] if tensor else [])
    vars(lean).update(graph=graph, learning=learning and replace(learning, step=learned[0], answer=learned[1]))
    return lean


def from_tensor(model: Model) -> Graph | None:
    """Returns the graph of NAME_interpret, which computes the outputs from the output tensor alone.

    It takes the input to be in range. A detector has no such graph, since its outputs need the window too.
    """
    tensor, outputs = output_tensor(model), model.graph.outputs
    if tensor is None:
        return None
    if any(isinstance(node.op, Input) for node in ordered(outputs.values(), known={tensor, outputs[OUT_OF_RANGE]})):
        return None
    given = Input(*tensor.shape, 8)()
    held = build.clamp(given, tensor.bounds.lo.min(), tensor.bounds.hi.max())
    replaced = {tensor: held, outputs[OUT_OF_RANGE]: build.constant(0)}
    return Graph(given, rewritten(outputs, lambda old, new: replaced.get(old, new)))


def result_of(model: Model, outputs: Mapping[str, Node]) -> dict[str, Node]:
    """Returns the outputs that are fields of NAME_result_t."""
    return {name: node for name, node in outputs.items() if name in model.task.traits.outputs}


def readings(model: Model) -> dict[str, Mapping[str, Node]]:
    """Returns the outputs of each function that reads a window, as C gives them."""
    found: dict[str, Mapping[str, Node]] = {"run": result_of(model, model.graph.outputs)}
    if model.events and model.events.trigger:
        found["trigger"] = model.trigger.outputs
    if learning := model.learning:
        known_scores = build.take(learning.answer.outputs["scores"], np.arange(len(model.labels)), axis=1)
        found["run_with"] = result_of(model, learning.answer.outputs) | {"scores": known_scores}
        found["learn"] = Change(learning.step).outputs
    if model.task is Task.ANOMALY:
        found["reading"] = alarm_reading(model, model.graph.outputs)
        if learning:
            scores = learning.answer.outputs["scores"]  # they count from 0, and the alarm's from `zero_score`
            moved = build.add(scores, model.zero_score) if model.zero_score else scores
            found["reading_with"] = alarm_reading(model, {**learning.answer.outputs, "scores": moved})
    return found


def flattened(read: Mapping[str, Mapping[str, Node]]) -> dict[str, Node]:
    return {f"{function}_{name}": node for function, nodes in read.items() for name, node in nodes.items()}


def stream_of(model: Model, read: Mapping[str, Mapping[str, Node]] | None = None, counts: bool = False) -> Streamed:
    """Returns the one stream that serves all these functions. With `counts`, windows share the work of kernels."""
    outputs = flattened(read or readings(without_dead_channels(model)))
    has_trigger = bool(model.events and model.events.trigger)  # then the layers rest while all is quiet
    return streamed(model.input, outputs, model.contract.hop, layers=not has_trigger, counts=counts)


def field_of(ring: Node) -> Buffer:
    return Buffer(f"state->{ring.name}", dtype_of(ring), ring.size)


def kept_fields(step: Kept, prefix: str = "") -> list[Buffer]:
    """Returns the fields of NAME_kept_t: a flag that the states have been started, and the states."""
    return [Buffer(f"{prefix}begun", "int32", 1), *fields_of(step.states.values(), prefix)]


class Source(NamedTuple):
    """A source says where a routine finds the window: behind a pointer, or in a stream's rings."""

    name: str
    parameters: tuple[str, ...]
    given: Given
    outputs: Mapping[str, Mapping[str, Node]]
    """These are the outputs of `readings`, as they are computed from this source."""


def bytes_of(fields: Iterable[Buffer]) -> int:
    return sum(field.size * np.dtype(field.dtype).itemsize for field in fields)


class Arena(NamedTuple):
    """The arena is the struct in which an int8 network runs."""

    fields: list[Buffer]
    start: int
    """The input starts at this index of the arena's int8 field."""

    @property
    def size(self) -> int:
        return bytes_of(self.fields)

    @property
    def input_offset(self) -> int:
        """Returns the input's offset in the struct, in bytes. The int8 field is the last one."""
        return self.size - self.fields[-1].size + self.start


class Entries:
    """This class writes a model's routines, and keeps what the header must say of their memory."""

    def __init__(self, model: Model, name: str, units: Iterable[Unit]) -> None:
        self.model = model = without_dead_channels(model)
        self.name = name
        self.units = list(dict.fromkeys(units))
        self.result = f"{name}_result_t *result"
        self.members = {key: Member("result", key, is_array=key == "scores") for key in model.task.traits.outputs}
        self.read = read = readings(model)
        self.stream = self.streaming()

        samples = Buffer("window", dtype_of(model.input), model.input.size, writable=False).address()
        self.window = window = Source("window", (f"const {name}_input_t *window",), {model.input: samples}, read)
        self.on_windows()
        self.number(window, "run", OUT_OF_RANGE, OUT_OF_RANGE)
        self.arena = self.network()
        self.state_fields = self.feeding()
        stream = self.answering()
        self.number(stream, "run", "prediction", "prediction_of_stream")
        self.fill(stream, "run", self.members, self.result, "result_of_stream")
        if "trigger" in read:
            self.number(stream, "trigger", "triggered", "trigger_of_stream")
        if model.chooses:
            self.deciding()
        self.reading = read.get("reading", {})
        if self.reading:
            self.alarming(*[window] * (not model.graph.states), stream)
        if model.learning:
            self.learning(window, stream)

    @cached_property
    def step(self) -> Kept:
        """Returns all that a window gives. Every routine takes its part from this, so all have the same states."""
        tensor = output_tensor(self.model)
        return kept(self.model.graph.giving(flattened(self.read) | ({"tensor": tensor} if tensor else {})))

    def streaming(self) -> Streamed:
        return stream_of(self.model, self.read, counts=any(KernelShares in unit.writers for unit in self.units))

    def on_windows(self) -> None:
        self.number(self.window, "run", "prediction", "predict")
        self.fill(self.window, "run", self.members, self.result, "run")

    def bodies(self, given: Given) -> Iterator[Body]:
        """Yields an empty body for each unit."""
        return (Body(unit, given) for unit in self.units)

    def add(
        self,
        name: str,
        parameters: tuple[str, ...],
        body: Body,
        returned: Expression | None = None,
        apart: bool = False,
    ) -> None:
        linkage = "" if name in PUBLIC else "EML_STAGE" if apart or name.startswith(APART) else "static"
        body.unit.routines.append(Routine(f"{self.name}_{name}", parameters, body.body, returned, linkage))

    def number(self, source: Source, function: str, output: str, name: str) -> None:
        """Adds a routine that returns one output."""
        for body in self.bodies(source.given):
            value = body.array(output, "int32", 1)
            body.compute(source.outputs[function], {output: value.address()})
            self.add(name, source.parameters, body, value[0])

    def fill(self, source: Source, function: str, places: Places, parameter: str, name: str) -> None:
        """Adds a routine that leaves outputs behind the last parameter."""
        for body in self.bodies(source.given):
            body.compute(source.outputs[function], places)
            self.add(name, (*source.parameters, parameter), body)

    def stepping(self, unit: Unit, step: Kept, holder: str, given: Given, struct: str = "") -> Body:
        """Returns a body that finds a step's states in the `holder` struct, and has started them if they were reset."""
        if not step.states:
            return Body(unit, given, struct)
        begun, *fields = kept_fields(step, f"{holder}->kept.")
        places = {state: field.address() for state, field in zip(step.states.values(), fields, strict=True)}
        body = Body(unit, {**given, **places}, struct)
        with body.when(begun[0].differs_from(1)):
            body.start(places)
            body.store(begun, 0, 1)
        return body

    def network(self) -> Arena | None:
        """Adds NAME_input, NAME_invoke and NAME_interpret for an int8 network.

        All targets get the same arena, with the input at the same place, so the header holds whatever the flags are.
        """
        if not (tensor := output_tensor(self.model)):
            return None
        window, arena = self.model.input, (f"{self.name}_arena_t *arena",)
        step = self.step._replace(nodes={name: self.step.nodes[name] for name in ("tensor", *self.step.targets)})
        plans = {
            self.stepping(unit, step, "arena", {}, "arena"): planned(unit, step.nodes, window) for unit in self.units
        }
        offset = max(plan.schedule.buffers[window].offset for plan in plans.values())
        for body, plan in plans.items():
            start, end = body.compute_in_arena(plan, window, offset, body.places_of_next(step))
            assert isinstance(end.memory, Buffer)
            self.add("input", arena, Body(body.unit, {}), start)
            self.add("invoke", arena, body, replace(end, memory=replace(end.memory, writable=False)))
        if ending := from_tensor(self.model):
            given = {ending.input: Buffer("output", "int8", tensor.size, writable=False).address()}
            output = Source("output", ("const int8_t *output",), given, {"run": ending.outputs})
            self.fill(output, "run", self.members, self.result, "interpret")
        return Arena(fields_for_all(plans), offset)

    def feeding(self) -> list[Buffer]:
        """Adds the routine that gives a chunk to the rings. Returns the fields of the state that it writes."""
        stream = self.stream
        rings = {ring: field_of(ring) for ring in stream.step.updates}
        given: dict[Node, Expression] = {ring: field.address() for ring, field in rings.items()}
        given[stream.chunk] = Buffer("chunk", dtype_of(stream.chunk), stream.chunk.size, writable=False).address()
        given[stream.position] = POSITION
        for ring in stream.rings.values():
            slot = self.slot_in(ring, SLOT)
            given[ring.slot] = flat(slot, POSITION, ring.blocks_in_a_pane) if ring.blocks_in_a_pane > 1 else slot
        parameters = f"{self.name}_state_t *state", f"const {self.name}_input_t *chunk", "int slot", "int position"
        for body in self.bodies(given):
            body.append(stream.updates)
            self.add("add_chunk", parameters, body, apart=bool(self.model.graph.states))
        for clearing in self.bodies(given) if stream.lines else ():
            clearing.start(stream.lines)
            self.add("clear_lines", parameters[:1], clearing)
        return [*rings.values(), *body.fields]

    def slot_in(self, ring: Ring, pane: Expression) -> Expression:
        """Returns where in a ring the pane of that number lies."""
        return pane if ring.panes == self.stream.slots else pane & (ring.panes - 1)

    def in_rings(self) -> Given:
        """Returns where a routine finds the rings, and the row of each at which the window starts."""
        given: dict[Node, Expression] = {}
        for held, ring in self.stream.rings.items():
            given[held] = field_of(held).address()
            first = self.slot_in(ring, index(OLDEST) + ring.skipped)
            given[ring.oldest] = index(first).times(held.shape[0] // ring.panes)
        return given

    def answering(self) -> Source:
        """Returns the source from which a stream's answers are computed."""
        stream, read = self.stream, self.read
        outputs = {
            function: {name: stream.outputs[f"{function}_{name}"] for name in read[function]} for function in read
        }
        return Source("stream", (f"const {self.name}_state_t *state", "int oldest"), self.in_rings(), outputs)

    def deciding(self) -> None:
        """Adds the routines that start the decision, and that give it a result."""
        decision, change = self.model.decision, Change(self.model.decision)
        state = f"{self.name}_state_t *state"
        words = addresses_in(Buffer("state->decision", decision.layout.dtype, decision.layout.words), decision.layout)
        for body in self.bodies(words):
            body.start(decision.states)
            self.add("start_decision", (state,), body)

        names = {name: f"result->{name}" if name in self.members else name for name in decision.inputs}
        given: dict[Node, Expression] = {node: Variable(names[name]) for name, node in decision.inputs.items()}
        if scores := decision.inputs.get("scores"):
            given[scores] = Buffer("result->scores", "int32", scores.size).address()
        parameters = state, f"const {self.result}", "int32_t triggered", "int32_t passed"
        for body in self.bodies({**words, **given}):
            event = body.array("event", "int32", 1)
            body.call(change, {"event": event.address()})
            self.add("decide", parameters, body, event[0])

    def parts_of_reading(self, writable: bool = True) -> dict[str, Expression]:
        """Returns where each output lies in the row that an alarm takes."""
        *starts, size = accumulate((node.size for node in self.reading.values()), initial=0)
        row = Buffer("reading", "int32", size, writable)
        return {name: row.address(start) for name, start in zip(self.reading, starts, strict=True)}

    def alarming(self, *sources: Source) -> None:
        """Adds the routines that read a window for the alarm, that check the alarm's words, and that take a step."""
        for source in sources:
            self.fill(source, "reading", self.parts_of_reading(), "int32_t *reading", f"reading_of_{source.name}")
        function, alarm = self.model.alarming, f"{self.name}_alarm_t *alarm"
        layout, change = function.layout, Change(function)
        words, check = Buffer("alarm->words", layout.dtype, layout.words), in_bounds(layout)
        alone = Source("alarm", (f"const {alarm}",), {check.input: words.address()}, {"check": check.outputs})
        self.number(alone, "check", "sound", "alarm_is_sound")

        places = self.parts_of_reading(writable=False) | {"sensitivity": Variable("sensitivity")}
        given = {node: places[name] for name, node in function.inputs.items()} | addresses_in(words, layout)
        told = Buffer("told", "int32", len(TOLD))
        for body in self.bodies(given):
            body.call(change, {name: told.address(at) for at, name in enumerate(TOLD)})
            self.add("step_alarm", (alarm, "const int32_t *reading", "int32_t sensitivity", "int32_t *told"), body)

    def learning(self, *sources: Source) -> None:
        """Adds the routines that read a memory, and the one that commits a step to it."""
        learning = self.model.learning
        assert learning
        layout, change = learning.step.layout, Change(learning.step)
        words = addresses_in(Buffer("memory->words", layout.dtype, layout.words), layout)
        memory = f"{self.name}_memory_t *memory"
        numbers, rows = Buffer("change", "int32", len(change.numbers)), Buffer("rows", layout.dtype, change.words)

        alone = Source("memory", (f"const {memory}",), words, {"ready": learning.ready.outputs})
        self.number(alone, "ready", "ready", "is_ready")
        if learning.poor:
            self.number(alone._replace(outputs={"poor": learning.poor.outputs}), "poor", "poor", "is_poor")
        for source in sources:
            given = {**source.given, **words, learning.step.inputs["label"]: Variable("label")}
            source = source._replace(parameters=(f"const {memory}", *source.parameters), given=given)
            self.number(source, "run_with", "prediction", f"learned_prediction_of_{source.name}")
            self.fill(source, "run_with", self.members, self.result, f"learned_result_of_{source.name}")
            if self.reading:
                name = f"learned_reading_of_{source.name}"
                self.fill(source, "reading_with", self.parts_of_reading(), "int32_t *reading", name)
            parameters = "int32_t label, int32_t *change, int16_t *rows"
            self.fill(source, "learn", change.places(numbers, rows), parameters, f"change_of_{source.name}")
        for body in self.bodies(words):
            body.commit(change, numbers, rows)
            self.add("commit", (memory, "const int32_t *change", "const int16_t *rows"), body)
