import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import edge_ml
from edge_ml import InputError
from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.layers import Dense
from edge_ml.ir.ops.layout import Frames, Input
from edge_ml.ir.ops.reductions import Argmax, Greatest, Least, Sum
from edge_ml.ir.ops.spectral import FftBands, Haar
from edge_ml.model import Channel, Contract
from firmware_export.codegen.source import batch_source, c_name, model_sources, write_sources
from firmware_export.emulators.unicorn import ARGUMENTS, Emulator
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import cross_compiler, host_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.verification import verify
from tests.support.chips import STRICT, WARY, installed, run_on_chip, run_sanitized
from tests.support.environment import program
from tests.support.families import FAMILIES, assert_same_outputs, fitted, motors, real_and_extreme_counts
from tests.support.random_graphs import Draw, random_graph


@settings(max_examples=40, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.booleans())
def test_random_graphs_equal_the_reference_with_no_undefined_behaviour(tmp_path, seed, speed):
    graph = random_graph(seed)
    counts = extreme_counts(graph.input, seed=seed)
    assert_same_outputs(run_sanitized(graph, counts, tmp_path, speed), graph.run(counts))


@pytest.mark.parametrize("rows", [2, 7, 14, 23])
@pytest.mark.parametrize("columns", [2, 5])
def test_two_columns_at_once_equal_the_reference(rows, columns, tmp_path):
    x = Input(2 * rows, columns + 1, 16)()
    outputs = {}
    for levels in range(rows.bit_length()):
        view = build.take(build.take(x, np.arange(1, 2 * rows, 2), axis=0), np.arange(columns) + levels % 2, axis=1)
        ops = [Least(0), Sum(0), Greatest(0)][levels % 3 :] + ([Haar(levels)] if levels else [])
        outputs |= {f"{op.kind}{levels}": op(view) for op in ops}
    graph, counts = Graph(x, outputs), extreme_counts(x)
    assert "eml_lanes_order(word" in batch_source(graph, speed=True)
    assert_same_outputs(run_on_chip(graph, counts, CHIPS["cortex-m4"], tmp_path), graph.run(counts))


@pytest.mark.parametrize("speed", [False, True])
def test_an_avrs_short_products_equal_the_reference(speed, tmp_path):
    x = Input(1, 9, 16)()
    weights = np.vstack([np.random.default_rng(0).integers(-128, 128, (4, 9)), [[-128] * 9, [127] * 9]])
    layers = {"bytes": Dense(weights, weights[:, 0])(x), "words": Dense(weights * 50, weights[:, 0])(x)}
    graph = Graph(x, layers | {"product": build.mul(x, build.take(x, np.roll(range(9), 1), axis=1))})
    counts = extreme_counts(x)
    assert_same_outputs(run_on_chip(graph, counts, installed("atmega328p"), tmp_path, speed), graph.run(counts))


