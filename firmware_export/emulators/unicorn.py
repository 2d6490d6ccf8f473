"""This module runs an image's functions in unicorn.

It counts instructions and models their cycles: this is not silicon.
"""

import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

import unicorn
from unicorn import arm_const, riscv_const

from edge_ml.errors import InputError
from firmware_export.emulators.calls import CallResult, ChipCall, EmulatedChip
from firmware_export.targets.chips import Chip
from firmware_export.targets.image import FLASH, RAM, Image
from firmware_export.targets.timing import TIMINGS, Encoding

STACK_BYTES, AREA_BYTES = 2**22, 2**22
STACK_TOP = RAM + AREA_BYTES + STACK_BYTES
ARGUMENTS = (STACK_TOP, STACK_TOP + AREA_BYTES)
"""A call's first and second pointer point to these addresses."""
RETURN = FLASH - 0x1000
PAINT = b"\xa5"
TIMED_CALLS = 8
LONG_CALL_SECONDS = 0.001
"""Shorter calls spend too much of their time in Python to gain by threads."""
MOST_THREADS = 8
BUFFER_BYTES = 2**26
"""This is the room for translated code. By default, each emulator would reserve 1 GiB."""


@dataclass(frozen=True)
class InstructionSet:
    unicorn: tuple[int, int]
    registers: tuple[int, ...]
    """These registers hold three arguments, the stack pointer and the return address."""
    mode_bit: int
    """This bit is set in every address that is jumped to."""
    is_wide: Callable[[int], bool]
    """It tells from an instruction's first 16 bits whether 16 more follow."""

    def split(self, code: bytes) -> list[Encoding]:
        halves = (half for (half,) in struct.iter_unpack("<H", code))
        return [Encoding(half, next(halves, 0) if self.is_wide(half) else 0) for half in halves]


@dataclass(slots=True)
class BasicBlock:
    """This record holds what one basic block costs, and how often it has run."""

    instructions: int
    cycles: int
    visits: int = 0


INSTRUCTION_SETS = {
    "arm": InstructionSet(
        (unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB),
        tuple(getattr(arm_const, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "SP", "LR")),
        1,
        lambda half: half >> 11 >= 0b11101,
    ),
    "riscv": InstructionSet(
        (unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32),
        tuple(getattr(riscv_const, f"UC_RISCV_REG_{name}") for name in ("A0", "A1", "A2", "SP", "RA")),
        0,
        lambda half: half & 0b11 == 0b11,
    ),
}


