"""This module runs a Cortex-M55 image's functions in QEMU, since unicorn has no Helium.

It counts instructions exactly, and models no cycles: this is not silicon. Inside QEMU, templates/qemu.c.j2 makes the
calls that it is sent.
"""

import struct
import subprocess
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from edge_ml.errors import InputError
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.rendering import templates
from firmware_export.targets.chips import MPS3, QEMU, Chip, Origins
from firmware_export.targets.compiler import Compiler, cross_compiler
from firmware_export.targets.image import Image, compile_object, link

STACK_BYTES, AREA_BYTES = 2**22, 2**22
STACK_BOTTOM = MPS3.ram + AREA_BYTES
STACK_TOP = STACK_BOTTOM + STACK_BYTES
ARGUMENTS = (STACK_TOP, STACK_TOP + AREA_BYTES)
"""A call's first and second pointer point to these addresses."""
SAMPLED = STACK_TOP + 2 * AREA_BYTES
PAINT = 0xA5A5_A5A5
HARNESS, HARNESS_STACK_TOP = Origins(0x100, 0x2000_0000), 0x2001_0000
HARNESS_ENTRIES = ("reset", "fault", "sample", "spin", "same", "paint", "depth", "start_sampling", "stop_sampling")
SHIFT = 7
"""Each instruction takes 2^SHIFT ns of QEMU's time. That is several ticks of the counter, so a count is exact."""
TIMING_INSTRUCTIONS = 2
"""The counter also sees the jump into a function, and one of its own two readings."""
SPINS = 5_000
SAMPLES, LEAST_WAIT, TICKS_AN_INSTRUCTION = 4_000, 64, 4
"""A profile takes about this many samples of the program counter, at least this many ticks apart."""
STEP, RESULT = struct.Struct("<9I"), struct.Struct("<iII")
"""These are the layouts of the harness's `step` and `result`."""
COMMAND = (
    *(QEMU, "-M", "mps3-an547", "-nodefaults", "-nic", "none", "-display", "none", "-icount", f"shift={SHIFT}"),
    *("-semihosting-config", "enable=on,target=native", "-kernel"),
)


@cache
def harness(compiler: Compiler) -> tuple[bytes, dict[str, int]]:
    """Returns the compiled harness behind its vector table, and the addresses of its functions."""
    text = templates.get_template("qemu.c.j2").render(stack_top=STACK_TOP, samples=SAMPLED, least_wait=LEAST_WAIT)
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "harness.c")).write_text(text)
        compiled = compile_object(compiler, source, source.parent)
        image = link(replace(compiler, origins=HARNESS), compiled, HARNESS_ENTRIES)
    reset, fault, sample = (image.symbols[entry] for entry in ("reset", "fault", "sample"))
    vectors = struct.pack("<16I", HARNESS_STACK_TOP, reset, *[fault] * 13, sample)
    return vectors.ljust(HARNESS.flash, b"\0") + image.code, {entry: image.symbols[entry] for entry in HARNESS_ENTRIES}


def stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


class Session:
    """A session is one run of QEMU, with an image in its memory. QEMU ends when the session is let go."""

    def __init__(self, compiler: Compiler, image: Image) -> None:
        code, self.own = harness(compiler)
        self.image = image
        self.megahertz = 1
        """The board's counter ticks at this rate."""
        with tempfile.TemporaryDirectory() as scratch:
            (kernel := Path(scratch, "harness")).write_bytes(code)
            pipe = subprocess.PIPE
            self.process = subprocess.Popen([*COMMAND, kernel], stdin=pipe, stdout=pipe, stderr=pipe)
            weakref.finalize(self, stop, self.process)
            self.megahertz = round(self.call_own("spin", SPINS).spent / (2 * SPINS))  # at 1, each tick counted as 1 µs
        for address, content in zip(MPS3, (image.code, image.data), strict=True):
            self.call_at(self.own["same"], ChipCall("same", content), first_at=address)
        self.call_own("paint", STACK_BOTTOM, third=PAINT)

    def receive(self, size: int) -> bytes:
        assert self.process.stdout and self.process.stderr
        if len(received := self.process.stdout.read(size)) == size:
            return received
        said = [line for line in self.process.stderr.read().decode(errors="replace").splitlines() if "warn" not in line]
        if said:
            raise InputError(f"{QEMU} failed. Version 7.2 or later is needed. It said: {said[0]}")
        raise InputError("The C crashed on the emulated chip.")

    def call_at(self, function: int, call: ChipCall, first_at: int = ARGUMENTS[0]) -> CallResult:
        first, content = (first_at, call.first) if isinstance(call.first, bytes) else (call.first % 2**32, b"")
        third = ARGUMENTS[1] + call.third if call.third_type == "pointer" else call.third % 2**32
        sizes = len(content), len(call.second), call.pointed, call.kept
        assert self.process.stdin
        with suppress(BrokenPipeError):  # what QEMU said is read with the answer
            self.process.stdin.write(STEP.pack(first, ARGUMENTS[1], third, function, first_at, *sizes))
            self.process.stdin.write(content + call.second)
            self.process.stdin.flush()
        returned, ticks, hundredths = RESULT.unpack(self.receive(RESULT.size))
        wraps = round((hundredths * self.megahertz * 10**4 - ticks) / 2**32)
        spent = round((ticks + wraps * 2**32) * 1000 / (self.megahertz << SHIFT)) - TIMING_INSTRUCTIONS
        second, pointed = self.receive(len(call.second)), self.receive(call.pointed if returned else 0)
        return CallResult(returned, second, pointed, self.receive(call.kept), spent, spent)

    def call(self, call: ChipCall) -> CallResult:
        return self.call_at(self.image.symbols[call.function], call)

    def call_own(self, name: str, first: int = 0, third: int = 0, pointed: int = 0) -> CallResult:
        """Calls one of the harness's functions."""
        return self.call_at(self.own[name], ChipCall(name, first, pointed=pointed, third=third))


class Qemu(EmulatedChip):
    def __init__(self, chip: Chip, image: Image) -> None:
        self.compiler = cross_compiler(chip)
        self.image = image
        self.last_counted: list[ChipCall] = []
        self.instructions = 0

    @cached_property
    def session(self) -> Session:
        return Session(self.compiler, self.image)

    def run(self, calls: Iterable[ChipCall]) -> Iterator[CallResult]:
        return (self.session.call(call) for call in calls)

    def counted(self, calls: Iterable[ChipCall]) -> list[CallResult]:
        self.last_counted = list(calls)
        results = list(self.run(self.last_counted))
        self.instructions = sum(result.spent for result in results)
        return results

    @property
    def peak_stack(self) -> int:
        return self.session.call_own("depth", STACK_BOTTOM, third=PAINT).returned

    def profile(self) -> Counter[int]:
        """Returns samples of the program counter, taken at random times. Short calls are repeated for that.

        It has a session of its own, since the interrupts that take the samples disturb the stack's paint.
        """
        session, ticks = Session(self.compiler, self.image), TICKS_AN_INSTRUCTION * self.instructions
        repeats = 1 + min(2 * LEAST_WAIT * SAMPLES // ticks, SAMPLES // 10 // len(self.last_counted))
        session.call_own("start_sampling", max(2 * LEAST_WAIT, 2 * ticks // SAMPLES))
        for call in self.last_counted * repeats:
            session.call(call)
        sent = session.call_own("same", SAMPLED, pointed=4 * session.call_own("stop_sampling").returned).pointed
        offsets = (address - MPS3.flash for (address,) in struct.iter_unpack("<I", sent))
        return Counter(offset for offset in offsets if 0 <= offset < len(self.image.code))
