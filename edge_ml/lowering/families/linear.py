"""Lowers linear models."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.lowering.registry import lowers
from edge_ml.quantize.dense import linear
from edge_ml.quantize.probabilities import as_fraction, normalised, sigmoid
from edge_ml.quantize.value import Value


def probabilities(model: Any, scores: Value) -> Value | None:
    """Returns the class probabilities; None if they are the scores' softmax, or the model has none."""
    loss = getattr(model, "loss", None)
    if loss == "modified_huber":
        return normalised(as_fraction(scores.scaled(0.5, 0.5)))
    multi_class = getattr(model, "multi_class", None)  # a setting of scikit-learn before 1.8
    if multi_class == "multinomial" and scores.width == 1:
        return sigmoid(scores.scaled(2))
    one_vs_rest = loss == "log_loss" or multi_class == "ovr" or getattr(model, "solver", None) == "liblinear"
    return normalised(sigmoid(scores)) if one_vs_rest and scores.width > 1 else None


@lowers("LinearSVC", "LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis", "SGDClassifier")
@lowers("RidgeClassifier", "RidgeClassifierCV", "Perceptron", "PassiveAggressiveClassifier")
@lowers("LinearSVR", "LinearRegression", "Ridge", "RidgeCV", "SGDRegressor", "BayesianRidge", "HuberRegressor")
@lowers("Lasso", "LassoCV", "ElasticNet", "ElasticNetCV")
def lower_linear(model: Any, x: Value) -> Value:
    weights = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    scores = linear(x, weights, np.ravel(model.intercept_), one_step=hasattr(model, "classes_")).named("linear")
    return replace(scores, probabilities=probabilities(model, scores))
