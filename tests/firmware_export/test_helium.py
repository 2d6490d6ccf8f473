"""Helium's kernels against the reference, and the emulator that runs them."""

import re
from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml.errors import InputError
from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.fixed_point import Requantize
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.sliding import Axis, Conv, MaxPool, SumPool, axes
from edge_ml.quantize.multipliers import fixed_point
from firmware_export.codegen.fusion import fused
from firmware_export.codegen.schedule import schedule
from firmware_export.codegen.source import batch_source, model_sources, write_sources
from firmware_export.emulators.calls import ChipCall
from firmware_export.kernels.helium.target import HELIUM
from firmware_export.kernels.scalar import DSP
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import ZIG, Compiler, cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.build import Build, runner
from firmware_export.verify.profile import stages
from firmware_export.verify.verification import verify
from tests.support.chips import STRICT, installed, run_on_chip
from tests.support.environment import program
from tests.support.families import assert_same_outputs, fitted, motors, real_and_extreme_counts
from tests.support.int8_model import every_kind_of_layer
from tests.support.random_graphs import random_network

M55 = "cortex-m55"
slow = pytest.mark.slow


class Layers:
    """Draws layers that Helium's kernels serve, with any number of channels."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def weights(self, *shape):
        return self.choice(*[self.rng.integers(-128, 128, shape)] * 2, self.rng.choice([-128, 127], shape))

    def to_bytes(self, sums, each=True):
        """The factors spread the sums over a byte. Powers of two make ties."""
        seen = Graph(self.input, {"y": sums}).run(extreme_counts(self.input, random=2)[-2:])["y"]
        factors = self.rng.uniform(30, 90, (1, self.choice(1, sums.shape[1]) if each else 1)) / (seen.std() + 200)
        factors = self.choice(factors, 2.0 ** np.floor(np.log2(factors)))
        zero = self.choice(-128, 0, int(self.rng.integers(-60, 60)))
        limits = self.choice((-128, 127), (-128, 127), (zero, 127), (max(zero - 50, -128), 100))
        return Requantize(*fixed_point(factors), self.choice(1, 2, 2), zero, *limits)(sums)

    def axis(self, length):
        size, dilation = self.choice(1, 2, 3, 3, 5) if length > 1 else 1, self.choice(1, 1, 1, 2)
        reach = (size - 1) * dilation + 1
        padding = reach - 1 if reach > length or self.choice(0, 1, 1) else 0
        before = self.choice(padding // 2, padding // 2, padding)
        return Axis(length, size, self.choice(1, 1, 2), dilation, before, padding - before)

    def window(self):
        down, across = map(self.axis, self.image)
        self.image = down.outputs, across.outputs
        return axes(down, across)

    def conv(self, x, outputs, each):
        window, channels = self.window(), x.shape[1]
        fill = np.resize(self.rng.integers(-128, 128, self.choice(1, 1, 1, channels)), channels)
        weights = self.weights(outputs, window[:, 1].prod(), each)
        return self.to_bytes(Conv(window, weights, self.rng.integers(-3000, 3000, outputs), fill)(x))

    def whole(self, x):
        return self.conv(x, self.choice(1, 3, 8, 13, 16, 24, 66, 131), x.shape[1])

    def depthwise(self, x):
        return self.conv(x, x.shape[1], 1)

    def residual(self, x):
        other = self.to_bytes(Dense(self.weights(x.shape[1], x.shape[1]), np.zeros(x.shape[1], np.int64))(x))
        scaled = Requantize(*fixed_point([[0.3]]), 2, 0, -(2**30), 2**30)(build.mul(build.sub(x, 7), 2**12))
        return self.to_bytes(self.choice(build.add, build.sub)(scaled, build.mul(other, 2**10)), each=False)

    def pool(self, x):
        down, across = (Axis(n, min(n, 3), 2, 1, *[int(n > 2) * self.choice(0, 1)] * 2) for n in self.image)
        self.image = down.outputs, across.outputs
        window = axes(down, across)
        return self.choice(MaxPool(window)(x), self.to_bytes(SumPool(window)(x), each=False))

    def network(self):
        """Returns a chain, so that its layers work in place, and a dense layer's sums after it."""
        self.image = self.choice((9, 7), (12, 12), (1, 40), (1, 270), (21, 1), (5, 6))
        x = self.input = Input(self.image[0] * self.image[1], self.choice(1, 3, 8, 11, 16, 24), 8)()
        for _ in range(6):
            x = self.choice(self.whole, self.whole, self.depthwise, self.depthwise, self.residual, self.pool)(x)
        outputs = {"tensor": x}
        if x.size < 2000:
            row, count = build.reshape(x, 1, x.size), self.choice(3, 9, 70)
            layers = (Dense(self.weights(count, x.size), self.rng.integers(-99, 99, count))(row) for _ in range(2))
            outputs |= {"sums": next(layers), "scores": self.to_bytes(next(layers))}
        return Graph(self.input, outputs)


def running(text, entry, folder):
    (source := folder / "m.c").write_text(text)
    compiler = cross_compiler(installed(M55))
    return runner(CHIPS[M55], link(compiler, compile_object(compiler, source, folder), [entry]))


def assert_exact(graph, folder, chip=M55):
    counts = extreme_counts(graph.input, random=3)
    assert_same_outputs(run_on_chip(graph, counts, installed(chip), folder), graph.run(counts))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 10))])
def test_random_layers_equal_the_reference(seed, tmp_path):
    assert_exact(Layers(seed).network(), tmp_path)


