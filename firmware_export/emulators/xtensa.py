"""This module runs a model's C on an Xtensa LX106 in QEMU. An ESP32 has all of that core's instructions.

It gives answers and measures nothing, since an ESP32's compiler has more instructions to choose from.
"""

import io
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from edge_ml.errors import InputError
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.rendering import templates
from firmware_export.targets.compiler import Compiler
from firmware_export.targets.image import compile_object

GCC, QEMU = "xtensa-lx106-elf-gcc", "qemu-xtensa"
COMPILER = Compiler((GCC, "-mlongcalls", "-mauto-litpools", "-U__XTENSA_CALL0_ABI__"), ("-nostdlib", "-lgcc"))
"""Without that macro, the C takes an ESP32's code and not an ESP8266's."""
AREA_BYTES = 2**22
STEP, RETURNED = struct.Struct("<7I"), struct.Struct("<i")
"""These are the layouts of the harness's `step` and `returned`."""


def is_installed() -> bool:
    return bool(shutil.which(GCC) and shutil.which(QEMU))


class Xtensa(EmulatedChip):
    """Each `run` starts the program anew. The first argument of each call is a pointer."""

    def __init__(self, source: Path, entries: Sequence[str]) -> None:
        self.entries = entries
        self.scratch = tempfile.TemporaryDirectory()
        folder = Path(self.scratch.name)
        self.program, harness = folder / "program", folder / "harness.c"
        harness.write_text(templates.get_template("xtensa.c.j2").render(entries=entries, area_bytes=AREA_BYTES))
        inputs = harness, compile_object(COMPILER, source, folder)
        flags = "-O2", "-ffreestanding", "-Wl,-e,_start,--gc-sections,-Ttext=0x400000"
        COMPILER.run(*flags, *inputs, "-o", self.program, *COMPILER.link_flags)

    def packed(self, call: ChipCall) -> bytes:
        assert isinstance(call.first, bytes)
        third = call.third % 2**32, call.third_type == "pointer"
        sizes = len(call.first), len(call.second)
        step = STEP.pack(self.entries.index(call.function), *sizes, *third, call.pointed, call.kept)
        return step + call.first + call.second

    def run(self, calls: Iterable[ChipCall]) -> Iterator[CallResult]:
        calls = list(calls)
        script = b"".join(map(self.packed, calls))
        done = subprocess.run([QEMU, "-cpu", "lx106", self.program], input=script, capture_output=True)
        if done.returncode:
            raise InputError(f"The C crashed on the emulated Xtensa. {done.stderr.decode(errors='replace')}".strip())
        output = io.BytesIO(done.stdout)
        for call in calls:
            (returned,) = RETURNED.unpack(output.read(RETURNED.size))
            second, pointed = output.read(len(call.second)), output.read(call.pointed if returned else 0)
            yield CallResult(returned, second, pointed, output.read(call.kept), 0, 0)

    def counted(self, calls: Iterable[ChipCall]) -> list[CallResult]:
        return list(self.run(calls))

    def profile(self) -> Mapping[int, int]:
        return {}

    @property
    def peak_stack(self) -> int:
        return 0
