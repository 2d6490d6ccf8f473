"""The front ends for sound, against librosa's float formulas and on every back end."""

from dataclasses import replace

import numpy as np
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.features.series import TimeSeries
from edge_ml.features.sound import Spectrogram
from edge_ml.ir import Graph, evaluate
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Channel, Contract
from edge_ml.quantize.counts import counts_of
from firmware_export.codegen.panes import streamed
from tests.firmware_export.test_streams import as_model, assert_streams_as_the_reference
from tests.support.back_ends import everywhere
from tests.support.sounds import RATE, chirps


def frames_of(term, window, rate=RATE):
    contract = Contract((Channel("sound"),), window, rate_hz=float(rate))
    counts = counts_of(contract)
    return counts.node, Spectrogram.of(term, contract).frames(counts, rate)


def voiced(rate, length):
    """Harmonics of a rising pitch over noise, at full scale."""
    t = np.arange(length) / rate
    tones = sum(np.sin(2 * np.pi * 140 * n * t * (1 + t)) / n for n in range(1, 20))
    sound = tones + np.random.default_rng(0).normal(0, 0.2, length)
    return sound / np.abs(sound).max() * 32767


@pytest.mark.slow
@pytest.mark.parametrize("decibels", [0, -20, -40, -60])
@pytest.mark.parametrize(("rate", "settings"), [(8000, ""), (16000, ""), (44100, "/frame=1024/bands=40/high=16000")])
def test_bands_and_coefficients_are_close_to_librosas(rate, settings, decibels):
    import librosa

    samples = np.rint(voiced(rate, 4096) * 10 ** (decibels / 20))
    front = Spectrogram.of(f"mel:{settings}", Contract((Channel("sound"),), 4096, rate_hz=float(rate)))
    framing = {"n_fft": front.frame, "hop_length": front.stride, "center": False, "power": 1}
    bank = {"n_mels": front.bands, "fmin": front.low, "fmax": front.high, "htk": True, "norm": None}
    bands = 20 * np.log10(librosa.feature.melspectrogram(y=samples, sr=rate, **framing, **bank))
    for kind, expected, tolerance in (("mel", bands, 0.4), ("mfcc", librosa.feature.mfcc(S=bands, n_mfcc=13), 1)):
        window, frames = frames_of(f"{kind}:{settings}", 4096, rate)
        found = evaluate([frames.node], {window: samples.reshape(1, -1, 1)})[0][0] * frames.step + frames.zero
        assert np.abs(found - expected.T).max() < tolerance


@pytest.mark.parametrize("term", ["mfcc", "mel:frame=32/bands=2", "mfcc:frame=4096/bands=8"])
def test_silence_and_clipping_stay_within_the_proved_ranges(term):
    window, frames = frames_of(term, 6144)
    nodes = Graph(window, {"frames": frames.node}).nodes
    for node, value in zip(nodes, evaluate(nodes, {window: extreme_counts(window, 4)}), strict=True):
        assert ((node.bounds.lo <= value) & (value <= node.bounds.hi)).all(), node


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "window", "hop", "has_samples"),
    [
        ("mfcc:frame=64", 512, 128, False),
        ("mel:frame=64/stride=16", 512, 16, False),
        ("mfcc:frame=64/stride=64", 512, 1024, False),
        ("mfcc:frame=64/stride=24", 500, 100, True),
    ],
)
def test_a_stream_computes_each_frame_once_where_the_stride_allows(term, window, hop, has_samples, tmp_path):
    samples, frames = frames_of(term, window)
    graph = Graph(samples, {"frames": frames.node})
    assert any("samples" in ring.name for ring in streamed(samples, graph.outputs, hop).updates) == has_samples
    assert_streams_as_the_reference(as_model(graph, hop), tmp_path)


@pytest.mark.parametrize("stride", [pytest.param(24, marks=pytest.mark.slow), 32])
def test_each_of_several_channels_gets_the_bands_that_it_has_alone_also_in_a_stream(stride, tmp_path):
    alone, frames = frames_of(f"mel:frame=64/stride={stride}", 256)
    op = Graph(alone, {"frames": frames.node}).node_named("log_mel").op
    samples = Contract(tuple(map(Channel, "abc")), 256).input()
    graph = Graph(samples, {"bands": op(samples)})
    counts = extreme_counts(samples).astype(np.int64)
    (together,) = evaluate([graph.outputs["bands"]], {samples: counts})
    assert np.array_equal(together, np.concatenate([op.run(counts[:, :, [at]]) for at in range(3)], axis=2))
    assert_streams_as_the_reference(as_model(graph, 64), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"features": "mfcc", "model": "lda"},
        {"features": "mel:bands=12,kernels", "model": "ridge", "keep": 60},
        {"features": "mfcc,parts:c1/c2", "model": "tree"},
        {"features": "mfcc", "model": "cnn", "epochs": 30},
    ],
)
def test_learners_on_frames_tell_a_rising_chirp_from_a_falling_one_on_every_back_end(options, tmp_path):
    model = edge_ml.train(*chirps(30, seed=0), rate=RATE, **options)
    X, y = chirps(10, seed=1)
    assert np.mean(everywhere(model, X) == y) >= 0.95
    assert model.facts["options"]["features"] == options["features"]
    assert_streams_as_the_reference(model, tmp_path)


@pytest.mark.parametrize("front_end", ["mel", "mfcc"])
def test_a_front_end_keeps_the_channels_apart(front_end):
    """Only the second channel tells the class, and it has other steps than the first."""

    def stereo(each, seed):
        X, y = chirps(each, seed)
        return np.concatenate([np.random.default_rng(seed).permutation(X) / 100, X], axis=2), y

    model = edge_ml.train(*stereo(12, seed=0), rate=RATE, model="tree", features=f"{front_end},parts")
    X, y = stereo(10, seed=1)
    assert np.mean(model.predict(X) == y) >= 0.9
    assert any(column["channels"] == [1] and " of ch2_" in column["name"] for column in model.facts["columns"])
    together = TimeSeries.of_sound(model.contract, front_end)
    for at, channel in enumerate(model.contract.channels):
        alone = TimeSeries.of_sound(replace(model.contract, channels=(channel,)), front_end)
        own = np.split(together.on(model.quantize(X)) * together.value.step + together.value.zero, 2, axis=2)[at]
        assert np.allclose(own, alone.on(model.quantize(X)[:, :, [at]]) * alone.value.step + alone.value.zero)


@pytest.mark.slow
def test_a_detector_hears_a_new_tone_in_a_machines_noise():
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 300, (240, 2048, 1))
    model = edge_ml.train(noise[:200], rate=RATE, task="anomaly", features="mel,mean")
    whine = 400 * np.sin(2 * np.pi * 2500 * np.arange(2048) / RATE)[:, None]
    assert set(model.predict(noise[200:] + whine)) == {"anomaly"}
    assert (model.predict(noise[200:]) == "normal").mean() >= 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "mfcc", "rate": None}, "samples at a known rate"),
        ({"features": "mfcc:frame=100"}, "a power of two"),
        ({"features": "mfcc:size=64"}, "one of frame, stride, bands"),
        ({"features": "mfcc:frame=2048"}, "--window of at least 3072"),
        ({"features": "mfcc:high=5000"}, "within 4000 Hz"),
        ({"features": "mel,mfcc"}, "one front end"),
    ],
)
def test_a_front_end_that_cannot_be_built_says_why(options, message):
    with pytest.raises(InputError, match=message):
        edge_ml.train(*chirps(2, seed=0), model="lda", **{"rate": RATE} | options)
