"""Chooses which of the drawn kernels a model keeps, by recursive feature elimination with a ridge regression."""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from edge_ml.features import FeatureRow
from edge_ml.features.kernels import kernel_columns, narrowed, with_fewer_kernels
from edge_ml.ir import Floats, Ints
from edge_ml.model import Task
from edge_ml.quantize.value import Value
from edge_ml.scoring.targets import strata
from edge_ml.stages.chain import Chain
from edge_ml.stages.fitting import repeatable, scaler_for
from edge_ml.stages.heads.learners.job import sampled

MOST_ROWS = 1000
PENALTY = 0.05
"""The ridge penalty is this times the features' total variance."""


def strongest(X: Floats, Y: Floats, removable: NDArray[np.bool_], count: int) -> NDArray[np.bool_]:
    """Drops the half of the removable columns with the least weight, again and again, until `count` of them remain."""
    kept = np.ones(len(removable), bool)
    while (left := int((kept & removable).sum())) > count:
        ridge = Ridge(PENALTY * X[:, kept].var(axis=0).sum() + 1e-3).fit(X[:, kept], Y)
        weights = np.zeros(len(kept))
        weights[kept] = (np.atleast_2d(ridge.coef_) ** 2).sum(axis=0)
        candidates = np.flatnonzero(kept & removable)
        weakest_first = candidates[np.argsort(weights[candidates], kind="stable")]
        kept[weakest_first[: left - max(count, left // 2)]] = False
    return kept


def as_targets(task: Task, y: NDArray[Any]) -> Floats:
    if task is Task.CLASSIFY:
        return np.asarray(np.eye(y.max() + 1)[y])
    columns = y.reshape(len(y), -1).astype(np.float64)
    return np.asarray(columns / (columns.std(axis=0) + 1e-30))


def drawn_by_lot(row: FeatureRow, count: int, seed: int) -> FeatureRow:
    """Keeps `count` of the kernels where there are no answers to choose by, so that the rest are never computed."""
    removable = kernel_columns(row.value)
    if not removable.any():
        return row
    kept = ~removable
    kept[np.random.default_rng(seed).permutation(np.flatnonzero(removable))[:count]] = True
    return FeatureRow(row.series, with_fewer_kernels(row.value, kept), list(compress(row.columns, kept)))


def best_kernels(row: Value, y: NDArray[Any], rows: Ints, count: int, chain: Chain) -> tuple[Value, NDArray[np.bool_]]:
    """Returns the row with only `count` of its kernels, and marks the columns that stay.

    It chooses on these rows alone, so that the others can still test the choice.
    """
    removable = kernel_columns(row)
    if not removable.any():
        return row, ~removable
    if not chain.task.traits.supervised:
        kept = np.ones(row.width, bool)  # `drawn_by_lot` has chosen
        return narrowed(row, kept, rows), kept
    labelled = rows[y[rows] >= 0] if chain.task is Task.CLASSIFY else rows
    some = labelled[sampled(strata(chain.task, y[labelled]), MOST_ROWS, chain.seed)]
    with repeatable():
        x = row.on(some)
        X = scaler_for(x, chain).transform(x.real)
        kept = strongest(X, as_targets(chain.task, y[some]), removable, count)
    return narrowed(row, kept, rows), kept
