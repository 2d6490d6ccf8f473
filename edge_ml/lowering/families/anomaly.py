"""Lowers anomaly detectors. Each gives one score, which is greater the stranger an example is."""

import math
from typing import Any

import numpy as np

from edge_ml.ir import Floats, Node, build
from edge_ml.ir.ops.elementwise import Abs, Max, Sqrt
from edge_ml.ir.ops.reductions import Greatest, Least
from edge_ml.lowering.families.trees import from_arrays, sum_of_trees
from edge_ml.lowering.registry import lowers
from edge_ml.quantize.dense import linear, weighted_sums
from edge_ml.quantize.distances import distances, squared_off_axes
from edge_ml.quantize.value import SAFE, Value, rescale, side_by_side

DISTANCE_HEADROOM = 4
"""Distances saturate at this many times that of the farthest normal example, or a wild channel could pass as normal."""
RANGE_FACTOR = 1.9
"""A feature is out of range beyond this many times its normal reach: just inside where the counts saturate."""
RANGE_DEVIATIONS = 12
"""It must also be this many standard deviations out, since few examples show only a part of the normal range."""
MAX_RANGE = 2**28
"""A range is capped at this, so that subtracting it cannot overflow."""
STEPS_PER_DEVIATION = 32
MOST_DEVIATIONS = 32
"""A view's column saturates at this many standard deviations, or sooner if the view is too wide for 32 bits."""
AXIS_BITS, KEPT_BITS = 12, 2


def from_nearest(x: Value, points: Floats) -> Value:
    """Returns the squared distance to the nearest point."""
    farthest = np.linalg.norm(x.real - points.mean(axis=0), axis=1).max()
    far = distances(x, points, reach=DISTANCE_HEADROOM * farthest or 1.0)
    return x.derive(Least(1)(far.node).named("strangeness"), far.step[0])


def or_out_of_range(score: Value, threshold: float, normal: Value) -> Value:
    """Raises the score above the threshold where a feature lies far outside its normal range.

    Counts saturate out there and trees stop splitting, so the score alone could call an absurd reading normal.
    """
    centre = np.median(normal.seen, axis=0)
    normal_reach = np.abs(normal.seen - centre).max(axis=0)
    reach = np.maximum(RANGE_FACTOR * normal_reach, RANGE_DEVIATIONS * normal.seen.std(axis=0)).clip(1, MAX_RANGE)
    beyond = build.sub(Abs()(build.sub(build.clamp(normal.node, -SAFE - 1, SAFE + 1), centre)), reach)
    return raised_above(score, threshold, build.clamp(Greatest(1)(beyond).named("beyond_range"), 0, 1))


def raised_above(score: Value, threshold: float, is_outside: Node) -> Value:
    """Raises the score to at least the first integer above the threshold, where `is_outside` is 1."""
    limit = min(SAFE + 1, whole_threshold(score, threshold) + 1)
    floor = build.lookup([score.node.bounds.lo.min(), limit], is_outside)
    return score.derive(Max()(score.node, floor), score.step, score.zero)


def whole_threshold(score: Value, threshold: float) -> float:
    """Returns the greatest integer score that is not above the threshold."""
    return float(np.floor((threshold - score.zero[0]) / score.step[0]))


def above(score: Value, threshold: float) -> Node:
    """Gives 1 where the score is above the threshold, else 0."""
    return build.clamp(build.sub(score.node, min(SAFE, whole_threshold(score, threshold))), 0, 1)


@lowers("Centroids")
def lower_centroids(model: Any, x: Value) -> Value:
    return from_nearest(x, model.points_)


@lowers("Projection")
def lower_projection(model: Any, x: Value) -> Value:
    return from_nearest(linear(x, model.axes_, -model.axes_ @ model.mean_), np.zeros((1, len(model.axes_))))


def distance_in_view(view: Any, x: Value) -> Value:
    step = view.unit / STEPS_PER_DEVIATION
    most = min(
        MOST_DEVIATIONS * STEPS_PER_DEVIATION, math.isqrt(SAFE // (x.width * max(len(view.axes) + 1, 4**KEPT_BITS)))
    )
    z = rescale(x, step, view.mean, -most, most, exact=True).node.named("standardised")
    squared = squared_off_axes(z, build.ints(view.axes * 2**AXIS_BITS), AXIS_BITS, KEPT_BITS)
    return x.derive(Sqrt()(squared), 1 / STEPS_PER_DEVIATION / math.sqrt(view.rest))


@lowers("Views")
def lower_views(model: Any, x: Value) -> Value:
    each = side_by_side([distance_in_view(view, x[view.columns]) for view in model.views_])
    score = weighted_sums(each, model.weights_[None], model.intercept_, one_step=True)
    return score.derive(build.clamp(score.node, 0, SAFE).named("strangeness"), score.step)


def usual_depth(samples: Any) -> Floats:
    """Returns how many random splits it takes, on average, to isolate one sample among `samples`."""
    n = np.maximum(samples, 2.0)
    return np.asarray(np.where(samples > 2, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n, samples - 1.0))


@lowers("IsolationForest")
def lower_isolation_forest(model: Any, x: Value) -> Value:
    """Gives log2 of the forest's anomaly score, which is minus the mean depth over the usual depth."""
    trees = []
    for estimator, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        fitted = estimator.tree_
        tree = from_arrays(fitted, (1 - fitted.compute_node_depths() - usual_depth(fitted.n_node_samples))[:, None])
        trees.append(tree._replace(feature=columns[tree.feature.clip(0)]) if len(columns) < x.width else tree)
    return sum_of_trees(x, trees).scaled(1 / len(trees) / max(1.0, float(usual_depth(model.max_samples_))))
