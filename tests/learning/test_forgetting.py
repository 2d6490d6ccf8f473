"""A wrong lesson is refused, or taken back."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.data import examples_for
from edge_ml.model.model import from_bytes
from sensors_sim.signals import scenario
from tests.support.adaptive import classifier, detector, noise, rows_of

LEAK, FAR = rows_of("leak", 5), rows_of("far", 5)


def test_a_new_class_within_a_known_one_takes_force():
    X = rows_of("run", 10)
    with pytest.raises(InputError, match=r'"rattle" lie within a known class.*"run".*--force'):
        classifier().learn(X, "rattle")
    assert "rattle" in classifier().learn(X, "rattle", force=True).predict(X)
    assert classifier().learn(X, "run").labels == classifier().labels


def test_a_new_class_is_told_by_its_distance_and_not_by_the_confidence():
    X = noise(10, (12, 0, 0), spread=0.3)
    assert set(classifier().predict(X)) == {"run"} and classifier().confidence(X).min() > 0.9
    assert set(classifier().learn(X, "race").predict(X)) == {"race"}


def test_a_class_that_was_taught_is_a_known_one():
    with pytest.raises(InputError, match='takes most for "leak"'):
        classifier().learn(rows_of("leak", 20), "leak").learn(rows_of("leak", 20, seed=2), "drip")


def test_forgetting_the_only_lesson_gives_the_trained_file():
    taught = from_bytes(classifier().learn(LEAK, "leak").content, "m")
    assert taught.forget(" Leak").content == classifier().content


@pytest.mark.slow
@pytest.mark.parametrize("first", ["leak", "run"])
def test_a_later_lesson_stays_as_if_the_forgotten_one_had_never_been(first):
    both = classifier().learn(LEAK, first).learn(FAR, "far")
    assert both.forget(first).id == classifier().learn(FAR, "far").id


@pytest.mark.slow
def test_one_label_of_a_lesson_is_forgotten():
    X = np.concatenate([LEAK, FAR])
    left = classifier().learn(X, ["leak"] * 5 + ["far"] * 5).forget("leak")
    assert left.labels == (*classifier().labels, "far")
    assert left.predict(X).tolist() == [*classifier().predict(LEAK), *["far"] * 5]
    assert set(left.learn(LEAK, "drip").predict(LEAK)) == {"drip"}
    assert left.forget("far").id == classifier().id


@pytest.mark.slow
def test_what_cannot_be_forgotten_is_said():
    taught = classifier().learn(LEAK, "leak")
    with pytest.raises(InputError, match=r'not taught "run". It can forget "leak"'):
        taught.forget("run")
    for model in (classifier(), detector().learn(noise(40))):
        with pytest.raises(InputError, match="holds no lesson"):
            model.forget("normal")
    lessons = taught.facts["lessons"]
    cut_short = lessons | {"memories": [lessons["memories"][0] | {"words": [1]}]}
    with pytest.raises(InputError, match="record of its lessons is damaged"):
        replace(taught, facts=taught.facts | {"lessons": cut_short}).forget("leak")


@pytest.mark.slow
def test_a_tuning_that_is_lost_is_said(caplog):
    taught = classifier(unknown=True).learn(LEAK, "leak")
    edge_ml.tune(taught, rows_of("run", 100), ["run"] * 100, false_rejections=0.1).forget("leak")
    assert "Tune the new one again" in caplog.text


@pytest.mark.slow
def test_ten_windows_of_walking_are_not_taught_as_a_rattle():
    model = edge_ml.train(scenario("wearable"), model="lda", window=100, adaptive=True)
    walking = next(examples_for(model, scenario("wearable", 1, 1).query("label == 'walking'")).batches())
    with pytest.raises(InputError, match='takes most for "walking"'):
        model.learn(walking[:10], "rattle")


@pytest.mark.slow
def test_the_command_refuses_forces_and_forgets(command, tmp_path):
    classifier().save(tmp_path / "m.edgeml")
    for label in ("run", "leak"):
        pd.DataFrame(rows_of(label, 10), columns=classifier().contract.names).to_csv(
            tmp_path / f"{label}.csv", index=False
        )
    wrong = ("learn", "m.edgeml", "run.csv", "--as", "rattle", "-o", "wrong.edgeml")
    assert "--force" in command(*wrong, expect=2).stderr and not (tmp_path / "wrong.edgeml").exists()
    assert json.loads(command(*wrong, "--force", "--json").stdout)["lessons"] == [["rattle"]]
    command("learn", "wrong.edgeml", "--forget", "rattle", "-o", "back.edgeml")
    assert (tmp_path / "back.edgeml").read_bytes() == classifier().content
    command("learn", "wrong.edgeml", "leak.csv", "--forget", "rattle", "--as", "rattle", "-o", "right.edgeml")
    assert edge_ml.load(tmp_path / "right.edgeml").id == classifier().learn(rows_of("leak", 10), "rattle").id
    assert "Give DATA" in command("learn", "m.edgeml", "-o", "none.edgeml", expect=2).stderr
