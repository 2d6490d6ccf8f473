"""The front end `micro`, against TFLite Micro's own and on every back end."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from edge_ml.features.micro import MicroSpectrogram
from edge_ml.ir import Graph, evaluate
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Channel, Contract
from edge_ml.quantize.counts import counts_of
from tests.firmware_export.test_streams import as_model, assert_streams_as_the_reference
from tests.support.back_ends import everywhere
from tests.support.sounds import syllables

RECORDED = Path(__file__).parents[1] / "fixtures" / "micro-features.npz"
"""This holds the counts of pymicro-features 2.0.2 for `syllables`, under each level in dB."""


def front_end(window, term="micro", channels="a"):
    contract = Contract(tuple(map(Channel, channels)), window, rate_hz=16000.0)
    return MicroSpectrogram.of(term, contract), counts_of(contract)


def frames_of(samples):
    spectrogram, counts = front_end(len(samples))
    return evaluate([spectrogram.frames(counts, 16000).node], {counts.node: samples[None, :, None]})[0][0]


@pytest.mark.parametrize("decibels", [10, -20, -45, -65])
def test_the_frames_follow_tflite_micros_from_clipping_to_nearly_silent(decibels):
    """The errors are in steps of an int8 input. The same formulas in floats are off by up to 0.54 on average."""
    steps = (frames_of(syllables(decibels)) - np.load(RECORDED)[str(decibels)]) * 256 / 666
    assert np.abs(steps).mean() < 0.75
    assert abs(steps.mean()) < 0.25


def test_a_stream_of_short_windows_gives_the_frames_of_one_long_window():
    spectrogram, counts = front_end(800)
    frames, updates = spectrogram.streamed(counts, 16000)
    windows = sliding_window_view(syllables(-20), 800)[::480, :, None]
    streamed = Graph(counts.node, {"frames": frames.node}, updates).run_anew(windows)["frames"]
    assert np.array_equal(streamed.reshape(-1, 40), frames_of(syllables(-20)))


@pytest.mark.parametrize("term", ["micro", "micro:frame=128/stride=64/bands=2", "micro:frame=1024/bands=80/low=0"])
def test_silence_and_clipping_stay_within_the_proved_ranges(term):
    spectrogram, counts = front_end(2048, term)
    nodes = Graph(counts.node, {"frames": spectrogram.frames(counts, 16000).node}).nodes
    for node, value in zip(nodes, evaluate(nodes, {counts.node: extreme_counts(counts.node, 4)}), strict=True):
        assert ((node.bounds.lo <= value) & (value <= node.bounds.hi)).all(), node


@pytest.mark.slow
def test_every_back_end_gives_the_same_frames_of_several_channels(tmp_path):
    spectrogram, counts = front_end(328, "micro:frame=200/stride=64/bands=35", "ab")
    model = as_model(Graph(counts.node, {"frames": spectrogram.frames(counts, 16000).node}), 64)
    everywhere(model, np.column_stack([syllables(0), syllables(-60)])[: 20 * 328].reshape(20, 328, 2).astype(float))
    assert_streams_as_the_reference(model, tmp_path)
