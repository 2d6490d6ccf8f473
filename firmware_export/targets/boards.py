"""This module lists the parts and boards that people know by name, as their usual frameworks set them up."""

from typing import NamedTuple


class Board(NamedTuple):
    core: str
    megahertz: int
    """This is the default clock or, where frameworks differ, the slower one."""
    flash_kib: float
    """A program may take this much."""
    ram_kib: float
    """A program gets this much in one piece."""
    is_xtensa: bool = False
    """If so, `core` only stands in for its own, for which pip has neither a compiler nor an emulator."""


BOARDS = {
    "uno": Board("atmega328p", 16, 31.5, 2),  # less the bootloader's flash
    "nano": Board("atmega328p", 16, 30, 2),  # likewise
    "samd21": Board("cortex-m0", 48, 256, 32),  # SAMD21G18
    "stm32l0": Board("cortex-m0", 32, 192, 20),  # STM32L073RZ
    "stm32g0": Board("cortex-m0", 64, 128, 36),  # STM32G071RB
    "rp2040": Board("cortex-m0", 125, 2048, 264),  # with a Pico's flash
    "stm32f1": Board("cortex-m3", 72, 64, 20),  # STM32F103C8
    "uno-r4": Board("cortex-m4", 48, 240, 32),  # RA4M1, less the bootloader's flash
    "nrf52832": Board("cortex-m4", 64, 512, 64),
    "nrf52840": Board("cortex-m4", 64, 1024, 256),
    "stm32l4": Board("cortex-m4", 80, 1024, 96),  # STM32L476RG, with SRAM1
    "samd51": Board("cortex-m4", 120, 512, 192),  # SAMD51J19
    "stm32f4": Board("cortex-m4", 168, 1024, 128),  # STM32F407VG, without its core-coupled RAM
    "stm32f7": Board("cortex-m7", 216, 1024, 320),  # STM32F746NG
    "stm32h7": Board("cortex-m7", 400, 2048, 512),  # STM32H743ZI, with its AXI SRAM
    "nrf5340": Board("cortex-m33", 64, 1024, 512),  # its application core
    "rp2350": Board("cortex-m33", 150, 4096, 520),  # with a Pico 2's flash
    "stm32u5": Board("cortex-m33", 160, 2048, 768),  # STM32U575ZI, with SRAM1 to SRAM3
    "apollo510": Board("cortex-m55", 96, 4096, 3072),  # in the low-power mode in which it starts
    "esp32-c3": Board("rv32imc", 160, 1280, 314),  # Arduino's partition for a sketch
    "esp32": Board("rv32imc", 160, 1280, 121, is_xtensa=True),  # likewise, and the RAM that statics may take
    "esp32-s3": Board("rv32imc", 160, 1280, 320, is_xtensa=True),
}
USUAL_BOARDS = ("uno", "samd21", "stm32f1", "nrf52840", "stm32f7", "nrf5340", "apollo510", "esp32-c3")
USUAL_MHZ = {BOARDS[name].core: BOARDS[name].megahertz for name in USUAL_BOARDS}
"""A core is taken to run as fast as a common part that has it."""
OTHER_NAMES = {
    "cortex-m0+": "cortex-m0",
    "cortex-m0plus": "cortex-m0",
    "cortex-m4f": "cortex-m4",
    "cortex-m7f": "cortex-m7",
    "cortex-m33f": "cortex-m33",
    "arduino-uno": "uno",
    "pico": "rp2040",
    "pico2": "rp2350",
    "nano-33-ble": "nrf52840",
}
