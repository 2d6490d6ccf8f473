"""Converts the user's own fitted estimator to an integer model that answers as it does."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.convert.boosters import as_estimator
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.lowering.conversion import FLOAT32_LIMIT, OriginalEstimator, convert, numbered, own_answers
from edge_ml.lowering.outputs import agreement
from edge_ml.lowering.registry import lowers, transforms
from edge_ml.lowering.wrappers import stages
from edge_ml.model import Channel, Label, Model, Task
from edge_ml.model.interface import MAX_LABELS


def in_fitted_order(estimator: Any, X: Any) -> Any:
    """Puts a DataFrame's columns in the order that the estimator was fitted on.

    LightGBM writes a space in a name as _.
    """
    fitted_on = [str(name).replace(" ", "_") for name in getattr(estimator, "feature_names_in_", ())]
    columns = {str(name).replace(" ", "_"): name for name in getattr(X, "columns", ())}
    if fitted_on and len(set(fitted_on)) == len(fitted_on) and set(fitted_on) <= set(columns):
        return X[[columns[name] for name in fitted_on]]
    return X


def read_rows(estimator: Any, X: Any) -> tuple[list[str], Floats]:
    """Returns the channels' names, and a checked copy of X as an array."""
    fitted_on = [*getattr(estimator, "feature_names_in_", ())]
    table = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    if table.ndim != 2 or not table.size or table.shape[1] != getattr(estimator, "n_features_in_", table.shape[1]):
        raise InputError(
            f"X must be rows of the features that the estimator was fitted on, not of shape {table.shape}."
        )
    given = [name for name in getattr(X, "columns", fitted_on) if isinstance(name, str)]
    names = given if len(given) == table.shape[1] else [f"ch{column + 1}" for column in range(table.shape[1])]
    for name, column in zip(names, table.T, strict=True):
        try:
            finite = np.abs(column.astype(np.float64)) < FLOAT32_LIMIT
        except (TypeError, ValueError):
            raise InputError(f'"{name}" holds text or categories, which conversion does not support.') from None
        if not finite.all():
            raise InputError(f'"{name}" is NaN or infinite in row {finite.argmin()}. Missing values are not supported.')
    return names, table.astype(np.float32 if table.dtype == np.float32 else np.float64)


def task_and_labels(learner: Any, answers: NDArray[Any]) -> tuple[Task, tuple[Label, ...]]:
    if hasattr(learner, "cluster_centers_"):
        return Task.CLUSTER, tuple(range(len(learner.cluster_centers_)))
    if hasattr(learner, "score_samples") and not hasattr(learner, "classes_"):
        return Task.ANOMALY, (-1, 1)
    columns = answers.reshape(len(answers), -1).shape[1]
    if not hasattr(learner, "classes_"):
        return Task.REGRESS, ("target",) if columns == 1 else numbered("target", columns)
    if columns == 1:
        return Task.CLASSIFY, tuple(np.asarray(learner.classes_).tolist())
    each = learner.classes_ if isinstance(learner.classes_, list) else [[0, 1]]
    if columns > MAX_LABELS or any(list(classes) != [0, 1] for classes in each):
        raise InputError(
            f"{type(learner).__name__} has several outputs: only up to {MAX_LABELS} of 0 or 1 are supported."
        )
    return Task.MULTILABEL, numbered("label", columns)


def original_of(estimator: Any, X: Any) -> OriginalEstimator:
    *steps, learner = stages(estimator)
    for step in steps:
        transforms.lowering_for(step)  # refuses a stage that is not supported
    lowers.lowering_for(learner)
    if not hasattr(learner, "n_features_in_"):
        raise InputError(f"{type(learner).__name__} is not fitted. Call its fit() first.")
    task, labels = task_and_labels(learner, own_answers(estimator, X))
    threshold = np.log2(-learner.offset_) if task == Task.ANOMALY else 0.0
    return OriginalEstimator(steps, learner, task, labels, threshold)


def check_same_as_rows(estimator: Any, original: OriginalEstimator, expected: NDArray[Any], rows: Floats) -> None:
    """Refuses an estimator whose stages, run on plain rows as a model runs them, do not give its own answers."""
    found = agreement(original.task, original.predict_from(0, rows), expected)
    if not found.acceptable:
        raise InputError(
            f"{type(estimator).__name__} gives the same answers for X and for its plain numbers on only "
            f"{found.share:.1%} of the rows. If X is sparse, it takes an absent entry for a missing value, which a "
            "model has none of: fit it on X.toarray()."
        )


def from_sklearn(estimator: Any, X: Any) -> Model:
    """Convert a fitted scikit-learn, XGBoost or LightGBM estimator, Pipeline, search or Booster. X is typical input.

    Number formats are widened until the model agrees with the original on 99.5% of X, and trees on all of it. If
    none does, or anything is not supported, `InputError` names the stage.
    """
    estimator = as_estimator(estimator)
    X = in_fitted_order(estimator, X)
    names, rows = read_rows(estimator, X)
    with warnings.catch_warnings(action="ignore"):  # the libraries' own, about arrays that lack column names
        original = original_of(estimator, X)
        expected = original.as_answers(own_answers(estimator, X))
        check_same_as_rows(estimator, original, expected, rows)
        return convert(original, [Channel(name) for name in names], rows, expected)
