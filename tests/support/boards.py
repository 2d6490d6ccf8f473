"""Boards behind a pty: a host's process, a Cortex-M4 in qemu, and an Uno in simavr."""

import os
import re
import select
import subprocess
import threading
import tty
from pathlib import Path

import pytest

from firmware_export.codegen.source import write_sources
from tests.support.environment import program

HARDWARE = Path("/usr/share/arduino/hardware")

ON_A_HOST = """
#include <stdio.h>
#include <stdlib.h>
#include "m_probe.h"
static uint8_t get(void) { fflush(stdout); const int byte = getchar(); if (byte < 0) exit(0); return (uint8_t)byte; }
static void put(uint8_t byte) { putchar(byte); }
static uint32_t now(void) { static uint32_t ticks = 0xffffff00u; return ticks++; }
int main(int count, char **words) {
    const m_probe_board_t board = {get, put, now, 1000, NULL, 0};
    (words[count - 1][0] == 's' ? m_probe_stream : m_probe_windows)(&board);
}
"""

QEMU_NANOSECONDS = 32
"""Each instruction takes this long by the emulated board's timer."""
ON_AN_MPS2 = """
#include "m_probe.h"
#define UART ((volatile uint32_t *)0x40004000)
#define TIMER ((volatile uint32_t *)0x40000000)
#define AT(address) (*(volatile uint32_t *)(address))
static uint8_t get(void) {
    for (;;) {
        UART[3] = 2; AT(0xe000e280) = 1; /* clears the interrupt that ends a sleep */
        if (UART[1] & 2) return (uint8_t)UART[0];
        __asm__ volatile("wfi");
    }
}
static void put(uint8_t byte) { while (UART[1] & 1) {} UART[0] = byte; }
static uint32_t now(void) { return ~TIMER[1]; }
static const m_probe_board_t board = {get, put, now, 25000000, "cortex-m4", 25000000};
void start(void) {
    __asm__ volatile("cpsid i");
    AT(0xe000e100) = 1; UART[4] = 16; UART[2] = 11; TIMER[2] = 0xffffffff; TIMER[0] = 1;
    (void)UART[0]; /* qemu looks for input after a read */
    SERVE(&board);
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20400000, start};
"""
MPS2_MEMORY = (
    "SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } .data 0x20000000 : { *(.data*) *(.bss*) } }"
)

# simavr's command takes no input for a UART, and its library comes without headers.
SIMAVR = """
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>
#define UART(letter) ('u' << 24 | 'a' << 16 | (letter) << 8 | '0')
void *avr_make_mcu_by_name(const char *), *avr_io_getirq(void *, uint32_t, int);
int avr_init(void *), avr_run(void *), avr_ioctl(void *, uint32_t, void *);
void avr_loadcode(void *, uint8_t *, uint32_t, uint32_t), avr_raise_irq(void *, uint32_t);
void avr_irq_register_notify(void *, void (*)(void *, uint32_t, void *), void *);
static void sent(void *irq, uint32_t value, void *unused) { uint8_t byte = value; (void)!write(1, &byte, 1); }
int main(int count, char **words) {
    static uint8_t flash[32768];
    uint32_t no_flags = 0;
    void *avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    avr_loadcode(avr, flash, fread(flash, 1, sizeof flash, fopen(words[1], "rb")), 0);
    avr_ioctl(avr, UART('s'), &no_flags);
    avr_irq_register_notify(avr_io_getirq(avr, UART('r'), 1), sent, 0);
    for (long turn = 0;; turn++) {
        uint8_t byte;
        for (int i = 0; i < 1500; i++) avr_run(avr); /* no less than a byte takes at 115200 baud */
        if (turn > 10 && poll(&(struct pollfd){0, POLLIN}, 1, 0) > 0) {
            if (read(0, &byte, 1) < 1) return 0;
            avr_raise_irq(avr_io_getirq(avr, UART('r'), 0), byte);
        }
    }
}
"""


