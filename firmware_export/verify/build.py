"""This module builds a model's C for a chip, and checks that it fits."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Model
from firmware_export.codegen.entries import from_tensor, output_tensor
from firmware_export.codegen.source import model_sources, optimization, write_sources
from firmware_export.emulators import simavr
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip, Runs
from firmware_export.emulators.qemu import Qemu
from firmware_export.emulators.unicorn import Emulator
from firmware_export.targets.chips import Chip, DoesNotFitError
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import Image, compile_object, link

OTHER_ENTRIES = ("quantize", "label", "run", "scores", "out_of_range", "stream_push")
ONLY_WITHOUT_STATE = ("scores", "confidence", "values")
TABLE = re.compile(r"^static const u?int(\d+)_t \w+\[(\d+)\]", re.MULTILINE)
"""This finds the tables' sizes in a file that the compiler refused, which may be any that is given as --source."""
ARENA_MACRO = re.compile(r"^#define \w+_(ARENA_BYTES|INPUT_OFFSET) (\d+)", re.MULTILINE)
JUNK = b"\x5b"
TURN_BYTES = simavr.SCRIPT_BYTES - 3 * simavr.RAM_ROOM
"""simavr starts anew for each script of calls, so a struct is carried from one turn of them to the next."""


def find_source(folder: Path) -> Path:
    pairs = [path for path in sorted(folder.glob("*.c")) if path.with_suffix(".h").exists()]
    probes = {path.with_stem(f"{path.stem}_probe") for path in pairs}
    sources = [path for path in pairs if path not in probes]
    if len(sources) != 1:
        raise InputError(f"{folder} holds {len(sources)} pairs of NAME.c and NAME.h. Give the path of NAME.c.")
    return sources[0]


class StatedArena(NamedTuple):
    """This is the layout of NAME_arena_t, as the header of an int8 network states it."""

    size: int
    input_offset: int

    @staticmethod
    def stated_in(header: Path, has_input: bool = True) -> "StatedArena":
        stated = dict(ARENA_MACRO.findall(header.read_text(errors="replace") if header.exists() else ""))
        if len(stated) < 1 + has_input:
            raise InputError(f"{header} declares no arena, so it is not this network's header. Export it again.")
        return StatedArena(int(stated["ARENA_BYTES"]), int(stated.get("INPUT_OFFSET", 0)))

    def holding(self, window: bytes) -> bytes:
        """Returns an arena that holds the window. All else in it is junk, on which no answer may depend."""
        return self.up_to(window).ljust(self.size, JUNK)

    def up_to(self, window: bytes) -> bytes:
        """Returns the start of such an arena. Any state lies after it."""
        return JUNK * self.input_offset + window


def runner(chip: Chip, image: Image) -> EmulatedChip:
    """Returns the emulator for that chip, with the image in its flash."""
    if chip.architecture == "avr":
        return simavr.Simulator(image)
    return Qemu(chip, image) if chip.needs_qemu else Emulator(chip, image)


