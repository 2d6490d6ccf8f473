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
from firmware_export.chips import Chip
from firmware_export.compiler import cross_compiler
from firmware_export.emulator import ARGUMENTS, Emulator
from firmware_export.image import compile_object, link
from firmware_export.source import model_sources, write_sources

OTHER_ENTRIES = ("quantize", "label", "run", "scores", "stream_push")
TASK_ENTRIES = {"classify": ("confidence",), "regress": ("values",)}
COUNTED_INSTRUCTIONS = 4_000_000
"""Counting is slow, so a costly model's mean is over evenly spaced examples that sum to about this."""
FLOAT_OR_DIVISION = re.compile(r"__(aeabi_(u?[il]2)?[fd]|aeabi_u?[il]div|u?(div|mod)|\w*[sd]f\d?$|fix|float)")


@dataclass(frozen=True)
class Verification:
    """All figures are for NAME_predict, unless they say otherwise."""

    chip: str
    compiler: str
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
    counted_examples: int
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


def mean_instructions(chip: Emulator, function: str, windows: NDArray[Any]) -> tuple[int, int]:
    """The mean, and the number of windows that it is over."""

    def total(chosen: NDArray[Any]) -> int:
        chip.instructions = 0
        for window in chosen:
            chip.write(0, window.tobytes())
            chip.call(function)
        return chip.instructions

    with chip.counting():
        count = min(len(windows), max(4, COUNTED_INSTRUCTIONS // total(windows[:1])))
        return round(total(windows[np.linspace(0, len(windows) - 1, count).astype(int)]) / count), count


def wrong_around(model: Model, chip: Emulator, name: str, window: NDArray[Any]) -> int:
    """How often the functions around a prediction go wrong: quantizing, streaming and naming."""
    contract, wrong = model.contract, 0
    samples = extreme_counts(model.graph.input).reshape(-1, len(contract.channels))[:: contract.window]
    for values in (
        np.float32((samples + np.linspace(-1, 1, len(samples))[:, None].round(1)) * contract.steps) + contract.offsets
    ):
        chip.write(0, values.astype("<f4").tobytes())
        chip.call(f"{name}_quantize")
        counts = contract.quantize(values).astype(window.dtype).tobytes()
        wrong += chip.read(ARGUMENTS[1], len(counts)) != counts
    chip.write(0, bytes(window.nbytes + 8))
    for pushed, sample in enumerate(window, 1):
        chip.write(1, sample.tobytes())
        full = chip.call(f"{name}_stream_push")
        wrong += bool(full) != (pushed == len(window)) or bool(
            full and chip.read(full, window.nbytes) != window.tobytes()
        )
    for index, label in enumerate(model.labels):
        text = str(label).encode(errors="replace") + b"\0"
        wrong += chip.read(chip.call(f"{name}_label", index), len(text)) != text
    return wrong


def verify(model: Model, chip: Chip, batches: Iterable[NDArray[Any]] = (), source: Path | None = None) -> Verification:
    """`batches` are the user's examples, as counts. `source` is exported C to check in place of fresh C."""
    compiler = cross_compiler(chip)
    with tempfile.TemporaryDirectory() as scratch:
        source = source or write_sources(model_sources(model, "model"), Path(scratch))[1]
        source = find_source(source) if source.is_dir() else source
        compiled, name = compile_object(compiler, source, Path(scratch)), source.stem
        predict, run = f"{name}_predict", f"{name}_run"
        others = {entry: f"{name}_{entry}" for entry in (*OTHER_ENTRIES, *TASK_ENTRIES.get(model.task, ()))}
        alone, whole = link(compiler, compiled, [predict]), link(compiler, compiled, [predict, *others.values()])
        added = {
            key: link(compiler, compiled, [predict, entry]).flash_bytes - alone.flash_bytes
            for key, entry in others.items()
        }
    if missing := [entry for entry in (predict, *others.values()) if entry not in whole.symbols]:
        raise InputError(f"{source} does not define {missing[0]}. Export this model with --name {name}.")
    quick, full = Emulator(chip, alone), Emulator(chip, whole)
    dtype = f"<i{model.contract.bits // 8}"

    def mismatches(counts: NDArray[Any]) -> int:
        outputs, wrong = model.graph.run(counts), 0
        rows = np.hstack([outputs[key] for key in ("prediction", "confidence", "scores") if key in outputs]).astype(
            "<i4"
        )
        for window, row in zip(counts.astype(dtype), rows, strict=True):
            quick.write(0, window.tobytes())
            full.write(0, window.tobytes())
            full.write(1, (~row).tobytes())
            full.call(run)
            wrong += bool(quick.call(predict) != row[0] or full.read(ARGUMENTS[1], row.nbytes) != row.tobytes())
        return wrong

    extremes = extreme_counts(model.graph.input)
    examples, wrong, sample = len(extremes), mismatches(extremes), []
    for counts in batches:
        examples, wrong = examples + len(counts), wrong + mismatches(counts)
        sample.append(counts[:: 1 + counts.size // 2**18].astype(dtype))
    typical = np.concatenate(sample) if sample else extremes.astype(dtype)
    instructions, counted = mean_instructions(quick, predict, typical)
    run_instructions, run_stack = mean_instructions(full, run, typical[:: 1 + len(typical) // 8])[0], full.peak_stack
    return Verification(
        chip=chip.name,
        compiler=f"{compiler.name} -O2",
        examples=examples,
        extreme_examples=len(extremes),
        mismatches=wrong + wrong_around(model, full, name, extremes[-1].astype(dtype)),
        flash_bytes=alone.flash_bytes,
        ram_bytes=alone.static_bytes + typical[0].nbytes + quick.peak_stack,
        static_bytes=alone.static_bytes,
        window_bytes=typical[0].nbytes,
        stack_bytes=quick.peak_stack,
        instructions=instructions,
        counted_examples=counted,
        float_or_division=sorted(filter(FLOAT_OR_DIVISION.match, alone.symbols)),
        added_flash_bytes=added,
        run_instructions=run_instructions,
        run_stack_bytes=run_stack,
    )
