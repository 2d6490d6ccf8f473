"""The C files for a model."""

import math
import re
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

import numpy as np

from edge_ml.errors import InputError
from edge_ml.files import replacing
from edge_ml.ir import Graph
from edge_ml.model import Model
from firmware_export.codegen.stages import Program
from firmware_export.codegen.syntax import templates

NAME = re.compile(r"(?!stdint$|eml(_|$))[A-Za-z][A-Za-z0-9_]{0,39}", re.IGNORECASE | re.ASCII)


def c_name(wanted: str | None, model_path: Path) -> str:
    """The name that the user gave, or else one made from the model's file name."""
    if wanted is None:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", model_path.stem).strip("_")[:32]
        return stem if NAME.fullmatch(stem) else f"model_{stem}".rstrip("_")
    if not NAME.fullmatch(wanted):
        raise InputError(f'"{wanted}" cannot prefix C names. Use up to 40 letters, digits and _, with a letter first.')
    return wanted


def kernels(program: Program) -> list[str]:
    """The text of each kernel that the program calls, after those that it calls in turn."""
    found: dict[str, str] = {}

    def collect(code: str, own: str = "") -> None:
        for name in re.findall(r"\beml_(\w+)\(", code):
            if name != own and name not in found:
                text = (files("firmware_export.codegen") / "kernels" / f"{name}.h").read_text()
                collect(text, name)
                found[name] = text

    collect("".join(function.body for function in program.functions.values()))
    return list(found.values())


def optimization(model: Model, wanted: str | None) -> str:
    """What the user asks for, else what the model's budget was met with, else speed."""
    if (chosen := wanted or model.facts.get("optimize") or "speed") not in ("speed", "size"):
        raise InputError(f"--optimize is speed or size, not {chosen}.")
    return str(chosen)


def model_sources(model: Model, name: str, optimize: str | None = None, self_test: bool = False) -> dict[str, str]:
    """NAME.h and NAME.c."""
    outputs, program = model.graph.outputs, Program(speed=optimization(model, optimize) == "speed")
    predict = program.entry({"&prediction": outputs["prediction"]})
    run = program.entry({"&" * (key != "scores") + f"result->{key}": node for key, node in outputs.items()})
    context = {
        "name": name,
        "counted": {"regress": "TARGETS", "multilabel": "LABELS"}.get(model.task, "CLASSES"),
        "model": model,
        "contract": model.contract,
        "exponents": [round(math.log2(channel.step)) for channel in model.contract.channels],
        "window_bytes": model.contract.window_bytes,
        "program": program,
        "kernels": kernels(program),
        "predict": predict,
        "run": run,
        "checks": {"windows": model.check_counts, **model.graph.run(model.check_counts)} if self_test else {},
    }
    return {f"{name}.{end}": templates.get_template(f"model.{end}.j2").render(context) for end in "hc"}


def batch_source(graph: Graph, speed: bool = False) -> str:
    """The same stages behind `run_batch(windows, results, count)`, which writes each window's outputs in a row.

    A host's compiler vectorises the plain loops better than those that are written for speed on a chip.
    """
    program, starts = Program(speed), np.cumsum([0, *(node.size for node in graph.outputs.values())])
    run = program.entry({f"result + {at}": node for at, node in zip(starts, graph.outputs.values(), strict=False)})
    template = templates.get_template("batch.c.j2")
    return template.render(graph=graph, program=program, kernels=kernels(program), run=run, width=starts[-1])


def write_sources(sources: dict[str, str], folder: Path) -> list[Path]:
    """No file is replaced until all are written."""
    with ExitStack() as drafts:
        for name, text in sources.items():
            drafts.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8")
    return [folder / name for name in sources]
