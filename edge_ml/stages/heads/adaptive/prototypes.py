"""Fits the space of a classifier's prototypes: whitened within classes, then cut to its principal components."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.ir import Floats, Ints, Node, build
from edge_ml.model import Contract
from edge_ml.model.events import EventRule
from edge_ml.model.learning.prototypes import MOST_DIMENSIONS, SPACE_LIMIT, Prototypes
from edge_ml.model.learning.takes import TakePrototypes
from edge_ml.quantize.dense import INT16_MAX, linear
from edge_ml.quantize.value import Value, rescale
from edge_ml.stages.heads.learners.neighbours import condensed

USUAL_SLOTS = 8
TAKE_DIMENSIONS = 16
POINTS_OF_AN_EVENT = 3
POINTS_OF_THE_BACKGROUND = 8
"""The background gets more prototypes, as it holds rest and parts of every take, which a new class must not claim."""
SHRINKAGE = 0.1
RECORDINGS_WEIGHT = 2
"""Differences between a class's recordings get this extra weight, as a user teaches a class from one recording."""
FINEST_STEP = 1 / 16
"""The space's step is this many within-class standard deviations, or more to keep known classes within `KNEE`."""
KNEE = (SPACE_LIMIT + 1) // 2
COARSER_BITS = 4
LEAST_REACH = 4
"""A feature does not saturate before this many times its farthest value in training."""


def group_means(X: Floats, groups: Ints) -> Floats:
    """Returns the mean of each group's rows. `groups` counts from 0, and skips no number."""
    sums = np.zeros((groups.max() + 1, X.shape[1]))
    np.add.at(sums, groups, X)
    return np.asarray(sums / np.bincount(groups)[:, None])


def axes_for(X: Floats, y: Ints, takes: Ints, alike: Any, dimensions: int) -> Floats:
    """Returns the axes of the space for centred features, with a row for each dimension.

    Unlike those of LDA, they also span directions in which no known classes differ. The spread within a class is taken
    from the rows `alike`.
    """
    deviations = X.std(axis=0).clip(min=1)
    X = X / deviations
    residuals = (X - group_means(X, y)[y])[alike]
    recordings = np.unique(np.column_stack([takes, y])[alike], axis=0, return_inverse=True)[1].ravel()
    shifts = group_means(residuals, recordings)[recordings]
    within = (residuals.T @ residuals + RECORDINGS_WEIGHT * shifts.T @ shifts) / len(residuals)
    isotropic = max(within.diagonal().mean(), 1e-6) * np.eye(len(within))
    variances, axes = np.linalg.eigh((1 - SHRINKAGE) * within + SHRINKAGE * isotropic)
    whitening = axes / np.sqrt(variances)
    whitened = X @ whitening
    components = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, :dimensions]
    return np.asarray((whitening @ components).T / deviations)


def in_even_steps(x: Value, spreads: Floats) -> Value:
    """Rescales features by their spread within a class, which leaves a new class more room than the usual scaling."""
    centre = x.seen.mean(axis=0)
    reach = LEAST_REACH * np.abs(x.seen - centre).max(axis=0)
    steps = np.maximum(spreads.clip(min=1) * FINEST_STEP, reach / INT16_MAX)
    return replace(rescale(x, steps, centre, -INT16_MAX, INT16_MAX).named("scale"), even=True)


def companded(wide: Value) -> Value:
    """Compresses values beyond `KNEE` into coarser steps, so that classes which lie very far out stay apart."""
    near = build.clamp(wide.node, -KNEE, KNEE)
    node = build.add(near, build.shift(build.sub(wide.node, near), COARSER_BITS))
    return wide.derive(build.clamp(node, -SPACE_LIMIT, SPACE_LIMIT).named("space"))


def space_for(row: Node, features: Ints, y: Ints, takes: Ints, alike: Any, dimensions: int) -> tuple[Value, int]:
    """Returns the space with its integers on the examples, and the radius in it of the classes of the rows `alike`."""
    y = np.unique(y, return_inverse=True)[1]
    mean = features.mean(axis=0)
    centred = features - mean
    x = Value(row, np.ones(row.size), np.zeros(row.size), {row: features[:, None]})
    x = in_even_steps(x, (centred - group_means(centred, y)[y])[alike].std(axis=0))
    axes = axes_for(centred, y, takes, alike, dimensions)
    projected = linear(x, axes, -axes @ mean, one_step=True)
    step = max(FINEST_STEP, 2 * np.abs(group_means(projected.real, y)).max() / KNEE)  # rescale may halve it
    space = companded(rescale(projected, step, 0, -INT16_MAX, INT16_MAX))
    radius = np.linalg.norm(space.seen - group_means(space.seen.astype(np.float64), y)[y], axis=1)[alike].mean()
    least_radius = 2 * space.width**0.5  # rounding alone moves a window by a step in each dimension
    return space, round(max(radius, least_radius))


def fit_prototypes(row: Node, features: Ints, y: Ints, takes: Ints, slots: int | None) -> Prototypes:
    """Fits a classifier's prototypes. `features` are the row's integers on examples of classes `y`, from `takes`."""
    space, radius = space_for(row, features, y, takes, slice(None), MOST_DIMENSIONS)
    known = group_means(space.seen.astype(np.float64), np.unique(y, return_inverse=True)[1])
    return Prototypes(space.node, slots or USUAL_SLOTS, build.ints(known), radius)


def fit_take_prototypes(
    row: Node, features: Ints, y: Ints, takes: Ints, slots: int | None, rule: EventRule, contract: Contract
) -> TakePrototypes:
    """Fits prototypes for events. The background's windows are not alike, so only the others set the space's scale."""
    space, radius = space_for(row, features, y, takes, y != rule.background, TAKE_DIMENSIONS)
    known = []
    for label in np.unique(y):
        count = POINTS_OF_THE_BACKGROUND if label == rule.background else POINTS_OF_AN_EVENT
        centres, _ = condensed(space.seen[y == label].astype(np.float64), count, seed=0)
        known.append(np.resize(centres, (count, space.width)))  # a sketch has too few examples, and must cost as much
    trigger = np.array(rule.trigger or [-1] * len(contract.channels), np.int64)
    return TakePrototypes(space.node, slots or USUAL_SLOTS, build.ints(np.concatenate(known)), radius, trigger)
