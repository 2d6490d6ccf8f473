"""Implements nearest neighbours on a few points that stand for the training set."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.cluster import KMeans

from edge_ml.ir import Floats, Ints


def squared_distances(X: Floats, points: Floats) -> Floats:
    return np.asarray((X**2).sum(axis=1)[:, None] - 2 * X @ points.T + (points**2).sum(axis=1)).clip(0)


def condensed(X: Floats, count: int, seed: int) -> tuple[Floats, Ints]:
    """Returns up to `count` k-means centres, and each row's centre. If rows are that few, they are the centres."""
    if len(X) <= count:
        return X, np.arange(len(X))
    centres, owners = np.unique(X, axis=0, return_inverse=True)
    if len(centres) > count:
        means = KMeans(count, n_init=1, random_state=seed).fit(X)
        used, owners = np.unique(means.labels_, return_inverse=True)
        centres = means.cluster_centers_[used]
    return centres, owners.ravel()


class MovedCentres:
    """Moves each class's k-means centres until the nearest tells the class (soft learning vector quantization)."""

    def __init__(self, per_class: int, seed: int) -> None:
        self.per_class = per_class
        self.seed = seed

    def fit(self, X: Floats, y: Ints) -> Self:
        self.classes_, y = np.unique(y, return_inverse=True)
        centres = (condensed(X[y == label], self.per_class, self.seed)[0] for label in range(len(self.classes_)))
        start = np.concatenate([np.resize(points, (self.per_class, X.shape[1])) for points in centres])
        self.owners_ = np.arange(len(start)) // self.per_class
        own = y[:, None] == self.owners_
        nearest = squared_distances(X, start).min(axis=1).mean()
        self.sharpness_ = 2 / (max(nearest, 0.05 * X.var(axis=0).sum()) or 1)

        def loss(flat: Floats) -> tuple[float, Floats]:
            points = flat.reshape(start.shape)
            shares = np.exp(log_softmax(-self.sharpness_ * squared_distances(X, points), axis=1)) + 1e-30
            right = (shares * own).sum(axis=1, keepdims=True)
            pull = shares * (own / right - 1)
            gradient = 2 * self.sharpness_ * (pull.sum(axis=0)[:, None] * points - pull.T @ X)
            moved = points - start
            tether = 0.1 * self.sharpness_  # an L2 penalty on moving away from the start
            return -np.log(right).sum() + tether * (moved**2).sum(), (gradient + 2 * tether * moved).ravel()

        refined = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
        self.points_ = refined.reshape(start.shape)
        return self

    def predict(self, X: Floats) -> NDArray[Any]:
        return np.asarray(self.classes_[self.owners_[squared_distances(X, self.points_).argmin(axis=1)]])


def fit_on_centres(neighbours: Any, X: Floats, y: NDArray[Any], count: int, seed: int) -> Any:
    """Fits scikit-learn's k nearest neighbours on k-means centres: `count` for a regression, or about that a class.

    Classes get theirs in proportion to their size, or a rare one would win votes far outside its own ground.
    """
    if y.dtype.kind == "f":
        points, owners = condensed(X, count, seed)
        targets = np.array([y[owners == at].mean(axis=0) for at in range(len(points))])
    else:
        answers, groups, sizes = np.unique(y, axis=0, return_inverse=True, return_counts=True)
        shares = np.ceil(count * sizes / sizes.mean()).clip(neighbours.n_neighbors // 2 + 1).astype(int)
        each = [condensed(X[groups.ravel() == at], share, seed)[0] for at, share in enumerate(shares)]
        points = np.concatenate(each)
        targets = np.repeat(answers, list(map(len, each)), axis=0)
    return neighbours.set_params(n_neighbors=min(neighbours.n_neighbors, len(points))).fit(points, targets)
