"""The space in which a classifier's prototypes lie: whitened within classes, then cut to its principal components."""

import numpy as np

from edge_ml.ir import Floats, Ints, Node, build
from edge_ml.model.learning.prototypes import MOST_DIMENSIONS, SPACE_LIMIT, Prototypes
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import Value, rescale

USUAL_SLOTS = 8
SHRINKAGE = 0.1
RECORDINGS_WEIGHT = 2
"""How a class differs between recordings counts so many times more, as a user teaches it from one recording."""
FINEST_STEP, COARSEST_STEP = 1 / 16, 1 / 4
"""Of the space, in standard deviations within a class."""
WANTED_REACH, LEAST_REACH = 16, 4
"""The space reaches so many times as far as the known classes lie. Only for the latter is a step coarser than that."""


def group_means(X: Floats, groups: Ints) -> Floats:
    """`groups` counts from 0, and leaves none out."""
    sums = np.zeros((groups.max() + 1, X.shape[1]))
    np.add.at(sums, groups, X)
    return np.asarray(sums / np.bincount(groups)[:, None])


def axes_for(X: Floats, y: Ints, takes: Ints) -> Floats:
    """For centred features, a row for each dimension. Unlike LDA's, these also span what no known class differs in."""
    deviations = X.std(axis=0).clip(min=1)
    X = X / deviations
    residuals = X - group_means(X, y)[y]
    recordings = np.unique(np.column_stack([takes, y]), axis=0, return_inverse=True)[1].ravel()
    shifts = group_means(residuals, recordings)[recordings]
    within = (residuals.T @ residuals + RECORDINGS_WEIGHT * shifts.T @ shifts) / len(X)
    isotropic = max(within.diagonal().mean(), 1e-6) * np.eye(len(within))
    variances, axes = np.linalg.eigh((1 - SHRINKAGE) * within + SHRINKAGE * isotropic)
    whitening = axes / np.sqrt(variances)
    whitened = X @ whitening
    components = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, :MOST_DIMENSIONS]
    return np.asarray((whitening @ components).T / deviations)


def fit_prototypes(row: Node, features: Ints, y: Ints, takes: Ints, slots: int | None) -> Prototypes:
    """`features` are the row's integers on some examples, with their classes and recordings."""
    y = np.unique(y, return_inverse=True)[1]
    x = Value(row, np.ones(row.size), np.zeros(row.size), {row: features[:, None]})
    mean = features.mean(axis=0)
    axes = axes_for(features - mean, y, takes)
    projected = linear(x, axes, -axes @ mean, one_step=True)
    finest_for_the_known = np.abs(group_means(projected.real, y)).max() / SPACE_LIMIT
    step = max(
        np.clip(WANTED_REACH * finest_for_the_known, FINEST_STEP, COARSEST_STEP), LEAST_REACH * finest_for_the_known
    )
    space = rescale(projected, step, 0, -SPACE_LIMIT, SPACE_LIMIT).named("space")
    known = group_means(space.seen.astype(np.float64), y)
    radius = np.linalg.norm(space.seen - known[y], axis=1).mean()
    least_radius = 2 * space.width**0.5  # rounding alone moves a window by a step in each dimension
    return Prototypes(space.node, slots or USUAL_SLOTS, build.ints(known), round(max(radius, least_radius)))
