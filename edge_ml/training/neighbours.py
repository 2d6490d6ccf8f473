"""Nearest neighbours on a few learned points, in place of the whole training set."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.cluster import KMeans

from edge_ml.ir import Floats, Ints


def squared_distances(X: Floats, points: Floats) -> Floats:
    distances: Floats = (X**2).sum(axis=1)[:, None] - 2 * X @ points.T + (points**2).sum(axis=1)
    return distances


class Prototypes:
    """Starts from each class's k-means centres, and moves them by gradient until the nearest one tells the class."""

    def __init__(self, per_class: int, seed: int) -> None:
        self.per_class, self.seed = per_class, seed

    def centres(self, X: Floats) -> Floats:
        distinct = np.unique(X, axis=0)
        if len(distinct) > self.per_class:
            distinct = KMeans(self.per_class, n_init=1, random_state=self.seed).fit(X).cluster_centers_
        return np.resize(distinct, (self.per_class, X.shape[1]))

    def fit(self, X: Floats, y: Ints) -> Self:
        self.classes_, y = np.unique(y, return_inverse=True)
        start = np.concatenate([self.centres(X[y == label]) for label in range(len(self.classes_))])
        own = y[:, None] == np.arange(len(start)) // self.per_class
        nearest = squared_distances(X, start).min(axis=1).mean()
        self.sharpness_ = 2 / (max(nearest, 0.05 * X.var(axis=0).sum()) or 1)

        def loss(flat: Floats) -> tuple[float, Floats]:
            points = flat.reshape(start.shape)
            shares = np.exp(log_softmax(-self.sharpness_ * squared_distances(X, points), axis=1)) + 1e-30
            right = (shares * own).sum(axis=1, keepdims=True)
            pull = shares * (own / right - 1)
            gradient = 2 * self.sharpness_ * (pull.sum(axis=0)[:, None] * points - pull.T @ X)
            moved = points - start
            tether = 0.1 * self.sharpness_
            return -np.log(right).sum() + tether * (moved**2).sum(), (gradient + 2 * tether * moved).ravel()

        refined = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
        self.points_ = refined.reshape(len(self.classes_), self.per_class, -1)
        return self

    def predict(self, X: Floats) -> NDArray[Any]:
        nearest = squared_distances(X, self.points_.reshape(-1, X.shape[1])).argmin(axis=1)
        return np.asarray(self.classes_[nearest // self.per_class])
