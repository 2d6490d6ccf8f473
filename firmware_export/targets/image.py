"""An image is a model's C linked for a chip with no start-up code, so that every byte in it is the model's."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from firmware_export.rendering import templates
from firmware_export.targets.chips import USUAL_ORIGINS
from firmware_export.targets.compiler import Compiler

FLASH, RAM = USUAL_ORIGINS
AVR_FLASH, AVR_RAM = 0x800, 0x80_0100
"""The harness lies below the image in flash. The linker tells RAM from flash by bit 23."""
TYPE_BITS, NO_TYPE, FUNCTION = 15, 0, 2
"""These are the mask of an ELF symbol's type, and the types STT_NOTYPE and STT_FUNC."""


@dataclass(frozen=True)
class Image:
    code: bytes
    """It holds the functions and constants, from the start of flash."""
    data: bytes
    static_bytes: int
    symbols: dict[str, int]
    """It holds the address of each function."""
    spans: dict[str, slice]
    """It says where in `code` each function and table lies."""

    @property
    def flash_bytes(self) -> int:
        return len(self.code) + len(self.data)


def compile_object(compiler: Compiler, source: Path, folder: Path, level: str = "-O2") -> Path:
    target = folder / "model.o"
    flags = "-std=c99", level, "-g0", "-ffreestanding", "-ffunction-sections", "-fdata-sections"
    compiler.run(*flags, "-fno-unwind-tables", "-c", source.absolute(), "-o", target)
    return target


def link(compiler: Compiler, compiled: Path, entries: Sequence[str]) -> Image:
    """Links an image that holds only what these entry points reach."""
    script, target = compiled.with_suffix(".ld"), compiled.with_suffix(".elf")
    flash, ram = (AVR_FLASH, AVR_RAM) if compiler.avr else compiler.origins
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
        name = names[at : names.index(0, at)].decode()
        function = kind & TYPE_BITS == FUNCTION
        start = (address & ~1 if function else address) - flash  # bit 0 marks a Thumb function
        if size and 0 <= start < len(text):
            spans[name] = slice(start, start + size)
        if function or (name in spans and kind & TYPE_BITS == NO_TYPE):  # libgcc's routines for AVR have no type
            symbols[name] = address
    return Image(text, data, len(data) + len(bss), symbols, spans)
