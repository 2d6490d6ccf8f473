"""Runs an image's functions in unicorn. It counts instructions, not cycles: this is not silicon."""

from collections.abc import Iterator
from contextlib import contextmanager

import unicorn
from unicorn import arm_const

from edge_ml.errors import InputError
from firmware_export.chips import Chip
from firmware_export.image import FLASH, RAM, Image

STACK_BYTES, AREA_BYTES = 2**22, 2**22
STACK_TOP = RAM + AREA_BYTES + STACK_BYTES
ARGUMENTS = (STACK_TOP, STACK_TOP + AREA_BYTES)
"""Where the memory behind a call's first and second pointer lies."""
RETURN = FLASH - 0x1000
PAINT = b"\xa5"


class Emulator:
    def __init__(self, chip: Chip, image: Image) -> None:
        self.image = image
        self.instructions = 0
        self.core = core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        core.ctl_set_cpu_model(getattr(arm_const, chip.unicorn_cpu))
        core.mem_map(RETURN, (len(image.code) | 0xFFF) + 0x1001, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        core.mem_map(RAM, 3 * AREA_BYTES + STACK_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        core.mem_write(FLASH, image.code)
        core.mem_write(RAM, image.data)
        core.mem_write(STACK_TOP - STACK_BYTES, PAINT * STACK_BYTES)

    def write(self, argument: int, content: bytes) -> None:
        self.core.mem_write(ARGUMENTS[argument], content)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.core.mem_read(address, size))

    def call(self, function: str, first: int = ARGUMENTS[0]) -> int:
        """Call a function with the two argument pointers, or a number first, and give what it returns as an int32."""
        for register, value in zip(("R0", "R1", "SP", "LR"), (first, ARGUMENTS[1], STACK_TOP, RETURN | 1), strict=True):
            self.core.reg_write(getattr(arm_const, f"UC_ARM_REG_{register}"), value)
        try:
            self.core.emu_start(self.image.symbols[function] | 1, RETURN)
        except unicorn.UcError as error:
            raise InputError(f"{function} crashed on the emulated chip: {error}.") from None
        returned: int = self.core.reg_read(arm_const.UC_ARM_REG_R0)
        return returned - (returned >> 31 << 32)

    @property
    def peak_stack(self) -> int:
        """How deep any call so far has disturbed the painted stack, in whole words."""
        return -(-len(self.read(STACK_TOP - STACK_BYTES, STACK_BYTES).lstrip(PAINT)) // 4) * 4

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Adds to `instructions`, block by block: a hook on each instruction would miss the skipped ones."""
        lengths: dict[tuple[int, int], int] = {}

        def count(_core: object, address: int, size: int, _data: object) -> None:
            if (address, size) not in lengths:
                lengths[address, size] = thumb_instructions(self.read(address, size))
            self.instructions += lengths[address, size]

        hook = self.core.hook_add(unicorn.UC_HOOK_BLOCK, count)
        self.core.ctl_flush_tb()  # blocks translated earlier would not call the hook
        try:
            yield
        finally:
            self.core.hook_del(hook)
            self.core.ctl_flush_tb()


def thumb_instructions(code: bytes) -> int:
    """An instruction has four bytes if its top five bits are 0b11101 or more, else two."""
    count = at = 0
    while at < len(code):
        at += 4 if code[at + 1] >> 3 >= 0b11101 else 2
        count += 1
    return count
