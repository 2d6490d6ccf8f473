"""This module finds and calls C compilers."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from edge_ml.errors import InputError
from firmware_export.targets.chips import MPS3, QEMU, USUAL_ORIGINS, Chip, Origins

ZIG = (sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    link_flags: tuple[str, ...] = ()
    avr: bool = False
    origins: Origins = USUAL_ORIGINS

    def run(self, *arguments: str | Path) -> str:
        done = subprocess.run([*self.command, *arguments], capture_output=True, text=True, errors="replace")
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()
            raise InputError(f"The C compiler failed: {' '.join(lines[:3])}")
        return done.stdout

    @property
    def name(self) -> str:
        if self.command[: len(ZIG)] == ZIG:
            from importlib.metadata import version

            return f"zig cc {version('ziglang')}"
        return f"{Path(self.command[0]).name} {self.run('-dumpversion').strip()}"


def avr_compiler(chip: Chip) -> Compiler:
    """Returns avr-gcc. It needs avr-libc, which holds the float routines and the headers for tables in flash."""
    missing = [program for program in (chip.gcc, "simavr") if not shutil.which(program)]
    compiler = Compiler((chip.gcc, *chip.gcc_flags.split()), ("-nostdlib", "-lm", "-lgcc"), avr=True)
    if missing or not Path(compiler.run("-print-file-name=libm.a").strip()).is_absolute():
        raise InputError(
            f"{chip.name} needs {' and '.join(missing) or 'avr-libc'}. On Debian: apt install gcc-avr avr-libc simavr."
        )
    return compiler


def cross_compiler(chip: Chip) -> Compiler:
    if chip.architecture == "avr":
        return avr_compiler(chip)
    if chip.needs_qemu and not shutil.which(QEMU):
        raise InputError(
            f"{chip.name} is emulated by {QEMU}, which is not installed. On Debian: apt install {QEMU}. "
            "Or give --chip cortex-m33, which measures the same model without Helium."
        )
    origins = MPS3 if chip.needs_qemu else USUAL_ORIGINS
    if shutil.which(chip.gcc):
        return Compiler((chip.gcc, *chip.gcc_flags.split()), ("-nostdlib", "-lgcc"), origins=origins)
    if find_spec("ziglang"):
        return Compiler((*ZIG, *chip.zig_flags.split()), origins=origins)
    raise InputError(f"No compiler for {chip.name}. Install {chip.gcc}, or edge-ml's [firmware] extra.")


def host_compiler() -> Compiler:
    for command in (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]):
        if command and shutil.which(command[0]):
            return Compiler(tuple(command))
    if find_spec("ziglang"):
        return Compiler(ZIG)
    raise InputError("The native engine needs a C compiler. Install gcc or clang, or use --engine numpy.")
