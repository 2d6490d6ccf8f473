"""Fits the detector `views`, which judges each family of features apart, so that a wide one cannot drown the others.

Each view is a Gaussian of low rank (probabilistic PCA). The score is a weighted sum of their Mahalanobis distances.
"""

from dataclasses import dataclass

import numpy as np

from edge_ml.ir import Floats, Ints
from edge_ml.stages.heads.learners.job import Job

VIEW_OF = {"haar": "spectrum", "fft": "spectrum", "fine": "spectrum", "parts": "shape", "kernels": "patterns"}
OTHERS = "statistics"
RANK = 8
SHRINKAGE = 0.1
WIDTH_POWER = 1 / 4
"""A distance is divided by this power of its view's width. Its spread would grow with the power 0 if the columns
were independent, and with 1/2 if they all moved together."""
MOST_TYPICAL = 0.1
"""This share of the training examples scores 0, so that a score's ratio to its threshold says how unusual it is."""


@dataclass(frozen=True)
class View:
    """With z = (x - mean) / unit, the squared distance is (|z|² - |axes · z|²) / rest."""

    columns: Ints
    mean: Floats
    unit: float
    axes: Floats
    rest: float
    """This is the variance of z off the axes."""

    def distances(self, X: Floats) -> Floats:
        z = (X[:, self.columns] - self.mean) / self.unit
        return np.asarray(np.sqrt(((z**2).sum(axis=1) - ((z @ self.axes.T) ** 2).sum(axis=1)) / self.rest))


@dataclass(frozen=True)
class Views:
    """The score is the views' distances · weights_ + intercept_, and at least 0."""

    views_: list[View]
    weights_: Floats
    intercept_: float


def gaussian(X: Floats, columns: Ints) -> View:
    own = X[:, columns]
    mean, unit = own.mean(axis=0), float(own.var(axis=0).mean() ** 0.5)
    unit = unit if np.ptp(own, axis=0).any() else 1.0
    _, lengths, axes = np.linalg.svd((own - mean) / unit, full_matrices=False)
    rank = max(0, min(RANK, len(columns) - 1, len(X) - 2))
    variances = (1 - SHRINKAGE) * lengths**2 / len(X)
    rest = variances[rank:].sum() / (len(columns) - rank) + SHRINKAGE
    shares = (1 - rest / (variances[:rank] + SHRINKAGE)).clip(0)
    return View(columns, mean, unit, axes[:rank] * np.sqrt(shares)[:, None], rest)


def views(job: Job) -> Views:
    names = np.array([VIEW_OF.get(feature, OTHERS) for feature in job.features] or [OTHERS] * job.X.shape[1])
    fitted = [gaussian(job.X, np.flatnonzero(names == name)) for name in np.unique(names)]
    weights = np.array([len(view.columns) ** -WIDTH_POWER for view in fitted])
    sums = weights @ [view.distances(job.X) for view in fitted]
    return Views(fitted, weights, -float(np.quantile(sums, MOST_TYPICAL)))
