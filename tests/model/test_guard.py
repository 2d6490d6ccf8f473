"""A window far outside the training data has no confidence."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import edge_ml
from benchmarks.guard import shares
from edge_ml.engines.runner import ENGINES, open_engine
from edge_ml.interchange.exported import export
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.cost import cost
from firmware_export.verify.verification import verify
from tests.support.families import fitted, motors

WINDOWS = motors()[["ax", "ay", "az"]].to_numpy()[: 64 * 100].reshape(-1, 64, 3)
AT_REST = np.random.default_rng(0).normal([1, 0, 0], 0.001, (20, 64, 3))
FAR = {"m/s² for g": WINDOWS * 9.81, "at rest": AT_REST, "a dead axis": WINDOWS * [1, 1, 0]}


@pytest.mark.parametrize("far", FAR)
def test_confidence_is_0_on_every_back_end(far):
    model = fitted("linear-svm")
    counts = model.quantize(np.concatenate([WINDOWS[:20], FAR[far][:20]]))
    for engine in ENGINES:
        confidence = open_engine(model, engine)[1](counts)["confidence"][:, 0]
        assert (confidence > 0).tolist() == [True] * 20 + [False] * 20
    assert verify(model, CHIPS["cortex-m0"], [counts[16:24]]).mismatches == 0


@pytest.mark.parametrize("far", FAR)
def test_with_unknown_it_is_unknown(far):
    assert set(fitted("lda with unknown").predict(FAR[far])) == {"unknown"}


def test_the_guard_adds_nothing_to_predict(monkeypatch):
    guarded = edge_ml.train(motors(), model="lda", window=64)
    monkeypatch.setattr("edge_ml.training.pipeline.fit_guard", lambda *_: None)
    bare = edge_ml.train(motors(), model="lda", window=64)
    counts, chip = guarded.quantize(WINDOWS[:4]), CHIPS["cortex-m0"]
    assert guarded.guard and not bare.guard
    assert cost(guarded, chip, counts) == cost(bare, chip, counts)


@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(5, random_state=0)])
def test_a_converted_classifier_is_guarded_too(estimator):
    X, unseen = np.random.default_rng(0).normal([1, 0], 0.2, (2, 400, 2))
    model = edge_ml.from_sklearn(estimator.fit(X, X[:, 0] + X[:, 1] > 1), X)
    assert model.confidence(unseen).min() >= 0.5
    assert (model.confidence(unseen * 9.81) == 0).mean() > 0.95


def test_a_slow_sensor_keeps_its_answers_in_another_season():
    rng = np.random.default_rng(0)
    winter = rng.normal([20, 28], [1, 4], (2000, 2))
    model = edge_ml.train(winter, winter[:, 0] > 20, model="lda")
    assert model.confidence(winter + np.array([10, 35])).min() > 0.5


@pytest.mark.parametrize("form", ["edgeml", "onnx"])
def test_predict_and_evaluate_say_how_many_and_which_channel(command, tmp_path, form):
    model = fitted("linear-svm")
    (tmp_path / f"m.{form}").write_bytes(model.content if form == "edgeml" else export(model, form))
    motors().assign(ax=motors()["ax"] * 9.81).to_csv(tmp_path / "wrong.csv", index=False)
    done = command("predict", f"m.{form}", "wrong.csv")
    assert set(pd.read_csv(io.StringIO(done.stdout))["confidence"]) == {0}
    assert '220 of 220 examples lie far outside the training data, and have a confidence of 0: "ax" is' in done.stderr
    if form == "edgeml":
        found = json.loads(command("evaluate", "m.edgeml", "wrong.csv", "--json").stdout)["out_of_range"]
        assert (found["examples"], found["channels"][0]) == (
            220,
            {"channel": "ax", "cause": "too high", "examples": 220},
        )


@pytest.mark.parametrize("name", ["hapt", "watch_exercises", "xiao_gestures", "cwru_bearing", "occupancy"])
def test_on_real_recordings_it_spares_new_data_and_catches_another_unit(name, shared_data):
    as_recorded, in_another_unit = shares(shared_data, name)
    assert as_recorded <= 0.01
    assert in_another_unit is None or in_another_unit > 0.95
