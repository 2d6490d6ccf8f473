"""A model's C, built for a chip and found to fit it."""

import re
from pathlib import Path

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Model
from firmware_export.codegen.source import model_sources, optimization, write_sources
from firmware_export.emulators import simavr
from firmware_export.emulators.calls import Call, EmulatedChip
from firmware_export.emulators.unicorn import Emulator
from firmware_export.targets.chips import Chip, DoesNotFitError
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import Image, compile_object, link

OTHER_ENTRIES = ("quantize", "label", "run", "scores", "stream_push")
TABLE = re.compile(r"^static const u?int(\d+)_t \w+\[(\d+)\]", re.MULTILINE)
"""Sizes the tables of a file that the compiler refused, which may be any that the user gives as --source."""


def find_source(folder: Path) -> Path:
    sources = [path for path in sorted(folder.glob("*.c")) if path.with_suffix(".h").exists()]
    if len(sources) != 1:
        raise InputError(f"{folder} holds {len(sources)} pairs of NAME.c and NAME.h. Give the path of NAME.c.")
    return sources[0]


def runner(chip: Chip, image: Image) -> EmulatedChip:
    """The emulator for that chip, with the image in its flash."""
    return simavr.Simulator(image) if chip.architecture == "avr" else Emulator(chip, image)


class Build:
    """A model's C, compiled in a folder, with NAME_predict linked alone and found to fit the chip."""

    def __init__(self, model: Model, chip: Chip, folder: Path, source: Path | None, optimize: str | None) -> None:
        if source and optimize:
            raise InputError("--optimize is for a fresh export, and --source is exported already. Give one of them.")
        self.model = model
        self.chip = chip
        self.compiler = cross_compiler(chip)
        self.others = (*OTHER_ENTRIES, *model.task.traits.c_entries)
        self.optimize = None if source else optimization(model, optimize)
        self.dtype = np.dtype(f"<i{model.contract.bits // 8}")
        self.window_bytes = model.contract.window_bytes
        source = source or write_sources(model_sources(model, "model", optimize), folder)[1]
        self.source = find_source(source) if source.is_dir() else source
        self.name = self.source.stem
        self.predict = f"{self.name}_predict"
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
        self.extremes = extreme_counts(model.graph.input)
        # How deep the stack is written can depend on the branches that an input takes.
        list(self.runner.run([Call(self.predict, window.tobytes()) for window in self.extremes.astype(self.dtype)]))

    def link(self, *others: str) -> Image:
        entries = [self.predict, *(f"{self.name}_{entry}" for entry in others)]
        image = link(self.compiler, self.compiled, entries)
        if missing := [entry for entry in entries if entry not in image.symbols]:
            raise InputError(f"{self.source} does not define {missing[0]}. Export this model with --name {self.name}.")
        return image

    def full_runner(self) -> EmulatedChip:
        """With the other entry points linked too."""
        return runner(self.chip, self.link(*self.others))

    def ram_bytes(self) -> int:
        """By the calls so far. Refuses a model that does not fit."""
        ram = self.image.static_bytes + self.window_bytes + self.runner.peak_stack
        self.check_fit(self.image.flash_bytes, ram)
        return ram

    def check_fit(self, flash: int, ram: int, bound: str = "") -> None:
        """`bound` stands before each figure in the message."""
        chip = self.chip
        faults, remedies = [], []
        if chip.flash_bytes is not None and flash > chip.flash_bytes:
            faults.append(f"{bound}{flash:,} bytes of flash, and there are {chip.flash_bytes:,}")
            if self.optimize == "speed":
                remedies.append("--optimize size")
        if chip.ram_bytes is not None and ram > chip.ram_bytes:
            window = f"the window alone takes {self.window_bytes:,}"
            faults.append(f"{bound}{ram:,} bytes of RAM ({window}), and there are {chip.ram_bytes:,}")
            if self.model.contract.window > 1:
                remedies.append("training with a smaller --window")
        if faults:
            raise DoesNotFitError(
                f"The model does not fit this {chip.name}. It needs {'. It needs '.join(faults)}. "
                f"Try {' or '.join(remedies) or 'a smaller model'}.",
                flash,
                ram,
            )
