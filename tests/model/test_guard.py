"""A window far outside the training data is out of range, for every task and on every back end."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import edge_ml
from benchmarks import guard
from edge_ml.engines.runner import ENGINES, open_engine
from edge_ml.interchange.exported import export
from edge_ml.ir import evaluate
from edge_ml.model import Channel, Contract
from edge_ml.model.guard import Guard
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.cost import cost
from firmware_export.verify.verification import verify
from tests.support import adaptive
from tests.support.families import fitted, motors

WINDOWS = motors()[["ax", "ay", "az"]].to_numpy()[: 64 * 100].reshape(-1, 64, 3)
AT_REST = np.random.default_rng(0).normal([1, 0, 0], 0.001, (20, 64, 3))
FAR = {"m/s² for g": WINDOWS * 9.81, "at rest": AT_REST, "a dead axis": WINDOWS * [1, 1, 0]}
WRONG_UNITS = np.concatenate([WINDOWS[:4], WINDOWS[:4] * 9.81, WINDOWS[:4] / 9.81])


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


@pytest.mark.parametrize("family", ["linear-svm", "linear regression", "tree multilabel", "kmeans", "kmeans anomaly"])
def test_every_task_tells_a_unit_that_is_too_large_or_too_small(family):
    model = fitted(family)
    expected = [False] * 4 + [True] * 8
    counts = model.quantize(WRONG_UNITS)
    assert model.out_of_range(WRONG_UNITS).tolist() == expected
    assert not model.out_of_range(WINDOWS).any()
    assert [report["out_of_range"] for report in model.reports(model.run(WRONG_UNITS))] == expected
    assert verify(model, CHIPS["cortex-m0"], [counts]).mismatches == 0


@pytest.mark.parametrize("names", [["ax", "ay", "az"], ["ch1", "ch2", "ch3"], ["X Accel", "Y Accel", "Z Accel"]])
def test_a_vector_is_out_of_range_under_half_its_shortest_length(names):
    """It points anywhere in training, so no single axis shows a wrong unit."""
    rng = np.random.default_rng(0)
    poses = rng.normal(size=(300, 1, 3))
    windows = poses / np.linalg.norm(poses, axis=2, keepdims=True) + rng.normal(size=(300, 16, 3)) * 0.01
    frame = pd.DataFrame(windows.reshape(-1, 3), columns=names).assign(label=np.repeat(poses[:, 0, 2] > 0, 16))
    model = edge_ml.train(frame, model="lda", features="mean", window=16, hop=16)
    assert [model.out_of_range(windows * scale).mean() for scale in (1, 0.55)] == [0, 0]
    assert model.out_of_range(windows * 0.45).all() and not model.confidence(windows * 0.45).any()


def test_three_different_quantities_are_no_vector():
    rooms = pd.DataFrame(
        np.random.default_rng(0).normal([20, 40, 600], [1, 4, 50], (500, 3)), columns=["c", "h", "lux"]
    )
    model = edge_ml.train(rooms.assign(label=rooms["c"] > 20), model="lda", window=1)
    assert not model.out_of_range(rooms.assign(lux=rooms["lux"] / 3)).any()


@given(st.sampled_from([1, 7, 2**15]), st.integers(-12, 3), st.integers(-40000, 40000), st.floats(1, 1e5), st.data())
def test_the_integer_length_follows_the_real_one(window, exponent, zero, limit_in_counts, data):
    steps = 2.0 ** (exponent + np.array([0, 1, -1]))
    channels = tuple(Channel(name, offset=-zero * step, step=step) for name, step in zip("xyz", steps, strict=True))
    contract = Contract(channels, window, bits=16 if window > 1 else data.draw(st.sampled_from([16, 32])))
    limit = limit_in_counts * steps.max()
    rng = np.random.default_rng(window)
    levels = rng.normal(size=(20, 1, 3)) * limit / 2
    counts = contract.quantize(levels + rng.normal(size=(20, window, 3)) * limit / 9)
    values = counts * steps + contract.offsets
    lengths = np.sqrt((values.mean(axis=1) ** 2 + (np.ptp(values, axis=1) / 4) ** 2).sum(axis=1)) / limit
    samples = contract.input()
    flag = Guard(sensors=((0, 1, 2),), least_lengths=(limit,)).fires(contract, samples)
    clear = np.abs(lengths - 1) > 0.02
    assert np.array_equal(evaluate([flag], {samples: counts})[0].ravel()[clear], lengths[clear] < 1)


def test_a_taught_class_is_not_too_short():
    model = adaptive.on_motors("classifier")
    windows = WINDOWS[:20, :32] / 4
    assert model.out_of_range(windows).all()
    assert not model.learn(windows[:10], "weightless").out_of_range(windows[10:]).any()


def test_a_learned_normal_has_its_own_range():
    model = adaptive.detector()
    moved = adaptive.noise(200, centre=3.5, spread=0.1, seed=4)
    learned = model.learn(moved)
    assert not learned.out_of_range(moved).any() and learned.out_of_range(moved - 11).all()


def test_the_length_adds_nothing_to_a_prediction_of_unknown(monkeypatch):
    options = {"model": "lda", "window": 64, "unknown": True, "features": "std"}
    guarded = edge_ml.train(motors(), **options)
    monkeypatch.setattr("edge_ml.model.guard.fitting.vectors", lambda _: [])
    bare = edge_ml.train(motors(), **options)
    counts, chip = guarded.quantize(WINDOWS[:4]), CHIPS["cortex-m0"]
    assert guarded.guard.sensors and not bare.guard.sensors
    assert cost(guarded, chip, counts) == cost(bare, chip, counts)


@pytest.mark.parametrize("options", [{"model": "lda"}, {"model": "mahalanobis", "task": "anomaly"}], ids=str)
def test_the_guard_adds_nothing_to_predict(options, monkeypatch):
    guarded = edge_ml.train(motors(), window=64, **options)
    monkeypatch.setattr("edge_ml.training.pipeline.fit_guard", lambda *_: Guard())
    bare = edge_ml.train(motors(), window=64, **options)
    counts, chip = guarded.quantize(WINDOWS[:4]), CHIPS["cortex-m0"]
    assert guarded.guard.rows and not bare.guard.rows
    assert cost(guarded, chip, counts) == cost(bare, chip, counts)


@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(5, random_state=0)])
def test_a_converted_classifier_is_guarded_too(estimator):
    X, unseen = np.random.default_rng(0).normal([1, 0], 0.2, (2, 400, 2))
    model = edge_ml.from_sklearn(estimator.fit(X, X[:, 0] + X[:, 1] > 1), X)
    assert model.confidence(unseen).min() >= 0.5
    assert (model.confidence(unseen * 9.81) == 0).mean() > 0.95


@pytest.mark.parametrize("estimator", [LinearRegression(), RandomForestRegressor(5, random_state=0)])
def test_a_converted_regression_tells_kelvins(estimator):
    X, unseen = np.random.default_rng(0).normal([20, 50], [5, 10], (2, 400, 2))
    model = edge_ml.from_sklearn(estimator.fit(X, X @ [-2, 1]), X)
    assert not model.out_of_range(unseen).any() and model.out_of_range(unseen + np.array([273.15, 0])).all()


def test_predict_marks_each_row_of_a_regression_and_names_the_unit(command, tmp_path):
    fitted("linear regression").save(tmp_path / "m.edgeml")
    frame = motors()
    is_wrong = frame["recording"] == frame["recording"].iloc[0]
    frame = frame.assign(**{axis: frame[axis].mask(is_wrong, frame[axis] / 9.81) for axis in ("ax", "ay", "az")})
    frame.to_csv(tmp_path / "mixed.csv", index=False)
    done = command("predict", "m.edgeml", "mixed.csv")
    rows = pd.read_csv(io.StringIO(done.stdout), dtype=str)
    assert list(rows)[-3:] == ["prediction_wear", "prediction_heat", "out_of_range"]
    assert (
        rows["out_of_range"].tolist() == np.where(rows["recording"] == rows["recording"][0], "true", "false").tolist()
    )
    assert "Likely values 9.81 times too small (g for m/s²) in ax, ay, az" in done.stderr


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
    assert '220 of 220 examples lie far outside the training data, and are out of range: "ax" is' in done.stderr
    if form == "edgeml":
        found = json.loads(command("evaluate", "m.edgeml", "wrong.csv", "--json").stdout)["out_of_range"]
        assert (found["examples"], found["channels"][0]) == (
            220,
            {"channel": "ax", "cause": "too high", "examples": 220},
        )


@pytest.mark.parametrize("name", guard.WINDOWS)
def test_on_real_recordings_it_spares_new_data_and_catches_another_unit(name, shared_data):
    as_recorded, *in_other_units = guard.shares(shared_data, name)
    assert as_recorded <= 0.01
    assert all(share > 0.95 for share in in_other_units)
