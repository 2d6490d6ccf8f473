"""Words in a room. The "word" is a tone that glides up, and other speech glides down."""

import ctypes
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

import edge_ml
from edge_ml.data import examples_for, read_recordings
from edge_ml.data.events import events_in
from edge_ml.data.sounds import END_OF_A_TAKE, Pauses, rests_for, sounding
from edge_ml.data.takes import TakeRows, takes_of, with_rest
from edge_ml.errors import InputError
from edge_ml.scoring.events import answers_of
from edge_ml.scoring.unfound import never_found
from edge_ml.stages.augmentation import Augmentation
from edge_ml.stages.decisions.events.placing import aligned, shifted
from edge_ml.stages.decisions.events.takes import Takes
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify
from tests.support import knocks
from tests.support.sounds import RATE, chirp

GUIDE = (Path(__file__).parents[2] / "docs" / "wake-word.md").read_text(encoding="utf-8")
WORD = RATE // 2


def hum(length, rng):
    return np.convolve(rng.normal(0, 100, length), np.ones(4), "same")


def write_room(folder, words, seed=0, silence=RATE, noise_seconds=20):
    rng = np.random.default_rng(seed)

    def write(path, samples):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(folder / path, RATE, samples.astype(np.int16))

    for number in range(words):
        for label, rises in (("hey", True), ("other", False)):
            before, after = (rng.normal(0, 10, rng.integers(silence + 1)) for _ in range(2))
            write(f"{label}/{number}.wav", np.concatenate([before, chirp(rises, WORD, rng), after]))
    write("other/hum.wav", hum(noise_seconds * RATE, rng))
    return folder


def spoken_in_noise(gain):
    """Ten words and ten other sounds, 2.5 s apart, about 15 dB over the noise."""
    rng = np.random.default_rng(7)
    sounds = [chirp(number % 2, WORD, rng) for number in range(20)]
    stream = np.concatenate([np.pad(sound * 1500 / sound.std(), (2 * RATE, 0)) for sound in sounds] + [np.zeros(RATE)])
    return ((stream + 2 * hum(len(stream), rng)) * gain).round().clip(-32768, 32767).astype(np.int16)


