"""Lowers models that answer by what is nearest: prototypes, clusters and k nearest neighbours."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.ops.elementwise import LOG_ONE, Log2
from edge_ml.ir.ops.reductions import Smallest, Sum
from edge_ml.lowering.registry import lowers, supported
from edge_ml.quantize.activations import interpolated
from edge_ml.quantize.counts import HEADROOM
from edge_ml.quantize.distances import distances, nearest_of_each
from edge_ml.quantize.value import SAFE, Value

POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1}
EXACT_MATCH_OCTAVES = 32
"""A distance of 0 counts as this many halvings below 1, so that every other neighbour's weight rounds to 0."""
LAST_OCTAVE = 16
"""After this many halvings, a 15-bit weight is 0."""
SHARE_BITS = 15
REACH_QUANTILE = 0.99
"""Distances are scaled for this quantile of those to the farthest neighbour, so that outliers do not coarsen them."""


@lowers("MovedCentres")
def lower_prototypes(model: Any, x: Value) -> Value:
    """A class scores by how near its nearest prototype is."""
    return (-nearest_of_each(distances(x, model.points_).named("prototypes"), model.owners_)).scaled(model.sharpness_)


@lowers("KMeans", "MiniBatchKMeans")
def lower_centres(model: Any, x: Value) -> Value:
    return -distances(x, model.cluster_centers_).named("centres")


@lowers("Clusters")
def lower_clusters(model: Any, x: Value) -> Value:
    """With a radius, there is a last answer, noise, which wins where every point is farther than that."""
    far = distances(x, model.points_, reach=HEADROOM * (model.radius_ or 0)).named("clusters")
    scores = -nearest_of_each(far, model.owners_)
    if model.radius_ is None:
        return scores
    noise = build.constant(-min(SAFE, model.radius_**2 / scores.step[0]))
    return x.derive(build.concat([scores.node, noise], axis=1), scores.step[0])


def inverse_distance_shares(x: Value, far: Node, power: int) -> Value:
    """Gives a column of inverse-distance weights that sum to 1, by logs and with no division.

    An exact match takes all.
    """
    logs = build.add(
        Log2()(build.clamp(far, 1, SAFE)), build.mul(build.clamp(far, 0, 1), EXACT_MATCH_OCTAVES * LOG_ONE)
    )
    behind = x.derive(build.sub(logs, build.take(logs, [0], axis=0)), 1 / LOG_ONE / power)
    weights = interpolated(replace(behind, bits=16), lambda octaves: 2**-octaves, 0, LAST_OCTAVE)
    total = replace(x.derive(Sum(0)(weights.node), weights.step), bits=32)
    inverse = interpolated(total, np.reciprocal, 1, far.shape[0])
    shares = build.shift(build.mul(weights.node, inverse.node), SHARE_BITS).named("shares")
    return x.derive(shares, weights.step * inverse.step * 2**SHARE_BITS)


def neighbours_votes(model: Any, x: Value, index: Node) -> Value:
    """Returns a row for each neighbour: its class as one-hot, its labels as ±1, or its targets."""
    targets = model._y.reshape(len(model._y), -1)
    classes = getattr(model, "classes_", None)
    if isinstance(classes, np.ndarray):
        return x.derive(build.lookup(np.eye(len(classes)), build.lookup(targets, index).named("classes")))
    if classes is not None:
        return x.derive(build.lookup(2 * targets - 1, index).named("labels"))
    zero = (targets.min(axis=0) + targets.max(axis=0)) / 2
    span = np.ptp(targets, axis=0)
    step = np.where(span == 0, 1, span) / (2 ** min(x.bits, 16) - 2)
    return x.derive(build.lookup((targets - zero) / step, index).named("targets"), step, zero)


@lowers("KNeighborsClassifier", "KNeighborsRegressor")
def lower_neighbours(model: Any, x: Value) -> Value:
    supported(model, "metric", model.effective_metric_, *POWERS)
    supported(model, "metric_params", model.metric_params or None, None)
    supported(model, "weights", model.weights or "uniform", "uniform", "distance")
    k = model.n_neighbors
    power = POWERS[model.effective_metric_]
    points = model._fit_X.toarray() if hasattr(model._fit_X, "toarray") else model._fit_X
    reach = 2 * HEADROOM * np.quantile(model.kneighbors(x.real, min(k + 1, len(points)))[0][:, -1], REACH_QUANTILE)
    nearest = Smallest(k)(distances(x, points, power, reach).node).named("neighbours")
    votes = neighbours_votes(model, x, build.take(nearest, [0], axis=1))
    classes = getattr(model, "classes_", None)
    if model.weights == "distance" and k > 1:
        shares = inverse_distance_shares(x, build.take(nearest, [1], axis=1), power)
        room = k.bit_length() if classes is None else 0  # only a regression's votes are large enough to need it
        total = Sum(0)(build.shift(build.mul(votes.node, shares.node), room)).named("votes")
        mean = x.derive(total, votes.step * shares.step * 2**room, votes.zero)
    else:
        mean = x.derive(Sum(0)(votes.node).named("votes"), votes.step / k, votes.zero)
    return mean.as_votes() if isinstance(classes, np.ndarray) else mean
