"""Folders of WAV clips, as people record them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

import edge_ml
from edge_ml import InputError
from edge_ml.data import Reading, cut, examples_for, read_recordings
from edge_ml.data.clips import COPY, in_silence, places_in
from edge_ml.data.folds import make_folds
from edge_ml.stages.front_ends.sound import for_clips
from tests.support.sounds import RATE, chirp, write_clips


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return edge_ml.train(write_clips(tmp_path_factory.mktemp("clips"), 10), model="lda")


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        ([0, 9, 0], [0, 0, 9, 0, 0]),
        ([9, 0, 0, 0, 1], [9, 0, 0, 0, 1]),
        ([0, 0, 0, 0, 0, 0, -9, 0, 9, 0, 0, 0], [0, -9, 0, 9, 0]),
    ],
)
def test_a_clip_is_placed_around_its_energy_and_is_not_cut_if_it_fits(clip, expected):
    clip = np.array(clip, np.float32)[:, None]
    assert in_silence(clip, places_in(clip, 5)).ravel().tolist() == expected


def test_every_clip_gets_one_answer_whatever_its_length(model, tmp_path):
    assert model.facts["options"]["features"] == "mfcc"
    assert len(examples_for(model, write_clips(tmp_path, 8, seed=1))) == 16
    assert edge_ml.evaluate(model, tmp_path)["accuracy"] == 1


def test_clips_at_another_rate_are_refused_or_resampled(model, tmp_path):
    with pytest.raises(InputError, match=r"0\.wav is sampled at 44100 Hz.*--rate 8000"):
        edge_ml.evaluate(model, write_clips(tmp_path, 8, seed=1, rate=44100))
    assert edge_ml.evaluate(model, tmp_path, rate=8000)["accuracy"] == 1


def test_copies_follow_the_seed_and_never_reach_validation(tmp_path):
    recordings = read_recordings(write_clips(tmp_path, 10), None, Reading())
    first, again, other = (for_clips(recordings).of(recordings, 3072, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.values, again.values) and not np.array_equal(first.values, other.values)
    examples = cut(first, 3072, 3072)
    files, is_copy = examples.about["file"].to_numpy(), examples.about[COPY].to_numpy()
    pairs = make_folds(examples, np.array(["up" in Path(file).parts for file in files], int), 0).pairs
    assert sum(len(held) for _, held in pairs) == 20
    for train, held in pairs:
        assert is_copy[train].any() and not is_copy[held].any()
        assert not set(files[train]) & set(files[held])


def test_of_stereo_the_first_channel_is_used(tmp_path, caplog):
    for file in write_clips(tmp_path, 4).rglob("*.wav"):
        sound = wavfile.read(file)[1]
        wavfile.write(file, RATE, np.column_stack([sound, sound[::-1]]))
    assert edge_ml.train(tmp_path, model="lda").contract.names == ["ch1"]
    assert "stereo" in caplog.text


def test_a_model_names_the_channel_of_stereo_that_it_takes(model, tmp_path, caplog):
    files = list(write_clips(tmp_path, 2).rglob("*.wav"))
    mono = examples_for(model, tmp_path).recordings.values
    assert "stereo" not in caplog.text
    for file in files[1:]:
        sound = wavfile.read(file)[1]
        wavfile.write(file, RATE, np.column_stack([sound, sound[::-1]]))
    assert np.array_equal(examples_for(model, tmp_path).recordings.values, mono)
    assert caplog.text.count("is stereo, and only ch1 is used") == 1


def test_a_cut_off_file_is_named(tmp_path, caplog):
    file = write_clips(tmp_path, 1) / "up" / "0.wav"
    file.write_bytes(file.read_bytes()[:1044])
    assert len(read_recordings(file, None, Reading()).values) == 500
    assert re.search(r"0\.wav is cut off after 1,044 of", caplog.text)


def test_an_encoding_that_does_not_fit_the_bits_is_named(tmp_path):
    file = write_clips(tmp_path, 1) / "up" / "0.wav"
    content = file.read_bytes()
    file.write_bytes(content[:20] + b"\x07" + content[21:])
    with pytest.raises(InputError, match=r"0\.wav.*MULAW"):
        read_recordings(file, None, Reading())


@pytest.mark.slow
def test_one_word_gives_one_event(tmp_path):
    model = edge_ml.train(write_clips(tmp_path / "train", 20), model="lda", events=True)
    events = edge_ml.evaluate(model, write_clips(tmp_path / "test", 10, seed=1))["events"]
    assert (events["caught"], events["false"]) == (20, 0)


@pytest.mark.slow
def test_the_tutorial_goes_from_a_folder_to_firmware(command, tmp_path):
    write_clips(tmp_path / "words", 10)
    page = (Path(__file__).parents[2] / "docs" / "events-and-sound.md").read_text(encoding="utf-8")
    for line in re.findall(r"^edge-ml (.*)", page.partition("## The front end")[0], re.MULTILINE):
        words = shlex.split(line, comments=True)
        command(*words, *["--time-limit", 1] * (words[0] == "train"))
    assert "words_feed" in (tmp_path / "firmware" / "words.h").read_text()
    assert (
        edge_ml.evaluate(edge_ml.load(tmp_path / "words.edgeml"), write_clips(tmp_path / "new", 5, 1))["accuracy"] == 1
    )


def test_rates_as_near_as_48_and_44_khz_are_told_apart(tmp_path):
    file = write_clips(tmp_path, 4, rate=44100) / "up" / "2.wav"
    wavfile.write(file, 48000, wavfile.read(file)[1])
    with pytest.raises(InputError, match=r"2\.wav is sampled at 48000 Hz, but the rest is 44100 Hz"):
        edge_ml.train(tmp_path, model="lda")


def test_mono_among_stereo_is_named_and_the_advice_works(tmp_path):
    file = write_clips(tmp_path, 4) / "up" / "2.wav"
    wavfile.write(file, RATE, np.column_stack([wavfile.read(file)[1]] * 2))
    with pytest.raises(InputError, match=r"2\.wav has\. To mix mono and stereo, give --channels ch1"):
        edge_ml.train(tmp_path, model="lda")
    assert edge_ml.train(tmp_path, model="lda", channels="ch1").facts["clips"]


def test_long_recordings_among_clips_give_many_examples_and_cost_no_clip(tmp_path):
    (write_clips(tmp_path, 6) / "noise").mkdir()
    for number in range(2):
        noise = np.random.default_rng(number).normal(0, 300, 4 * RATE)
        wavfile.write(tmp_path / "noise" / f"{number}.wav", RATE, noise.astype(np.int16))
    model = edge_ml.train(tmp_path, model="lda")
    assert model.facts["validation"]["examples"] == 12 + 2 * (4 * RATE // model.contract.window)
    assert edge_ml.evaluate(model, tmp_path)["accuracy"] == 1


def test_no_word_of_a_recording_of_two_is_dropped(model, tmp_path):
    rng = np.random.default_rng(3)
    words = [chirp(rising, 2000, rng) for rising in (True, False)]
    first, second = (in_silence(word[:, None] / word.max(), places_in(word[:, None], 3072)) for word in words)
    wavfile.write(tmp_path / "two.wav", RATE, (5000 * np.concatenate([first, second])).astype(np.int16))
    outputs = examples_for(model, tmp_path / "two.wav").run(model.contract, model.graph.run)
    assert model.answers(outputs)[[0, -1]].tolist() == ["up", "down"]
