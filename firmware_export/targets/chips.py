"""This module lists the chips that we build for and emulate."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, NamedTuple

from edge_ml.errors import InputError
from firmware_export.targets.boards import BOARDS, OTHER_NAMES, USUAL_MHZ

SLOWEST_MHZ, FASTEST_MHZ = 0.001, 10_000
QEMU = "qemu-system-arm"


class Origins(NamedTuple):
    """An image's flash and RAM start at these addresses."""

    flash: int
    ram: int


USUAL_ORIGINS = Origins(0x0800_0000, 0x2000_0000)
MPS3 = Origins(0x6000_0000, 0x6800_0000)
"""Both lie in the large external memory of the board that QEMU emulates."""


@dataclass(frozen=True)
class Chip:
    name: str
    architecture: Literal["arm", "riscv", "avr"]
    target: str
    """It names the `Target` that its compiler's flags choose."""
    gcc: str
    gcc_flags: str
    zig_flags: str = ""
    unicorn_cpu: str = ""
    """It is empty for a core that unicorn lacks."""
    flash_bytes: int | None = None
    """It is None for a core, which comes with memories of many sizes."""
    ram_bytes: int | None = None
    clock_hz: int | None = None
    """It is None for a core, unless the user gives a clock."""

    @property
    def core(self) -> str:
        return BOARDS[self.name].core if self.name in BOARDS else self.name

    @property
    def has_stand_in(self) -> bool:
        """Tells whether its costs are estimates, which are measured on another core that runs the same C."""
        return self.name in BOARDS and BOARDS[self.name].is_xtensa

    @property
    def needs_qemu(self) -> bool:
        return self.architecture == "arm" and not self.unicorn_cpu

    def milliseconds(self, cycles: int) -> float | None:
        return 1000 * cycles / self.clock_hz if self.clock_hz else None

    @property
    def unit(self) -> str:
        """Returns what its emulator counts: "cycles" or "instructions"."""
        return "cycles" if self.architecture == "avr" else "instructions"

    def at(self, mhz: float | None) -> "Chip":
        """Returns the same chip at this clock, if one is given."""
        if mhz is None:
            return self
        if not SLOWEST_MHZ <= mhz <= FASTEST_MHZ:
            raise InputError(f"--mhz is the clock in megahertz, {SLOWEST_MHZ} to {FASTEST_MHZ:,}, not {mhz:g}.")
        return replace(self, clock_hz=round(mhz * 10**6))

    @property
    def clocked(self) -> "Chip":
        """Returns the same chip with its own clock, or else with the usual one of its core."""
        return self if self.clock_hz else self.at(USUAL_MHZ[self.core])

    def within(self, flash: int | None, ram: int | None) -> "Chip":
        """Returns the same chip with no more memory than this."""

        def least(*sizes: int | None) -> int | None:
            return min((size for size in sizes if size is not None), default=None)

        return replace(self, flash_bytes=least(self.flash_bytes, flash), ram_bytes=least(self.ram_bytes, ram))


CHIPS = {
    chip.name: chip
    for chip in (
        Chip(
            "cortex-m0",
            "arm",
            "thumb1",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m0plus",
            "-target thumb-freestanding-eabi -mcpu=cortex_m0plus",
            "UC_CPU_ARM_CORTEX_M0",
        ),
        Chip(
            "cortex-m3",
            "arm",
            "thumb",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m3",
            "-target thumb-freestanding-eabi -mcpu=cortex_m3",
            "UC_CPU_ARM_CORTEX_M3",
        ),
        Chip(
            "cortex-m4",
            "arm",
            "dsp",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
            "UC_CPU_ARM_CORTEX_M4",
        ),
        Chip(
            "cortex-m7",
            "arm",
            "dsp",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m7 -mfpu=fpv5-sp-d16 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m7+fp_armv8d16sp",
            "UC_CPU_ARM_CORTEX_M7",
        ),
        Chip(
            "cortex-m33",
            "arm",
            "dsp",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m33 -mfpu=fpv5-sp-d16 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m33+dsp+fp_armv8d16sp",
            "UC_CPU_ARM_CORTEX_M33",
        ),
        Chip(
            "cortex-m55",
            "arm",
            "helium",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m55 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m55+mve_fp+fp_armv8d16",
        ),
        Chip(
            "rv32imc",
            "riscv",
            "plain",
            "riscv64-unknown-elf-gcc",
            "-march=rv32imc -mabi=ilp32",
            "-target riscv32-freestanding-none -mcpu=generic_rv32+m+c",
            "UC_CPU_RISCV32_SIFIVE_E31",
        ),
        Chip(
            "atmega328p", "avr", "avr", "avr-gcc", "-mmcu=atmega328p -fstack-usage", flash_bytes=32_768, ram_bytes=2_048
        ),
    )
}


def chip_named(name: str) -> Chip:
    """Returns the core or board of that name. Letter case, hyphens, underscores and spaces do not matter."""

    def plain(text: str) -> str:
        return re.sub(r"[-_ ]", "", text.lower())

    known = {plain(each): OTHER_NAMES.get(each, each) for each in (*CHIPS, *BOARDS, *OTHER_NAMES)}
    if not (key := known.get(plain(name))):
        raise InputError(
            f'There is no chip "{name}". Choose a core ({", ".join(CHIPS)}) or a board ({", ".join(BOARDS)}).'
        )
    if key in CHIPS:
        return CHIPS[key]
    board = BOARDS[key]
    return replace(
        CHIPS[board.core],
        name=key,
        flash_bytes=int(board.flash_kib * 1024),
        ram_bytes=int(board.ram_kib * 1024),
        clock_hz=board.megahertz * 10**6,
    )


def unit_of(name: str | None) -> str:
    """Returns the unit of a cost that was stored under this chip's name. The chip may be one of a later release."""
    core = BOARDS[name].core if name in BOARDS else name
    return CHIPS[core].unit if core in CHIPS else "instructions"


def parse_size(text: str | None, option: str) -> int | None:
    """Returns the bytes in a size such as 2048, 16k, 1.5 KiB or 1MB. A k is 1,024."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d{1,12})?) ?(?:([km])i?)?b?", text.strip().lower())):
        raise InputError(f'{option} is a size such as 2048 or 16k, not "{text}".')
    return int(Fraction(match[1]) * {None: 1, "k": 2**10, "m": 2**20}[match[2]])


class DoesNotFitError(InputError):
    """The model needs more flash or RAM than the chip has."""

    def __init__(self, message: str, flash_bytes: int, ram_bytes: int) -> None:
        super().__init__(message)
        self.flash_bytes, self.ram_bytes = flash_bytes, ram_bytes
