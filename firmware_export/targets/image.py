"""A model's C, linked for a chip with no start-up code, so that every byte in it is the model's."""

import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from firmware_export.codegen.syntax import templates
from firmware_export.targets.compiler import Compiler

FLASH, RAM = 0x0800_0000, 0x2000_0000
AVR_FLASH, AVR_RAM = 0x800, 0x80_0100
"""The harness lies below the image in flash. The linker tells RAM from flash by bit 23."""
FUNCTION = 2
"""ELF's STT_FUNC."""


@dataclass(frozen=True)
class Image:
    code: bytes
    """Functions and constants, from the start of flash."""
    data: bytes
    static_bytes: int
    symbols: dict[str, int]
    """The address of each function."""
    spans: dict[str, slice]
    """Where in `code` each function and table lies."""

    @property
    def flash_bytes(self) -> int:
        return len(self.code) + len(self.data)


def compile_object(compiler: Compiler, source: Path, folder: Path, level: str = "-O2") -> Path:
    target = folder / "model.o"
    flags = "-std=c99", level, "-g0", "-ffreestanding", "-ffunction-sections", "-fdata-sections"
    compiler.run(*flags, "-fno-unwind-tables", "-c", source.absolute(), "-o", target)
    return target


def link(compiler: Compiler, compiled: Path, entries: Sequence[str]) -> Image:
    """Only what these entry points reach."""
    script, target = compiled.with_suffix(".ld"), compiled.with_suffix(".elf")
    flash, ram = (AVR_FLASH, AVR_RAM) if compiler.avr else (FLASH, RAM)
    script.write_text(
        templates.get_template("image.ld.j2").render(entries=entries, flash=flash, ram=ram, avr=compiler.avr)
    )
    compiler.run(
        "-O2", compiled, "-T", script, f"-Wl,-e,{entries[0]},--gc-sections", "-o", target, *compiler.link_flags
    )
    with target.open("rb") as file:
        sections = {section.name: section.data() for section in ELFFile(file).iter_sections()}
    text, data, bss, names = (sections.get(name, b"") for name in (".text", ".data", ".bss", ".strtab"))
    symbols, spans = {}, {}
    for at, address, size, kind in struct.iter_unpack("<IIIB3x", sections[".symtab"]):
        name, function = names[at : names.index(0, at)].decode(), kind & 15 == FUNCTION
        start = (address & ~1 if function else address) - flash  # bit 0 marks a Thumb function
        if size and 0 <= start < len(text):
            spans[name] = slice(start, start + size)
        if function or (name in spans and not kind & 15):  # libgcc's routines for AVR have no type
            symbols[name] = address
    return Image(text, data, len(data) + len(bss), symbols, spans)


@dataclass(frozen=True)
class StageCost:
    name: str
    flash_bytes: int
    instructions: int


def stages(image: Image, profile: Mapping[int, int], instructions: int) -> list[StageCost]:
    """A row for each stage with its tables, then for each other routine, and one for the bytes that have no name.

    `instructions` is shared out in proportion to `profile`, whose keys are offsets in the code. Both columns sum
    to their totals.
    """
    rows: dict[tuple[float, str], str] = {}
    keys = {}
    for symbol in sorted(image.spans, key=lambda symbol: symbol not in image.symbols):  # a function names its row
        name, number = symbol.partition(".")[0] or "other", re.match(r"stage(\d+)_", symbol)
        name = "compiler routines" if name.startswith("__") else name
        keys[symbol] = (int(number[1]), "") if number else (np.inf, name)
        rows.setdefault(keys[symbol], name)
    order = {key: row for row, key in enumerate(sorted(key for key in rows if rows[key] != "other"))}
    owners = np.full(image.flash_bytes, len(order))
    for symbol, span in sorted(image.spans.items(), key=lambda item: item[1].start - item[1].stop):
        owners[span] = order.get(keys[symbol], len(order))  # the smallest of overlapping symbols has the last word
    spent = np.bincount(owners[list(profile)], list(profile.values()), len(order) + 1).cumsum()
    shares = np.diff((spent * instructions / spent[-1]).round().astype(int), prepend=0)
    columns = [*map(rows.__getitem__, order), "other"], np.bincount(owners, minlength=len(order) + 1), shares
    return [StageCost(name, int(size), int(share)) for name, size, share in zip(*columns, strict=True) if size]
