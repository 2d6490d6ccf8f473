"""ESPHome's wake words, from a manifest to an event."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.io import wavfile

import edge_ml
from edge_ml import InputError
from edge_ml.data import examples_for
from edge_ml.model.events import EventRule
from firmware_export.codegen.source import model_sources
from gateway.storage.intake import Message
from tests.events.test_everywhere import in_c
from tests.features.test_micro import frames_of
from tests.support.sounds import syllables
from tests.support.streams import classify
from tests.support.tflite_files import Writer, litert_outputs

SETTINGS = {"probability_cutoff": 0.9, "feature_step_size": 10, "sliding_window_size": 3}


def loudness_network(frames, bands=40):
    """Its probability rises with the mean of its input. The input's scale and zero point are not ESPHome's."""
    net = Writer((1, frames, bands), 0.2, -100)
    weights = net.constant(np.full((1, frames * bands), 100), 0.005 / frames / bands, dtype="int8")
    logit = net.add("FULLY_CONNECTED", [net.input, weights, None], 0.1, 0, "FullyConnected")
    net.add("QUANTIZE", [net.add("LOGISTIC", [logit], 1 / 256, -128)], 1 / 256, 0, dtype="uint8")
    return net


def manifest(folder, frames=3, micro=SETTINGS, **changes):
    loudness_network(frames).save(folder / "word.tflite")
    document = {"type": "micro", "wake_word": "Hey You", "model": "word.tflite", "version": 2, "micro": micro}
    (path := folder / "word.json").write_text(json.dumps(document | changes))
    return path


def fired_in_esphome(probabilities, cutoff, averaged, frames):
    """ESPHome looks at the latest probability after every frame, and has a new one after `frames` of them."""
    recent, ignored = [0] * averaged, 100
    for at, probability in enumerate(probabilities):
        ignored -= (frames - 1) * (recent[-1] < cutoff) + (probability < cutoff)
        recent = [*recent[1:], probability]
        if ignored <= 0 and sum(recent) > cutoff * averaged:
            recent, ignored = [0] * averaged, 100
            yield at


def fired(rule, probabilities, passed=1):
    function, count = rule.function(2, has_confidence=True), len(probabilities)
    given = {"scores": np.column_stack([255 - probabilities, probabilities]), "passed": np.full(count, passed)}
    given |= {"prediction": (probabilities > 127).astype(int), "triggered": np.ones(count, int)}
    return np.flatnonzero(function.run(*function.arguments(given), **function.layout.new_stream(count))["event"] == 1)


@pytest.mark.parametrize(("probability", "averaged", "frames"), [(0.97, 5, 3), (0.35, 1, 2), (0.5, 40, 3)])
def test_the_rule_fires_when_esphomes_does(probability, averaged, frames):
    rng, cutoff = np.random.default_rng(0), int(probability * 255)
    levels = rng.choice([0, 0, cutoff - 1, cutoff, cutoff + 1, 255, 255], 120)
    probabilities = levels.repeat(rng.integers(1, 20, len(levels)))
    expected = list(fired_in_esphome(probabilities, cutoff, averaged, frames))
    assert len(expected) > 5
    assert fired(EventRule.of_wake_word(probability, averaged, 100 // frames), probabilities).tolist() == expected


def test_an_answer_counts_for_each_window_that_has_passed():
    rule, probabilities = EventRule.of_wake_word(0.9, 5, 33), np.repeat([0, 255, 0, 255], [17, 3, 17, 2])
    assert fired(rule, probabilities, passed=2).tolist() == [19]


def test_the_network_gets_esphomes_bytes_whatever_its_tensor_says(tmp_path):
    model, samples = edge_ml.from_network(manifest(tmp_path)), syllables(-10)
    tensors = ((frames_of(samples) * 256 + 333) // 666 - 128).clip(-128, 127).reshape(-1, 3, 40)
    expected = litert_outputs((tmp_path / "word.tflite").read_bytes(), tensors)[:, 0]
    windows = sliding_window_view(samples.astype(float), 800)[::480, :, None]
    assert len(set(expected)) > 5
    assert np.array_equal(model.run(windows)["scores"][:, 1], expected)
    assert model.labels == ("none", "Hey You") and model.events == EventRule(90, 3, 33, 0, cutoff=229)
    assert "over 229 in the last 3 windows" in model_sources(model, "m")["m.h"]


def test_a_recording_that_is_mostly_deaf_time_gets_a_warning(tmp_path, caplog):
    wavfile.write(tmp_path / "short.wav", 16000, syllables(0, 16000))
    examples_for(edge_ml.from_network(manifest(tmp_path)), tmp_path / "short.wav", pads=False)
    assert "no event comes in the first 1.0 s" in caplog.text


def test_version_1_has_a_frame_every_20_ms_and_another_name_for_its_window(tmp_path):
    micro = {"probability_cutoff": 0.5, "sliding_window_average_size": 10}
    edge_ml.from_network(manifest(tmp_path, frames=1, micro=micro, version=1)).save(tmp_path / "m.edgeml")
    model = edge_ml.load(tmp_path / "m.edgeml")
    assert (model.contract.window, model.contract.hop, model.contract.rate_hz) == (480, 320, 16000)
    assert model.events == EventRule(50, 10, 100, 0, cutoff=127)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"micro": None}, {}, "no manifest"),
        ({"version": 3}, {}, '"version" must be a whole number from 1 to 2'),
        ({"micro": SETTINGS | {"probability_cutoff": 97}}, {}, '"probability_cutoff" must be a number from 0 to 1'),
        ({"micro": SETTINGS | {"sliding_window_size": 10**9}}, {}, '"sliding_window_size" must be'),
        ({"wake_word": 7}, {}, '"wake_word" must be a line of text'),
        ({"model": "https://example.org/word.tflite"}, {}, "Download"),
        ({"model": "absent.tflite"}, {}, "absent.tflite"),
        ({"model": "narrow.tflite"}, {}, "is no wake word"),
        ({}, {"hop": 160}, "Leave --hop out"),
        ({}, {"rate": 8000}, "16,000 Hz"),
        ({}, {"labels": "word"}, "two --labels"),
    ],
)
def test_what_is_no_wake_word_is_refused_by_its_cause(changes, options, message, tmp_path):
    loudness_network(3, bands=32).save(tmp_path / "narrow.tflite")
    with pytest.raises(InputError, match=message):
        edge_ml.from_network(manifest(tmp_path, **changes), **options)


def test_okay_nabu_fires_alike_in_predict_in_c_and_in_the_gateway(shared_data, command, tmp_path):
    folder = shared_data / "stateful"
    command("import", folder / "okay_nabu.json", "-o", "m.edgeml")
    (tmp_path / "events.csv").write_text(command("predict", "m.edgeml", folder / "okay_nabu", "--events").stdout)
    events, model = pd.read_csv(tmp_path / "events.csv"), edge_ml.load(tmp_path / "m.edgeml")
    assert list(Counter(events["file"]).values()) == [1, 1, 2]

    samples = wavfile.read(folder / "okay_nabu" / "3.wav")[1]
    expected = events["sample"].tolist()[2:]
    frame = pd.DataFrame({"t": np.arange(len(samples)) / 16000, "ch1": samples})
    assert in_c(model, frame, tmp_path)[0] == [(at, 1) for at in expected]
    bodies = ({"t": at / 16000, "ch1": samples[at : at + 1024].tolist()} for at in range(0, len(samples), 1024))
    results, _ = classify([Message("sensors/a/data", json.dumps(body).encode()) for body in bodies], model)
    assert [(round(each["t"] * 16000), each["prediction"]) for each in results] == [
        (at, "Okay Nabu") for at in expected
    ]


def test_okay_nabu_keeps_within_its_limits_on_a_cortex_m4(shared_data, command):
    folder = shared_data / "stateful"
    command("import", folder / "okay_nabu.json", "-o", "m.edgeml")
    words = "verify", "m.edgeml", folder / "okay_nabu" / "2.wav", "--chip", "cortex-m4", "--stream", "--json"
    report = json.loads(command(*words).stdout)
    assert report["mismatches"] == 0
    assert report["ram_bytes"] <= 12_000 and report["instructions"] * 16000 / 480 <= 6_500_000


def test_the_voice_detector_hears_speech_and_not_the_quiet_before_it(shared_data):
    model = edge_ml.from_network(shared_data / "stateful" / "vad.json")
    samples = wavfile.read(shared_data / "stateful" / "okay_nabu" / "1.wav")[1]
    labels = model.predict(sliding_window_view(samples.astype(float), 800)[::480, :, None])
    assert set(labels[30:60]) == {"none"} and set(labels[90:100]) == {"vad"}


def test_the_voice_detectors_network_alone_keeps_its_state_as_litert_does(shared_data):
    path = shared_data / "stateful" / "vad.tflite"
    model = edge_ml.from_network(path, task="regress")
    tensors = ((frames_of(syllables(-10, 32000)) * 256 + 333) // 666 - 128).clip(-128, 127).reshape(-1, 3, 40)
    assert model.contract.hop == model.contract.window == 3
    assert np.array_equal(
        model.run(tensors.astype(np.int8))["scores"] + 128, litert_outputs(path.read_bytes(), tensors)
    )