class Compiled:
    """This class compiles a model's C for a chip, in a folder."""

    entry = ""
    """It names the function whose cost is measured."""
    held = "window"
    """It names what that function's caller holds in RAM."""

    def __init__(self, model: Model, chip: Chip, folder: Path, source: Path | None, optimize: str | None) -> None:
        if source and optimize:
            raise InputError("--optimize is for a fresh export, and --source is exported already. Give one of them.")
        self.model = model
        self.chip = chip
        self.compiler = cross_compiler(chip)
        self.optimize = None if source else optimization(model, optimize)
        self.dtype = np.dtype(f"<i{model.contract.bits // 8}")
        source = source or write_sources(model_sources(model, "model", optimize), folder)[1]
        self.source = find_source(source) if source.is_dir() else source
        self.name = self.source.stem
        header = self.source.with_suffix(".h")
        self.header = header.read_text(errors="replace") if header.exists() else ""
        if self.header and (f"{self.name}_kept_t" in self.header) != bool(model.graph.states):
            raise InputError(f"{header} is of another model: only one of the two keeps state. Export this model again.")
        self.tensor = output_tensor(model)
        self.window_bytes = self.held_bytes(folder)
        self.extremes = extreme_counts(model.graph.input)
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

    def declares(self, entry: str) -> bool:
        """Tells whether the header has that function, which C from an earlier release may lack."""
        return bool(re.search(rf"^\w+ {re.escape(self.name)}_{entry}\(", self.header, re.MULTILINE))

    def held_bytes(self, folder: Path) -> int:
        return self.model.contract.window_bytes

    @property
    def measured(self) -> list[str]:
        """Lists the entry points that the figures are for."""
        return [self.entry]

    @property
    def others(self) -> list[str]:
        entries = ["predict", *OTHER_ENTRIES, *self.model.task.traits.c_entries]
        if self.model.graph.states:
            entries = [*(entry for entry in entries if entry not in ONLY_WITHOUT_STATE), "arena_reset"]
        if self.tensor:
            entries += ["input", "invoke"]
        if from_tensor(self.model):
            entries.append("interpret")
        return [entry for entry in entries if entry not in self.measured]

    @property
    def stack_bytes(self) -> int:
        """Returns the most stack that the calls so far have used."""
        return self.runner.peak_stack

    def as_int(self, result: CallResult) -> int:
        """Returns the result of a function of the type int. An AVR's lies in the upper two bytes."""
        return result.returned >> 16 if self.chip.architecture == "avr" else result.returned

    def link(self, *others: str) -> Image:
        return self.link_only(*self.measured, *others)

    def link_only(self, *wanted: str) -> Image:
        entries = [f"{self.name}_{entry}" for entry in wanted]
        image = link(self.compiler, self.compiled, entries)
        if missing := [entry for entry in entries if entry not in image.symbols]:
            way_out = f"Export this model again, with --name {self.name}"
            raise InputError(f"{self.source} does not define {missing[0]}. {way_out}.")
        return image

    def full_runner(self) -> EmulatedChip:
        """Returns an emulator whose image has the other entry points too."""
        return runner(self.chip, self.link(*self.others))

    def ram_bytes(self) -> int:
        """Returns the RAM that the calls so far have needed. Refuses a model that does not fit."""
        ram = self.image.static_bytes + self.window_bytes + self.stack_bytes
        self.check_fit(self.image.flash_bytes, ram)
        return ram

    def check_fit(self, flash: int, ram: int, bound: str = "", who: str = "It") -> None:
        """Refuses a model that needs more than the chip has. `bound` stands before each figure in the message."""
        chip = self.chip
        faults, remedies = [], []
        if chip.flash_bytes is not None and flash > chip.flash_bytes:
            faults.append(f"{bound}{flash:,} bytes of flash, and there are {chip.flash_bytes:,}")
            if self.optimize == "speed" and not self.tensor:
                remedies.append("--optimize size")
        if chip.ram_bytes is not None and ram > chip.ram_bytes:
            window = f"the {self.held} alone takes {self.window_bytes:,}"
            faults.append(f"{bound}{ram:,} bytes of RAM ({window}), and there are {chip.ram_bytes:,}")
            if self.model.contract.window > 1 and not self.tensor:
                if self.held == "state":
                    remedies.append("training with --stream and this --ram, or a smaller --window")
                else:
                    remedies.append("training with a smaller --window")
        if faults:
            raise DoesNotFitError(
                f"The model does not fit this {chip.name}. {who} needs {'. It needs '.join(faults)}. "
                f"Try {' or '.join(remedies) or 'a smaller model'}.",
                flash,
                ram,
            )


