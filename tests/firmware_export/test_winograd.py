"""`--optimize fastest` computes 3×3 layers by Winograd's method, exactly, and only where that wins and fits."""

import json
import subprocess
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import edge_ml
from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax
from edge_ml.ir.ops.sliding import Axis, Conv, axes
from edge_ml.model import Channel, Contract, Model, Task
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import OUTPUT_TENSOR
from edge_ml.quantize.multipliers import requantize
from edge_ml.training.budget import Budget
from firmware_export.codegen.source import batch_source, model_sources
from firmware_export.codegen.winograd import WinogradLayer
from firmware_export.kernels.catalogue import TARGETS
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import ZIG, Compiler
from tests.support import chips
from tests.support.families import assert_same_outputs

KERNEL = "eml_winograd_products"


@pytest.fixture
def everywhere(monkeypatch):
    """Builds the fastest C, in which Winograd's layer serves even where it is slower."""
    monkeypatch.setattr(WinogradLayer, "wins", True)
    monkeypatch.setattr(chips, "batch_source", partial(batch_source, fastest=True))


def layer(x, down, across, weights, fill=0, bias=0):
    outputs, _, channels = weights.shape
    sums = Conv(axes(down, across), weights, np.zeros(outputs, np.int64) + bias, np.zeros(channels, np.int64) + fill)(x)
    return requantize(sums, 0.01 / channels**0.5)


def same(length):
    return Axis(length, 3, before=1, after=1)


