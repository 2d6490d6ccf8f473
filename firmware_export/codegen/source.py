"""This module makes the C files of a model."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import numpy as np

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Function, Graph, Outputs
from edge_ml.ir.overlap import as_one_recording, windows_of
from edge_ml.ir.pruning import pruned
from edge_ml.ir.scan import Scan
from edge_ml.model import Model
from edge_ml.model.alarm import LEAST_SENSITIVITY, MOST_SENSITIVITY, NO_FEATURE, STUCK_PERCENT, Level
from edge_ml.model.learning.memory import MEMORY_VERSION, Status
from edge_ml.model.metadata import Optimization, optimization_named
from firmware_export.codegen import ops as ops  # importing it registers each op's writer
from firmware_export.codegen import printer
from firmware_export.codegen.definitions import definitions, routines
from firmware_export.codegen.entries import Entries, bytes_of, from_tensor, kept_fields, output_tensor
from firmware_export.codegen.json_parts import json_parts, widest
from firmware_export.codegen.kept import kept
from firmware_export.codegen.levels import TOLD, watched_features
from firmware_export.codegen.loops import Buffer, Routine
from firmware_export.codegen.routines import Body, Change, addresses_in, dtype_of, fields_for_all, fields_of
from firmware_export.codegen.stack import Stack
from firmware_export.codegen.stepping import SteppingEntries
from firmware_export.codegen.target import Target
from firmware_export.codegen.unit import units_for
from firmware_export.kernels.catalogue import FOR_CHIPS, TARGETS
from firmware_export.rendering import templates
from firmware_export.targets.chips import Chip

NAME = re.compile(r"(?!stdint$|eml(_|$))[A-Za-z][A-Za-z0-9_]{0,39}", re.IGNORECASE | re.ASCII)
MOST_STEPS_TESTED = 8
"""The self test of a model with state holds this many windows in flash."""


def c_name(wanted: str | None, model_path: Path) -> str:
    """Returns the prefix of C names that the user gave, or else one made from the model's file name."""
    if wanted is None:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", model_path.stem).strip("_")[:32]
        return stem if NAME.fullmatch(stem) else f"model_{stem}".rstrip("_")
    if not NAME.fullmatch(wanted):
        raise InputError(f'"{wanted}" cannot prefix C names. Use up to 40 letters, digits and _, with a letter first.')
    return wanted


def optimization(model: Model, wanted: str | None) -> Optimization:
    """Returns what the user asks to optimize for, else what the model was trained for, else speed."""
    return optimization_named(wanted or model.facts.get("optimize") or "speed")


def self_test_vectors(model: Model) -> Outputs:
    """Returns the self test's windows and their outputs. For a model with state, they follow each other by a hop."""
    windows, contract = model.check_counts, model.contract
    if model.graph.states:
        samples = as_one_recording(windows[-MOST_STEPS_TESTED:], contract.hop)
        windows = windows_of(samples, contract.window, contract.hop)
    return {"windows": windows, **model.graph.run_anew(windows)}


