"""This module lists the parts and boards that people know by name, with their makers' figures."""

from typing import NamedTuple


class Board(NamedTuple):
    core: str
    megahertz: int
    """This is the highest rated clock."""
    flash_kib: float
    ram_kib: float


BOARDS = {
    "uno": Board("atmega328p", 16, 31.5, 2),  # less the bootloader's flash
    "nano": Board("atmega328p", 16, 30, 2),  # likewise
    "samd21": Board("cortex-m0", 48, 256, 32),  # SAMD21G18
    "stm32l0": Board("cortex-m0", 32, 192, 20),  # STM32L073RZ
    "stm32g0": Board("cortex-m0", 64, 128, 36),  # STM32G071RB
    "rp2040": Board("cortex-m0", 133, 2048, 264),  # with a Pico's flash
    "stm32f1": Board("cortex-m3", 72, 64, 20),  # STM32F103C8
    "uno-r4": Board("cortex-m4", 48, 256, 32),  # RA4M1
    "nrf52832": Board("cortex-m4", 64, 512, 64),
    "nrf52840": Board("cortex-m4", 64, 1024, 256),
    "stm32l4": Board("cortex-m4", 80, 1024, 128),  # STM32L476RG
    "samd51": Board("cortex-m4", 120, 512, 192),  # SAMD51J19
    "stm32f4": Board("cortex-m4", 168, 1024, 192),  # STM32F407VG
    "stm32f7": Board("cortex-m7", 216, 1024, 320),  # STM32F746NG
    "stm32h7": Board("cortex-m7", 480, 2048, 1024),  # STM32H743ZI
    "nrf5340": Board("cortex-m33", 128, 1024, 512),  # its application core
    "rp2350": Board("cortex-m33", 150, 4096, 520),  # with a Pico 2's flash
    "stm32u5": Board("cortex-m33", 160, 2048, 786),  # STM32U575ZI
    "apollo510": Board("cortex-m55", 250, 4096, 3840),
    "esp32-c3": Board("rv32imc", 160, 4096, 400),  # with the usual module's flash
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