@slow
@pytest.mark.parametrize("seed", range(4))
def test_layers_that_the_kernels_leave_equal_the_reference_too(seed, tmp_path):
    assert_exact(random_network(seed), tmp_path)


@slow
def test_a_depthwise_output_that_starts_inside_its_input_is_moved_there(tmp_path):
    draw = Layers(0)
    x = draw.input = Input(8 * 8, 3, 8)()
    for length, stride, outputs, each in ((8, 1, 9, 3), (8, 2, 9, 1), (4, 1, 37, 9), (4, 2, 37, 1), (2, 1, 150, 37)):
        side = Axis(length, 3, stride, 1, 1, 1) if each == 1 else Axis(length)
        bias, fill = np.zeros(outputs, np.int64), np.zeros(x.shape[1], np.int64)
        x = draw.to_bytes(Conv(axes(side, side), draw.weights(outputs, side.size**2, each), bias, fill)(x))
    graph = Graph(draw.input, {"tensor": x})
    assert re.search(r"eml_copy\(.*&out\[-", batch_source(graph, True, [HELIUM]))
    assert_exact(graph, tmp_path)


@pytest.mark.parametrize("largest", [128, pytest.param(2000, marks=slow)])
def test_dense_layers_of_halfwords_equal_the_reference(largest, tmp_path):
    x, rng = Input(3, 29, 16)(), np.random.default_rng(0)
    weights = rng.integers(-largest, largest, (11, 29))
    weights[0] = -largest
    graph = Graph(x, {"y": Dense(weights, weights[:, 1])(x)})
    assert "eml_halves_by_" in batch_source(graph, speed=True)
    assert_exact(graph, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_helium_costs_no_other_chip_ram(seed):
    graph = Layers(seed).network()

    def layout(target):
        plan = schedule(fused({"tensor": graph.outputs["tensor"]}, False, target.layers), graph.input)
        return plan.arenas, plan.buffers[graph.input]

    assert layout(HELIUM) == layout(DSP)


CLANG = ("--target=thumbv8.1m.main-none-eabihf", "-mcpu=cortex-m55")
BUILDS = [
    *(("gcc", flags) for flags in ("-O0", "-O3 -x c++", "-Os -fno-omit-frame-pointer -ffixed-r9 -DEML_KEEP_R9")),
    *(("gcc", flags) for flags in ("-O2 -DEML_PLAIN_C", "-O2 -mcpu=cortex-m55+nofp")),
    *(("clang", flags) for flags in ("-O0", "-O2")),
    ("zig", "-O2"),
]


@slow
@pytest.mark.parametrize(("compiler", "flags"), BUILDS)
def test_the_assembly_is_right_with_any_compiler_and_flags(compiler, flags, tmp_path):
    chip = installed(M55)
    program(chip.gcc)
    cross = linker = cross_compiler(chip)
    if compiler == "clang":
        cross = Compiler((program("clang"), *CLANG))
    if compiler == "zig":
        cross = linker = Compiler((*ZIG, *chip.zig_flags.split()), origins=cross.origins)
    source = write_sources(model_sources(every_kind_of_layer(), "m", self_test=True), tmp_path)[1]
    cross.run(*flags.split(), "-ffreestanding", "-fno-exceptions", *STRICT, "-c", source, "-o", tmp_path / "m.o")
    image = link(linker, tmp_path / "m.o", ["m_self_test"])
    assert any("eml_pair_of_rows" in name for name in image.symbols) == ("PLAIN" not in flags)
    assert next(runner(chip, image).run([ChipCall("m_self_test", 0)])).returned == 0


@slow
def test_qemu_counts_the_instructions_and_the_stack_that_unicorn_does(tmp_path):
    """Both run the code of a Cortex-M33."""
    m33 = CHIPS["cortex-m33"]
    in_qemu = replace(installed(M55), gcc_flags=m33.gcc_flags, zig_flags=m33.zig_flags)
    windows, figures = real_and_extreme_counts("forest")[[0, 20, -1]], []
    for chip in (m33, in_qemu):
        made = Build(fitted("forest"), chip, tmp_path, None, None)
        results = made.runner.counted(map(made.call, windows))
        rows = stages(made.image, made.runner.profile(), 100)
        figures.append(([(each.returned, each.spent) for each in results], made.stack_bytes))
        figures.append([row.instructions for row in rows])
    assert figures[0] == figures[2]
    assert figures[1] == pytest.approx(figures[3], abs=5)


@slow
def test_a_stream_learns_and_gives_its_level_as_the_reference():
    model = edge_ml.train(motors(), task="anomaly", window=64, adaptive=True)
    report = verify(model, installed(M55), block=model.contract.hop)
    assert (report.mismatches, bool(report.learning), bool(report.level)) == (0, True, True)


def test_qemu_ends_with_its_emulator(tmp_path):
    chip = running("int one(void) { return 1; }", "one", tmp_path)
    assert next(chip.run([ChipCall("one", 0)])).returned == 1
    process = chip.session.process
    del chip
    assert process.returncode is not None


def test_a_crash_is_reported(tmp_path):
    chip = running("void crash(void) { __builtin_trap(); }", "crash", tmp_path)
    with pytest.raises(InputError, match="crashed on the emulated chip"):
        list(chip.run([ChipCall("crash", 0)]))


def test_without_qemu_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"apt install qemu-system-arm.*--chip cortex-m33"):
        cross_compiler(CHIPS[M55])
