"""WAV files are described by runs of samples. That gives the same as a row for each sample, in far less memory."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import wavfile

import edge_ml
from edge_ml.cli.inspect import describe_recordings
from edge_ml.data import Reading, cut, examples_for, read_recordings
from edge_ml.data.clips import placed
from edge_ml.data.health import stuck
from edge_ml.data.takes import padded, takes_of, unpadded, with_rest
from edge_ml.quantize.counts import blurred, fit_contract
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.decisions.events.placing import shifted
from edge_ml.stages.decisions.events.takes import Takes
from tests.support.memory import peak_bytes
from tests.support.sounds import RATE, write_clips

STEPS = {
    "read": lambda recordings: recordings,
    "placed": lambda recordings: placed(recordings, 2048),
    "padded": lambda recordings: padded(recordings, 2400),
    "unpadded": lambda recordings: unpadded(padded(recordings, 2400)),
    "test folder": lambda recordings: recordings.only(recordings.held_out),
    "some rows": lambda recordings: recordings.only(np.arange(len(recordings.values)) > 100),
    "with rest": lambda recordings: with_rest(recordings, takes_of(recordings), 100, 200, seed=0),
}


def write_noise(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, RATE, np.random.default_rng(0).integers(-3000, 3000, samples, np.int16))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return edge_ml.train(write_clips(tmp_path_factory.mktemp("clips"), 10), model="lda")


@pytest.mark.parametrize("step", STEPS)
def test_runs_give_what_a_column_of_times_gives(tmp_path, step):
    for seed, part in enumerate(("train/subject1", "test/subject2")):
        write_clips(tmp_path / part, 3, seed)
    write_noise(tmp_path / "train/subject1/up/long.wav", 9000)
    by_runs, by_rows = (read_recordings(tmp_path, reading=Reading(time=time)) for time in (None, "t"))
    assert (by_runs.timing is None, by_rows.timing is None) == (True, False)
    by_runs, by_rows = STEPS[step](by_runs), STEPS[step](by_rows)
    assert_array_equal(by_runs.values, by_rows.values)
    assert_array_equal(by_runs.stretches, by_rows.stretches)
    assert (by_runs.rate_hz, by_runs.gap_seconds) == (by_rows.rate_hz, by_rows.gap_seconds)
    ours, theirs = cut(by_runs, 100, 7), cut(by_rows, 100, 7)
    any_types = {"check_dtype": False, "check_index_type": False}
    pd.testing.assert_frame_equal(ours.about, theirs.about, check_like=True, check_exact=True, **any_types)
    assert_array_equal(ours.labels()[0], theirs.labels()[0])


def bytes_for_each_sample(folder, work, files):
    """How the peak grows from some files to twice as many samples."""
    peaks = []
    for samples in (2**20, 2**21):
        for number in range(files):
            write_noise(folder / "up" / f"{number}.wav", samples // files)
        peaks.append(peak_bytes(lambda: work(folder)))
    return (peaks[1] - peaks[0]) / 2**20


@pytest.mark.parametrize("files", [1, 400], ids=["one long file", "clips"])
def test_a_sample_takes_a_few_bytes_to_score(model, tmp_path, files):
    assert bytes_for_each_sample(tmp_path, lambda folder: examples_for(model, folder).labels(), files) < 14


def test_a_sample_takes_a_few_bytes_to_inspect(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_ml.data.health.BLOCK", 2**14, raising=False)
    assert bytes_for_each_sample(tmp_path, lambda folder: describe_recordings(read_recordings(folder)), 1) < 14


def test_a_sample_of_shifted_takes_takes_a_few_bytes_to_make_and_to_scale(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_ml.quantize.counts.BLOCK", 2**16, raising=False)
    takes = Takes.of(read_recordings(write_clips(tmp_path, 4)), None)

    def prepare():
        made = Augmentation(partial(shifted, takes)).of(takes.recordings, 3072, seed=0)
        blurred(fit_contract(made.channels, made.values, 3072), made.values)

    assert peak_bytes(prepare) < 12 * len(
        Augmentation(partial(shifted, takes)).of(takes.recordings, 3072, seed=0).values
    )


@pytest.mark.parametrize("block", [1, 7, 100, 10**6])
def test_a_stuck_run_is_found_across_blocks(monkeypatch, block):
    monkeypatch.setattr("edge_ml.data.health.BLOCK", block, raising=False)
    values = np.arange(500.0)
    values[95:145] = -1
    assert (stuck(values), stuck(values[96:]), stuck(values[100:140])) == ((95, 50), None, (0, 40))
