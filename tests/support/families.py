"""The rows of the test matrix: one small model for each way of lowering."""

from functools import cache

import numpy as np

import edge_ml
from edge_ml.data import examples_for
from edge_ml.features.catalogue import FEATURES
from edge_ml.ir.extremes import extreme_counts
from sensors_sim.scenarios.motor import STATES, motor

FAMILIES = {
    "linear-svm": {"model": "linear-svm"},
    "knn": {"model": "knn", "pca": 6},
    "lda with unknown": {"model": "lda", "unknown": True, "features": "mean:ax,std:ax+ay+az,haar@3:ay,corr:ax+az"},
    "tree": {"model": "tree", "window": 1},
    "forest": {"model": "forest", "features": ["haar", "std"], "pca": 0.9},
    "mlp": {"model": "mlp", "window": 50, "features": FEATURES, "keep": 24, "pca": 12},
    "logistic on states": {"model": "logistic", "states": "gear", "features": "std,mean"},
    "naive-bayes": {"model": "naive-bayes", "states": "gear", "window": 1},
    "svm": {"model": "svm", "features": "std,haar"},
    "polynomial svm": {"model": "svm", "kernel": "poly", "features": "std,haar"},
    "voting knn": {"model": "knn", "neighbors": 3, "metric": "manhattan", "weights": "distance", "features": "std"},
    "boosting": {"model": "boosting", "trees": 5, "features": "std,p2p"},
    "cnn": {"model": "cnn", "epochs": 1, "states": "gear", "window": 40},
    **{
        f"{kind} regression": {"model": kind, "label": targets, "features": "std,max"} | options
        for kind, targets, options in [
            ("linear", "wear,heat", {}),
            ("svm", "wear", {}),
            ("knn", "wear,heat", {"weights": "distance", "prototypes": 30}),
            ("forest", "wear,heat", {"trees": 4}),
            ("boosting", "wear", {"trees": 9}),
            ("mlp", "wear,heat", {"hidden": "8,4"}),
        ]
    },
    **{
        f"{kind} multilabel": {"model": kind, "label": "bearing,shaft", "features": "std,max"}
        for kind in ("linear-svm", "tree", "knn", "mlp")
    },
    **{kind: {"model": kind, "features": "std"} for kind in ("kmeans", "hierarchical", "dbscan", "som")},
    **{
        f"{kind} anomaly": {"model": kind, "task": "anomaly", "features": "std,max"}
        for kind in ("views", "mahalanobis", "pca-residual", "kmeans", "forest")
    },
    "policy": {"readings": {"ay": [-0.2, 0, 0.1], "az": 3, "ax": np.linspace(0.5, 1.5, 39)}, "actions": STATES},
}


@cache
def motors():
    return motor(seed=1, machines=4, seconds=0.2)


@cache
def annotated_motors():
    """With a channel of states, two targets and two labels that may hold together."""
    frame = motors()
    fault = frame["label"].map({state: at for at, state in enumerate(STATES)})
    gear = np.array(["low", "mid", "top"])[(fault + frame.index // 1000) % 3]
    return frame.assign(gear=gear, wear=fault * 0.25, heat=300 + fault**2 / 8, bearing=fault > 2, shaft=fault % 2)


@cache
def fitted(family):
    if family == "policy":
        count, chance = len(STATES), np.random.default_rng(0)
        rewards = chance.random((48, count)).repeat(10, axis=0)
        arrays = {"transitions": np.eye(480)[chance.integers(480, size=(480, count))], "rewards": rewards}
        return edge_ml.policy(arrays | FAMILIES[family], discount=0.05)
    options = {"window": 64, "channels": "ax,ay,az" + ",gear" * ("states" in FAMILIES[family])} | FAMILIES[family]
    return edge_ml.train(annotated_motors(), **options)


@cache
def real_and_extreme_counts(family):
    model = fitted(family)
    real = next(examples_for(model, annotated_motors()).counts(model.contract))
    return np.concatenate([real[:: 1 + len(real) // 50], extreme_counts(model.graph.input)])


def assert_same_outputs(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)