@pytest.fixture(scope="module")
def wake(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edge_ml.stages.encoders.causal.MIXED_EPOCHS", 8)
        folder = write_room(tmp_path_factory.mktemp("wake"), 24)
        return edge_ml.train(folder, events=True, background="other", chip="cortex-m4", flash="20k", ram="12k")


def test_the_word_is_found_inside_a_clip_with_a_click_before_it():
    rng = np.random.default_rng(0)
    clip = rng.normal(0, 10, 3 * RATE)
    clip[100:140] += 3000
    clip[RATE : RATE + WORD] += 2000 * np.sin(np.arange(WORD))
    first, end = sounding(clip[:, None], TakeRows(0, len(clip)), RATE)
    assert (first, end) == (RATE, RATE + WORD)


def test_the_window_follows_the_words_alone(tmp_path):
    def window(name, **options):
        recordings = read_recordings(write_room(tmp_path / name, 8, **options))
        return Takes.of(recordings, "other", is_sound=True).framing(None, None, 1)[0]

    assert window("untrimmed") == window("more noise", noise_seconds=60) == pytest.approx(1.2 * WORD, rel=0.15)


@pytest.mark.parametrize("placement", [aligned, shifted])
def test_all_of_the_background_is_trained_on(placement, tmp_path):
    recordings = read_recordings(write_room(tmp_path, 4, noise_seconds=240))
    takes = Takes.of(recordings, "other", is_sound=True)
    made = Augmentation(lambda *given: placement(takes, *given)).of(recordings, 2 * RATE, seed=0)
    assert (made.answers.iloc[:, 0] == "other").sum() >= 240 * RATE


def test_with_no_real_background_there_is_no_rate_of_false_events():
    assert knocks.door().facts["events"]["false_per_hour"] is None
    with pytest.raises(InputError, match="--false-per-hour needs recorded background"):
        edge_ml.train(knocks.takes(each=2), events=True, false_per_hour=1)


def test_one_folder_of_clips_is_told_what_to_add(tmp_path):
    with pytest.raises(InputError, match=r"finds no labels.*a folder for each kind of event.*--label-from folder"):
        edge_ml.train(write_room(tmp_path, 2, noise_seconds=1) / "hey", events=True)


def test_the_rest_between_clips_goes_on_at_their_own_noise(tmp_path):
    recordings = read_recordings(write_room(tmp_path, 8, silence=4 * RATE) / "hey")
    stream = with_rest(recordings, takes_of(recordings), RATE, RATE, 0, rests_for(recordings))
    rests = np.split(stream.values[:, 0], stream.origins.edges[1:-1])[2:-1:2]
    assert [np.diff(rest).std() / np.sqrt(2) for rest in rests] == pytest.approx([10] * 7, rel=0.15)


def test_the_rest_around_a_trimmed_clip_is_softer_than_its_word():
    tone = 1000 * np.sin(np.arange(WORD))[:, None]
    pauses = Pauses(replace(read_recordings(tone), stated_rate=RATE), [TakeRows(0, WORD)], np.random.default_rng(0))
    assert pauses.floor(tone) == pytest.approx(tone.std() / 10, rel=0.01)


@pytest.mark.slow
def test_a_network_for_soft_recordings_takes_16_bit_samples_as_they_are(tmp_path):
    for path in write_room(tmp_path, 4, noise_seconds=4).glob("*/*.wav"):
        wavfile.write(path, RATE, wavfile.read(path)[1] // 50)
    model = edge_ml.train(tmp_path, events=True, background="other", model="causal", epochs=1, filters=12)
    samples = np.array([[[-32768], [1], [32767]]])
    assert model.contract.quantize(samples).tolist() == samples.tolist()


@pytest.mark.slow
def test_a_test_folder_is_scored_by_events_and_unknown_is_none_of_them(command, tmp_path):
    write_room(tmp_path / "wake" / "train", 8, noise_seconds=4)
    test = write_room(tmp_path / "wake" / "test", 5, seed=1, noise_seconds=2)
    options = ["--events", "--background", "other", "--model", "lda", "--unknown"]
    printed = command("train", "wake", *options, "-o", "wake.edgeml").stdout
    model = edge_ml.load(tmp_path / "wake.edgeml")
    events = edge_ml.evaluate(model, test)["events"]
    assert model.facts["testing"]["events"] == events
    assert f"Events: {events['caught']} of 5 events caught" in printed and "events of 1 kind from" in printed


@pytest.mark.slow
def test_the_search_takes_the_widest_network_that_fits(wake):
    assert wake.facts["kind"] == "causal" and 12 < wake.facts["options"]["filters"] < 48
    assert wake.facts["cost"]["flash_bytes"] <= 20 * 1024 and wake.events.streak == 1
    assert wake.facts["events"]["f1"] >= 0.9 and wake.facts["events"]["hours"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("gain", [3, 1, 0.1])
def test_each_word_gives_one_event_at_any_level(wake, gain, command, tmp_path):
    wake.save(tmp_path / "wake.edgeml")
    wavfile.write(tmp_path / "room.wav", RATE, spoken_in_noise(gain))
    header, *rows = command("predict", "wake.edgeml", "room.wav", "--events").stdout.splitlines()
    times = [float(row.split(",")[header.split(",").index("t")]) for row in rows]
    assert times == pytest.approx(5 * np.arange(1, 11) + 0.2, abs=0.45)


@pytest.mark.slow
def test_a_word_that_is_caught_in_a_stream_is_not_said_to_be_never_found(wake):
    classes = [each | {"recall": 0.0} for each in wake.facts["validation"]["classes"]]
    model = replace(wake, facts=wake.facts | {"validation": {"classes": classes}})
    samples = spoken_in_noise(1)[: 2 * RATE, None]
    assert never_found(model, read_recordings(pd.DataFrame({"ch1": samples[:, 0], "label": "other"}))) == ["other"]


@pytest.mark.slow
def test_a_network_holds_out_one_of_only_two_words(tmp_path):
    write_room(tmp_path, 2)
    model = edge_ml.train(tmp_path, events=True, background="other", model="causal", epochs=1, filters=12)
    assert model.facts["events"]["expected"] == 1


@pytest.mark.slow
def test_a_word_that_clips_is_caught(wake):
    samples = spoken_in_noise(10)
    assert (samples.min(), samples.max()) == (-32768, 32767)
    stream = examples_for(wake, samples[:, None])
    assert not stream.outputs(wake)["out_of_range"].any()
    assert len(events_in(answers_of(wake, stream.recordings), wake.decision)) == 10


@pytest.mark.slow
def test_a_short_clip_is_put_where_the_network_hears_it(wake, command, tmp_path):
    folder = write_room(tmp_path / "new", 6, seed=1, silence=RATE // 2, noise_seconds=1)
    examples = examples_for(wake, folder / "hey")
    ends = [sounding(window, TakeRows(0, len(window)), RATE).end for window in next(examples.batches())]
    assert ends == pytest.approx([END_OF_A_TAKE * wake.contract.window] * 6, abs=0.05 * RATE)
    scores = edge_ml.evaluate(wake, folder)
    assert (scores["accuracy"], scores["events"]["caught"], scores["events"]["false"]) == (1, 6, 0)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m4", "cortex-m33", "rv32imc"])
def test_the_network_streams_alike_on_a_chip(wake, chip):
    examples = examples_for(wake, spoken_in_noise(1)[3 * RATE : 6 * RATE, None])
    assert verify(wake, CHIPS[chip], examples[::8].counts(wake.contract), block=160).mismatches == 0


@pytest.mark.slow
def test_a_seed_gives_the_same_network_on_one_core_as_on_all(tmp_path):
    words = [sys.executable, "-m", "edge_ml", "train", write_room(tmp_path / "wake", 6), "--events"]
    words += ["--background", "other", "--model", "causal", "--epochs", "1", "-o"]
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    subprocess.run([*one_core, *words, tmp_path / "a.edgeml"], check=True)
    subprocess.run([*words, tmp_path / "b.edgeml"], check=True)
    assert (tmp_path / "a.edgeml").read_bytes() == (tmp_path / "b.edgeml").read_bytes()


@pytest.mark.slow
def test_the_guide_goes_from_folders_to_firmware_that_wakes(command, tmp_path):
    write_room(tmp_path / "wake", 24)
    write_room(tmp_path / "field", 5, seed=1, silence=RATE // 2, noise_seconds=2)
    for line in re.findall(r"^edge-ml (.*)", GUIDE, re.MULTILINE):
        command(*shlex.split(line), *["--model", "causal", "--epochs", 8] * line.startswith("train"))
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", GUIDE, re.DOTALL)[1])
    build = "gcc -O2 -Wall -Werror -shared -fPIC -Ifirmware main.c firmware/wake.c -o wake.so"
    subprocess.run(build.split(), cwd=tmp_path, check=True)
    hears = ctypes.CDLL(str(tmp_path / "wake.so")).hears_the_word
    assert sum(hears(block.tobytes(), 160) for block in spoken_in_noise(1).reshape(-1, 160)) == 10
