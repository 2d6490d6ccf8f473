"""NAME_feed and NAME_answer against NAME_predict's reference, on any graph, window, hop and size of block."""

import re
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from unicorn import UC_HOOK_BLOCK, UC_HOOK_MEM_WRITE

import edge_ml
from edge_ml.ir import Graph, build
from edge_ml.ir.extremes import extreme_counts
from edge_ml.ir.ops.elementwise import Abs, Square
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest, Least, Sum
from edge_ml.ir.ops.spectral import Haar
from edge_ml.model import Channel, Contract, Model, Task
from firmware_export.codegen.panes import streamed
from firmware_export.codegen.source import model_sources, write_sources
from firmware_export.emulators.unicorn import ARGUMENTS, RAM, STACK_TOP, Emulator
from firmware_export.targets.chips import CHIPS
from firmware_export.targets.compiler import cross_compiler
from firmware_export.targets.image import compile_object, link
from firmware_export.verify.verification import verify
from tests.support.chips import STRICT, installed
from tests.support.environment import FIXTURES, program
from tests.support.families import FAMILIES, fitted, motors
from tests.support.random_graphs import Draw, random_graph

MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "m.h"
int main(void) {
    m_state_t *state = calloc(1, sizeof *state);
    m_result_t result;
    int32_t count;
    if (m_answer(state) != M_NO_ANSWER || m_answer_result(state, &result)) return 3;
    while (fread(&count, sizeof count, 1, stdin)) {
        m_input_t *block = malloc(sizeof *block * M_CHANNELS * (size_t)abs(count));
        if (count < 0) m_reset(state);
        if (count > 0 && !fread(block, sizeof *block * M_CHANNELS, (size_t)count, stdin)) return 4;
        if (m_feed(state, block, count)) {
            if (!m_answer_result(state, &result) || m_answer(state) != result.prediction) return 5;
            fwrite(&result, sizeof result, 1, stdout);
        }
        free(block);
    }
    free(state);
    return 0;
}
"""


def as_model(graph, hop):
    """A regression whose targets are all the graph's outputs."""
    rows, columns = graph.input.shape
    scores = build.concat([build.reshape(node, 1, node.size) for node in graph.outputs.values()], axis=1)
    contract = Contract(tuple(Channel(f"c{at}") for at in range(columns)), rows, hop, bits=graph.input.op.bits)
    outputs = {"prediction": build.take(scores, [0], axis=1), "scores": scores, "out_of_range": build.constant(0)}
    return Model(
        contract, Task.REGRESS, tuple(range(scores.size)), ((1, 0),) * scores.size, Graph(graph.input, outputs)
    )


