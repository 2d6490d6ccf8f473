"""`import --features` and `--events` around a network that was trained on frames."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from scipy.io import wavfile
from sklearn.linear_model import LogisticRegression

import edge_ml
from edge_ml import InputError
from edge_ml.cli.import_ import agreement_in_words
from edge_ml.ir import evaluate
from edge_ml.model import Channel, Contract
from edge_ml.networks.importing.front_end import SPECTROGRAMS
from edge_ml.quantize.counts import counts_of
from tests.networks.test_wake_words import loudness_network
from tests.support.sounds import RATE, chirp, chirps, write_clips
from tests.support.tflite_files import litert_outputs

WINDOW = 2048
LABELS = "_silence_,down,_unknown_,up"


def frames_of(term, X):
    contract = Contract((Channel("ch1"),), X.shape[1], rate_hz=float(RATE))
    counts = counts_of(contract)
    frames = SPECTROGRAMS[term.partition(":")[0]].of(term, contract).frames(counts, RATE)
    return evaluate([frames.node], {counts.node: contract.quantize(X)})[0] * frames.step + frames.zero


def trained(folder, term, channels_first=False):
    """Writes a linear network for `LABELS`, where unknown is loud noise. Returns its path, and its float twin."""
    rng = np.random.default_rng(0)
    X, y = chirps(40, seed=0)
    X = np.concatenate([X, rng.normal(0, 10, (40, WINDOW, 1)), rng.normal(0, 1000, (40, WINDOW, 1))])

    def inputs(windows):
        frames = frames_of(term, windows)
        return frames.transpose(0, 2, 1) if channels_first else frames

    learner = LogisticRegression(C=0.01, max_iter=1000)
    learner.fit(inputs(X).reshape(len(X), -1), [*(1 + 2 * y), *[0] * 40, *[2] * 40])
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        net (float[N,{",".join(map(str, inputs(X[:1]).shape[1:]))}] x) => (float[N,4] y)
        {{ row = Flatten(x) logits = Gemm<transB=1>(row, weights, bias) y = Softmax(logits) }}""")
    for name, values in (("weights", learner.coef_), ("bias", learner.intercept_)):
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx", lambda windows: learner.predict(inputs(windows).reshape(len(windows), -1))


@pytest.mark.parametrize(
    ("term", "channels_first"),
    [
        ("mfcc:coefficients=8", False),
        pytest.param("mel", True, marks=pytest.mark.slow),
        pytest.param("micro:frame=248/stride=120/bands=20", False, marks=pytest.mark.slow),
    ],
)
def test_a_float_network_answers_from_samples_as_it_does_on_their_frames(term, channels_first, tmp_path):
    path, predict = trained(tmp_path, term, channels_first)
    rng = np.random.default_rng(1)
    X = np.concatenate([chirps(20, seed=1)[0], *(rng.normal(0, level, (20, WINDOW, 1)) for level in (10, 1000))])
    model = edge_ml.from_network(path, X, features=term, rate=RATE, labels=LABELS)
    assert model.contract.window == WINDOW
    assert model.predict(X).tolist() == np.array(LABELS.split(","))[predict(X)].tolist()


@pytest.mark.parametrize(("term", "window"), [("mel:bands=40", 768), ("micro", 560)])
def test_an_int8_network_gives_litert_s_bytes_for_the_scaled_frames(term, window, tmp_path):
    path = loudness_network(5).save(tmp_path / "net.tflite")
    X = np.array([chirp(True, window, np.random.default_rng(seed)) for seed in range(30)])[:, :, None]
    frames = frames_of(term, X)
    mean = float(round(frames.mean()))
    model = edge_ml.from_network(path, features=term, rate=RATE, task="regress", input_mean=mean, input_std=1.7)
    expected = litert_outputs(path.read_bytes(), np.rint((frames - mean) / 1.7 / 0.2 - 100).clip(-128, 127))
    assert len(np.unique(expected)) > 5
    assert np.array_equal(model.run(X)["scores"] + 128, expected)


@pytest.mark.slow
def test_events_are_tuned_on_the_data_and_no_background_gives_one(tmp_path):
    path, _ = trained(tmp_path, "mel")
    clips, rng = write_clips(tmp_path / "clips", 15), np.random.default_rng(0)
    for label, level in (("_silence_", 10), ("_unknown_", 1000)):
        (clips / label).mkdir()
        for number in range(5):
            wavfile.write(clips / label / f"{number}.wav", RATE, rng.normal(0, level, RATE).astype(np.int16))
    model = edge_ml.from_network(path, clips, features="mel", labels=LABELS, events=True, false_per_hour=0)
    assert model.labels == ("_silence_", "down", "up") and model.event_labels == ["down", "up"]
    assert set(model.predict(rng.normal(0, 1000, (5, WINDOW, 1)))) == {"_silence_"}
    found = model.facts["events"]
    assert found["false"] == 0 and found["caught"] >= 27 and found["expected"] == 30
    assert edge_ml.tune(model, clips, false_per_hour=0).events == model.events


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "fft"}, "one of mel, mfcc, micro"),
        ({"features": "mel"}, "--rate"),
        ({"features": "mel", "rate": RATE}, "mel:bands=40"),
        ({"features": "micro", "window": 2000}, "5 frames, which are 1,120 samples"),
        ({"features": "micro:frame=481"}, "a multiple of 4"),
        ({"features": "micro", "data": np.full((9, 1120, 1), 0.5)}, "samples of 16 bits"),
        ({"false_per_hour": 1}, "only for --events"),
        ({"events": True, "false_per_hour": 1}, "needs DATA"),
        ({"events": True, "task": "regress"}, "for a classifier"),
        ({"events": True, "labels": "yes,no"}, "needs --background"),
        ({"events": True, "labels": "yes,no", "background": "quiet"}, "some of the labels yes, no"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)):
        edge_ml.from_network(loudness_network(5).save(tmp_path / "net.tflite"), **options)


def test_few_examples_get_the_least_agreement_that_they_show():
    facts = {"float_agreement": 1.0, "runtime": "LiteRT"}
    assert "at least 94.8% of" in agreement_in_words(facts | {"examples": 57})  # 0.05 ** (1 / 57)
    assert agreement_in_words(facts | {"examples": 1000}) == "It agrees with LiteRT on 100.00% of 1,000 examples."
