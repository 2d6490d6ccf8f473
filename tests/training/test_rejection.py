"""The limit of a stored model that answers "unknown" is moved on new recordings."""

import numpy as np
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.model.model import from_bytes
from edge_ml.scoring.rejection import distances, stored_limit, with_false_rejections
from tests.support.adaptive import classifier, rows_of
from tests.support.environment import FIXTURES
from tests.support.families import motors

KNOWN = ["idle", "run", "jam"]


def rows(labels, each=200):
    X = np.concatenate([rows_of(label, each, seed=at) for at, label in enumerate(labels)])
    return X, np.repeat(labels, each)


def tuned(model, share, *data):
    return from_bytes(with_false_rejections(model, examples_for(model, *data), share).content, "it")


@pytest.mark.parametrize("share", [0.005, 0.1, 0.4])
def test_the_share_of_known_windows_is_rejected_and_the_others_keep_their_answers(share):
    model = classifier(unknown=True)
    X, y = rows([*KNOWN, "leak"])
    moved = tuned(model, share, X, y)
    before, after = model.predict(X), moved.predict(X)
    assert (after[y != "leak"] == "unknown").mean() == pytest.approx(share, abs=0.004)
    assert ((before == after) | (before == "unknown") | (after == "unknown")).all()
    assert moved.facts["false_rejections"] == moved.facts["options"]["false_rejections"] == share
    assert set(moved.predict(rows_of("far", 5))) == {"unknown"}


def test_a_window_is_unknown_exactly_where_its_distance_is_above_the_limit():
    model = classifier(unknown=True).learn(rows_of("leak", 10), "leak")
    X, _ = rows([*KNOWN, "leak", "far"])
    found = distances(model, examples_for(model, X))
    np.testing.assert_array_equal(found > stored_limit(model), model.predict(X) == "unknown")
    assert np.isinf(found[-200:]).all()


def test_a_memory_stays_valid_and_answers_with_the_new_limit():
    model = classifier(unknown=True)
    X, _ = rows(KNOWN)
    moved = tuned(model, 0.3, X)
    assert moved.learning.owner == model.learning.owner
    assert (moved.learn(rows_of("leak", 10), "leak").predict(X) == "unknown").mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_limit_of_a_released_model_moves_too(version):
    model = edge_ml.load(FIXTURES / version / "lda-with-unknown.edgeml")
    examples = examples_for(model, motors())
    moved = tuned(model, 0.5, motors())
    assert (moved.answers(examples.outputs(moved)) == "unknown").mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("options", "labels", "share", "message"),
    [
        ({}, KNOWN, 0.1, "only for a model that was trained with --unknown"),
        ({"unknown": True}, KNOWN, 1, "a share between 0 and 1, not 1"),
        ({"unknown": True}, ["leak"], 0.1, "no example of the model's classes"),
    ],
)
def test_what_cannot_be_moved_is_refused(options, labels, share, message):
    with pytest.raises(edge_ml.InputError, match=message):
        tuned(classifier(**options), share, *rows(labels))


def test_a_share_that_no_limit_can_meet_is_refused():
    X, y = rows(["idle", "far"])
    with pytest.raises(edge_ml.InputError, match=r'50\.0% of the examples of known classes are "unknown" at any limit'):
        tuned(classifier(unknown=True), 0.1, X, np.full_like(y, "idle"))