@dataclass
class HeldOnChip:
    """This class holds a struct that a series of calls finds behind its first pointer. A call may replace its start."""

    build: Compiled
    chip: EmulatedChip
    state: bytes

    def run(self, calls: list[ChipCall]) -> Iterator[CallResult]:
        return self.in_turns(calls, self.chip.run)

    def counted(self, calls: list[ChipCall]) -> list[CallResult]:
        return list(self.in_turns(calls, self.chip.counted))

    def in_turns(
        self, calls: list[ChipCall], run: Callable[[list[ChipCall]], Iterable[CallResult]]
    ) -> Iterator[CallResult]:
        starts = [call.first if isinstance(call.first, bytes) else b"" for call in calls]
        sizes = np.cumsum([simavr.STEP.size + len(call.second) + len(x) for call, x in zip(calls, starts, strict=True)])
        turns = sizes // TURN_BYTES if self.build.chip.architecture == "avr" else sizes * 0
        for own in np.split(np.arange(len(calls)), np.flatnonzero(np.diff(turns)) + 1) if calls else ():
            turn = [calls[at] for at in own]
            turn[0] = turn[0]._replace(first=starts[own[0]] + self.state[len(starts[own[0]]) :])
            turn[-1] = turn[-1]._replace(kept=len(self.state))
            results = list(run(turn))
            self.state = results[-1].kept
            yield from results


class Build(Compiled):
    """This build links NAME_predict alone or, where an int8 network's output is the answer, NAME_invoke."""

    def __init__(self, model: Model, chip: Chip, folder: Path, source: Path | None, optimize: str | None) -> None:
        self.entry, self.held = ("invoke", "arena") if from_tensor(model) else ("predict", "window")
        if model.graph.states and self.entry == "predict":
            self.held = "window with the arena"
        super().__init__(model, chip, folder, source, optimize)
        # How deep the stack is written can depend on the branches that an input takes. A network has no such branch.
        tried = self.extremes[-1:] if self.tensor else self.extremes
        list(self.from_the_start(self.runner).run([self.call(window) for window in tried]))

    @property
    def measured(self) -> list[str]:
        return [self.entry, "arena_reset"] if self.model.graph.states else [self.entry]

    @cached_property
    def arena(self) -> StatedArena | None:
        has_arena = self.tensor or self.model.graph.states
        return StatedArena.stated_in(self.source.with_suffix(".h"), bool(self.tensor)) if has_arena else None

    def held_bytes(self, folder: Path) -> int:
        if self.arena and self.entry == "invoke":
            return self.arena.size
        return super().held_bytes(folder) + (self.arena.size if self.arena and self.model.graph.states else 0)

    def call(self, window: NDArray[Any], entry: str = "") -> ChipCall:
        """Returns the call of a function that reads a window or an arena. By default it is the one that is measured."""
        counts = window.astype(self.dtype).tobytes()
        entry = entry or self.entry
        if self.arena and self.tensor and entry == "invoke":
            arena = self.arena.up_to(counts) if self.model.graph.states else self.arena.holding(counts)
            return ChipCall(f"{self.name}_invoke", arena, pointed=self.tensor.size)
        if self.model.graph.states and entry in ("predict", "run"):
            return ChipCall(f"{self.name}_{entry}", b"", counts)
        return ChipCall(f"{self.name}_{entry}", counts)

    def from_the_start(self, chip: EmulatedChip) -> Runs:
        """Returns what makes those calls. For a model with state, they follow each other in an arena that was reset."""
        if not self.model.graph.states:
            return chip
        assert self.arena
        held = HeldOnChip(self, chip, JUNK * self.arena.size)
        list(held.run([ChipCall(f"{self.name}_arena_reset", b"")]))
        return held

    def warmed(self, chip: EmulatedChip) -> Runs:
        """Returns the same after one call, since only the first call starts the state, and so costs more."""
        calls = self.from_the_start(chip)
        if self.model.graph.states:
            list(calls.run([self.call(self.extremes[-1])]))
        return calls
