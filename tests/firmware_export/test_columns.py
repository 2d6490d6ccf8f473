"""A stream computes only the new columns of layers that slide along time, and still answers as the reference."""

import pytest

from edge_ml.ir.ops.sliding import Conv
from firmware_export.codegen.entries import stream_of
from firmware_export.verify.verification import verify
from tests.firmware_export.test_streams import as_model, assert_streams_as_the_reference, seeds
from tests.support.chips import installed
from tests.support.sliding_graphs import random_chain, word_spotter


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_random_layers_stream_as_the_reference(seed, tmp_path):
    assert_streams_as_the_reference(as_model(*random_chain(seed)), tmp_path, seed)


def test_many_of_those_keep_delay_lines_and_short_rings():
    streams = [stream_of(as_model(*random_chain(seed))) for seed in range(40)]
    assert sum(bool(stream.lines) for stream in streams) > 10
    assert sum(any(ring.panes < stream.slots for ring in stream.rings.values()) for stream in streams) > 10


def test_a_hop_computes_one_column_of_each_layer_and_keeps_no_window():
    stream = stream_of(word_spotter())
    assert [node.shape for node in stream.step.nodes if isinstance(node.op, Conv)] == [(1, 48)] * 9
    assert [line.shape for line in stream.lines] == [(33, 32), (4, 32), (7, 48), (7, 48), (9, 48), (9, 48)]
    assert [ring.name for ring in stream.rings] == ["columns1", "panes2"]


@pytest.mark.slow
@pytest.mark.parametrize("hop_seconds", [0.04, 0.2])
def test_a_network_for_words_streams_as_the_reference(hop_seconds, tmp_path):
    assert_streams_as_the_reference(word_spotter(2000, 6, hop_seconds), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4"])
def test_verify_counts_the_layers_that_feeding_computes(chip):
    report = verify(word_spotter(2000, 6), installed(chip), block=16)
    assert (report.mismatches, report.float_or_division) == (0, [])
    assert report.instructions / 2 < report.worst_feed < report.instructions
