"""The kernels of int8 networks, which work in place, against the reference."""

import re
import subprocess

import numpy as np
import pytest

from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.sliding import Axis, Conv, SumPool, axes
from edge_ml.quantize.multipliers import fixed_point, requantize
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.schedule import schedule
from firmware_export.codegen.source import batch_source, model_sources, write_sources
from firmware_export.emulators.unicorn import Emulator
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import Compiler, cross_compiler
from firmware_export.targets.image import link
from firmware_export.verify.verification import verify
from tests.support.chips import EVERY_CHIP, STRICT, WARY, installed, run_on_chip, run_sanitized
from tests.support.environment import program
from tests.support.families import assert_same_outputs
from tests.support.int8_model import every_kind_of_layer
from tests.support.random_graphs import random_network


def seeds(quick, in_all):
    return [pytest.param(seed, marks=[pytest.mark.slow] if seed >= quick else []) for seed in range(in_all)]


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_random_networks_equal_the_reference_on_the_host_and_both_cortex_chips(seed, tmp_path):
    graph = random_network(seed)
    counts = extreme_counts(graph.input, random=8, seed=seed)
    expected = graph.run(counts)
    assert_same_outputs(run_sanitized(graph, counts, tmp_path), expected)
    for chip in ("cortex-m0", "cortex-m4"):
        assert_same_outputs(run_on_chip(graph, counts, CHIPS[chip], tmp_path), expected)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["rv32imc", "atmega328p"])
@pytest.mark.parametrize("seed", [0, 1, 2, 3])
def test_random_networks_equal_the_reference_on_other_chips(seed, chip, tmp_path):
    graph = random_network(seed, layers=3)
    counts = extreme_counts(graph.input, random=2, seed=seed)[-6:]
    assert_same_outputs(run_on_chip(graph, counts, installed(chip), tmp_path), graph.run(counts))


@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4", "rv32imc"])
def test_ties_and_the_largest_sums_round_as_the_reference(chip, tmp_path):
    x = Input(1, 4, 16)()
    loud = build.add(build.mul(x, 2**15 - 2), build.take(x, [1, 2, 3, 0], axis=1))
    factors = [[0.25, 2.0**-9, 0.4999999999, 3 * 2.0**-24]]
    outputs = {}
    for name, node in {"quiet": x, "loud": loud}.items():
        for roundings in (1, 2):
            outputs[f"{name}{roundings}"] = Requantize(*fixed_point(factors), roundings, 3, -(2**30), 2**30)(node)
    graph, counts = (
        Graph(x, outputs),
        np.concatenate([extreme_counts(x), np.arange(-300, 300).repeat(4).reshape(-1, 1, 4)]),
    )
    assert_same_outputs(run_on_chip(graph, counts, CHIPS[chip], tmp_path), graph.run(counts))


def test_the_lines_of_a_large_image_are_found_without_division(tmp_path):
    x = Input(251 * 255, 1, 8)()
    graph = Graph(x, {"sums": SumPool(axes(Axis(251, 2), Axis(255, 2)))(x)})
    counts = extreme_counts(x, random=4)[-6:]
    assert_same_outputs(run_sanitized(graph, counts, tmp_path), graph.run(counts))


def test_a_chain_of_layers_needs_little_more_memory_than_one_image():
    node = x = Input(32 * 32, 16, 8)()
    same = axes(Axis(32, 3, before=1, after=1), Axis(32, 3, before=1, after=1))
    for each in (16, 1, 16, 1):
        layer = Conv(same, np.ones((16, 9, each), np.int64), np.zeros(16, np.int64), np.zeros(16, np.int64))
        node = requantize(layer(node), 0.01)
    plan = schedule(fused({"tensor": node}, branches=False), x)
    assert x.size < plan.arenas["int8"] < 1.2 * x.size


@pytest.mark.parametrize("chip", EVERY_CHIP)
def test_verify_measures_invoke_in_the_callers_arena(chip):
    report = verify(every_kind_of_layer(), installed(chip))
    assert (report.entry, report.mismatches, report.float_or_division, report.static_bytes) == ("invoke", 0, [], 0)
    assert report.ram_bytes == report.window_bytes + report.stack_bytes


@pytest.mark.parametrize("old", ["_words[", "return &arena->work_int8[", "_INPUT_OFFSET "])
def test_a_change_to_a_network_is_a_mismatch(old, tmp_path):
    sources = model_sources(every_kind_of_layer(), "m")
    pattern = re.escape(old) + (r"\d+\][^{]*= \{\s+-?" if old == "_words[" else "")
    bit = 2**22 if old == "_words[" else 64
    changed = {
        name: re.sub(f"({pattern})(\\d+)", lambda found: found[1] + str(int(found[2]) ^ bit), text)
        for name, text in sources.items()
    }
    assert changed != sources
    write_sources(changed, tmp_path)
    assert verify(every_kind_of_layer(), CHIPS["cortex-m4"], source=tmp_path).mismatches


