"""Parts and hosts that need something of their own."""

import re
import subprocess

import numpy as np
import pytest

from edge_ml.engines import native
from firmware_export.codegen.source import batch_source, model_sources, write_sources
from firmware_export.packaging.layouts import package_files
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support.environment import program
from tests.support.families import fitted

FAMILIES = ["mlp", "forest", "svm"]
FILLER = "".join(f"const char filler{n}[30000] __attribute__((progmem, used)) = {{1}};" for n in range(3))
MEGA_MAIN = """
#include <avr/io.h>
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include "m.h"
static void put(char letter) { loop_until_bit_is_set(UCSR0A, UDRE0); UDR0 = letter; }
int main(void) {
    const float values[M_CHANNELS] = {%s};
    m_input_t counts[M_CHANNELS];
    UCSR0B = _BV(TXEN0);
    m_quantize(values, counts);
    put('>'); put('0' + m_self_test()); put(counts[0] == %d ? 'y' : 'n'); put('\\n');
    cli(); sleep_enable(); sleep_cpu();
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("standard", ["-std=c99", "-flto"])
@pytest.mark.parametrize("family", FAMILIES)
def test_tables_are_read_right_beyond_64_kb_on_an_atmega2560(family, standard, tmp_path):
    model = fitted(family)
    write_sources(model_sources(model, "m", "speed" if family != "forest" else "size", self_test=True), tmp_path)
    (tmp_path / "filler.c").write_text(FILLER)
    (tmp_path / "main.c").write_text(MEGA_MAIN % ("0.75f, 0, 0", model.quantize([0.75, 0, 0])[0]))
    for sources in (["filler.c", "m.c"], ["m.c", "filler.c"]):
        words = [program("avr-gcc"), "-mmcu=atmega2560", "-Os", standard, *sources, "main.c", "-o", "m.elf"]
        subprocess.run(words, cwd=tmp_path, check=True)
        run = [program("simavr"), "-m", "atmega2560", "-f", "16000000", "m.elf"]
        assert b">0y" in subprocess.run(run, cwd=tmp_path, capture_output=True, timeout=120).stderr


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_tables_stay_in_flash_on_an_esp8266(family, tmp_path):
    write_sources(model_sources(fitted(family), "m", "size", self_test=True), tmp_path)
    words = [program("xtensa-lx106-elf-gcc"), "-Os", "-ffreestanding", "-Wall", "-Werror", "-c", "m.c"]
    subprocess.run([*words, "-ffunction-sections", "-fdata-sections"], cwd=tmp_path, check=True)
    functions = set(re.findall(r"\b(m_\w+)\(", (tmp_path / "m.h").read_text())) - {"m_json"}  # its texts are as labels
    words = ["xtensa-lx106-elf-ld", "-r", "--gc-sections", *(f"-u{name}" for name in functions), "m.o", "-o", "used.o"]
    subprocess.run(words, cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["xtensa-lx106-elf-objdump", "-t", "used.o"], cwd=tmp_path, text=True)
    tables = re.findall(r" O (\S+)\s+\w+ (\S+)", symbols)
    assert len(tables) > 5 and {section for section, name in tables if "labels" not in name} == {".irom.text"}
    (tmp_path / "main.c").write_text('#include "m.h"\nint main(void) { return m_self_test(); }')
    subprocess.run([program("gcc"), "-O2", "-DESP8266", "m.c", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


@pytest.mark.slow
def test_the_native_library_builds_with_clang_for_msvc(monkeypatch, tmp_path):
    (tmp_path / "m.c").write_text(batch_source(fitted("mlp").graph))
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        flags = native.library_flags()
    words = [program("clang"), "--target=x86_64-pc-windows-msvc", "-ffreestanding", *flags, "-c", "m.c", "-o", "m.obj"]
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    assert b"/EXPORT:run_batch" in (tmp_path / "m.obj").read_bytes()


def test_no_field_of_an_arduino_library_is_empty():
    lines = package_files(fitted("tree"), "arduino", "m")["library.properties"].decode().splitlines()
    assert all(line.partition("=")[2] for line in lines)


def test_the_header_states_no_stack_below_the_measured_one():
    model = fitted("mlp")
    comment = " ".join(model_sources(model, "m")["m.h"].replace("*", " ").split())
    stated = map(int, re.findall(r"(\d+) bytes of stack", comment))
    assert min(stated, default=np.inf) >= verify(model, CHIPS["cortex-m0"]).stack_bytes
    assert "`edge-ml verify --chip CHIP` measures it" in comment


@pytest.mark.parametrize(
    ("flags", "barrier"),
    [
        (["-U__GNUC__"], "eml_unknown_function"),
        (["-DEML_PLAIN_C", "-DEML_BARRIER()=own()", "-include", "own.h"], "own"),
    ],
)
def test_a_barrier_outlasts_the_optimizer_without_gnu_assembly(flags, barrier, tmp_path):
    write_sources(model_sources(fitted("tree"), "m"), tmp_path)
    (tmp_path / "own.h").write_text("void own(void);\n")
    words = [program("gcc"), "-std=c99", "-ffreestanding", "-O2", "-Wall", "-Werror", *flags, "-S", "-o-", "m.c"]
    assembly = subprocess.check_output(words, cwd=tmp_path, text=True)
    assert barrier in assembly.partition("\nm_answer:")[2].partition(".size")[0]