def on_a_host(sources, folder):
    """The command that runs the responder with sanitizers. It takes "stream" or "windows"."""
    write_sources(sources | {"main.c": ON_A_HOST}, folder)
    flags = ["-std=c99", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([program("gcc"), *flags, "main.c", "m.c", "m_probe.c", "-o", "board"], cwd=folder, check=True)
    return [folder / "board"]


def on_an_mps2(sources, serves, folder):
    """The command that runs the responder on a Cortex-M4, linked with no libc."""
    write_sources(sources | {"main.c": ON_AN_MPS2, "memory.ld": MPS2_MEMORY}, folder)
    flags = ["-O2", "-mcpu=cortex-m4", "-nostdlib", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    flags += [f"-DSERVE=m_probe_{serves}", "-Tmemory.ld", "main.c", "m.c", "m_probe.c", "-lgcc", "-o", "board.elf"]
    subprocess.run([program("arm-none-eabi-gcc"), *flags], cwd=folder, check=True)
    options = "-M mps2-an386 -icount shift=5 -display none -monitor none -nic none -serial stdio -kernel"
    return [program("qemu-system-arm"), *options.split(), folder / "board.elf"]


def built_for_an_uno(sketch, folder):
    """The ELF file of an example of the library in `folder`/libraries. No file of that library may give a warning."""
    builder = program("arduino-builder")
    if not (HARDWARE / "arduino" / "avr").is_dir():
        pytest.skip("arduino-core-avr is not installed")
    (build := folder / "build").mkdir(exist_ok=True)
    options = ["-hardware", HARDWARE, "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"]
    options += ["-libraries", folder / "libraries", "-build-path", build, "-fqbn", "arduino:avr:uno"]
    # Debian's core uses DECIMAL_DIG, which Debian's avr-gcc defines only for C.
    options += ["-warnings", "all", "-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]
    built = subprocess.run([builder, *options, sketch], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    library = sketch.parents[2].name
    assert not re.search(rf"/{library}([._][^/\s]*)?:\d+:\d+: warning", built.stderr), built.stderr
    return build / f"{sketch.name}.elf"


def on_an_uno(sketch, folder):
    """The command that runs such an example."""
    program("simavr")
    image, flash = built_for_an_uno(sketch, folder), folder / "flash.bin"
    subprocess.run(["avr-objcopy", "-O", "binary", "-R", ".eeprom", image, flash], check=True)
    words = [program("gcc"), "-O1", "-x", "c", "-", "-l:libsimavr.so.2", "-o", folder / "uno"]
    subprocess.run(words, input=SIMAVR, text=True, check=True)
    return [folder / "uno", flash]


class Board:
    """Joins a process to a pty. `inward` and `outward` are given the board and the bytes, and return what arrives."""

    def __init__(self, command, inward=None, outward=None):
        self.command = command
        self.inward, self.outward = (change or (lambda board, data: data) for change in (inward, outward))
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        self.device = os.ttyname(self.slave)
        self.plugged = True
        self.frames = 0
        """It counts the times that the host has written."""

    def start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, bufsize=0, **pipes)

    def stop(self):
        with self.process:
            self.process.kill()

    def reset(self):
        self.stop()
        self.start()

    def say(self, text):
        os.write(self.master, text)

    def relay(self):
        try:
            while self.plugged:
                for ready in select.select([self.master, self.process.stdout], [], [], 0.02)[0][:1]:
                    if ready == self.master:
                        self.frames += 1
                        arrived = self.inward(self, os.read(self.master, 4096))
                        self.process.stdin.write(arrived)
                    elif data := ready.read(4096):
                        self.say(self.outward(self, data))
                    else:
                        return
        finally:
            os.close(self.master)

    def __enter__(self):
        self.start()
        self.thread = threading.Thread(target=self.relay, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.plugged = False
        self.thread.join(10)
        self.stop()
        os.close(self.slave)