def random_layers(seed):
    """Three layers in a row, so that some write over their input. Half of all weights are -128 or 127."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 9, 2).tolist()
    node = x = Input(height * width, int(rng.integers(1, 20)), 8)()
    for _ in range(3):
        paddings = [rng.integers(0 if length > 2 else 1, 3, 2).tolist() for length in (height, width)]
        down, across = Axis(height, 3, 1, 1, *paddings[0]), Axis(width, 3, 1, 1, *paddings[1])
        outputs, channels = int(rng.integers(1, 20)), node.shape[1]
        weights = rng.integers(-256, 256, (outputs, 9, channels)).clip(-128, 127)
        node = layer(node, down, across, weights, rng.integers(-128, 128, channels), rng.integers(-9999, 9999, outputs))
        height, width = down.outputs, across.outputs
    return Graph(x, {"y": node})


def assert_exact(graph, names, folder):
    counts = extreme_counts(graph.input, random=3)
    expected = graph.run(counts)
    for name in names:
        run = chips.run_sanitized if name == "host" else partial(chips.run_on_chip, chip=CHIPS[name])
        assert_same_outputs(run(graph, counts, folder=folder), expected)
        assert KERNEL in (folder / ("main.c" if name == "host" else "m.c")).read_text()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_random_layers_equal_the_reference(seed, everywhere, tmp_path):
    others = ["cortex-m3", "rv32imc"] if seed % 3 == 1 else []
    assert_exact(random_layers(seed), ["host", "cortex-m0", "cortex-m4", *others], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["zig", "-DEML_KEEP_R9", "-DEML_PLAIN_C"])
def test_other_builds_equal_the_reference(flags, everywhere, monkeypatch, tmp_path):
    def compiler(chip):
        if flags == "zig":
            return Compiler((*ZIG, *chip.zig_flags.split()))
        return replace(gcc := usual(chip), command=(*gcc.command, flags))

    usual = chips.cross_compiler
    monkeypatch.setattr(chips, "cross_compiler", compiler)
    assert_exact(random_layers(4), ["cortex-m0", "cortex-m3", "cortex-m4"], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", chips.WARY)
def test_it_builds_without_a_warning(compiler, everywhere, tmp_path):
    name, *flags = chips.WARY[compiler].split()
    (tmp_path / "m.c").write_text(batch_source(random_layers(4), True, fastest=True))
    subprocess.run([chips.program(name), *flags, *chips.STRICT, "-O2", "-c", "m.c"], cwd=tmp_path, check=True)


def of_one_weight(channels, weight=-128, side=4, outputs=4):
    x = Input(side * side, channels, 8)()
    sums = Conv(
        axes(same(side), same(side)),
        np.full((outputs, 9, channels), weight),
        np.zeros(outputs, int),
        np.full(channels, -128),
    )(x)
    return Graph(x, {"y": requantize(sums, 100 / sums.bounds.peak.max())})


@pytest.mark.slow
def test_the_largest_sums_are_exact_and_larger_ones_take_the_direct_way(everywhere, tmp_path):
    assert_exact(of_one_weight(511), ["host", "cortex-m0", "cortex-m4"], tmp_path)
    assert KERNEL not in batch_source(of_one_weight(512), True, fastest=True)


def test_it_serves_only_where_it_wins_and_is_asked_for():
    def is_used(graph, fastest=True, target=TARGETS["dsp"]):
        return KERNEL in batch_source(graph, True, [target], fastest)

    wide = of_one_weight(16, outputs=16)
    assert all(is_used(wide, target=TARGETS[name]) for name in ("dsp", "thumb1", "thumb", "plain"))
    assert not is_used(wide, fastest=False)
    assert not is_used(of_one_weight(3, outputs=16)) and not is_used(of_one_weight(16, side=1, outputs=16))
    assert not is_used(wide, target=TARGETS["avr"])
    assert not is_used(wide, target=replace(TARGETS["dsp"], folders=("short_products", *TARGETS["dsp"].folders)))


@pytest.mark.parametrize(("ram", "chosen"), [(300, "fastest"), (299, "speed"), (199, "size")])
def test_a_budget_takes_the_fastest_form_that_fits(ram, chosen):
    def meter(_model, _counts, optimize, _stream):
        return Cost(1, {"fastest": 300, "speed": 200, "size": 100}[optimize], 1)

    budget = Budget("cortex-m4", Cost(10**6, ram, 10**6, 1), meter, optimize="fastest")
    assert budget.measure(small_network(), None)[1] == chosen


def test_a_model_keeps_what_it_was_trained_for(tmp_path):
    X = np.arange(40.0).reshape(20, 2)
    edge_ml.train(X, X[:, 0] > 19, model="tree", optimize="size").save(tmp_path / "m.edgeml")
    model = edge_ml.load(tmp_path / "m.edgeml")
    assert model_sources(model, "m") == model_sources(model, "m", "size") != model_sources(model, "m", "fastest")
    with pytest.raises(edge_ml.InputError, match="speed, size or fastest"):
        edge_ml.train(X, X[:, 0] > 19, optimize="fast")


def small_network():
    rng, contract = np.random.default_rng(0), Contract(tuple(Channel(f"c{at}") for at in range(16)), 16, 16, bits=8)
    x = contract.input()
    image = layer(x, same(4), same(4), rng.integers(-128, 128, (16, 9, 16)))
    tensor = layer(image, Axis(4, 4), Axis(4, 4), rng.integers(-128, 128, (2, 16, 16))).named(OUTPUT_TENSOR)
    outputs = {"prediction": Argmax(1)(tensor), "scores": tensor}
    outputs |= {"confidence": build.constant(100), "out_of_range": build.constant(0)}
    return Model(contract, Task.CLASSIFY, (0, 1), ((1.0, 0.0),) * 2, Graph(x, outputs))


@pytest.mark.slow
def test_verify_and_export_take_the_slower_way_where_the_fastest_does_not_fit(command, tmp_path):
    small_network().save(tmp_path / "m.edgeml")
    asked = "m.edgeml", "--chip", "cortex-m4", "--optimize", "fastest"
    fastest = json.loads(command("verify", *asked, "--json").stdout)
    flash, ram = fastest["flash_bytes"], fastest["ram_bytes"]
    slower = json.loads(command("verify", *asked, f"--ram={ram - 1}", "--json").stdout)
    assert [(each["optimize"], each["mismatches"]) for each in (fastest, slower)] == [("fastest", 0), ("speed", 0)]
    assert slower["cycles"] > fastest["cycles"]
    for room, form in (((flash, ram), "fastest"), ((flash, ram - 1), "speed"), ((flash - 1, ram), "speed")):
        command("export", *asked, f"--flash={room[0]}", f"--ram={room[1]}", "-o", "c")
        expected = model_sources(small_network(), "m", form, chip=CHIPS["cortex-m4"])
        assert (tmp_path / "c/m.c").read_text() == expected["m.c"]
    assert "does not fit this cortex-m4" in command("export", *asked, "--ram=100", "-o", "c", expect=2).stderr
