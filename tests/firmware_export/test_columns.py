"""A stream computes only the new columns of layers that slide along time, and still answers as the reference."""

import numpy as np
import pytest

from edge_ml.ir import Graph, build
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Sum
from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen.entries import stream_of
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.firmware_export.test_streams import Interrupted, as_model, assert_streams_as_the_reference, seeds
from tests.support.chips import installed
from tests.support.sliding_graphs import along_time, int8_layer, random_chain, word_spotter


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_random_layers_stream_as_the_reference(seed, tmp_path):
    assert_streams_as_the_reference(as_model(*random_chain(seed)), tmp_path, seed)


def test_many_of_those_keep_delay_lines_and_short_rings():
    streams = [stream_of(as_model(*random_chain(seed))) for seed in range(40)]
    assert sum(bool(stream.lines) for stream in streams) > 10
    assert sum(any(ring.panes < stream.slots for ring in stream.rings.values()) for stream in streams) > 10
    assert sum(bool(stream.cut.lead) for stream in streams) > 5


def test_a_hop_computes_one_column_of_each_layer_and_keeps_no_window():
    stream = stream_of(word_spotter())
    assert [node.shape for node in stream.step.nodes if isinstance(node.op, Conv)] == [(1, 48)] * 9
    assert [line.shape for line in stream.lines] == [(33, 32), (4, 32), (7, 48), (7, 48), (9, 48), (9, 48)]
    assert [ring.name for ring in stream.rings] == ["columns1", "panes2"]


@pytest.mark.slow
@pytest.mark.parametrize(("hop_seconds", "seconds"), [(0.04, 2), (0.2, 2), (0.04, 1.9515), (0.12, 1.93), (2, 1.97)])
def test_a_network_for_words_streams_as_the_reference_with_no_ring_of_samples(hop_seconds, seconds, tmp_path):
    model = word_spotter(2000, 6, hop_seconds, seconds)
    assert not any("samples" in ring.name for ring in stream_of(model).rings)
    assert_streams_as_the_reference(model, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4"])
def test_verify_counts_the_layers_that_feeding_computes(chip):
    report = verify(word_spotter(2000, 6), installed(chip), block=16)
    assert (report.mismatches, report.float_or_division) == (0, [])
    assert report.instructions / 2 < report.worst_feed < report.instructions


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "seed"), [("cortex-m4", 50), ("rv32imc", 58), ("atmega328p", 41)])
def test_random_layers_stream_alike_with_each_chips_kernels(chip, seed):
    model = as_model(*random_chain(seed))
    assert stream_of(model).lines
    assert verify(model, installed(chip), block=1).mismatches == 0


def test_a_short_ring_outlasts_a_hop_of_feeding_during_an_answer(tmp_path):
    x = Input(48, 2, 8)()
    rng = np.random.default_rng(0)
    first = int8_layer(x, along_time(x, 3, 2), 4, rng)
    second = int8_layer(first, along_time(first, 5), 4, rng, depthwise=True)
    model = as_model(Graph(x, {"y": Sum(1)(Sum(0)(build.take(second, [16, 17, 18], axis=0)))}), hop=2)
    assert [ring.panes for ring in stream_of(model).rings.values()] == [4]
    samples = rng.integers(-128, 128, (60, 2)).astype(np.int8)
    right = {end: model.graph.run(samples[None, end - 48 : end])["prediction"].item() for end in (50, 52, 54)}
    board = Interrupted(model, CHIPS["cortex-m0"], tmp_path)
    state = board.fed(board.state, samples[:50])
    assert board.answer(state) == right[50]
    points = range(1, board.blocks + 1)
    for end in (52, 54):
        found = {board.answer(state, {at: samples[50:end]}.get) for at in points}
        assert found == {right[50], right[end]}
