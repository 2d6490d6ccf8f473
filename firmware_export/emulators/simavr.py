"""This module runs an ATmega328P image's functions in simavr, which counts cycles. This is not silicon.

The simulated part is an ATmega1284P. It has the same instructions and timing, and room beside the largest model for
templates/harness.c.j2 and a script of calls, so a model is measured up to the chip's last byte and beyond.
"""

import os
import re
import struct
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from io import BytesIO
from pathlib import Path

from elftools.elf.elffile import ELFFile

from edge_ml.errors import InputError
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.rendering import templates
from firmware_export.targets.compiler import Compiler
from firmware_export.targets.image import AVR_FLASH, AVR_RAM, Image

PART = "atmega1284p"
SCRIPT, SCRIPT_BYTES = 0x1_0000, 0xFF00
"""The script of calls lies at this address in flash, and has at most this size."""
FLASH_ROOM, RAM_ROOM = SCRIPT - AVR_FLASH, 7_000
"""An image is sure to run if it takes no more flash than this, and no more RAM with one stack frame counted."""
RAM = AVR_RAM & 0xFFFF
STEP = struct.Struct("<HIIHHHH")
"""This is the layout of the harness's `struct step`."""
RET, RET_CYCLES = b"\x08\x95", 4
"""These are the code and the cycles of the instruction that returns."""
EMPTY_FUNCTION = AVR_FLASH - len(RET)
SAMPLES = 4_000
"""A profile takes about this many samples of the program counter."""


@cache
def harness() -> bytes:
    """Returns the compiled harness, which fills the flash below an image."""
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "harness.c"), Path(scratch, "harness.elf")
        source.write_text(templates.get_template("harness.c.j2").render(image=AVR_FLASH, script=SCRIPT, ram=RAM))
        above_the_stack = "-Wl,--section-start=.bss=0x8040f0,--defsym=__stack=0x40ef"
        Compiler(("avr-gcc", f"-mmcu={PART}")).run("-std=gnu99", "-Os", source, above_the_stack, "-o", target)
        text = ELFFile(BytesIO(target.read_bytes())).get_section_by_name(".text")
    assert text is not None
    return bytes(text.data()).ljust(EMPTY_FUNCTION, b"\0") + RET


def largest_frame(compiled: Path, image: Image) -> int:
    """Returns the largest stack frame of the image's functions, as the compiler states it.

    The peak stack is no smaller.
    """
    linked = {symbol.partition(".")[0] for symbol in image.symbols}
    frames = re.findall(r":(\w+)[\w.]*\t(\d+)\t", compiled.with_suffix(".su").read_text(errors="replace"))
    return max((int(size) for name, size in frames if name in linked), default=0)


def intel_hex(segment: int, content: bytes | bytearray) -> str:
    """Returns the Intel HEX records for up to 64 kB of flash, from the start of such a segment."""
    records = [struct.pack(">BHBH", 2, 0, 4, segment >> 16)]
    records += [
        struct.pack(">BHB", len(line := content[at : at + 32]), at, 0) + line for at in range(0, len(content), 32)
    ]
    return "".join(f":{record.hex()}{-sum(record) & 255:02x}\n" for record in records)


