from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.features import Group, lower_features
from edge_ml.features.series import TimeSeries
from edge_ml.ir import Graph
from edge_ml.model import Channel, Contract
from edge_ml.quantize.counts import counts_of
from edge_ml.quantize.distances import distances
from firmware_export.codegen.source import batch_source
from firmware_export.emulators.calls import ChipCall
from firmware_export.emulators.simavr import Simulator
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.profile import stages
from firmware_export.verify.verification import verify
from tests.support.chips import installed

# Cycles, from the instruction set manual: push and pop 2, subi and sbci 1, brne 2 or at the end 1, ret 4.
LOOP = r"""__attribute__((naked)) void %s(long turns) {
    __asm__("push r2 \n 1: subi r22, 1 \n sbci r23, 0 \n sbci r24, 0 \n brne 1b \n pop r2 \n ret");
}"""


def simulator(code, folder, *entries):
    (folder / "m.c").write_text(code)
    compiler = cross_compiler(installed("atmega328p"))
    return Simulator(link(compiler, compile_object(compiler, folder / "m.c", folder), entries))


def test_cycles_and_stack_are_exact_on_a_known_loop(tmp_path):
    chip = simulator(LOOP % "loop", tmp_path, "loop")
    for turns in (1, 10, 13_100, 13_106, 13_107, 200_000):  # the fine timer wraps at 65,536 cycles
        assert chip.count([ChipCall("loop", turns)]) == 2 + 5 * turns - 1 + 2 + 4
    assert chip.peak_stack == 2 + 1


def test_sampled_cycles_fall_where_they_are_spent(tmp_path):
    both = "__attribute__((optimize(1))) void both(void) { stage1_a(1000); stage2_b(3000); }"
    chip = simulator(LOOP % "stage1_a" + LOOP % "stage2_b" + both, tmp_path, "both")
    cycles = chip.count([ChipCall("both", b"\0")])
    first, second, *_ = stages(chip.image, chip.profile(), cycles)
    assert [first.instructions, second.instructions] == pytest.approx([5_000, 15_000], abs=0.02 * cycles)


def test_a_wild_jump_is_an_error(tmp_path):
    chip = simulator("void jump(long to) { ((void (*)(void))(int)to)(); }", tmp_path, "jump")
    with pytest.raises(InputError, match="crashed"):
        list(chip.run([ChipCall("jump", 0)]))


def computed(value, x, counts, speed, folder):
    """The real values that the chip arrives at."""
    entry = "void one(const int16_t *window, int32_t *result) { work_t work; run_batch(window, result, 1, &work); }"
    chip = simulator(batch_source(Graph(x.node, {"y": value.node}), speed) + entry, folder, "one")
    (answer,) = chip.run([ChipCall("one", counts.astype("<i2").tobytes(), bytes(4 * value.node.size))])
    np.testing.assert_array_equal(np.frombuffer(answer.second, "<i4"), value.seen.ravel())
    return value.real.ravel()


def seeing(contract, counts):
    x = counts_of(contract)
    x.known[x.node] = counts
    return x


@pytest.mark.parametrize("speed", [False, True])
def test_energy_does_not_wrap_where_int_has_16_bits(speed, tmp_path):
    contract, counts = Contract((Channel("x"),), window=128, hop=128), np.full((1, 128, 1), -32768)
    x = seeing(contract, counts)
    features = lower_features(
        TimeSeries(x.node, x, contract), [Group(name, (0,)) for name in ("mean", "std", "rms")], 1
    ).value
    assert computed(features, x, counts, speed, tmp_path) == pytest.approx([-32768, 0, 32768], rel=1e-3)


@pytest.mark.parametrize("speed", [False, True])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_distance_does_not_wrap_where_int_has_16_bits(bits, speed, tmp_path):
    counts = np.full((1, 1, 8), 16384)
    x = replace(seeing(Contract(tuple(Channel(f"x{at}") for at in range(8))), counts), bits=bits)
    both = distances(x, np.array([[-16384.0] * 8, [16384.0] * 8]))
    assert computed(both, x, counts, speed, tmp_path) == pytest.approx([8 * 32768**2, 0], rel=0.01)


@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_a_networks_weights_stay_in_flash(optimize):
    rows = np.random.default_rng(0).normal(size=(80, 21))
    model = edge_ml.train(rows, rows[:, :4].argmax(axis=1), model="mlp", hidden="32,16")
    weights = sum(node.op.weights.size for node in model.graph.nodes if node.op.kind == "dense")
    assert weights >= 21 * 32 + 32 * 16 + 16 * 4
    report = verify(model, installed("atmega328p"), [model.quantize(rows[:4])[:, None]], optimize=optimize)
    assert (report.mismatches, report.static_bytes, report.window_bytes) == (0, 0, 2 * 21)
    assert report.stack_bytes > 32 + 16  # two layers' activations at once
    assert report.ram_bytes == report.window_bytes + report.stack_bytes < weights / 2 < weights < report.flash_bytes


def test_a_table_that_is_not_kept_in_flash_counts_as_ram(tmp_path):
    code = "static const char table[300] = {[299] = 7}; long read(long at) { return table[at]; }"
    chip = simulator(code, tmp_path, "read")
    assert (chip.image.static_bytes, next(chip.run([ChipCall("read", 299)])).returned) == (300, 7)
