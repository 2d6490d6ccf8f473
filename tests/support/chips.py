"""What the tests on chips share."""

import re
import subprocess

import numpy as np
import pytest

from edge_ml.engines.native import output_columns
from firmware_export.codegen.source import batch_source
from firmware_export.emulators.calls import ChipCall
from firmware_export.targets.chips import CHIPS, QEMU
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import runner
from tests.support.environment import program

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
WARY = {
    "gcc": "gcc -std=c99",
    "g++": "g++ -std=c++11 -x c++",
    "clang": "clang -std=c99",
    "clang++ for M4": "clang -std=c++11 -x c++ --target=thumbv7em-none-eabi -mcpu=cortex-m4 -ffreestanding",
    "M0": "arm-none-eabi-gcc -std=c99 -mcpu=cortex-m0plus",
    "C++ for M4": "arm-none-eabi-gcc -std=c++11 -x c++ -mcpu=cortex-m4",
    "AVR": "avr-gcc -std=c99 -mmcu=atmega2560",
    "C++ for AVR": "avr-gcc -std=c++11 -x c++ -mmcu=atmega2560",
}
QUICK_CHIPS = ("cortex-m0", "cortex-m4", "rv32imc", "atmega328p")
"""The other cores share most of their code with these, so the quick suite leaves most of their tests out."""
EVERY_CHIP = [pytest.param(name, marks=[] if name in QUICK_CHIPS else [pytest.mark.slow]) for name in CHIPS]


def installed(chip):
    """The chip; pip installs the tools of all but two."""
    if chip == "atmega328p":
        program("avr-gcc"), program("simavr")
    if CHIPS[chip].needs_qemu:
        program(QEMU)
    return CHIPS[chip]


def with_a_changed_weight(text):
    pattern = r"((?:weights|tiles)\[\d+\] EML_ROM = \{\s+)(-?\d+)"
    changed = re.sub(pattern, lambda found: found[1] + str(int(found[2]) ^ 1), text, count=1)
    assert changed != text
    return changed


MAIN = """
#include <stdio.h>
int main(void) {
    static int%d_t window[%d];
    static int32_t result[%d];
    while (fread(window, sizeof window, 1, stdin)) {
        work_t work;
        run_batch(window, result, 1, &work);
        fwrite(result, sizeof result, 1, stdout);
    }
    return 0;
}
"""


def split_results(graph, rows):
    return {name: rows[:, columns] for name, columns in output_columns(graph).items()}


def run_sanitized(graph, counts, folder, speed=True):
    bits, width = graph.input.op.bits, sum(node.size for node in graph.outputs.values())
    (folder / "main.c").write_text(batch_source(graph, speed) + MAIN % (bits, graph.input.size, width))
    flags = ["-std=c99", "-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
    subprocess.run([program("gcc"), *flags, folder / "main.c", "-o", folder / "main"], check=True)
    output = subprocess.check_output([folder / "main"], input=counts.astype(f"int{bits}").tobytes())
    return split_results(graph, np.frombuffer(output, np.int32).reshape(-1, width))


def run_on_chip(graph, counts, chip, folder, speed=True):
    entry = "void one(const void *window, int32_t *result) { work_t work; run_batch(window, result, 1, &work); }"
    (folder / "m.c").write_text(batch_source(graph, speed) + entry)
    compiler, width = cross_compiler(chip), sum(node.size for node in graph.outputs.values())
    core = runner(chip, link(compiler, compile_object(compiler, folder / "m.c", folder), ["one"]))
    results = core.run(
        ChipCall("one", window.astype(f"int{graph.input.op.bits}").tobytes(), bytes(4 * width)) for window in counts
    )
    return split_results(graph, np.array([np.frombuffer(result.second, "<i4") for result in results]))
