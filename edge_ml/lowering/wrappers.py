"""Lowers estimators that hold other estimators."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from edge_ml.ir import build
from edge_ml.lowering.registry import lower, lowers, supported, transform_with_truth
from edge_ml.quantize.probabilities import normalised, sigmoid
from edge_ml.quantize.value import Value, side_by_side


def stages(estimator: Any) -> Iterator[Any]:
    """Yields an estimator's steps in order. Nested pipelines are flattened, and a search gives its best estimator."""
    if hasattr(estimator, "best_estimator_"):
        yield from stages(estimator.best_estimator_)
    elif hasattr(estimator, "steps"):
        for _, step in estimator.steps:
            if step not in (None, "passthrough"):
                yield from stages(step)
    else:
        yield estimator


def lower_inner(estimator: Any, x: Value) -> Value:
    *steps, learner = stages(estimator)
    for step in steps:
        x = transform_with_truth(step, x)
    return lower(learner, x)


def lead(scores: Value) -> Value:
    """Gives how far the second of two classes is ahead."""
    if scores.width == 1:
        return scores
    both = scores.comparable()
    return both.derive(build.sub(both[[1]].node, both[[0]].node), both.step[0])


def second_probability(scores: Value) -> Value:
    """Returns the probability of the second of two classes."""
    if scores.probabilities is None:
        return sigmoid(lead(scores))
    return scores.probabilities[[scores.probabilities.width - 1]]


@lowers("OneVsRestClassifier")
def lower_one_vs_rest(model: Any, x: Value) -> Value:
    each = [lower_inner(estimator, x) for estimator in model.estimators_]
    scores = side_by_side([lead(one) for one in each])
    if not hasattr(model, "predict_proba"):
        return scores
    return replace(scores, probabilities=normalised(side_by_side([second_probability(one) for one in each])))


@lowers("MultiOutputClassifier")
def lower_each_label(model: Any, x: Value) -> Value:
    return side_by_side([lead(lower_inner(estimator, x)) for estimator in model.estimators_])


@lowers("MultiOutputRegressor")
def lower_each_target(model: Any, x: Value) -> Value:
    return side_by_side([lower_inner(estimator, x) for estimator in model.estimators_])


@lowers("TransformedTargetRegressor")
def lower_scaled_target(model: Any, x: Value) -> Value:
    scaler = model.transformer_
    supported(model, "transformer", type(scaler).__name__, "StandardScaler")
    scores = replace(lower_inner(model.regressor_, x), origin=None)
    return scores.scaled(scaler.scale_ if scaler.with_std else 1.0, scaler.mean_ if scaler.with_mean else 0.0)
