import numpy as np
import pytest
from numpy.testing import assert_allclose

from edge_ml import InputError
from edge_ml.features import lower_features
from edge_ml.features.catalogue import FEATURES
from edge_ml.features.groups import groups_of, sensors, terms_of
from edge_ml.features.series import TimeSeries
from edge_ml.ir import Graph, evaluate
from edge_ml.ir.extremes import extreme_counts
from edge_ml.model import Channel, Contract


def feature(name, samples, bands=8, offset=0.0):
    samples = np.reshape(samples, (1, len(samples), -1))
    contract = Contract(tuple(Channel(axis, offset=offset) for axis in "xyz"[: samples.shape[2]]), samples.shape[1])
    series = TimeSeries.of_samples(contract)
    windows = contract.quantize(samples)
    value = lower_features(series, groups_of(contract, name.split(",")), bands, windows).value
    value.known[series.window] = windows
    return value.real[0]


def test_statistics_of_a_25_hz_wave_at_100_hz():
    wave = [1000, 1100, 1000, 900] * 32
    assert [feature(name, wave)[0] for name in ("mean", "min", "max", "p2p")] == [1000, 900, 1100, 200]
    assert feature("std", wave)[0] == pytest.approx(70.7, abs=0.05)
    assert feature("rms", wave)[0] == pytest.approx(1002.5, abs=0.6)
    assert feature("crossings", wave)[0] == 64
    spectrum = feature("fft", wave, bands=64)
    assert (1 + spectrum.argmax()) * 100 / 128 == 25
    assert 2 ** spectrum.max() == pytest.approx(100, rel=0.04)


@pytest.mark.parametrize("length", [2, 3, 7, 100, 128, 200, 1000, 32767])
@pytest.mark.parametrize("level", [1000, -32768, 32767, 12345])
def test_a_flat_window_has_its_level_and_no_spread(length, level):
    flat = [level] * length
    assert [feature(name, flat)[0] for name in ("mean", "std", "p2p", "crossings")] == [level, 0, 0, 0]
    assert feature("rms", flat)[0] == pytest.approx(abs(level), rel=1e-3)
    assert not feature("haar", flat).any()


def test_duty_and_changes_of_a_plug_that_is_on_for_a_quarter_of_the_window():
    power = [3] * 20 + [2000] * 10 + [1900] * 6 + [3] * 28
    assert [feature(name, power)[0] for name in ("duty", "changes")] == [0.25, 3]
    assert [feature(name, [7] * 64)[0] for name in ("duty", "changes")] == [0, 0]


def test_a_quiet_sine_on_a_large_offset_stands_out_as_in_float():
    sine = np.rint(16000 + 10 * np.sin(2 * np.pi * 9 * np.arange(128) / 128))
    exact = np.abs(np.fft.rfft(sine))[1:] / 64
    spectrum = 2 ** feature("fft", sine, bands=64)
    assert spectrum.argmax() == exact.argmax() == 8
    assert_allclose(spectrum, exact, rtol=0.04, atol=0.07)


@pytest.mark.parametrize("length", [2, 5, 50, 208, 1024, 5000, 32768])
@pytest.mark.parametrize("loudness", [20, 8000])
def test_statistics_match_float_for_any_length(length, loudness):
    noise = np.rint(np.random.default_rng(length).normal(50_000, loudness, length).clip(20_000, 80_000))
    for name, exact in {"mean": noise.mean(), "std": noise.std(), "rms": np.sqrt((noise**2).mean())}.items():
        assert feature(name, noise, offset=50_000)[0] == pytest.approx(exact, rel=0.002, abs=0.51), name
    assert 2 ** feature("haar", noise, offset=50_000)[0] - 1 == pytest.approx(
        np.abs(np.diff(noise)[::2]).sum(), rel=0.02
    )


