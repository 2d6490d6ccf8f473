"""Builds a model's C for a chip, runs it there, and holds every output integer against the reference."""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Model
from firmware_export import simavr
from firmware_export.chips import Chip, DoesNotFitError
from firmware_export.compiler import cross_compiler
from firmware_export.emulator import Emulator
from firmware_export.image import Image, Stage, compile_object, link, stages
from firmware_export.runner import Call, Runner
from firmware_export.source import model_sources, optimization, write_sources

OTHER_ENTRIES = ("quantize", "label", "run", "scores", "stream_push")
TASK_ENTRIES = {"classify": ("confidence",), "regress": ("values",)}
COUNTED_INSTRUCTIONS = 4_000_000
"""Counting is slow, so a costly model's mean is over evenly spaced examples that sum to about this."""
TABLE = re.compile(r"^static const u?int(\d+)_t \w+\[(\d+)\]", re.MULTILINE)
FLOAT_OR_DIVISION = re.compile(r"__(aeabi_(u?[il]2)?[fd]|aeabi_u?[il]div|u?(div|mod)|\w*[sd]f\d?$|fix|float)")


@dataclass(frozen=True)
class Cost:
    """Of NAME_predict. `instructions` is in the chip's unit."""

    flash_bytes: int
    ram_bytes: int
    instructions: int


@dataclass(frozen=True)
class Verification:
    """All figures are for NAME_predict, unless they say otherwise."""

    chip: str
    compiler: str
    optimize: str | None
    """None for C that was exported earlier."""
    examples: int
    """The user's examples, and the extreme inputs."""
    extreme_examples: int
    mismatches: int
    flash_bytes: int
    ram_bytes: int
    static_bytes: int
    window_bytes: int
    stack_bytes: int
    instructions: int
    instructions_unit: str
    """What every figure named for instructions holds: "instructions", or "cycles"."""
    counted_examples: int
    stages: list[Stage]
    float_or_division: list[str]
    added_flash_bytes: dict[str, int]
    """What each other entry point adds to NAME_predict."""
    run_instructions: int
    run_stack_bytes: int


def find_source(folder: Path) -> Path:
    sources = [path for path in sorted(folder.glob("*.c")) if path.with_suffix(".h").exists()]
    if len(sources) != 1:
        raise InputError(f"{folder} holds {len(sources)} pairs of NAME.c and NAME.h. Give the path of NAME.c.")
    return sources[0]


def runner(chip: Chip, image: Image) -> Runner:
    return simavr.Simulator(image) if chip.architecture == "avr" else Emulator(chip, image)


