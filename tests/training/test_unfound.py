"""A model that never finds some of its classes says so."""

import json

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import edge_ml
from edge_ml.training import search
from edge_ml.training.search import candidates


def rows(rare=6):
    """The classes c to f are rare, and look just like a."""
    labels = np.repeat(list("abcdef"), [200, 200, *[rare] * 4])
    return pd.DataFrame({"x": 1.0 * (labels == "b"), "label": labels})


def levels():
    """Six classes that one channel tells apart."""
    y = np.arange(300) % 6
    return (y + np.random.default_rng(0).normal(0, 0.1, len(y)))[:, None], y


@pytest.mark.parametrize("kind", ["auto", "tree", "forest", "logistic", "mlp", "boosting", "svm"])
def test_classes_that_are_never_found_are_named_with_what_to_try(kind, caplog, monkeypatch):
    monkeypatch.setattr(search, "propose", lambda *given: candidates.propose(*given)[:1])
    with parallel_config(backend="sequential"):
        model = edge_ml.train(rows(), model=kind)
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert warning.startswith("This model never finds 4 of its 6 classes: 'c', 'd', 'e', 'f'. Try ")
    assert "--balance" in warning and ("--model auto" in warning) == (kind != "auto")
    assert model.facts["never_found"] == list("cdef")


def test_a_model_that_finds_every_class_says_nothing(caplog):
    assert "never_found" not in edge_ml.train(*levels(), model="lda", unknown=True).facts and not caplog.text


def test_a_class_that_only_some_fold_found_is_named_too():
    """Each subject has most of another class, so the folds give their two leaves to different classes."""
    subject = np.repeat(range(4), [100, 110, 120, 130])
    y = np.where(np.arange(len(subject)) % 100 < 30, np.arange(len(subject)) % 6, subject)
    X = y[:, None] * 1.0
    model = edge_ml.train(pd.DataFrame({"x": X[:, 0], "label": y, "subject": subject}), model="tree", leaves=2)
    validated = {each["label"] for each in model.facts["validation"]["classes"] if each["recall"]}
    answered = set(model.predict(X))
    assert validated - answered and set(model.facts["never_found"]) >= set(y) - answered


def test_a_class_that_is_found_only_where_it_was_learned_by_heart_is_named():
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = np.where(np.arange(200) % 50, "usual", "odd")
    model = edge_ml.train(X, y, model="tree")
    assert "odd" in model.predict(X) and model.facts["never_found"] == ["odd"]


def test_a_label_among_several_is_named():
    frame = rows().assign(leak=lambda each: each["label"] == "b", worn=lambda each: each["label"] == "c")
    assert edge_ml.train(frame, label="leak,worn", channels="x", model="tree").facts["never_found"] == ["worn"]


def test_a_detector_that_finds_none_of_the_labelled_anomalies_says_so(caplog):
    X = np.r_[np.random.default_rng(0).normal(size=(300, 2)), np.zeros((20, 2))]
    edge_ml.train(X, ["normal"] * 300 + ["leak"] * 20, task="anomaly", model="mahalanobis")
    assert "never finds 1 of its 2 classes: 'anomaly'" in caplog.text


def test_a_class_that_is_never_found_in_the_test_folder_is_named(tmp_path, caplog):
    frame = rows(rare=0)
    for part, recorded in {"train": frame, "test": frame.assign(x=0.0)}.items():
        (tmp_path / part).mkdir()
        recorded.to_csv(tmp_path / part / "rows.csv", index=False)
    assert "never_found" not in edge_ml.train(tmp_path, model="tree").facts
    assert "In the test folder the model never finds 'b'." in caplog.text


def test_evaluate_names_the_classes_that_it_never_saw_found():
    model = edge_ml.train(rows(rare=0), model="tree")
    notes = edge_ml.evaluate(model, rows(rare=0).assign(x=0.0))["notes"]
    assert notes[0] == "In these recordings the model never finds 'b'."


@pytest.mark.slow
def test_the_command_says_it_first_and_once(command, tmp_path):
    rows().to_csv(tmp_path / "rows.csv", index=False)
    words = "train", "rows.csv", "--model", "tree", "-o", "m.edgeml"
    done = command(*words)
    first = done.stdout.splitlines()[0]
    assert first.startswith("This model never finds 4 of its 6 classes") and "never finds" not in done.stderr
    report = json.loads(command(*words, "--json").stdout)
    assert (report["never_found"], report["notes"]) == (list("cdef"), [first])
    assert "never finds: c, d, e, f" in command("inspect", "m.edgeml").stdout
