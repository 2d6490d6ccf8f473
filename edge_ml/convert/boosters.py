"""Wraps the Boosters of `xgboost.train` and `lightgbm.train`, so that they look like scikit-learn estimators.

A Booster's objective decides its task: one for classes has `classes_`, and its `predict` gives classes.
"""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError


def classes_from(answers: NDArray[Any], objective: str) -> NDArray[Any]:
    """Returns classes from what a Booster's `predict` gives: probabilities or, for one objective, classes already."""
    if objective == "multi:softmax":
        return answers.astype(np.int64)
    if objective.startswith("binary"):
        return (answers > 0.5).astype(np.int64)
    return np.asarray(answers.argmax(axis=1))


class XGBoostBooster:
    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_config())["learner"]
        self.booster = booster
        self.objective = learner["objective"]["name"]
        self.n_features_in_ = booster.num_features()
        self.feature_names_in_ = booster.feature_names or ()
        if self.objective.startswith(("binary", "multi")):
            self.classes_ = np.arange(max(2, int(learner["learner_model_param"]["num_class"])))

    def call(self, X: Any, **options: bool) -> NDArray[Any]:
        from xgboost import DMatrix

        return np.asarray(self.booster.predict(DMatrix(X), validate_features=False, **options))

    def margins(self, X: Any) -> NDArray[Any]:
        return self.call(X, output_margin=True)

    def predict(self, X: Any) -> NDArray[Any]:
        return classes_from(self.call(X), self.objective) if hasattr(self, "classes_") else self.call(X)


class LightGBMBooster:
    def __init__(self, booster: Any) -> None:
        dump = booster.dump_model(num_iteration=1)
        self.booster_ = booster
        self.objective = dump.get("objective", "custom")
        self.n_features_in_ = booster.num_feature()
        named = booster.feature_name() != [f"Column_{at}" for at in range(self.n_features_in_)]
        self.feature_names_in_ = booster.feature_name() if named else ()
        if self.objective.startswith(("binary", "multiclass")):
            self.classes_ = np.arange(max(2, dump["num_class"]))

    def predict(self, X: Any) -> NDArray[Any]:
        answers = np.asarray(self.booster_.predict(X))
        return classes_from(answers, self.objective) if hasattr(self, "classes_") else answers


def as_estimator(model: Any) -> Any:
    """Wraps a Booster as an estimator, and returns anything else as it is."""
    if type(model).__name__ != "Booster":
        return model
    library = type(model).__module__.partition(".")[0]
    if library not in ("xgboost", "lightgbm"):
        raise InputError(f"A Booster of {library} is not supported. docs/networks.md lists what is.")
    return XGBoostBooster(model) if library == "xgboost" else LightGBMBooster(model)
