"""The rows of the test matrix: one small model for each way of lowering."""

from functools import cache

import numpy as np

import edge_ml
from edge_ml.data import examples_for
from edge_ml.features import FEATURES
from edge_ml.ir.extremes import extreme_counts
from sensors_sim.motor import motor

FAMILIES = {
    "linear-svm": {"model": "linear-svm"},
    "knn": {"model": "knn", "pca": 6},
    "tree": {"model": "tree", "window": 1},
    "forest": {"model": "forest", "features": ["haar", "std"], "pca": 0.9},
    "mlp": {"model": "mlp", "window": 50, "features": FEATURES, "pca": 12},
}


@cache
def motors():
    return motor(seed=1, machines=4, seconds=0.2)


@cache
def fitted(family):
    return edge_ml.train(motors(), **{"window": 64} | FAMILIES[family])


@cache
def real_and_extreme_counts(family):
    model = fitted(family)
    real = next(examples_for(model, motors()).counts(model.contract))
    return np.concatenate([real[:: 1 + len(real) // 50], extreme_counts(model.graph.input)])


def assert_same_outputs(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)
