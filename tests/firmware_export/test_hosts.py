"""The vector kernels of each instruction set, and their plain twins, against the reference."""

import subprocess

import numpy as np
import pytest

from edge_ml.engines import native, processor
from edge_ml.engines.native import NativeEngine, cached_library
from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.sliding import Axis, Conv, SumPool, axes
from edge_ml.quantize.multipliers import fixed_point
from firmware_export.codegen.source import batch_source
from firmware_export.kernels.hosts import HOST_TARGETS, PAIRS, with_vectors
from firmware_export.kernels.instruction_sets import AVX2, AVX512_VNNI, AVX_VNNI, BASELINE, NEON, NEON_DOT
from firmware_export.kernels.vector.primitives import Operands, VectorUnit
from firmware_export.targets.compiler import ZIG, Compiler
from tests.support.chips import MAIN, split_results
from tests.support.environment import program
from tests.support.families import assert_same_outputs
from tests.support.random_graphs import Draw

CPUS = {NEON: "cortex-a72", NEON_DOT: "cortex-a76"}
SETS = pytest.mark.parametrize("instructions", [AVX512_VNNI, AVX_VNNI, AVX2, *CPUS], ids=lambda each: each.name)
PLAIN_TWIN = with_vectors(BASELINE, "plain", VectorUnit(8, 16, dot=PAIRS, wide_dot=PAIRS, by_lane=Operands("int16")))


