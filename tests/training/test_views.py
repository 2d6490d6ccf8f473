"""The detector `views`, and the features that the default detector chooses."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import edge_ml
from edge_ml.ir.ops.layout import Input
from edge_ml.lowering import lower
from edge_ml.quantize.value import Value
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.heads.learners.views import views
from tests.support.back_ends import everywhere


def sawteeth(count, seed, length=64, channels=1):
    """Played backwards, these have the same statistics and the same spectrum."""
    rng = np.random.default_rng(seed)
    phases = np.arange(length)[:, None] / 16 + rng.random((count, 1, channels))
    return phases % 1 + rng.normal(0, 0.05, (count, length, channels))


def area(model, normal, anomalies):
    scores = model.scores(np.concatenate([normal, anomalies]))[:, 0]
    return roc_auc_score(np.arange(len(scores)) >= len(normal), scores)


@pytest.mark.parametrize(("count", "width"), [(1, 3), (6, 40), (200, 1), (200, 40), (60, 1500)])
def test_the_integers_follow_the_formula(count, width):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(count, 3)) @ rng.normal(size=(3, width)) * 500).round()
    X += rng.integers(-200, 200, X.shape)
    features = (["fine"] * 30 + ["std"] * width)[:width]
    fitted = views(Job(chain=None, X=X, y=np.zeros(count), states=(), examples=None, features=features))
    node = Input(1, width, 16)()
    x = Value(node, np.ones(width), np.zeros(width), {node: X[:, None].astype(np.int64)}, bits=16)
    expected = fitted.weights_ @ [view.distances(X) for view in fitted.views_] + fitted.intercept_
    assert lower(fitted, x).real[:, 0] == pytest.approx(expected.clip(0), abs=0.2)


@pytest.mark.slow
def test_the_default_sees_a_pattern_that_statistics_and_a_spectrum_miss():
    known, fresh = sawteeth(200, seed=0), sawteeth(200, seed=1)
    default, named = (edge_ml.train(known, task="anomaly", model=kind) for kind in ("auto", "mahalanobis"))
    assert area(default, fresh, fresh[:, ::-1]) > 0.99 > 0.6 > area(named, fresh, fresh[:, ::-1])
    assert (default.predict(fresh) == "anomaly").mean() <= 0.04
    assert everywhere(default, np.array([fresh[0], fresh[0, ::-1], fresh[0] + 1e6])) == ["normal", *["anomaly"] * 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "kind", "has_kernels"),
    [
        ({}, "views", True),
        ({"keep": 20}, "views", True),
        ({"keep": 20, "instructions": 35_000}, "views", False),
        ({"keep": 20, "instructions": 4000}, "mahalanobis", False),
    ],
)
def test_the_features_fit_the_budget_and_the_options_build_the_same_model(options, kind, has_kernels):
    known = sawteeth(60, seed=0)
    model = edge_ml.train(known, task="anomaly", **options)
    assert (model.facts["kind"], "kernels" in model.facts["features"]) == (kind, has_kernels)
    assert edge_ml.train(known, **model.facts["options"]).id == model.id


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "length"),
    [({"features": "std"}, 64), ({"adaptive": True}, 64), ({"pca": 3}, 64), ({"scale": False}, 64), ({}, 8)],
)
def test_features_that_are_not_open_get_one_gaussian(options, length):
    assert edge_ml.train(sawteeth(60, 0, length), task="anomaly", **options).facts["kind"] == "mahalanobis"


@pytest.mark.slow
def test_a_constant_channel_and_one_of_states_are_watched():
    frame = pd.DataFrame({"a": sawteeth(1, 0, 4000).ravel(), "flat": 3.0, "gear": ["low"] * 3000 + ["high"] * 1000})
    model = edge_ml.train(frame, task="anomaly", window=32, states="gear")
    assert model.facts["kind"] == "views"
    alarms = [edge_ml.evaluate(model, each)["false_alarms"] for each in (frame, frame.assign(flat=frame["a"] + 3))]
    assert alarms[0] < 0.03 and alarms[1] == 1


@pytest.mark.slow
def test_labelled_anomalies_do_not_set_the_kernels():
    known = sawteeth(80, seed=0)
    y = ["ok"] * 80 + ["leak"] * 80
    one, other = (edge_ml.train(np.vstack([known, odd]), y, task="anomaly") for odd in (known[:, ::-1], known[::-1]))
    assert np.array_equal(one.scores(known), other.scores(known))
