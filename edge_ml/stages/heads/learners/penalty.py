"""Chooses a ridge regression's penalty by leave-one-out cross-validation, in closed form."""

import numpy as np

from edge_ml.ir import Floats


def best_penalty(X: Floats, Y: Floats, penalties: Floats) -> float:
    """Returns the penalty that scikit-learn's RidgeCV would choose, for data with more rows than columns.

    The rows are rotated onto the principal axes once, where RidgeCV multiplies matrices of that size for each penalty.
    """
    X = X - X.mean(axis=0)
    Y = Y - Y.mean(axis=0)
    spreads, axes = np.linalg.eigh(X.T @ X)
    rotated = X @ axes
    effects = rotated.T @ Y
    squares = rotated**2

    def error(penalty: float) -> float:
        shrinkage = 1 / (spreads + penalty)
        residuals = Y - rotated @ (shrinkage[:, None] * effects)
        leverages = squares @ shrinkage + 1 / len(X)
        return float(((residuals / (1 - leverages[:, None])) ** 2).sum())

    return float(min(penalties, key=error))