def random_layers(seed, count=8):
    """Layers side by side, so that none hides another's error. Powers of two among the factors make ties."""
    draw = Draw(seed)
    rng, channels = draw.rng, [19, 3, 16, 40][seed % 4]
    x = Input(5 * 11, channels, 8)()

    def to_bytes(sums, columns):
        factors = rng.uniform(100, 900, (1, columns)) / (sums.bounds.peak.max() + 2000)
        factors = draw.choice([factors, 2 ** np.floor(np.log2(factors)), 2.0 ** rng.integers(-32, -1, (1, columns))])
        zero = draw.choice([-128, 0, draw.count(-128, 100)])
        limits = draw.choice([(-128, 127), (-128, 127), (zero, 127), (zero, draw.count(zero, 127))])
        return Requantize(*fixed_point(factors), draw.count(1, 2), zero, *limits)(sums)

    def axis(length):
        size, dilation = draw.choice([(1, 1), (2, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
        return Axis(length, size, draw.choice([1, 1, 2]), dilation, draw.choice([0, 1, 2]), draw.choice([0, 1]))

    def layer(is_depthwise):
        window = draw.choice([axes(Axis(5), Axis(11)), *[axes(axis(5), axis(11))] * 3])
        outputs = channels if is_depthwise else draw.choice([1, 8, 13, 32, 70])
        shape = outputs, window[:, 1].prod(), 1 if is_depthwise else channels
        weights = draw.choice([rng.integers(-128, 128, shape), rng.choice([-128, -128, 127], shape)])
        bias = rng.integers(-1, 2, outputs) * draw.choice([999, 999, 999, 2**30])
        return to_bytes(Conv(window, weights, bias, np.full(channels, draw.count(-128, 127)))(x), outputs)

    outputs = {f"layer{at}": layer(at % 2) for at in range(count)}
    branch = Requantize(*fixed_point([[0.3]]), 2, 0, -(2**30), 2**30)(build.mul(build.sub(x, 9), 2**20))
    outputs["joined"] = to_bytes(build.add(branch, build.mul(build.sub(x, -70), 2**19)), 1)
    outputs["pooled"] = SumPool(axes(Axis(5, 5), Axis(11, 11)))(x)
    outputs["shares"] = draw.kernels(x)
    wide, units = build.mul(x, 256), draw.choice([4, 13, 70, 150])
    weights = rng.choice([-128, 127, 5], (units, 3, channels))
    outputs["dense"] = Dense(weights[:, 0] * 11, weights[:, 0, 0])(wide)
    window = axes(Axis(), Axis(55, 3, 2, before=1))
    outputs["conv"] = Conv(window, weights, weights[:, 0, 0], np.zeros(channels, np.int64))(wide)
    return Graph(x, outputs)


def compiled(graph, targets, folder, compiler, *flags):
    source = batch_source(graph, True, targets)
    assert all(f"= eml_{name}(" in source for name in ("dot", "by_lane", "wide_dot"))
    (folder / "main.c").write_text(source + MAIN % (8, graph.input.size, width_of(graph)))
    compiler.run("-std=c99", *flags, "-c", folder / "main.c", "-o", folder / "main.o")
    return folder / "main.o"


def width_of(graph):
    return sum(node.size for node in graph.outputs.values())


def assert_equals_the_reference(graph, code, linker, *flags, emulator=()):
    counts, main = extreme_counts(graph.input, random=8), code.with_suffix("")
    subprocess.run([program(linker), *flags, code, "-o", main], check=True)
    output = subprocess.check_output([*emulator, main], input=counts.astype(np.int8).tobytes())
    rows = np.frombuffer(output, np.int32).reshape(-1, width_of(graph))
    assert_same_outputs(split_results(graph, rows), graph.run(counts))


def check(graph, instructions, compiler_name, folder):
    """An x86 set that this host lacks is only compiled."""
    is_arm = instructions in CPUS
    gcc = "aarch64-linux-gnu-gcc" if is_arm else "gcc"
    cross = ["--target=aarch64-linux-gnu"] * is_arm
    first, *others = {"gcc": [gcc], "clang": ["clang", *cross], "zig": [*ZIG, *cross]}[compiler_name]
    compiler = Compiler((program(first), *others))
    flags = "-O3", "-fPIC", *instructions.flags_for(compiler)
    code = compiled(graph, HOST_TARGETS[instructions.name], folder, compiler, *flags)
    if is_arm:
        emulator = program("qemu-aarch64"), "-cpu", CPUS[instructions]
        assert_equals_the_reference(graph, code, gcc, "-static", emulator=emulator)
    elif instructions in processor.usable_sets():
        assert_equals_the_reference(graph, code, gcc)


@pytest.mark.parametrize("instructions", [AVX512_VNNI, AVX2, NEON], ids=lambda each: each.name)
def test_a_few_layers_equal_the_reference(instructions, tmp_path):
    check(random_layers(0, count=2), instructions, "gcc", tmp_path)


@pytest.mark.slow
@SETS
@pytest.mark.parametrize(("compiler", "seed"), [("gcc", 1), ("clang", 3), ("zig", 6)])
def test_random_layers_equal_the_reference_with_any_compiler(instructions, compiler, seed, tmp_path):
    check(random_layers(seed), instructions, compiler, tmp_path)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_the_plain_twins_equal_the_reference_and_stay_in_their_memory(seed, tmp_path):
    sanitized = "-fsanitize=undefined,address", "-fno-sanitize-recover=all"
    graph = random_layers(seed, 4)
    code = compiled(graph, [PLAIN_TWIN], tmp_path, Compiler((program("gcc"),)), *sanitized)
    assert_equals_the_reference(graph, code, "gcc", *sanitized)


def test_c_that_is_packed_for_one_instruction_set_does_not_compile_for_another():
    source = batch_source(random_layers(0, count=1), True, HOST_TARGETS[AVX512_VNNI.name])
    done = subprocess.run([program("gcc"), "-E", "-xc", "-"], input=source, capture_output=True, text=True)
    assert "only for a host with avx512_vnni" in done.stderr


def test_a_cache_that_moves_to_an_older_processor_is_not_used(monkeypatch):
    x = Input(1, 2, 8)()
    graph = Graph(x, {"y": build.add(x, 1)})
    monkeypatch.setattr(processor, "features", lambda: frozenset(AVX2.features + NEON.features))
    newer = cached_library(graph)
    monkeypatch.setattr(processor, "features", frozenset)
    assert cached_library(graph).name.partition("-")[0] != newer.name.partition("-")[0]


def test_an_instruction_set_that_the_compiler_does_not_know_is_passed_over(monkeypatch):
    x = Input(1, 2, 8)()
    monkeypatch.setattr(native, "usable_sets", lambda: [AVX2._replace(flags=("-mno-such-set",)), BASELINE])
    assert NativeEngine(Graph(x, {"y": build.add(x, 2)}))(np.array([[[1, 2]]]))["y"].tolist() == [[3, 4]]
