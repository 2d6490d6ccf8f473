"""The chips that we build for and emulate."""

from dataclasses import dataclass

from edge_ml.errors import InputError


@dataclass(frozen=True)
class Chip:
    name: str
    gcc: str
    gcc_flags: str
    zig_flags: str
    unicorn_cpu: str


CHIPS = {
    chip.name: chip
    for chip in (
        Chip(
            "cortex-m0",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m0plus",
            "-target thumb-freestanding-eabi -mcpu=cortex_m0plus",
            "UC_CPU_ARM_CORTEX_M0",
        ),
        Chip(
            "cortex-m4",
            "arm-none-eabi-gcc",
            "-mthumb -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
            "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
            "UC_CPU_ARM_CORTEX_M4",
        ),
    )
}


def chip_named(name: str) -> Chip:
    if (key := name.lower().removesuffix("+").removesuffix("plus").removesuffix("f")) not in CHIPS:
        raise InputError(f'There is no chip "{name}". Choose from {", ".join(CHIPS)}.')
    return CHIPS[key]
