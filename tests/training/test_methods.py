import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes, load_digits, make_blobs, make_moons
from sklearn.neighbors import KNeighborsClassifier

import edge_ml
from benchmarks import methods
from edge_ml import InputError
from edge_ml.stages.heads.learners.kinds import KINDS
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.verification import verify

CLASSIFIERS = list(KINDS["classify"])


def rows(seed, count=600):
    return np.random.default_rng(seed).uniform(-2, 2, (count, 3))


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_every_classifier_learns(kind):
    X, y = make_blobs(900, centers=[[0, 0], [6, 1], [2, 7]], random_state=0)
    assert edge_ml.evaluate(edge_ml.train(X[:600], y[:600], model=kind), X[600:], y[600:])["accuracy"] > 0.97


@pytest.mark.parametrize("kind", KINDS["regress"])
def test_every_regressor_answers_in_each_targets_unit(kind):
    def targets(X):
        return pd.DataFrame({"pascal": 101325 + 40 * X[:, 0] - 9 * X[:, 1], "gram": 1e-3 * X[:, 2]})

    model = edge_ml.train(rows(0), targets(rows(0)), model=kind)
    report = edge_ml.evaluate(model, rows(1), targets(rows(1)))
    assert (model.task, model.labels) == ("regress", ("pascal", "gram"))
    assert all(target["r2"] > 0.9 for target in report["targets"])
    assert report["targets"][0]["rmse"] == pytest.approx(
        np.sqrt(((model.predict(rows(1)) - targets(rows(1))) ** 2).mean()["pascal"])
    )


@pytest.mark.parametrize("kind", KINDS["multilabel"])
def test_every_multilabel_kind_learns(kind):
    model = edge_ml.train(rows(0), rows(0)[:, :2] > [0, 1], model=kind)
    assert (model.predict(rows(1)) == (rows(1)[:, :2] > [0, 1])).mean() > 0.9
    assert all(label["f1"] > 0.8 for label in edge_ml.evaluate(model, rows(1), rows(1)[:, :2] > [0, 1])["classes"])


def test_labels_may_be_listed_in_one_cell():
    frame = pd.DataFrame(
        {"a": [0, 0, 9, 9] * 5, "b": [0, 9, 0, 9] * 5, "label": [None, "worn", "leak", "Leak| worn"] * 5}
    )
    model = edge_ml.train(frame, task="multilabel", model="tree")
    assert [r["prediction"] for r in model.reports(model.run(frame[:4]))] == [[], ["worn"], ["leak"], ["leak", "worn"]]


def test_a_line_tells_values_between_its_training_values():
    model = edge_ml.train(pd.DataFrame({"x": range(6), "target": range(1, 13, 2)}), model="linear")
    assert_allclose(model.predict([[2], [2.4], [7]]), [5, 5.8, 15], atol=0.02)


def test_tips_for_a_street_guitarist(tmp_path):
    counts = {"jazz,yes": 3, "jazz,no": 2, "rock,yes": 4, "country,yes": 2, "country,no": 3}
    (tmp_path / "tips.csv").write_text("genre,tip\n" + "".join(f"{row}\n" * count for row, count in counts.items()))
    model = edge_ml.train(tmp_path / "tips.csv", label="tip", model="naive-bayes", smoothing=0)
    genres = [["jazz"], ["Rock"], ["country"]]
    assert model.predict(genres).tolist() == ["yes", "yes", "no"]
    assert model.confidence(genres).tolist() == [0.6, 1, 0.6]
    with pytest.raises(InputError, match='"genre" is "polka", which is none of country, jazz, rock'):
        model.predict([["polka"]])


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_every_kind_takes_states(kind):
    frame = pd.DataFrame({"x": rows(0)[:, 0], "mode": np.array(["a", "b", "c"])[np.arange(600) % 3]})
    frame["label"] = np.where((frame["mode"] == "b") | (frame["x"] > 1.8), "on", "off")
    assert (edge_ml.train(frame, model=kind).predict(frame) == frame["label"]).mean() > 0.94


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_knn_on_all_its_points_is_the_textbooks(metric, weights):
    X, y = rows(0, 200), np.random.default_rng(0).integers(3, size=200)
    model = edge_ml.train(X, y, model="knn", neighbors=5, metric=metric, weights=weights, prototypes=200, scale=False)
    textbook = KNeighborsClassifier(5, metric=metric, weights=weights).fit(X, y)
    assert (model.predict(rows(1)) == textbook.predict(rows(1))).mean() > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {"model": "kmeans"},
        {"model": "dbscan"},
        {"model": "som", "grid": "2x2"},
        *({"model": "hierarchical", "direction": way} for way in ("bottom-up", "top-down")),
        *(
            {"model": "hierarchical", "direction": way, "distance": 9, "scale": False}
            for way in ("bottom-up", "top-down")
        ),
    ],
    ids=str,
)
def test_four_blobs_are_found_and_new_points_join_them(options):
    X, y = make_blobs(800, centers=[[0, 0], [14, 1], [1, 12], [15, 13]], random_state=0)
    model = edge_ml.train(X[:500], **options)
    report = edge_ml.evaluate(model, X[500:], y[500:])
    assert model.labels[:4] == (0, 1, 2, 3) and model.labels[4:] in ((), ("noise",))
    assert report["adjusted_rand"] > 0.95 and report["silhouette"] > 0.75


