"""Calibrates a classifier's confidence, and builds the novelty score behind the answer "unknown"."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.covariance import shrunk_covariance

from edge_ml.ir import Floats, Ints
from edge_ml.lowering.families.anomaly import from_nearest
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import Value
from edge_ml.stages.fitting import repeatable
from edge_ml.stages.heads.learners.neighbours import condensed

POWERS = np.array([0, 0.25, 1, 3])
"""The log-odds of being right are a weighted sum of these powers of the lead."""
AXES = 16
"""Novelty is measured along this many principal axes."""
POINTS = 24
"""Novelty is measured from about this many centres, over all classes."""
MOST_POINTS_IN_A_CLASS = 4
LEAST_SHRINKAGE = 0.05


def calibration(leads: Floats, right: NDArray[np.bool_]) -> Floats:
    """Returns, for each percent, the least lead over the runner-up with which held-out answers are that often right.

    The log-odds are a rising curve in the lead. Two made-up answers with no lead, one right and one wrong, and half a
    mistake spread over the rest keep a few examples from promising too much.
    """
    unit = float(np.mean(leads)) or 1.0
    terms = (np.append(leads / unit, [0, 0])[:, None]) ** POWERS
    truth = np.append(right * (1 - 0.5 / (len(right) + 1)), [0, 1])

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = terms @ weights
        return float((np.logaddexp(0, odds) - truth * odds).sum()), (expit(odds) - truth) @ terms

    rising = [(None, None), (0.01, None), (0, None), (0, None)]
    weights = minimize(loss, np.array([0, 0.5, 0.5, 0]), jac=True, bounds=rising).x
    grid = np.linspace(0, max(1, leads.max() / unit), 2000)[:, None]
    wanted = logit(np.arange(0.5, 100) / 100)
    return np.asarray(unit * np.interp(wanted, grid**POWERS @ weights, grid[:, 0], right=np.inf))


def strangeness(x: Value, y: Ints, seed: int) -> Value:
    """Builds the novelty score: the squared Mahalanobis distance to the nearest of a few centres of each class."""
    with repeatable():
        X = x.real[y >= 0]
        y = y[y >= 0]
        classes = np.unique(y)
        rest = X - np.array([X[y == label].mean(axis=0) for label in classes])[np.searchsorted(classes, y)]
        scale = rest.std(axis=0) + 0.05 * X.std(axis=0) + x.step
        shrinkage = max(LEAST_SHRINKAGE, min(1, x.width / len(X)))
        spread = shrunk_covariance((rest / scale).T @ (rest / scale) / len(X), shrinkage)
        variances, axes = np.linalg.eigh(spread)
        whitening = axes / np.sqrt(variances.clip(1e-3)) / scale[:, None]
        centred = X - X.mean(axis=0)
        widest = whitening @ np.linalg.svd(centred @ whitening, full_matrices=False)[2][:AXES].T
        each = int(np.clip(min(POINTS, len(X) / 10) // len(classes), 1, MOST_POINTS_IN_A_CLASS))
        points = np.concatenate([condensed(centred[y == label] @ widest, each, seed)[0] for label in classes])
        return from_nearest(linear(x, widest.T, -X.mean(axis=0) @ widest), points)