def mean_instructions(chip: Runner, function: str, windows: NDArray[Any]) -> tuple[int, int]:
    """The mean, and the number of windows that it is over."""

    def total(chosen: NDArray[Any]) -> int:
        return chip.count([Call(function, window.tobytes()) for window in chosen])

    count = min(len(windows), max(4, COUNTED_INSTRUCTIONS // total(windows[:1])))
    return round(total(windows[np.linspace(0, len(windows) - 1, count).astype(int)]) / count), count


class Build:
    """A model's C, compiled in a folder, with NAME_predict linked alone and found to fit the chip."""

    def __init__(self, model: Model, chip: Chip, folder: Path, source: Path | None, optimize: str | None) -> None:
        if source and optimize:
            raise InputError("--optimize is for a fresh export, and --source is exported already. Give one of them.")
        self.model, self.chip, self.compiler = model, chip, cross_compiler(chip)
        self.optimize = None if source else optimization(model, optimize)
        self.dtype = np.dtype(f"<i{model.contract.bits // 8}")
        self.window_bytes = model.graph.input.size * self.dtype.itemsize
        source = source or write_sources(model_sources(model, "model", optimize), folder)[1]
        self.source = find_source(source) if source.is_dir() else source
        self.name, self.predict = self.source.stem, f"{self.source.stem}_predict"
        try:
            self.compiled = compile_object(self.compiler, self.source, folder)
        except InputError as error:
            if "too large" in str(error):  # avr-gcc takes no array of 32 kB
                tables = TABLE.findall(self.source.read_text(errors="replace"))
                self.check_fit(sum(int(bits) // 8 * int(size) for bits, size in tables), self.window_bytes, "at least ")
            raise
        self.image = self.link()
        if chip.architecture == "avr":
            least = self.image.static_bytes + self.window_bytes + simavr.largest_frame(self.compiled, self.image)
            if self.image.flash_bytes > simavr.FLASH_ROOM or least > simavr.RAM_ROOM:
                self.check_fit(self.image.flash_bytes, least, "at least ")
        self.runner = runner(chip, self.image)

    def link(self, *others: str) -> Image:
        entries = [self.predict, *(f"{self.name}_{entry}" for entry in others)]
        image = link(self.compiler, self.compiled, entries)
        if missing := [entry for entry in entries if entry not in image.symbols]:
            raise InputError(f"{self.source} does not define {missing[0]}. Export this model with --name {self.name}.")
        return image

    def ram_bytes(self) -> int:
        """By the calls so far. Refuses a model that does not fit."""
        ram = self.image.static_bytes + self.window_bytes + self.runner.peak_stack
        self.check_fit(self.image.flash_bytes, ram)
        return ram

    def check_fit(self, flash: int, ram: int, bound: str = "") -> None:
        chip, faults, remedies = self.chip, [], ["--optimize size"] * (self.optimize == "speed")
        if chip.flash_bytes is not None and flash > chip.flash_bytes:
            faults.append(f"{bound}{flash:,} bytes of flash, and there are {chip.flash_bytes:,}")
        if chip.ram_bytes is not None and ram > chip.ram_bytes:
            window = f"the window alone takes {self.window_bytes:,}"
            faults.append(f"{bound}{ram:,} bytes of RAM ({window}), and there are {chip.ram_bytes:,}")
            remedies = remedies * (self.window_bytes < chip.ram_bytes)
            remedies += ["training with a smaller --window"] * (self.model.contract.window > 1)
        if faults:
            raise DoesNotFitError(
                f"The model does not fit this {chip.name}. It needs {'. It needs '.join(faults)}. "
                f"Try {' or '.join(remedies) or 'a smaller model'}."
            )


def cost(model: Model, chip: Chip, counts: NDArray[Any], optimize: str | None = None) -> Cost:
    """What `verify` measures on these windows, with no answer checked. It too refuses a model that does not fit."""
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(model, chip, Path(scratch), None, optimize)
    instructions = mean_instructions(build.runner, build.predict, counts.astype(build.dtype))[0]
    return Cost(build.image.flash_bytes, build.ram_bytes(), instructions)


def wrong_answers(build: Build, full: Runner, counts: NDArray[Any]) -> int:
    """For how many windows NAME_predict, or any integer from NAME_run, differs from the reference."""
    outputs, windows = build.model.graph.run(counts), [window.tobytes() for window in counts.astype(build.dtype)]
    rows = np.hstack([outputs[key] for key in ("prediction", "confidence", "scores") if key in outputs]).astype("<i4")
    predictions = build.runner.run(Call(build.predict, window) for window in windows)
    results = full.run(
        Call(f"{build.name}_run", window, (~row).tobytes()) for window, row in zip(windows, rows, strict=True)
    )
    return sum(
        bool(prediction.returned != row[0] or result.second != row.tobytes())
        for prediction, result, row in zip(predictions, results, rows, strict=True)
    )


def wrong_around(model: Model, chip: Runner, name: str, window: NDArray[Any]) -> int:
    """How often the functions around a prediction go wrong: quantizing, streaming and naming."""
    contract = model.contract
    samples = extreme_counts(model.graph.input).reshape(-1, len(contract.channels))[:: contract.window]
    between = np.linspace(-1, 1, len(samples))[:, None].round(1)
    quantized = {}
    for values in np.float32((samples + between) * contract.steps) + contract.offsets:
        counts = contract.quantize(values).astype(window.dtype)
        quantized[Call(f"{name}_quantize", values.astype("<f4").tobytes(), (~counts).tobytes())] = counts.tobytes()
    wrong = sum(answer.second != right for answer, right in zip(chip.run(quantized), quantized.values(), strict=True))

    pushes = [
        Call(f"{name}_stream_push", b"" if pushed else bytes(window.nbytes + 8), sample.tobytes(), window.nbytes)
        for pushed, sample in enumerate(window)
    ]
    texts = [str(label).encode(errors="replace") + b"\0" for label in model.labels]
    labels = [Call(f"{name}_label", index, b"", len(text)) for index, text in enumerate(texts)]
    expected = [b""] * (len(window) - 1) + [window.tobytes(), *texts]
    return wrong + sum(
        answer.pointed != right for answer, right in zip(chip.run(pushes + labels), expected, strict=True)
    )


def verify(
    model: Model,
    chip: Chip,
    batches: Iterable[NDArray[Any]] = (),
    source: Path | None = None,
    optimize: str | None = None,
) -> Verification:
    """`batches` are the user's examples, as counts. `source` is exported C to check in place of fresh C."""
    extremes, others = extreme_counts(model.graph.input), (*OTHER_ENTRIES, *TASK_ENTRIES.get(model.task, ()))
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(model, chip, Path(scratch), source, optimize)
        alone, quick = build.image, build.runner
        list(quick.run([Call(build.predict, extremes[-1].astype(build.dtype).tobytes())]))
        build.ram_bytes()  # refuse before the long part
        full = runner(chip, build.link(*others))
        added = {entry: build.link(entry).flash_bytes - alone.flash_bytes for entry in others}

    examples, wrong, sample = len(extremes), wrong_answers(build, full, extremes), []
    for counts in batches:
        examples, wrong = examples + len(counts), wrong + wrong_answers(build, full, counts)
        sample.append(counts[:: 1 + counts.size // 2**18].astype(build.dtype))
    typical = np.concatenate(sample) if sample else extremes.astype(build.dtype)
    instructions, counted = mean_instructions(quick, build.predict, typical)
    result = bytes(4 * sum(node.size for node in model.graph.outputs.values()))
    runs = [Call(f"{build.name}_run", window.tobytes(), result) for window in typical[:: 1 + len(typical) // 8]]
    run_instructions, run_stack = round(full.count(runs) / len(runs)), full.peak_stack
    return Verification(
        chip=chip.name,
        compiler=f"{build.compiler.name} -O2",
        optimize=build.optimize,
        examples=examples,
        extreme_examples=len(extremes),
        mismatches=wrong + wrong_around(model, full, build.name, extremes[-1].astype(build.dtype)),
        flash_bytes=alone.flash_bytes,
        ram_bytes=build.ram_bytes(),
        static_bytes=alone.static_bytes,
        window_bytes=build.window_bytes,
        stack_bytes=quick.peak_stack,
        instructions=instructions,
        instructions_unit=chip.unit,
        counted_examples=counted,
        stages=stages(alone, quick.profile(), instructions),
        float_or_division=sorted(filter(FLOAT_OR_DIVISION.match, alone.symbols)),
        added_flash_bytes=added,
        run_instructions=run_instructions,
        run_stack_bytes=run_stack,
    )
