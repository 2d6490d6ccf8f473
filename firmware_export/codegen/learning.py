"""The parts of an adaptive model's C: a learning step and the answers with a memory, from a window or a stream."""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.model import Model
from edge_ml.model.learning.graphs import LABEL
from edge_ml.model.learning.memory import ID_BYTES, MEMORY_VERSION, Layout, Status
from firmware_export.codegen.entries import Entry, entry
from firmware_export.codegen.loops import Address, Block, Buffer, Expression, Member
from firmware_export.codegen.panes import Streamed
from firmware_export.codegen.schedule import schedule
from firmware_export.codegen.stages import Program
from firmware_export.codegen.streams import answer_from


class Field(NamedTuple):
    name: str
    rows: int
    columns: int
    start: int
    """Among the memory's words."""
    changed: int
    """Where its next row starts among the words of a change."""


class Bodies(NamedTuple):
    """Of the functions that read a memory and one window."""

    change: Block
    prediction: Block
    result: Block


class LearningCode(NamedTuple):
    layout: Layout
    fields: list[Field]
    header: list[int]
    """The words that begin each of this model's memories: the version, and the start of its id."""
    ready: Block
    of_window: Bodies
    of_stream: Bodies
    statuses: type[Status] = Status

    @property
    def changed_words(self) -> int:
        return sum(field.columns for field in self.fields)


def learning_outputs(model: Model) -> dict[str, Node]:
    """All that the functions with a memory compute, under names that a model's own outputs do not have."""
    if not model.learning:
        return {}
    graphs = model.learner.graphs
    known_scores = build.take(graphs.outputs["scores"], np.arange(len(model.labels)), axis=1)
    answers = {**graphs.outputs, "scores": known_scores}
    return {f"next_{name}": node for name, node in graphs.step.items()} | {
        f"learned_{name}": node for name, node in answers.items()
    }


def learning_code(program: Program, model: Model, parts: Streamed) -> LearningCode:
    graphs, outputs = model.learner.graphs, learning_outputs(model)
    layout = graphs.layout
    rows_start = accumulate((each.shape[1] for each in layout.fields), initial=0)
    fields = [
        Field(each.name, *each.shape, start, changed)
        for (each, start), changed in zip(layout.starts.items(), rows_start, strict=False)
    ]
    words = Buffer("memory->words", "int16", layout.words, writable=False)
    inputs: dict[Node, Address] = {each: words.address(start) for each, start in layout.starts.items()}
    inputs[LABEL] = Buffer("label", "int32", 1, writable=False).address()

    changed = Buffer("change->words", "int16", layout.words)
    change: dict[str, Expression] = {f"next_{name}": Member("change", name, False) for name in ("status", "slot")}
    change |= {f"next_{field.name}": changed.address(field.changed) for field in fields}
    prediction = {"learned_prediction": Buffer("prediction", "int32", 1).address()}
    result = {f"learned_{name}": Member("result", name, is_array=name == "scores") for name in graphs.outputs}

    all_places: list[Mapping[str, Expression]] = [change, prediction, result]

    def of_window(places: Mapping[str, Expression]) -> Block:
        return entry(program, model.graph.input, {name: outputs[name] for name in places}, places, inputs=inputs)

    flag = {"ready": graphs.ready}
    ready = Entry(program, flag, schedule(flag))
    ready.addresses.update(inputs)
    ready.give(flag, {"ready": Buffer("ready", "int32", 1).address()})
    return LearningCode(
        layout=layout,
        fields=fields,
        header=[MEMORY_VERSION, *np.frombuffer(bytes.fromhex(model.id)[:ID_BYTES], "<u2").tolist()],
        ready=ready.body,
        of_window=Bodies(*map(of_window, all_places)),
        of_stream=Bodies(*(answer_from(program, parts, places, inputs) for places in all_places)),
    )
