"""Fitting scaler, PCA and learner, each on the integers that the stage before it really gives."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.lowering import Value, lower
from edge_ml.training.kinds import Kind

AGREEMENT = 0.995


class Fitted(NamedTuple):
    scores: Value
    agreement: float
    """The share of training examples on which the integer model answers as the float one does."""


def projected(x: Value, pca: float) -> Value:
    """`pca` is a number of components or, below 1, a share of the variance."""
    if not (0 < pca < 1 or pca in range(1, x.width + 1)):
        raise InputError(f"--pca is a share of the variance below 1, or 1 to {x.width} components here, not {pca:g}.")
    components = pca if pca < 1 else min(int(pca), len(x.seen))
    with np.errstate(invalid="ignore"):  # shares of a variance of 0
        return lower(PCA(components, svd_solver="full").fit(x.real), x)


def fit(features: Value, y: Ints, kind: Kind, pca: float | None, seed: int) -> Fitted:
    """Weights get 8 bits, or 16 where 8 would change the answers."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        x = features
        if kind.scaled or pca is not None:
            x = lower(StandardScaler().fit(x.real), x)
        if pca is not None:
            x = projected(x, pca)
        if not kind.scaled:
            x = x.derive(x.node)
        learner: Any = kind.make(seed, len(y)).fit(x.real, y)
        expected = learner.predict(x.real)
        for bits in (8, 16):
            scores = lower(learner, replace(x, bits=bits))
            if (agreement := float((scores.seen.argmax(axis=1) == expected).mean())) >= AGREEMENT:
                break
    return Fitted(scores, agreement)
