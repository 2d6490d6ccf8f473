"""This module runs a Cortex-M55 image's functions in QEMU, since unicorn has no Helium.

It counts instructions exactly, and models no cycles: this is not silicon. QEMU starts anew for each list of calls,
which templates/qemu.c.j2 makes.
"""

import struct
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path

from edge_ml.errors import InputError
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.rendering import templates
from firmware_export.targets.chips import MPS3, QEMU, Chip, Origins
from firmware_export.targets.compiler import Compiler, cross_compiler
from firmware_export.targets.image import Image, compile_object, link

STACK_BYTES, AREA_BYTES = 2**22, 2**22
STACK_TOP = MPS3.ram + AREA_BYTES + STACK_BYTES
ARGUMENTS = (STACK_TOP, STACK_TOP + AREA_BYTES)
"""A call's first and second pointer point to these addresses."""
PAINT = b"\xa5"
HARNESS, HARNESS_STACK_TOP = Origins(0x100, 0x2000_0000), 0x2001_0000
SHIFT = 7
"""Each instruction takes 2^SHIFT ns of QEMU's time. That is several ticks of the counter, so a count is exact."""
TIMING_INSTRUCTIONS = 2
"""The counter also sees the jump into a function, and one of its own two readings."""
SPINS = 5_000
SAMPLES, LEAST_WAIT, TICKS_AN_INSTRUCTION = 4_000, 64, 4
"""A profile takes about this many samples of the program counter, at least this many ticks apart."""
STEP, RESULT = struct.Struct("<8I"), struct.Struct("<iII")
"""These are the layouts of the harness's `step` and `result`."""
COMMAND = (
    *(QEMU, "-M", "mps3-an547", "-nodefaults", "-nic", "none", "-display", "none", "-icount", f"shift={SHIFT}"),
    *("-semihosting-config", "enable=on,target=native", "-kernel", "harness"),
)


@cache
def harness(compiler: Compiler) -> tuple[bytes, int]:
    """Returns the compiled harness behind its vector table, and the address of its function `spin`."""
    places = {"stack_top": STACK_TOP, "stack_bytes": STACK_BYTES, "arguments": ARGUMENTS, **MPS3._asdict()}
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "harness.c")
        source.write_text(templates.get_template("qemu.c.j2").render(places, least_wait=LEAST_WAIT))
        entries = ["reset", "fault", "sample", "spin"]
        image = link(replace(compiler, origins=HARNESS), compile_object(compiler, source, source.parent), entries)
    reset, fault, sample, spin = (image.symbols[entry] for entry in entries)
    vectors = struct.pack("<16I", HARNESS_STACK_TOP, reset, *[fault] * 13, sample)
    return vectors.ljust(HARNESS.flash, b"\0") + image.code, spin


class Qemu(EmulatedChip):
    def __init__(self, chip: Chip, image: Image) -> None:
        self.image = image
        self.harness, self.spin = harness(cross_compiler(chip))
        self.deepest = 0
        self.last_counted: list[ChipCall] = []
        self.instructions = 0

    def step(self, call: ChipCall) -> bytes:
        first, content = (ARGUMENTS[0], call.first) if isinstance(call.first, bytes) else (call.first, b"")
        third = ARGUMENTS[1] + call.third if call.third_type == "pointer" else call.third
        sizes = len(content), len(call.second), call.pointed, call.kept
        head = STEP.pack(first % 2**32, ARGUMENTS[1], third % 2**32, self.image.symbols[call.function], *sizes)
        return head + content + call.second

    def follow(self, steps: Sequence[bytes], spread: int = 0) -> bytes:
        """Returns what the harness sends for these steps. With a `spread`, it sends only samples."""
        code, data = self.image.code, self.image.data
        head = struct.pack("<4I", len(code), len(data), spread, len(steps))
        with tempfile.TemporaryDirectory() as scratch:
            script, sent = Path(scratch, "script"), Path(scratch, "sent")
            Path(scratch, "harness").write_bytes(self.harness)
            script.write_bytes(b"".join([head, code, data, PAINT * STACK_BYTES, *steps]))
            with script.open("rb") as stdin, sent.open("wb") as stdout:
                done = subprocess.run(COMMAND, cwd=scratch, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
            if done.returncode:
                said = [line for line in done.stderr.decode(errors="replace").splitlines() if "warning" not in line]
                if said:
                    raise InputError(f"{QEMU} failed. Version 7.2 or later is needed. It said: {said[0]}")
                raise InputError("The C crashed on the emulated chip.")
            return sent.read_bytes()

    def run(self, calls: Iterable[ChipCall]) -> Iterator[CallResult]:
        if not (calls := list(calls)):
            return
        sent = self.follow([STEP.pack(SPINS, 0, 0, self.spin, 0, 0, 0, 0), *map(self.step, calls)])
        self.deepest = max(self.deepest, -(-len(sent[-STACK_BYTES:].lstrip(PAINT)) // 4) * 4)
        stream = BytesIO(sent)
        megahertz = round(RESULT.unpack(stream.read(RESULT.size))[1] * 1000 / (2 * SPINS << SHIFT))
        for call in calls:
            returned, ticks, hundredths = RESULT.unpack(stream.read(RESULT.size))
            ticks += round((hundredths * megahertz * 10**4 - ticks) / 2**32) * 2**32  # the counter may have wrapped
            spent = round(ticks * 1000 / (megahertz << SHIFT)) - TIMING_INSTRUCTIONS
            second, pointed = stream.read(len(call.second)), stream.read(call.pointed if returned else 0)
            yield CallResult(returned, second, pointed, stream.read(call.kept), spent, spent)

    def counted(self, calls: Iterable[ChipCall]) -> list[CallResult]:
        self.last_counted = list(calls)
        results = list(self.run(self.last_counted))
        self.instructions = sum(result.spent for result in results)
        return results

    @property
    def peak_stack(self) -> int:
        return self.deepest

    def profile(self) -> Counter[int]:
        """Returns samples of the program counter, taken at random times. Short calls are repeated for that."""
        ticks = TICKS_AN_INSTRUCTION * self.instructions
        repeats = 1 + min(2 * LEAST_WAIT * SAMPLES // ticks, SAMPLES // 10 // len(self.last_counted))
        sent = self.follow([*map(self.step, self.last_counted)] * repeats, max(2 * LEAST_WAIT, 2 * ticks // SAMPLES))
        offsets = (address - MPS3.flash for (address,) in struct.iter_unpack("<I", sent))
        return Counter(offset for offset in offsets if 0 <= offset < len(self.image.code))
