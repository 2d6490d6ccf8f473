"""Holds the anomaly detectors, which are fitted on normal examples only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.covariance import ShrunkCovariance, ledoit_wolf_shrinkage
from sklearn.ensemble import IsolationForest

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.stages.heads.learners.job import Job
from edge_ml.stages.heads.learners.neighbours import condensed


@dataclass(frozen=True)
class Centroids:
    points_: Floats


@dataclass(frozen=True)
class Projection:
    """The score is the squared length of (x - mean) along these axes."""

    mean_: Floats
    axes_: Floats


def principal_axes(X: Floats) -> tuple[Floats, Floats]:
    """Returns the principal variances, rising and never quite 0, and their axes."""
    shrinkage = max(1e-3, ledoit_wolf_shrinkage(X))
    variances, axes = np.linalg.eigh(ShrunkCovariance(store_precision=False, shrinkage=shrinkage).fit(X).covariance_)
    return variances.clip(1e-6), axes.T


def centroids(job: Job, clusters: int = 8) -> Centroids:
    return Centroids(condensed(job.X, clusters, job.seed)[0])


def mahalanobis(job: Job) -> Projection:
    variances, axes = principal_axes(job.X)
    return Projection(job.X.mean(axis=0), axes / np.sqrt(variances)[:, None])


def pca_residual(job: Job) -> Projection:
    """Scores by what the components with 90% of the variance leave over, which is at least the weakest component."""
    if job.X.shape[1] < 2:
        raise InputError("pca-residual needs two features or more. Use --model mahalanobis.")
    variances, axes = principal_axes(job.X)
    return Projection(job.X.mean(axis=0), axes[: max(1, (np.cumsum(variances) <= 0.1 * variances.sum()).sum())])


def isolation_forest(job: Job, trees: int = 30) -> Any:
    return IsolationForest(n_estimators=trees, max_samples=min(128, len(job.X)), random_state=job.seed).fit(job.X)
