"""The C files for a model."""

import math
import re
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Graph, Node, build
from edge_ml.ir.graph import ordered, rewritten
from edge_ml.ir.ops.layout import Input
from edge_ml.model import Model
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.metadata import OUTPUT_TENSOR
from firmware_export.codegen.entries import definitions, entry, entry_with_work, invocation
from firmware_export.codegen.learning import learning_code, learning_outputs
from firmware_export.codegen.loops import Buffer, Member
from firmware_export.codegen.panes import streamed
from firmware_export.codegen.stages import Program
from firmware_export.codegen.streams import answer_from, stream_of
from firmware_export.rendering import templates

NAME = re.compile(r"(?!stdint$|eml(_|$))[A-Za-z][A-Za-z0-9_]{0,39}", re.IGNORECASE | re.ASCII)


def c_name(wanted: str | None, model_path: Path) -> str:
    """The name that the user gave, or else one made from the model's file name."""
    if wanted is None:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", model_path.stem).strip("_")[:32]
        return stem if NAME.fullmatch(stem) else f"model_{stem}".rstrip("_")
    if not NAME.fullmatch(wanted):
        raise InputError(f'"{wanted}" cannot prefix C names. Use up to 40 letters, digits and _, with a letter first.')
    return wanted


def optimization(model: Model, wanted: str | None) -> str:
    """What the user asks for, else what the model's budget was met with, else speed."""
    if (chosen := wanted or model.facts.get("optimize") or "speed") not in ("speed", "size"):
        raise InputError(f"--optimize is speed or size, not {chosen}.")
    return str(chosen)


def output_tensor(model: Model) -> Node | None:
    """What NAME_invoke gives. Only an imported int8 network has it."""
    return model.graph.node_named(OUTPUT_TENSOR) if model.contract.bits == 8 else None


def from_tensor(model: Model) -> Graph | None:
    """What NAME_interpret computes: the outputs for input that is in range, from the output tensor alone.

    A detector's need the window too.
    """
    tensor, outputs = output_tensor(model), model.graph.outputs
    if tensor is None or model.graph.input in ordered(outputs.values(), known={tensor, outputs[OUT_OF_RANGE]}):
        return None
    given = Input(*tensor.shape, 8)()
    held = build.clamp(given, tensor.bounds.lo.min(), tensor.bounds.hi.max())
    replaced = {tensor: held, outputs[OUT_OF_RANGE]: build.constant(0)}
    return Graph(given, rewritten(outputs, lambda old, new: replaced.get(old, new)))


def stream_outputs(model: Model) -> dict[str, Node]:
    """All that the functions of a stream compute from its state."""
    rule, graph = model.events, model.graph
    triggers = {"trigger": rule.trigger_node(graph.input)} if rule and rule.trigger else {}
    return {**graph.outputs, **triggers, **learning_outputs(model)}


def model_sources(model: Model, name: str, optimize: str | None = None, self_test: bool = False) -> dict[str, str]:
    """NAME.h and NAME.c."""
    graph, program = model.graph, Program(speed=optimization(model, optimize) == "speed")
    prediction = {"prediction": graph.outputs["prediction"]}
    only_prediction = {"prediction": Buffer("prediction", "int32", 1).address()}
    predict = entry(program, graph.input, prediction, only_prediction)
    members = {key: Member("result", key, is_array=key == "scores") for key in graph.outputs}
    run = entry(program, graph.input, graph.outputs, members)
    flag = {OUT_OF_RANGE: graph.outputs[OUT_OF_RANGE]}
    out_of_range = entry(program, graph.input, flag, {OUT_OF_RANGE: Buffer(OUT_OF_RANGE, "int32", 1).address()})
    tensor = output_tensor(model)
    network = invocation(program, graph.input, tensor) if tensor else None
    ending = from_tensor(model)
    interpret = entry(program, ending.input, ending.outputs, members, "output") if ending else None
    parts = streamed(graph.input, stream_outputs(model), model.contract.hop)
    stream = stream_of(program, parts)
    answers = [answer_from(program, parts, places) for places in (only_prediction, members)]
    triggered = {"trigger": Buffer("triggered", "int32", 1).address()}
    trigger = answer_from(program, parts, triggered) if "trigger" in parts.outputs else None
    learning = learning_code(program, model, parts) if model.learning else None
    scales = [(channel.offset, channel.step, channel.zero) for channel in model.contract.channels]
    context = {
        "name": name,
        "NAME": name.upper(),
        "model": model,
        "traits": model.task.traits,
        "contract": model.contract,
        "exponents": [round(math.log2(channel.step)) for channel in model.contract.channels],
        "scales": scales[:1] if len(set(scales)) == 1 else scales,
        "definitions": list(definitions(program)),
        "predict": predict,
        "run": run,
        "out_of_range": out_of_range,
        "stream": stream,
        "answers": answers,
        "trigger": trigger,
        "learning": learning,
        "label_type": "int16_t" if len(model.labels) < 2**15 else "int32_t",
        "network": network,
        "tensor": tensor,
        "interpret": interpret,
        "checks": {"windows": model.check_counts, **graph.run(model.check_counts)} if self_test else {},
    }
    return {f"{name}.{end}": templates.get_template(f"model.{end}.j2").render(context) for end in "hc"}


def batch_source(graph: Graph, speed: bool = False) -> str:
    """The same stages behind `run_batch(windows, results, count, work)`, which writes each window's outputs in a row.

    A host's compiler vectorises the plain loops better than those that are written for speed on a chip.
    """
    *starts, width = accumulate((node.size for node in graph.outputs.values()), initial=0)
    result, program = Buffer("result", "int32", width), Program(speed)
    places = {key: result.address(start) for key, start in zip(graph.outputs, starts, strict=True)}
    arenas, run = entry_with_work(program, graph, places)
    return templates.get_template("batch.c.j2").render(
        graph=graph, definitions=definitions(program), arenas=arenas, run=run, width=width
    )


def write_sources(sources: dict[str, str], folder: Path) -> list[Path]:
    """No file is replaced until all are written."""
    with ExitStack() as drafts:
        for name, text in sources.items():
            drafts.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8")
    return [folder / name for name in sources]
