"""A classifier is taught by example."""

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.data import examples_for
from edge_ml.model.learning.memory import Status
from tests.support.adaptive import classifier, noise, rows_of

KNOWN = ("idle", "run", "jam")


def recall(model, label, X=None):
    return (model.predict(rows_of(label, 200, seed=5) if X is None else X) == label).mean()


def steps(model, X, labels):
    memory = model.learning.memory.empty()
    return model.learning.learn(memory, model.quantize(X), labels).tolist(), memory


def test_a_few_windows_add_a_class_and_the_others_stay():
    learned = classifier().learn(rows_of("leak", 5), ["leak"] * 5)
    assert learned.labels == (*classifier().labels, "leak")
    assert min(recall(learned, label) for label in (*KNOWN, "leak")) >= 0.99
    X = rows_of("run", 50)
    assert np.array_equal(learned.confidence(X), classifier().confidence(X))
    assert np.array_equal(learned.scores(X)[:, :3], classifier().scores(X))


def test_a_known_class_gets_a_prototype_for_each_new_place():
    here, there = noise(200, (0, 0, 12)), noise(200, (-15, 0, 0), seed=2)
    assert max(recall(classifier(), "run", X) for X in (here, there)) < 0.1
    learned = classifier().learn(np.concatenate([here[:8], there[:8]]), " RUN")
    assert learned.labels == classifier().labels and learned.facts["learned"]["slots"] == 2
    assert min(recall(learned, "run", X) for X in (here, there, None)) >= 0.99
    assert recall(learned, "idle") >= 0.99


def test_a_taught_class_is_not_out_of_range_and_all_else_still_is():
    X = rows_of("far", 100)
    learned = classifier().learn(X[:10], "far")
    assert classifier().confidence(X).max() == 0 < learned.confidence(X).min()
    beyond = X * [1, 1, 4]
    assert learned.confidence(beyond).max() == 0
    assert learned.out_of_range(np.concatenate([X, beyond])).tolist() == [False] * 100 + [True] * 100
    lows, highs = np.array(learned.facts["ranges"])[:3].T
    assert (lows < np.minimum(0, X[:10].min(axis=0))).all() and (highs > np.maximum(0, X[:10].max(axis=0))).all()


def test_classes_that_lie_very_far_out_stay_apart():
    near, far = (noise(100, (0, 0, distance), seed=distance) for distance in (150, 300))
    learned = classifier().learn(np.concatenate([near[:10], far[:10]]), ["near"] * 10 + ["far"] * 10)
    assert recall(learned, "near", near) == recall(learned, "far", far) == 1


def test_classes_that_look_alike_are_said(caplog):
    classifier().learn(rows_of("leak", 40), ["one", "other"] * 20)
    assert "look like another class" in caplog.text


def test_what_is_far_from_a_taught_class_stays_unknown():
    learned = classifier(unknown=True).learn(rows_of("leak", 10), "leak")
    assert recall(learned, "leak") >= 0.99
    assert set(learned.predict(noise(50, (0, 0, 20)))) == {"unknown"}


def test_a_full_memory_is_said_and_stays_as_it_was():
    model = classifier(slots=2)
    X = np.concatenate([rows_of("leak", 4), rows_of("far", 4), -rows_of("far", 2), rows_of("leak", 1)])
    statuses, memory = steps(model, X, [3] * 4 + [4] * 4 + [0, 4, 3])
    more, enough, full = Status.MORE_NEEDED, Status.ENOUGH, Status.MEMORY_FULL
    assert statuses == [more, more, enough, enough] * 2 + [full, full, enough]
    assert np.array_equal(memory, steps(model, np.delete(X, [8, 9], axis=0), [3] * 4 + [4] * 4 + [3])[1])
    assert steps(model, X[:3], [-1, 5, 2**31 - 1])[0] == [full] * 3
    with pytest.raises(InputError, match='4 windows of "c" found no room, as the memory is full'):
        model.learn(np.concatenate([X[:8], -X[4:8]]), list("aaaabbbbcccc"))


def test_a_learned_model_is_taught_again_with_all_its_slots(tmp_path):
    classifier(slots=1).learn(rows_of("leak", 5), "leak").save(tmp_path / "m.edgeml")
    learned = edge_ml.load(tmp_path / "m.edgeml").learn(rows_of("far", 5), "far")
    assert min(recall(learned, label) for label in (*KNOWN, "leak", "far")) >= 0.99
    assert learned.confidence(rows_of("far", 20)).min() > 0


def test_labels_keep_their_type():
    X = np.concatenate([rows_of("idle", 40), rows_of("run", 40)])
    model = edge_ml.train(X, np.repeat([3, 7], 40), model="lda", window=1, adaptive=True)
    answers = model.learn(rows_of("leak", 4), np.full(4, 42)).predict(np.array([[0, 0, 8], [8, 0, 0]]))
    assert answers.tolist() == [42, 7] and answers.dtype.kind == "i"


@pytest.mark.parametrize(
    ("count", "y", "message"),
    [
        (5, None, "Give them as y"),
        (5, ["a"] * 4, "5 examples, and y has 4"),
        (2, "a", 'Learning "a" takes 3 windows'),
        (4, [None, np.nan, np.inf, " "], "there is none"),
    ],
)
def test_a_lesson_that_cannot_be_learned_is_refused(count, y, message):
    with pytest.raises(InputError, match=message):
        classifier().learn(rows_of("leak", count), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slots": 2}, "only for --adaptive"),
        ({"adaptive": True, "slots": 0}, "1 to 64"),
        ({"adaptive": True, "slots": 9, "task": "anomaly"}, "1 to 8"),
        ({"adaptive": True, "task": "cluster"}, "classify or anomaly, not cluster"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        edge_ml.train(noise(40), ["a", "b"] * 20, **options)


def test_an_activity_that_was_left_out_is_taught_from_ten_windows(shared_data):
    train, test = (pd.read_csv(shared_data / "hapt" / f"{part}.csv.gz") for part in ("train", "test"))
    is_new = train["label"] == "walking_upstairs"
    model = edge_ml.train(train[~is_new], model="lda", window=128, adaptive=True)
    shown = next(examples_for(model, train[is_new]).batches())
    report = edge_ml.evaluate(model.learn(shown[:: len(shown) // 10][:10], "walking_upstairs"), test)
    assert report["classes"][-1]["label"] == "walking_upstairs" and report["classes"][-1]["recall"] >= 0.8
    assert report["accuracy"] >= 0.85