def model_sources(
    model: Model, name: str, optimize: str | None = None, self_test: bool = False, chip: Chip | None = None
) -> dict[str, str]:
    """Returns NAME.h and NAME.c. They hold the code of every target or, if a chip is given, only that chip's."""
    goal, targets = optimization(model, optimize), [TARGETS[chip.target]] if chip else FOR_CHIPS
    units = units_for(targets, speed=goal != "size", fastest=goal == "fastest")
    entries = (SteppingEntries if model.graph.states else Entries)(model, name, units.values())
    scales = [(channel.offset, channel.step, channel.zero) for channel in model.contract.channels]
    context: dict[str, object] = {
        "name": name,
        "NAME": name.upper(),
        "model": model,
        "traits": model.task.traits,
        "contract": model.contract,
        "exponents": [round(math.log2(channel.step)) for channel in model.contract.channels],
        "scales": scales[:1] if len(set(scales)) == 1 else scales,
        "definitions": [*definitions(units), *routines(units)],
        "stream": entries.stream,
        "state_fields": entries.state_fields,
        "trigger": bool(model.events and model.events.trigger),
        "arena": entries.arena,
        "tensor": output_tensor(model),
        "interpret": from_tensor(model) is not None,
        "learning": model.learning,
        "reading": entries.reading,
        "json": json_parts(model),
        "widest": widest,
        "kept": [],
        "recurrent": any(isinstance(node.op, Scan) for node in model.graph.nodes),
        "checks": self_test_vectors(model) if self_test else {},
    }
    if isinstance(entries, SteppingEntries):
        fields = kept_fields(entries.step)
        context |= {"kept": fields, "kept_bytes": bytes_of(fields), "answer_words": entries.answer_words}
    if entries.reading:
        context |= {"told": list(TOLD), "watched": watched_features(model), "Level": Level}
        context |= {"STUCK_PERCENT": STUCK_PERCENT}
        context |= {"sensitivities": (LEAST_SENSITIVITY, MOST_SENSITIVITY), "NO_FEATURE": NO_FEATURE}
    if learning := model.learning:
        header = [MEMORY_VERSION, *np.frombuffer(bytes.fromhex(learning.owner), "<u2").tolist()]
        context |= {"change": Change(learning.step), "header": header, "Status": Status}
    source = templates.get_template("model.c.j2").render(context)
    stack = Stack(model, name, source)
    every = [function.removeprefix(f"{name}_") for function in stack.versions if "self_test" not in function]
    context |= {"stack_bytes": stack.of(*every), "invoke_stack_bytes": stack.of("invoke", "interpret", "out_of_range")}
    return {f"{name}.h": templates.get_template("model.h.j2").render(context), f"{name}.c": source}


def batch_source(
    function: Function, speed: bool = False, targets: Sequence[Target] = FOR_CHIPS, fastest: bool = False
) -> str:
    """Returns the C of any function, behind `run_batch`, which writes each example's outputs in a row."""
    (function,) = pruned([function])
    units, layout = units_for(targets, speed, fastest), function.layout
    *starts, width = accumulate((node.size for node in function.outputs.values()), initial=0)
    nodes = function.inputs.values()
    inputs = [Buffer(f"input{at + 1}", dtype_of(x), x.size, writable=False) for at, x in enumerate(nodes)]
    words, result = Buffer("words", layout.dtype, layout.words), Buffer("result", "int32", width)
    given = {node: buffer.address() for node, buffer in zip(nodes, inputs, strict=True)} | addresses_in(words, layout)
    places = {key: result.address(start) for key, start in zip(function.outputs, starts, strict=True)}
    parameters = *map(printer.pointer, [*inputs, *[words] * bool(words.size), result]), "work_t *work"
    step = kept(function) if isinstance(function, Graph) and function.states else None
    held = step.states if step else {x: x for x in layout.states if dtype_of(x) != words.dtype}
    copies = dict(zip(held, fields_of(held.values(), "work->"), strict=True))  # stages read a state's own type
    given |= {held[state]: copy.address() for state, copy in copies.items()}
    bodies = [Body(unit, given, struct="work") for unit in dict.fromkeys(units.values())]
    change = Change(function)
    for body in bodies:
        for state, copy in copies.items():
            with body.loop("k", state.size) as k:
                body.store(copy, k + (held[state].size - state.size), words[k + layout.offsets[state]])
        if step:
            body.take_step(step, places)
        else:
            body.call(change, places)
        for state, copy in copies.items():
            with body.loop("k", state.size) as k:
                body.store(words, k + layout.offsets[state], copy[k + (held[state].size - state.size)])
        body.unit.routines.append(Routine("run_one", parameters, body.body))
    context = {"inputs": inputs, "words": words, "width": width, "arenas": fields_for_all(bodies)}
    context["copies"] = copies.values()
    return templates.get_template("batch.c.j2").render(
        context, definitions=definitions(units), routines=routines(units)
    )


def write_sources(sources: dict[str, str], folder: Path) -> list[Path]:
    """Writes the files into the folder, and returns their paths. No file is replaced until all are written."""
    with ExitStack() as drafts:
        for name, text in sources.items():
            drafts.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8")
    return [folder / name for name in sources]