def fused_graph(seed):
    """Each thing that the generator has a faster way for, at a random size."""
    draw = Draw(seed)
    x = Input(draw.count(2, 37), draw.count(1, 5), 16)()
    if seed % 3 == 0:
        votes = draw.forest(x)
        leaves = np.abs(votes.op.leaves) % 255 * (draw.rng.random(votes.op.leaves.shape) < 0.5)
        return Graph(x, {"winner": Argmax(1)(replace(votes.op, leaves=leaves)(*votes.inputs))})
    ops = [Sum(0), Least(0), Greatest(0), Haar(draw.count(1, x.shape[0].bit_length() - 1))]
    frames = Frames(draw.count(1, x.shape[0]), draw.count(1, 3))(x)
    weights = draw.rng.integers(-128, 128, (draw.count(1, 11), frames.shape[1])) * draw.choice([1, 2])
    outputs = [op(x) for op in ops if draw.rng.random() < 0.6] + [Dense(weights, weights[:, 0])(frames)]
    size = max(4, 1 << (x.shape[0] - 1).bit_length())
    outputs.append(FftBands(size, 12, np.arange(1, size // 2 + 2))(build.shift(x, 4)))
    return Graph(x, {f"out{number}": node for number, node in enumerate(outputs)})


@pytest.mark.parametrize("seed", range(18))
def test_fused_loops_and_dsp_instructions_equal_the_reference(seed, tmp_path):
    graph, chip = fused_graph(seed), CHIPS["cortex-m4"]
    counts = extreme_counts(graph.input, seed=seed).astype(np.int16)
    assert_same_outputs(run_sanitized(graph, counts, tmp_path, speed=bool(seed % 2)), expected := graph.run(counts))
    entry = "void one(const int16_t *window, int32_t *result) { work_t work; run_batch(window, result, 1, &work); }"
    (tmp_path / "m.c").write_text(batch_source(graph, speed=True) + entry)
    compiler = cross_compiler(chip)
    core = Emulator(chip, link(compiler, compile_object(compiler, tmp_path / "m.c", tmp_path), ["one"]))
    for window, row in zip(counts, np.hstack(list(expected.values())).astype(np.int32), strict=True):
        core.write(0, window.tobytes())
        core.call("one")
        assert core.read(ARGUMENTS[1], row.nbytes) == row.tobytes()


@pytest.mark.parametrize("compiler", WARY)
@pytest.mark.slow
def test_no_compiler_warns(compiler, tmp_path):
    name, *flags = WARY[compiler].split()
    families = ["mlp", "tree", "boosting regression", "voting knn", "polynomial svm", "tree multilabel"]
    sources = [
        write_sources(model_sources(fitted(family), f"m{at}", ("speed", "size")[at % 2], at < 2), tmp_path)[1]
        for at, family in enumerate([*families, "forest"])
    ]
    subprocess.run([program(name), *flags, "-O2", *STRICT, "-c", *sources], cwd=tmp_path, check=True)


def test_a_feature_that_no_tree_reads_is_not_computed(monkeypatch):
    options = {"model": "tree", "window": 64, "leaves": 3, "features": "std,fft,crossings,haar,mean"}
    pruned = edge_ml.train(motors(), **options)
    monkeypatch.setattr("edge_ml.stages.encoders.features.without_unread", lambda model, *_: model)
    whole, counts = edge_ml.train(motors(), **options), real_and_extreme_counts("knn")
    assert_same_outputs(pruned.graph.run(counts), whole.graph.run(counts))
    costs = [verify(model, CHIPS["cortex-m0"]) for model in (pruned, whole)]
    assert costs[0].mismatches == 0 and costs[0].instructions < costs[1].instructions * 0.7


@pytest.mark.parametrize("family", FAMILIES)
def test_families_equal_the_reference_with_no_undefined_behaviour(family, tmp_path):
    graph, counts = fitted(family).graph, real_and_extreme_counts(family)
    assert_same_outputs(run_sanitized(graph, counts, tmp_path), graph.run(counts))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_c_has_no_warning_and_calls_no_library(family, tmp_path):
    source = write_sources(model_sources(fitted(family), "pump"), tmp_path)[1]
    flags = ["-std=c99", "-O2", "-mcpu=cortex-m4", "-mfloat-abi=hard", *STRICT]
    subprocess.run([program("arm-none-eabi-gcc"), *flags, "-c", source, "-o", tmp_path / "pump.o"], check=True)
    assert subprocess.check_output(["arm-none-eabi-nm", "-u", tmp_path / "pump.o"]) == b""


def library(model, folder):
    source = write_sources(model_sources(model, "m"), folder)[1]
    host_compiler().run("-O2", "-shared", "-fPIC", source, "-o", folder / "m.so")
    built = ctypes.CDLL(str(folder / "m.so"))
    built.m_label.restype, built.m_stream_push.restype = ctypes.c_char_p, ctypes.c_void_p
    return built


@pytest.mark.parametrize("labels", [[3, 7, 42], ["ok", '2" pipe */', "lager-ü"], ["a\\", "??/\n#x", "/*%s}"]])
def test_labels_and_channel_names_stay_text(labels, tmp_path):
    X = [[0.0], [10.0], [20.0]]
    model = edge_ml.train(X, labels, model="tree", channels=["*/ x ??/"])
    built = library(model, tmp_path)
    answers = [built.m_label(built.m_predict(counts.ctypes)).decode() for counts in model.quantize(X)]
    assert answers == list(map(str, labels))
    assert built.m_label(-1) == built.m_label(3) == b""


def test_a_regression_answers_in_its_own_unit(tmp_path):
    model, counts = fitted("linear regression"), real_and_extreme_counts("linear regression").astype(np.int16)
    built, values = library(model, tmp_path), np.zeros((len(counts), 2), np.float32)
    for window, out in zip(counts, values, strict=True):
        built.m_values(window.ctypes, out.ctypes)
    np.testing.assert_allclose(values, model.answers(model.graph.run(counts)), rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("bits", [16, 32])
def test_c_and_python_quantize_alike(bits, tmp_path):
    rng = np.random.default_rng(0)
    contract = Contract(
        (Channel("a", "", 0, 2.0**-12), Channel("b", "", 101325.5, 0.125), Channel("c", "", -3, 64)), bits=bits
    )
    trained = fitted("tree")
    window = contract.input()
    outputs = {name: build.constant(np.zeros(node.shape)) for name, node in trained.graph.outputs.items()}
    model = replace(trained, contract=contract, graph=Graph(window, outputs))
    halves = rng.integers(-(2**bits), 2**bits, (5000, 3)) >> rng.integers(bits, size=(5000, 3))
    values = np.float32((halves / 2 + rng.choice([0, 1e-3, -1e-3], halves.shape)) * contract.steps + contract.offsets)
    values[:2] = [[3e38], [-3e38]]
    built, counts = library(model, tmp_path), np.empty(values.shape, f"int{bits}")
    for row, out in zip(values, counts, strict=True):
        built.m_quantize(row.ctypes, out.ctypes)
    assert_array_equal(counts, model.quantize(values))
    assert_array_equal(counts[:2, 0], contract.limits[::-1])


@pytest.mark.parametrize(("window", "hop"), [(8, 3), (8, 8), (8, 11), (1, 1)])
def test_the_stream_gives_the_windows_that_python_cuts(window, hop, tmp_path):
    model = edge_ml.train(motors()[::4].drop(columns="t"), model="tree", window=window, hop=hop)
    built, samples = library(model, tmp_path), model.quantize(motors()[:60])
    stream, scores, seen = ctypes.create_string_buffer(1000), np.zeros(5, np.int32), []
    built.m_stream_push(stream, samples[7].ctypes)
    built.m_stream_reset(stream)
    for sample in samples:
        if full := built.m_stream_push(stream, sample.ctypes):
            built.m_scores(full := ctypes.c_void_p(full), scores.ctypes)
            seen.append([built.m_predict(full), built.m_confidence(full), *scores])
    outputs = model.graph.run(np.array([samples[at : at + window] for at in range(0, 61 - window, hop)]))
    assert_array_equal(seen, np.hstack([outputs["prediction"], outputs["confidence"], outputs["scores"]]))


@pytest.mark.parametrize(("compiler", "standard", "suffix"), [("gcc", "c99", "c"), ("g++", "c++11", "cpp")])
def test_two_models_link_into_one_program(compiler, standard, suffix, tmp_path):
    families = {"pump": "linear-svm", "fan": "knn"}
    counts = real_and_extreme_counts("knn")[:40]
    for name, family in families.items():
        write_sources(model_sources(fitted(family), name), tmp_path)
        subprocess.run([program("gcc"), "-O2", "-c", f"{name}.c"], cwd=tmp_path, check=True)
    (tmp_path / f"main.{suffix}").write_text(
        '#include "pump.h"\n#include "fan.h"\n' * 2
        + """#include <stdio.h>
        int main(void) {
            pump_input_t window[PUMP_WINDOW * FAN_CHANNELS];
            while (fread(window, sizeof window, 1, stdin)) printf("%d %d ", pump_predict(window), fan_predict(window));
        }\n"""
    )
    words = [program(compiler), f"-std={standard}", *STRICT, f"main.{suffix}", "pump.o", "fan.o"]
    subprocess.run(words, cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], input=counts.astype(np.int16).tobytes()).split()
    separate = np.hstack([fitted(family).graph.run(counts)["prediction"] for family in families.values()])
    assert list(map(int, printed)) == separate.ravel().tolist()


def test_c_names(tmp_path):
    assert c_name(None, tmp_path / "2 pumps.v1.edgeml") == "model_2_pumps_v1"
    with pytest.raises(InputError, match="cannot prefix C names"):
        c_name("a;b", tmp_path)