def simulate(records: str) -> bytes:
    """Runs simavr on that flash, and returns what the harness sends through its UART."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "flash.hex").write_text(records + ":00000001ff\n")
        command = ["simavr", "-m", PART, "-f", "16000000", "flash.hex"]
        digits = []
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            assert process.stderr
            try:
                for line in process.stderr:
                    if b"crashed" in line:  # simavr would wait for a debugger
                        break
                    digits += re.findall(rb">([0-9a-f]*)", line)
            finally:
                process.kill()
    sent = bytes.fromhex(b"".join(digits).decode())
    if not sent.endswith(b"done"):
        raise InputError("The C crashed on the emulated chip, or did not return within a billion cycles.")
    return sent.removesuffix(b"done")


class Simulator(EmulatedChip):
    def __init__(self, image: Image) -> None:
        if len(image.code) > FLASH_ROOM:
            raise InputError(f"The model's functions take {len(image.code):,} bytes; {FLASH_ROOM:,} can be simulated.")
        self.image = image
        self.deepest = 0
        self.cycles = 0
        self.last_counted: list[ChipCall] = []
        self.records = intel_hex(0, (harness() + image.code).ljust(SCRIPT, b"\0"))  # simavr loads no flash with gaps

    def scripts(self, calls: Sequence[ChipCall], sampling: int = 0) -> list[tuple[list[ChipCall], bytes]]:
        """Simulates as many calls at a time as fit in flash, and gives them with what the harness sent.

        Each script begins with an empty function, whose time shows what the timing itself takes.
        """
        image = self.image
        first = RAM + image.static_bytes
        second = first + max((len(call.first) for call in calls if isinstance(call.first, bytes)), default=0)
        free = second + max((len(call.second) for call in calls), default=0)
        start = struct.pack("<5H", first, second, free, sampling, len(image.data)) + image.data
        start += STEP.pack(EMPTY_FUNCTION // 2, 0, 0, 0, 0, 0, 0)
        parts: list[tuple[list[ChipCall], bytearray]] = []
        for call in calls:
            number, content = (first << 16 | second, call.first) if isinstance(call.first, bytes) else (call.first, b"")
            sizes = len(content), len(call.second), call.pointed, call.kept
            # What has 16 bits travels in the upper two of an int32's four registers.
            third = {"int": call.third << 16, "int32": call.third, "pointer": second + call.third << 16}[
                call.third_type
            ]
            step = STEP.pack(image.symbols[call.function] // 2, number, third % 2**32, *sizes)
            step += content + call.second
            if not parts or len(parts[-1][1]) + len(step) > SCRIPT_BYTES:
                parts.append(([], bytearray(start)))
            parts[-1][0].append(call)
            parts[-1][1].extend(step)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            sent = pool.map(lambda part: simulate(self.records + intel_hex(SCRIPT, part[1] + bytes(STEP.size))), parts)
            return [(part, answers) for (part, _), answers in zip(parts, sent, strict=True)]

    def run(self, calls: Iterable[ChipCall]) -> Iterator[CallResult]:
        for part, sent in self.scripts(list(calls)):
            self.deepest = max(self.deepest, int.from_bytes(sent[-2:], "little"))
            stream = BytesIO(sent)
            overhead = struct.unpack("<iI", stream.read(8))[1] - RET_CYCLES
            for call in part:
                returned, cycles = struct.unpack("<iI", stream.read(8))
                cycles -= overhead
                self.cycles += cycles
                pointer = returned >> 16  # a pointer comes back in the upper two of an int32's four registers
                second, pointed = stream.read(len(call.second)), stream.read(call.pointed if pointer else 0)
                yield CallResult(returned, second, pointed, stream.read(call.kept), cycles, cycles)

    def counted(self, calls: Iterable[ChipCall]) -> list[CallResult]:
        self.cycles = 0
        self.last_counted = list(calls)
        return list(self.run(self.last_counted))

    @property
    def peak_stack(self) -> int:
        return self.deepest

    def profile(self) -> Counter[int]:
        """Returns samples of the program counter, taken at random times, since simavr has no trace."""
        repeats = 1 + min(SAMPLES * 128 // self.cycles, SAMPLES // len(self.last_counted))
        spread = min(2 ** (self.cycles * repeats // SAMPLES).bit_length(), 2**15) - 1
        calls = [each for call in self.last_counted for each in [call] + [call._replace(first=b"")] * (repeats - 1)]
        sent = b"".join(sent for _, sent in self.scripts(calls, spread))
        return Counter(2 * word - AVR_FLASH for (word,) in struct.iter_unpack("<H", sent))