def test_a_table_that_no_stage_reads_is_left_out():
    x = Input(1, 1, 8)()
    source = batch_source(Graph(x, {"repeated": build.take(x, [0, 0, 0], axis=1)}))
    subprocess.run([program("gcc"), *STRICT, "-S", "-o", "-", "-xc", "-"], input=source, text=True, check=True)


PROTECTED = ["-O0 -fstack-protector-all", "-O2 -fstack-protector-all", "-Os -fstack-protector-strong"]
ARM_BUILDS = {
    "gcc": [
        *["-O0", "-Os", "-O3", "-O2 -DEML_PLAIN_C", "-Os -fno-omit-frame-pointer -ffixed-r9", "-O2 -x c++"],
        *["-O2 -ffixed-r9 -DEML_KEEP_R9", "-O2 -finstrument-functions", *PROTECTED],
    ],
    "zig": ["-O0", "-Os", "-O3", "-O2 -DEML_KEEP_R9"],
    "clang": PROTECTED,
}
RUNTIME = """
#ifdef __cplusplus
extern "C" {
#endif
#define HOOK(name, ...) __attribute__((no_instrument_function, used)) void name(__VA_ARGS__)
extern const uintptr_t __stack_chk_guard;
const uintptr_t __stack_chk_guard = 0x5bd1e995;
HOOK(__stack_chk_fail, void) { __builtin_trap(); }
HOOK(__cyg_profile_func_enter, void *function, void *caller) { (void)function; (void)caller; }
HOOK(__cyg_profile_func_exit, void *function, void *caller) { (void)function; (void)caller; }
#ifdef __cplusplus
}
#endif
"""
CLANG_TARGETS = {"cortex-m0": "--target=thumbv6m-none-eabi", "cortex-m4": "--target=thumbv7em-none-eabi"}


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4"])
@pytest.mark.parametrize(("compiler", "flags"), [(name, flags) for name in ARM_BUILDS for flags in ARM_BUILDS[name]])
def test_the_assembly_is_right_with_any_compiler_and_flags(compiler, flags, chip, tmp_path, monkeypatch):
    if compiler == "zig":
        monkeypatch.setenv("PATH", "")
    linker = cross = cross_compiler(CHIPS[chip])
    if compiler == "clang":
        cross = Compiler((program("clang"), CLANG_TARGETS[chip]))
    source = write_sources(model_sources(every_kind_of_layer(), "m", self_test=True), tmp_path)[1]
    source.write_text(source.read_text() + RUNTIME)
    cross.run(*flags.split(), "-ffreestanding", "-fno-exceptions", *STRICT, "-c", source, "-o", tmp_path / "m.o")
    assert Emulator(CHIPS[chip], link(linker, tmp_path / "m.o", ["m_self_test"])).call("m_self_test") == 0


@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4"])
@pytest.mark.parametrize("flags", ["-ffixed-r9 -DEML_KEEP_R9", "-fpic -msingle-pic-base -mpic-register=r9"])
def test_r9_can_be_kept(flags, chip, tmp_path):
    program("arm-none-eabi-gcc")
    source = write_sources(model_sources(every_kind_of_layer(), "m"), tmp_path)[1]
    assembly = cross_compiler(CHIPS[chip]).run("-O2", *flags.split(), "-ffreestanding", "-S", source, "-o", "-")
    assert {"cortex-m0": "eml_two_pixels", "cortex-m4": "eml_raw_words"}[chip] in assembly
    assert not re.search(r"^\s*\w+(\.\w)?\s+r9,|\{[^}]*(r9|r[4-8]-r1[01])", assembly, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", WARY)
def test_no_compiler_warns(compiler, tmp_path):
    name, *flags = WARY[compiler].split()
    source = write_sources(model_sources(every_kind_of_layer(), "m", self_test=True), tmp_path)[1]
    subprocess.run([program(name), *flags, "-O2", *STRICT, "-c", source], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_weights_beyond_an_avrs_pointers_do_not_compile(tmp_path):
    node = x = Input(1, 160, 8)()
    for seed in range(3):
        weights = np.random.default_rng(seed).integers(-127, 128, (160, 160))
        node = requantize(Dense(weights, weights[0])(node), 0.001)
    source = batch_source(Graph(x, {"y": node}))
    words = [program("avr-gcc"), "-std=c99", "-mmcu=atmega2560", "-fsyntax-only", "-xc", "-"]
    assert "reach only 64 kB" in subprocess.run(words, input=source, capture_output=True, text=True).stderr
