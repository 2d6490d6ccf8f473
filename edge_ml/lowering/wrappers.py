"""Estimators that hold other estimators."""

from dataclasses import replace
from typing import Any

from edge_ml.ir import build
from edge_ml.lowering.registry import lower, lowers, supported
from edge_ml.lowering.value import Value, side_by_side


def lead(scores: Value) -> Value:
    """How far the second of two classes is ahead."""
    if scores.width == 1:
        return scores
    both = scores.comparable()
    return both.derive(build.sub(both[[1]].node, both[[0]].node), both.step[0])


@lowers("MultiOutputClassifier", "OneVsRestClassifier")
def lower_each_label(model: Any, x: Value) -> Value:
    return side_by_side([lead(lower(estimator, x)) for estimator in model.estimators_])


@lowers("MultiOutputRegressor")
def lower_each_target(model: Any, x: Value) -> Value:
    return side_by_side([lower(estimator, x) for estimator in model.estimators_])


@lowers("TransformedTargetRegressor")
def lower_scaled_target(model: Any, x: Value) -> Value:
    scaler = model.transformer_
    supported(model, "transformer", type(scaler).__name__, "StandardScaler")
    scores = replace(lower(model.regressor_, x), origin=None)
    return scores.scaled(scaler.scale_ if scaler.with_std else 1.0, scaler.mean_ if scaler.with_mean else 0.0)