def test_dbscan_follows_shapes_and_answers_noise():
    X, y = make_moons(1500, noise=0.05, random_state=0)
    model = edge_ml.train(X, model="dbscan", distance=0.25)
    assert edge_ml.evaluate(model, X, y)["adjusted_rand"] > 0.99
    assert model.predict([[5, 5], [-1, -0.5], [0, 1]]).tolist()[:2] == ["noise", "noise"]


def test_neighbouring_cells_of_a_map_hold_neighbouring_data():
    line = np.linspace(0, 1, 300)[:, None] * [1, 2]
    cells = edge_ml.train(line, model="som", grid="1x6").predict(line)
    assert sorted(cells) in (cells.tolist(), cells.tolist()[::-1]) and len(set(cells)) == 6


@pytest.mark.parametrize("kind", KINDS["anomaly"])
def test_detectors_meet_the_wanted_false_alarms_and_catch_faults(kind):
    rng = np.random.default_rng(0)
    normal, fresh = rng.normal(size=(2, 4000, 2)) @ [[1, 1, 0], [0, 0.1, 1]] + rng.normal(0, 0.05, (2, 4000, 3))
    model = edge_ml.train(normal, task="anomaly", model=kind, false_alarms=0.05)
    assert 0.03 < (model.predict(fresh) == "anomaly").mean() < 0.08
    assert model.predict([[4, -4, 0], [1e9, -1e9, 0], [0, 0, 0]]).tolist() == ["anomaly", "anomaly", "normal"]


def test_one_wild_channel_among_many_is_an_anomaly():
    normal = np.random.default_rng(0).normal(size=(2000, 100))
    for kind in KINDS["anomaly"]:
        for known in (normal, normal[:100]):
            assert set(edge_ml.train(known, task="anomaly", model=kind).predict(1e6 * np.eye(100))) == {"anomaly"}


def test_one_glitch_does_not_blind_a_detector():
    normal = np.random.default_rng(0).normal(size=(1000, 1))
    normal[5] = 9999
    assert edge_ml.train(normal, task="anomaly").predict([[0], [7]]).tolist() == ["normal", "anomaly"]


def test_a_rare_class_does_not_win_knn_votes_far_from_home():
    X, y = np.random.default_rng(0).normal(size=(2000, 2)), np.arange(2000) % 20 == 0
    X[y] += 1.5
    assert edge_ml.train(X, y, model="knn", neighbors=3).facts["validation"]["accuracy"] > 0.95


def test_whole_numbers_in_y_can_be_a_target():
    assert edge_ml.train(*load_diabetes(return_X_y=True), model="linear").task == "regress"


def test_empty_labels_are_not_no_and_a_rare_label_is_validated():
    frame = pd.DataFrame(rows(0), columns=list("abc")).eval("leak = a > 0").assign(worn=0.0)
    frame.loc[10:59, ["worn", "b"]] = 1, 9
    frame = frame.astype(float).mask(np.outer(np.arange(600) % 3 == 0, [0, 0, 0, 1, 1]) > 0)
    report = edge_ml.train(frame, label="leak,worn", model="tree").facts["validation"]
    assert report["examples"] == 400 and report["macro_f1"] > 0.98


def test_a_detector_does_not_learn_from_labelled_anomalies():
    X = np.vstack([rows(0), rows(1) + 9])
    model = edge_ml.train(X, ["ok"] * 600 + ["leak"] * 600, task="anomaly")
    report = edge_ml.evaluate(model, X, ["ok"] * 600 + ["leak"] * 600)
    assert (report["auc"], model.facts["validation"]["auc"]) == (1, 1)
    assert report["f1"] > 0.98 and report["false_alarms"] < 0.03


def test_rows_without_a_label_are_used_only_on_request():
    X, y = load_digits(return_X_y=True)
    partly = np.where(np.random.default_rng(0).random(1200) < 0.05, y[:1200], np.nan)
    accuracy = {
        way: edge_ml.evaluate(edge_ml.train(X[:1200], partly, model="tree", unlabelled=way), X[1200:], y[1200:])[
            "accuracy"
        ]
        for way in ("ignore", "self-training", "spreading")
    }
    assert min(accuracy["spreading"], accuracy["self-training"]) > accuracy["ignore"] + 0.05


def test_knn_on_digits_in_4_kb():
    model, accuracy = methods.digits_knn()
    assert accuracy >= 0.975
    assert verify(model, CHIPS["cortex-m0"]).flash_bytes <= 4000


def test_boosting_on_a_power_plant_in_16_kb(shared_data):
    model, rmse = methods.power_plant_boosting(shared_data)
    assert rmse <= 3.9
    assert verify(model, CHIPS["cortex-m0"]).flash_bytes <= 16000