def assert_streams_as_the_reference(model, folder, seed=0):
    """Two runs with a reset between them, in blocks of any size up to beyond a hop, under the sanitizers."""
    rng, contract = np.random.default_rng(seed), model.contract
    window, hop = contract.window, contract.hop
    pool = extreme_counts(model.graph.input, seed=seed)
    fed, windows = b"", []
    for _ in range(2):
        samples = np.concatenate(pool[rng.integers(len(pool), size=5 + 5 * hop // window)]).astype(
            f"int{contract.bits}"
        )
        ends, at = range(window, len(samples) + 1, hop), 0
        while at < len(samples):
            block = samples[at : at + rng.choice([0, 1, 1, 1, 3, 8, hop, 2 * hop + 1])]
            fed += np.int32(len(block)).tobytes() + block.tobytes()
            windows += [samples[end - window : end] for end in ends if at < end <= at + len(block)][-1:]
            at += len(block)
        fed += np.int32(-1).tobytes()
    write_sources(model_sources(model, "m", ("speed", "size")[seed % 2]) | {"main.c": MAIN}, folder)
    flags = ["-std=c99", "-Wall", "-Werror", "-fsanitize=undefined,address", "-fno-sanitize-recover=all"]
    subprocess.run([program("gcc"), *flags, "m.c", "main.c"], cwd=folder, check=True)
    outputs = model.graph.run(np.array(windows))
    expected = np.hstack(
        [outputs[key] for key in ("prediction", "confidence", "scores", "out_of_range") if key in outputs]
    )
    assert_array_equal(
        np.frombuffer(subprocess.check_output([folder / "a.out"], input=fed), np.int32), expected.ravel()
    )


def seeds(quick, in_all):
    return [pytest.param(seed, marks=[pytest.mark.slow] if seed >= quick else []) for seed in range(in_all)]


@pytest.mark.parametrize("seed", seeds(2, 16))
def test_random_graphs_stream_as_the_reference(seed, tmp_path):
    graph = random_graph(seed, steps=14)
    assert_streams_as_the_reference(as_model(graph, Draw(seed).choice([1, 2, 3, 4, 8, 16, 70])), tmp_path, seed)


def sums_over_time(seed):
    """Reductions of every kind that panes serve, over all, some and every n-th of the samples."""
    draw = Draw(seed)
    pane = draw.choice([5, 8, 12, 16, 16, 25, 32, 64])
    x = Input(pane * draw.choice([1, 2, 3, 4, 8]), draw.count(1, 4), 16)()
    length = x.shape[0]
    sources = [x, x, Abs()(build.take(x, [0], axis=1)), build.shift(Square()(x), 12)]
    spans = [range(length)] * 4 + [
        range(0, length, 2),
        range(0, length, 8),
        range(length - pane, length),
        range(1, length),
    ]
    outputs = {}
    for number in range(draw.count(1, 5)):
        some = build.take(draw.choice(sources), draw.choice(spans), axis=0)
        haar = [Haar(draw.count(1, some.shape[0].bit_length() - 1))] * 2 if some.shape[0] > 1 else []
        outputs[f"out{number}"] = draw.choice([Sum(0), Least(0), Greatest(0), *haar])(some)
    return as_model(Graph(x, outputs), pane * draw.choice([1, 1, 2, 5]))


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_sums_over_time_stream_as_the_reference(seed, tmp_path):
    assert_streams_as_the_reference(sums_over_time(seed), tmp_path, seed)


def test_many_of_those_sums_are_kept_in_panes():
    models = [sums_over_time(seed) for seed in range(60)]
    rings = [streamed(each.graph.input, each.graph.outputs, each.contract.hop).updates for each in models]
    assert sum(any("panes" in ring.name for ring in found) for found in rings) > 20


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_families_stream_as_the_reference(family, tmp_path):
    assert_streams_as_the_reference(fitted(family), tmp_path)


@pytest.mark.parametrize(
    ("features", "kept"), [("mean,min,max,p2p,haar,parts,stdev", 0), ("mean,haar,fft:ay", 1), ("max,std:ax/az", 2)]
)
def test_only_the_channels_that_need_the_window_are_kept(features, kept):
    model = edge_ml.train(motors(), model="lda", window=256, hop=128, features=features)
    sizes = re.findall(r"int16_t samples\d+\[(\d+)\]", model_sources(model, "m")["m.h"])
    assert sum(map(int, sizes)) == kept * (256 + 128)


class Interrupted:
    """A model on an emulated chip, whose NAME_answer a second core interrupts by feeding the same state."""

    def __init__(self, model, chip, folder):
        compiler = cross_compiler(chip)
        source = write_sources(model_sources(model, "m"), folder)[1]
        image = link(compiler, compile_object(compiler, source, folder), ["m_feed", "m_answer"])
        self.main, self.handler = Emulator(chip, image), Emulator(chip, image)
        self.state = bytes(4096)
        self.blocks = 0
        self.when = None
        self.main.core.hook_add(UC_HOOK_BLOCK, self.enter)
        for core in (self.main.core, self.handler.core):
            core.hook_add(UC_HOOK_MEM_WRITE, self.wrote, begin=RAM, end=STACK_TOP - 2048)
            core.hook_add(UC_HOOK_MEM_WRITE, self.wrote, begin=ARGUMENTS[0] + len(self.state), end=2**32 - 1)
        self.strays = []

    def wrote(self, _core, _access, address, *_):
        self.strays.append(address)

    def fed(self, state, samples):
        self.handler.write(0, state)
        self.handler.write(1, samples.tobytes())
        self.handler.call("m_feed", third=len(samples))
        return self.handler.read(ARGUMENTS[0], len(state))

    def enter(self, *_):
        self.blocks += 1
        if self.when and (samples := self.when(self.blocks)) is not None:
            self.main.write(0, self.fed(self.main.read(ARGUMENTS[0], len(self.state)), samples))

    def answer(self, state, when=None):
        """`when` gives the samples that arrive before each basic block, by its number."""
        self.blocks, self.when = 0, when
        self.main.write(0, state)
        return self.main.call("m_answer")


@pytest.mark.parametrize("chip", ["cortex-m0", pytest.param("cortex-m4", marks=pytest.mark.slow)])
def test_feeding_may_interrupt_an_answer_anywhere(chip, tmp_path):
    x = Input(16, 2, 16)()
    weighted = build.mul(build.take(x, [1], axis=1), np.arange(16)[:, None])
    bands = Sum(0)(Haar(4)(build.take(x, [0], axis=1)))
    model = as_model(Graph(x, {"y": build.add(Sum(0)(weighted), bands)}), hop=8)
    samples = np.random.default_rng(0).integers(-9999, 9999, (400, 2)).astype(np.int16)
    right = {end: model.graph.run(samples[None, end - 16 : end])["prediction"].item() for end in range(16, 400, 8)}
    board = Interrupted(model, CHIPS[chip], tmp_path)
    state = board.fed(board.state, samples[:24])
    assert board.answer(state) == right[24]
    points = range(1, board.blocks + 1)

    def answers(state, arriving):
        return [board.answer(state, lambda block, at=at: arriving if block == at else None) for at in points]

    assert set(answers(state, samples[24:31])) == {right[24]}
    within_a_hop = answers(state, samples[24:32])
    assert set(within_a_hop) == {right[24], right[32]} and set(within_a_hop[8:]) == {right[24]}
    assert set(answers(board.fed(state, samples[24:31]), samples[31:39])) <= {right[24], right[32]}
    too_late = answers(state, samples[24:60])
    assert set(too_late) <= {right[24], right[56]} and too_late[len(points) // 2] == right[56]
    assert board.answer(state, lambda block: samples[:8] if block % 5 == 0 else None) == -(2**31)
    assert not board.strays


@pytest.mark.parametrize(
    "chip", ["cortex-m0", *(pytest.param(name, marks=pytest.mark.slow) for name in list(CHIPS)[1:])]
)
def test_verify_holds_a_stream_to_the_reference_and_measures_a_hop(chip):
    model = fitted("boosting")
    single, blocks = (verify(model, installed(chip), block=block) for block in (1, model.contract.hop))
    assert (single.entry, single.mismatches, blocks.mismatches, single.float_or_division) == ("answer", 0, 0, [])
    assert single.worst_feed < blocks.worst_feed < blocks.instructions
    assert single.instructions_per_second == round(single.instructions * model.contract.rate_hz / model.contract.hop)


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [("complete = 1;", "complete = 0;"), ("(state->slot + 1)", "state->slot")])
def test_a_change_to_the_stream_is_a_mismatch(old, new, command, tmp_path):
    fitted("linear-svm").save(tmp_path / "pump.edgeml")
    command("export", "pump.edgeml", "--format", "c", "-o", "c")
    assert "The longest call of feed" in command("verify", "pump.edgeml", "--source", "c", "--stream").stdout
    source = tmp_path / "c" / "pump.c"
    source.write_text(source.read_text().replace(old, new))
    assert re.search(
        r"mismatches +[1-9]", command("verify", "pump.edgeml", "--source", "c", "--stream", expect=1).stdout
    )


@pytest.mark.slow
def test_a_search_for_a_stream_fits_less_ram_than_its_window():
    model = edge_ml.train(motors(), window=256, stream=True, ram=1000, instructions=40_000, time_limit=15)
    report = verify(model, CHIPS["cortex-m0"], block=1)
    assert model.facts["cost"]["ram_bytes"] == report.ram_bytes <= 1000 < model.contract.window_bytes
    assert model.facts["options"]["stream"] and model.facts["validation"]["accuracy"] > 0.7


def test_the_loop_in_the_docs_compiles_and_is_short(tmp_path):
    page = (FIXTURES.parents[1] / "docs" / "firmware.md").read_text()
    loop = re.search(r"```c\n(.*?)```", page, re.DOTALL)[1]
    assert "pump_feed" in loop and len(loop.splitlines()) < 20
    yours = "#include <stdint.h>\nvoid read_sensor(int16_t *counts);\nvoid show(int32_t label);\n"
    write_sources(model_sources(fitted("tree"), "pump") | {"main.c": yours + loop}, tmp_path)
    subprocess.run([program("arm-none-eabi-gcc"), "-std=c99", *STRICT, "-c", "main.c"], cwd=tmp_path, check=True)