class Emulator(EmulatedChip):
    def __init__(self, chip: Chip, image: Image) -> None:
        self.chip = chip
        self.image = image
        self.twins_stack = 0
        """The copies that `run_apart` made have used this much stack."""
        self.isa = INSTRUCTION_SETS[chip.architecture]
        self.timing = TIMINGS[chip.core]
        self.instructions = 0
        self.cycles = 0
        self.block_end = 0
        """A block that starts anywhere else was jumped to."""
        self.by_offset: Counter[int] = Counter()
        self.core = core = unicorn.Uc(*self.isa.unicorn)
        core.ctl_set_tcg_buffer_size(BUFFER_BYTES)
        core.ctl_set_cpu_model((vars(arm_const) | vars(riscv_const))[chip.unicorn_cpu])
        core.mem_map(RETURN, (len(image.code) | 0xFFF) + 0x1001, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        core.mem_map(RAM, 3 * AREA_BYTES + STACK_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        core.mem_write(FLASH, image.code)
        core.mem_write(RAM, image.data)
        core.mem_write(STACK_TOP - STACK_BYTES, PAINT * STACK_BYTES)

    def write(self, argument: int, content: bytes) -> None:
        self.core.mem_write(ARGUMENTS[argument], content)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.core.mem_read(address, size))

    def call(self, function: str, first: int = ARGUMENTS[0], third: int = 0) -> int:
        """Calls a function with the two argument pointers, or a number first, and returns its result as an int32."""
        values = first, ARGUMENTS[1], third, STACK_TOP, RETURN | self.isa.mode_bit
        for register, value in zip(self.isa.registers, values, strict=True):
            self.core.reg_write(register, value)
        self.block_end = 0  # the jump into the function is counted in place of the one out of it
        try:
            self.core.emu_start(self.image.symbols[function] | self.isa.mode_bit, RETURN)
        except unicorn.UcError as error:
            raise InputError(f"{function} crashed on the emulated chip: {error}.") from None
        returned: int = self.core.reg_read(self.isa.registers[0])
        return returned - 2**32 if returned >= 2**31 else returned

    def run(self, calls: Iterable[ChipCall]) -> Iterator[CallResult]:
        for function, first, second, pointed, third, kept, third_type in calls:
            instructions, cycles = self.instructions, self.cycles
            self.write(1, second)
            if isinstance(first, bytes):
                self.write(0, first)
            last = ARGUMENTS[1] + third if third_type == "pointer" else third % 2**32
            returned = self.call(function, ARGUMENTS[0] if isinstance(first, bytes) else first, last)
            behind = self.read(returned, pointed) if pointed and returned else b""
            yield CallResult(
                returned,
                self.read(ARGUMENTS[1], len(second)),
                behind,
                self.read(ARGUMENTS[0], kept),
                self.instructions - instructions,
                self.cycles - cycles,
            )

    def run_apart(self, calls: list[ChipCall]) -> list[CallResult]:
        """Runs calls that do not depend on each other. Long ones are shared among copies of the chip, one a core."""
        started = time.thread_time()
        results, rest = list(self.run(calls[:TIMED_CALLS])), calls[TIMED_CALLS:]
        threads = min(os.cpu_count() or 1, MOST_THREADS, len(rest) // TIMED_CALLS)
        if threads < 2 or time.thread_time() - started < TIMED_CALLS * LONG_CALL_SECONDS:
            return [*results, *self.run(rest)]
        twins = [Emulator(self.chip, self.image) for _ in range(threads - 1)]
        idle: SimpleQueue[Emulator] = SimpleQueue()
        for each in self, *twins:
            idle.put(each)

        def on_any(call: ChipCall) -> CallResult:
            emulator = idle.get()
            try:
                return next(emulator.run([call]))
            finally:
                idle.put(emulator)

        with ThreadPoolExecutor(threads) as pool:
            results += pool.map(on_any, rest)
        self.twins_stack = max(self.twins_stack, *(twin.peak_stack for twin in twins))
        return results

    def counted(self, calls: Iterable[ChipCall]) -> list[CallResult]:
        self.instructions = self.cycles = 0
        self.by_offset = Counter()
        with self.counting():
            return list(self.run(calls))

    def profile(self) -> Counter[int]:
        return self.by_offset

    @property
    def peak_stack(self) -> int:
        """Returns how deep any call so far has disturbed the painted stack, in bytes rounded up to whole words."""
        disturbed = len(self.read(STACK_TOP - STACK_BYTES, STACK_BYTES).lstrip(PAINT))
        return max(self.twins_stack, -(-disturbed // 4) * 4)

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Adds to `instructions` and `cycles`, by block: a hook on each instruction would miss the skipped ones."""
        blocks: dict[tuple[int, int], BasicBlock] = {}
        refill = self.timing.refill

        def count(_core: object, address: int, size: int, _data: object) -> None:
            if not (block := blocks.get((address, size))):
                code = self.isa.split(self.read(address, size))
                block = blocks[address, size] = BasicBlock(len(code), self.timing.straight(code))
            block.visits += 1
            self.instructions += block.instructions
            self.cycles += block.cycles if address == self.block_end else block.cycles + refill
            self.block_end = address + size

        hook = self.core.hook_add(unicorn.UC_HOOK_BLOCK, count)
        self.core.ctl_flush_tb()  # blocks translated earlier would not call the hook
        try:
            yield
        finally:
            for (address, _), block in blocks.items():
                self.by_offset[address - FLASH] += block.visits * block.instructions
            self.core.hook_del(hook)
            self.core.ctl_flush_tb()
