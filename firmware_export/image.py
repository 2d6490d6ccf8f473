"""A model's C, linked for a chip with no start-up code, so that every byte in it is the model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from firmware_export.compiler import Compiler
from firmware_export.syntax import templates

FLASH, RAM = 0x0800_0000, 0x2000_0000


@dataclass(frozen=True)
class Image:
    code: bytes
    """Functions and constants, from the start of flash."""
    data: bytes
    static_bytes: int
    symbols: dict[str, int]

    @property
    def flash_bytes(self) -> int:
        return len(self.code) + len(self.data)


def compile_object(compiler: Compiler, source: Path, folder: Path, level: str = "-O2") -> Path:
    target = folder / "model.o"
    flags = "-std=c99", level, "-g0", "-ffreestanding", "-ffunction-sections", "-fdata-sections"
    compiler.run(*flags, "-c", source.absolute(), "-o", target)
    return target


def link(compiler: Compiler, compiled: Path, entries: Sequence[str]) -> Image:
    """Only what these entry points reach."""
    script, target = compiled.with_suffix(".ld"), compiled.with_suffix(".elf")
    script.write_text(templates.get_template("image.ld.j2").render(entries=entries, flash=FLASH, ram=RAM))
    compiler.run(
        "-O2", compiled, "-T", script, f"-Wl,-e,{entries[0]},--gc-sections", "-o", target, *compiler.link_flags
    )
    with target.open("rb") as file:
        elf = ELFFile(file)
        text, data, bss = (
            section.data() if (section := elf.get_section_by_name(name)) else b"" for name in (".text", ".data", ".bss")
        )
        table = elf.get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        symbols = {s.name: s["st_value"] for s in table.iter_symbols() if s["st_info"]["type"] == "STT_FUNC"}
    return Image(text, data, len(data) + len(bss), symbols)
