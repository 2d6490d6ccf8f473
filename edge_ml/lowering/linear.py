"""Linear models."""

from typing import Any

import numpy as np

from edge_ml.lowering.arithmetic import linear
from edge_ml.lowering.registry import lowers
from edge_ml.lowering.value import Value


@lowers("LinearSVC", "LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis", "SGDClassifier")
@lowers("RidgeClassifier", "RidgeClassifierCV", "Perceptron", "PassiveAggressiveClassifier")
@lowers("LinearSVR", "LinearRegression", "Ridge", "RidgeCV", "SGDRegressor", "BayesianRidge", "HuberRegressor")
@lowers("Lasso", "LassoCV", "ElasticNet", "ElasticNetCV")
def lower_linear(model: Any, x: Value) -> Value:
    weights = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    return linear(x, weights, np.ravel(model.intercept_), one_step=hasattr(model, "classes_")).named("linear")
