"""Which labels a detector takes for normal."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError

LEVELS = {"low_ok": 0, "high_ok": 10, "low_weight": 5}


def rows(label, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(LEVELS[label], 0.1, (300, 2)), columns=["a", "b"])


@pytest.fixture
def fans(tmp_path):
    for label in LEVELS:
        (tmp_path / "fans" / label).mkdir(parents=True)
        for seed in (1, 2):
            rows(label, seed).to_csv(tmp_path / "fans" / label / f"{seed}.csv", index=False)
    return tmp_path / "fans"


def detector(data, **options):
    return edge_ml.train(data, task="anomaly", model="kmeans", window=1, **options)


def test_folders_of_faults_are_never_trained_as_normal_unasked(fans):
    with pytest.raises(InputError, match="--normal which labels mean normal: high_ok, low_ok, low_weight"):
        detector(fans)
    with pytest.raises(InputError, match='--normal names "hihg_ok", which is none of'):
        detector(fans, normal="low_ok,hihg_ok")


@pytest.mark.parametrize("words", ["--normal low_ok --normal high_ok", "--normal low_ok,high_ok"])
def test_several_labels_may_be_normal(command, fans, tmp_path, words):
    command("train", fans, "--model", "kmeans", "--window", 1, *words.split(), "-o", "m.edgeml")
    model = edge_ml.load(tmp_path / "m.edgeml")
    alarms = {label: (model.predict(rows(label)) == "anomaly").mean() for label in LEVELS}
    assert alarms == pytest.approx({"low_ok": 0, "high_ok": 0, "low_weight": 1}, abs=0.04)
    report = json.loads(command("evaluate", "m.edgeml", fans / "low_weight", "--json").stdout)
    assert (report["f1"], report["false_alarms"]) == (1, None)


def test_a_label_may_hold_a_comma_or_be_a_number():
    frame = pd.concat([rows("low_ok").assign(label="on, warm"), rows("low_weight").assign(label="on")])
    assert detector(frame, normal="on, warm").facts["normal"] == ["on, warm"]
    model = detector(frame.replace({"on, warm": 0, "on": 1}), normal=[1])
    assert model.predict(rows("low_weight")[:1]).tolist() == ["normal"]


@pytest.mark.parametrize("place", ["low_weight", "low_weight.csv"])
def test_evaluate_asks_what_a_new_name_is(fans, place):
    rows("low_weight").to_csv(fans / "low_weight.csv", index=False)
    model = detector(fans / "low_ok")
    with pytest.raises(InputError, match="--normal which labels mean normal: low_weight"):
        edge_ml.evaluate(model, fans / place)
    report = edge_ml.evaluate(model, fans / place, normal="low_ok")
    assert (report["f1"], report["false_alarms"]) == (1, None)
    assert edge_ml.evaluate(model, fans / place, normal="low_weight")["false_alarms"] == 1


def test_a_plainly_normal_label_is_found_in_evaluate_too():
    frame = pd.concat([rows("low_ok", 1).assign(label="OK"), rows("low_weight").assign(label="worn")])
    report = edge_ml.evaluate(detector(rows("low_ok")), frame)
    assert report["false_alarms"] < 0.05 and report["f1"] > 0.97


def test_normal_is_refused_where_it_would_be_ignored(fans):
    with pytest.raises(InputError, match="only for --task anomaly"):
        edge_ml.train(fans, task="classify", normal="low_ok")
    with pytest.raises(InputError, match="only for a detector"):
        edge_ml.evaluate(edge_ml.train(fans, model="lda"), fans, normal="low_ok")


def labelled(**labels):
    return pd.concat([rows(level, 3).assign(label=label) for level, label in labels.items()])


def test_a_released_detector_keeps_its_own_normal_label():
    model = detector(labelled(low_ok=1, low_weight=0), normal=np.int64(1))
    released = replace(model, facts={"normal": "1"})
    for each in (model, released):
        assert edge_ml.evaluate(each, labelled(low_weight=0))["f1"] == 1


def test_scoring_refuses_a_mistyped_name_and_takes_a_plain_one_beside_the_trained(fans):
    model = detector(fans, normal="low_ok,high_ok")
    with pytest.raises(InputError, match=r'"hihg_ok", which is none of high_ok, low_ok\.$'):
        edge_ml.evaluate(model, fans / "high_ok", normal="hihg_ok")
    assert edge_ml.evaluate(model, labelled(low_ok="OK", high_ok="high_ok"))["accuracy"] > 0.95


def test_the_names_that_the_user_gives_decide_which_part_of_a_path_is_the_label(fans):
    model = detector(labelled(low_ok=1, high_ok=1, low_weight=2), normal=1)
    assert edge_ml.evaluate(model, fans, normal="low_ok,high_ok")["accuracy"] > 0.95