@pytest.mark.parametrize("bands", [1, 10**6])
@pytest.mark.parametrize("length", [2, 3, 4, 9, 208, 1025, 32768])
def test_no_feature_leaves_its_interval_on_extreme_windows(length, bands):
    contract = Contract((Channel("x", offset=2.0**40), Channel("y", step=0.25)), window=length)
    series = TimeSeries.of_samples(contract)
    groups = groups_of(contract, [*FEATURES, "magnitude"])
    typical = extreme_counts(series.window, 1)[-2:]
    graph = Graph(series.window, {"x": lower_features(series, groups, bands, typical).value.node})
    for node, value in zip(
        graph.nodes, evaluate(graph.nodes, {graph.input: extreme_counts(graph.input, 4)}), strict=True
    ):
        assert ((node.bounds.lo <= value) & (value <= node.bounds.hi)).all(), node


@pytest.mark.parametrize("length", [16, 208, 4096])
@pytest.mark.parametrize("loudness", [30, 1500])
def test_shape_features_match_float(length, loudness):
    x, y, z = np.random.default_rng(length).laplace(size=(3, length))
    samples = np.rint(np.stack([x, y - x, z + 0.3 * x], axis=1) * loudness + 900)
    centred = samples - samples.mean(axis=0)
    scaled, lengths = centred / centred.std(axis=0), np.linalg.norm(samples, axis=1)
    assert_allclose(2 ** feature("crest", samples), np.abs(scaled).max(axis=0), rtol=0.03)
    assert_allclose(2 ** feature("kurtosis", samples), (scaled**4).mean(axis=0), rtol=0.06)
    assert_allclose(feature("corr", samples), np.corrcoef(samples.T)[np.triu_indices(3, 1)], atol=0.03)
    assert_allclose(feature("parts", samples), samples.reshape(8, -1, 3).mean(axis=1).ravel())
    assert_allclose(feature("mean:x+y+z,max:x+y+z", samples, offset=900), [lengths.mean(), lengths.max()], atol=4)
    assert not feature("crest,kurtosis,corr", np.full((length, 2), 900)).any()


def test_a_feature_is_the_same_whatever_stands_beside_it():
    samples = np.random.default_rng(0).normal(0, 500, (50, 3))
    terms = ["mean:z", "min:x", "std:y", "kurtosis:z", "fft:x", "corr:y+z"]
    assert feature(",".join(terms), samples).tolist() == [x for term in terms for x in feature(term, samples)]


@pytest.mark.parametrize(
    ("names", "found"),
    [
        ("gx,ax,ay,gy,az,gz,temp", [(0, 3, 5), (1, 2, 4)]),
        ("Gyroscope z,Gyroscope y,Gyroscope x", [(0, 1, 2)]),
        ("x_accel,y_accel,lux,accX", [(0, 1)]),
        ("ch1,ch2,ch3", [(0, 1, 2)]),
        ("light,co2", []),
    ],
)
def test_axes_are_found_and_any_choice_of_features_can_be_spelled(names, found):
    contract = Contract(tuple(map(Channel, names.split(","))), window=8)
    assert sensors(contract) == found
    groups = groups_of(contract, [*FEATURES, "std@2", "magnitude"])
    for some in (groups, groups[::3]):
        assert groups_of(contract, terms_of(contract, some)) == some
    with pytest.raises(InputError, match="names no channel"):
        groups_of(contract, ["std:nothing"])


def test_a_feature_of_every_third_sample_is_that_of_the_thinned_window():
    samples = np.random.default_rng(0).normal(0, 500, (50, 2))
    thinned = feature(",".join(f"{name}@3" for name in FEATURES) + ",magnitude", samples)
    assert thinned.tolist() == feature(",".join(FEATURES) + ",magnitude", samples[::3]).tolist()
    with pytest.raises(InputError, match="up to half the window"):
        feature("std@26", samples)


@pytest.mark.parametrize("length", [2, 50, 128, 4096])
@pytest.mark.parametrize(("level", "swing"), [(0, 3), (-32000, 3), (16000, 400), (0, 32767)])
def test_the_one_pass_deviation_is_precise_beside_any_level(length, level, swing):
    samples = level + np.random.default_rng(0).integers(-swing, swing + 1, length)
    about_rounded_mean = np.sqrt(((samples - feature("mean", samples)[0]) ** 2).mean())
    assert feature("stdev", samples)[0] == pytest.approx(about_rounded_mean, rel=0.004, abs=length**-0.5)
