"""Implements naive Bayes on numbers and states together, which scikit-learn offers only separately."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.naive_bayes import GaussianNB

from edge_ml.ir import Floats, Ints


class NaiveBayes:
    """Classifies rows whose last columns are shares of states. `states` gives their number for each such channel."""

    def __init__(self, states: Sequence[int], smoothing: float) -> None:
        self.sizes = states
        self.smoothing = smoothing

    def fit(self, X: Floats, y: Ints) -> Self:
        self.classes_, counts = np.unique(y, return_counts=True)
        self.priors_ = counts / len(y)
        numeric, self.states_ = np.split(np.arange(X.shape[1]), [X.shape[1] - sum(self.sizes)])
        self.numeric_ = numeric[X[:, numeric].std(axis=0) > 0]
        self.gaussian_ = GaussianNB(var_smoothing=1e-3).fit(X[:, self.numeric_], y) if len(self.numeric_) else None
        seen = np.array([X[y == label][:, self.states_].sum(axis=0) for label in self.classes_])
        totals = counts[:, None] + self.smoothing * np.repeat(self.sizes, self.sizes)
        self.log_likelihoods_ = np.log(((seen + self.smoothing) / totals).clip(1e-26))
        return self

    def predict(self, X: Floats) -> NDArray[Any]:
        numbers = (
            self.gaussian_.predict_joint_log_proba(X[:, self.numeric_]) if self.gaussian_ else np.log(self.priors_)
        )
        return np.asarray(self.classes_[(numbers + X[:, self.states_] @ self.log_likelihoods_.T).argmax(axis=1)])
