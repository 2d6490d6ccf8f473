import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.data import Reading, cut, examples_for, read_recordings


def sine(t, hz):
    return np.sin(2 * np.pi * hz * t)


def at_rate(rate, **columns):
    return read_recordings(pd.DataFrame(columns), reading=Reading(rate=rate))


def tones(rate):
    t = np.arange(20 * rate) / rate
    return pd.concat(pd.DataFrame({"t": t, "x": sine(t, hz), "label": hz, "recording": hz}) for hz in (3, 11))


@pytest.fixture(scope="module")
def model():
    return edge_ml.train(tones(50), model="logistic", window=32)


@pytest.mark.parametrize("name", ["timestamp", "t [ms]", "time_ms"])
def test_101_rows_over_2000_ms_are_50_hz(read, name):
    assert read(f"{name},x\n" + "".join(f"{t},1\n" for t in range(0, 2001, 20))).rate_hz == 50


def test_another_rate_is_refused_by_cause_or_resampled_and_said_so(model, caplog):
    with pytest.raises(InputError, match=r"sampled at 100 Hz, but the model's rate is 50 Hz. Pass --rate 50"):
        edge_ml.evaluate(model, tones(100))
    assert edge_ml.evaluate(model, tones(100), rate=50)["accuracy"] == 1
    assert "Resampled X from 100 Hz to 50 Hz." in caplog.messages


def test_a_file_without_time_does_not_pass_silently(model, tmp_path, caplog):
    tones(100).drop(columns="t").to_csv(path := tmp_path / "log.csv", index=False)
    examples_for(model, path)
    assert "taken to be at the model's 50 Hz" in caplog.text
    with pytest.raises(InputError, match="sampled at 100 Hz"):
        examples_for(model, path, reading=Reading(rate=100))


@pytest.mark.parametrize("rate", [100, 104, 333, 2000])
def test_going_down_keeps_what_fits_and_folds_nothing_back(rate):
    t = np.arange(8 * rate) / rate
    recordings = at_rate(50, t=t, x=1000 + sine(t, 15) + sine(t, 33))
    assert recordings.rate_hz == 50
    expected = 1000 + sine(recordings.about["t"], 15)
    np.testing.assert_allclose(recordings.values[12:-12, 0], expected[12:-12], atol=0.02)


def test_no_sample_is_made_in_a_gap_and_labels_follow():
    t = np.append(np.arange(200), np.arange(300, 500)) / 100
    recordings = at_rate(25, t=t, x=np.where(t < 2.5, 1, 9), label=np.where(t < 1, "a", "b"))
    assert recordings.stretches.tolist() == [0, 50, 100]
    np.testing.assert_allclose(recordings.values[:, 0], [1] * 50 + [9] * 50, rtol=1e-6)
    assert cut(recordings, 25, 25).labels()[0].tolist() == [0, 1, 1, 1]


def test_recordings_at_several_rates_come_to_one():
    frame = pd.concat(tones(rate).assign(subject=rate) for rate in (25, 50, 200))
    recordings = read_recordings(frame, reading=Reading(rate=50))
    recordings.check_rate(50, "--rate")
    assert len(recordings.stretches) - 1 == recordings.count == 6


@pytest.mark.parametrize("stamps", [lambda t: t + np.random.default_rng(0).uniform(-0.006, 0.006, len(t)), np.floor])
def test_jitter_and_a_coarse_clock_leave_the_samples_as_they_are(stamps):
    t = np.arange(3000) / 50
    recordings = at_rate(50, t=stamps(t), x=sine(t, 7))
    recordings.check_rate(50, "--rate")
    np.testing.assert_array_equal(recordings.values[:, 0], np.float32(sine(t, 7)))


def test_irregular_times_are_refused_until_they_are_resampled(model):
    t = np.random.default_rng(0).exponential(1 / 50, 2000).cumsum()
    with pytest.raises(InputError, match=r"irregular times. Pass --rate 50"):
        examples_for(model, pd.DataFrame({"t": t, "x": sine(t, 1)}))
    recordings = at_rate(50, t=t, x=sine(t, 1))
    assert recordings.rate_hz == pytest.approx(50, rel=0.01)
    np.testing.assert_allclose(recordings.values[:, 0], sine(recordings.about["t"], 1), atol=0.15)


def test_a_rate_that_would_fill_the_memory_is_refused():
    with pytest.raises(InputError, match="Lower --rate"):
        read_recordings(tones(50), reading=Reading(rate=1e12))
