"""This module adds the responder, NAME_probe.h and NAME_probe.c, to a model's exported files."""

from jinja2 import PackageLoader

from edge_ml.model import Model, Task
from firmware_export.codegen.entries import from_tensor
from firmware_export.codegen.levels import TOLD
from firmware_export.codegen.source import optimization
from firmware_export.codegen.stack import Stack
from firmware_export.packaging.example import example_for
from firmware_export.probe import protocol
from firmware_export.rendering import templates

PROBED_FORMATS = ("c", "arduino", "zephyr", "esp-idf")
BUILD_FILES = {"zephyr": "zephyr/CMakeLists.txt", "esp-idf": "CMakeLists.txt"}
"""These list a package's sources, so the responder is added to their end."""
CALLED = ("predict", "run", "invoke", "interpret", "level", "feed", "answer", "answer_result", "event", "level_last")
"""The responder may call these, one at a time."""
ALARM_FIELDS = ("sensitivity", "prediction", *TOLD)

own_templates = templates.overlay(loader=PackageLoader("firmware_export.probe"))


def window_entry(model: Model) -> str:
    """Names the function that the responder times on a window. Each call moves a state on, so it then makes one."""
    if from_tensor(model):
        return "invoke"
    return "run" if model.graph.states else "predict"


def fits_a_small_chip(model: Model) -> dict[str, bool]:
    """Tells for each part beside the prediction whether the package's own example would ask for it on a small AVR."""
    example = example_for(model)
    fits = {"RESULT": example.whole_result or model.gives_events}
    if model.task is Task.ANOMALY:
        fits["LEVEL"] = example.level and ("cost" in model.facts or not model.alarm.channels)
    return fits


def rendered(model: Model, name: str, optimize: str | None, ending: str, **more: int) -> str:
    entry = window_entry(model)
    called = {"invoke": ["invoke", "interpret"], "run": ["run"], "predict": ["predict", "run"]}[entry]
    return own_templates.get_template(f"probe.{ending}.j2").render(
        name=name,
        NAME=name.upper(),
        model=model,
        traits=model.task.traits,
        protocol=protocol,
        optimize=optimization(model, optimize),
        example=example_for(model),
        invokes=entry == "invoke",
        keeps_state=bool(model.graph.states),
        window_functions=" and ".join(f"{name}_{each}" for each in called),
        detects=model.task is Task.ANOMALY,
        fits_a_small_chip=fits_a_small_chip(model),
        alarm_fields=ALARM_FIELDS,
        **more,
    )


def probe_sources(model: Model, name: str, optimize: str | None = None) -> dict[str, str]:
    """Returns NAME_probe.h and NAME_probe.c."""
    return {f"{name}_probe.{ending}": rendered(model, name, optimize, ending) for ending in "hc"}


def with_probe(
    files: dict[str, bytes], model: Model, form: str, name: str, optimize: str | None = None
) -> dict[str, bytes]:
    """Returns a package's files with the responder's beside the model's, and for Arduino with its example."""
    files = dict(files)
    for ending in "hc":
        beside = next(path for path in files if path.endswith(f"/{name}.{ending}"))
        files[f"{beside.removesuffix(f'.{ending}')}_probe.{ending}"] = rendered(model, name, optimize, ending).encode()
    if form == "arduino":
        stack = Stack(model, name, files[f"src/{name}.c"].decode())
        sketch = rendered(model, name, optimize, "ino", stack_bytes=stack.of(*CALLED))
        files[f"examples/{name}_probe/{name}_probe.ino"] = sketch.encode()
    else:
        files[BUILD_FILES[form]] += rendered(model, name, optimize, f"{form}.cmake").encode()
    return files
