"""Lowers decision trees, and forests that average them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.node import Bounds
from edge_ml.ir.ops.forest import Forest
from edge_ml.lowering.registry import lowers
from edge_ml.quantize.value import SAFE, ColumnSplits, Value


class Tree(NamedTuple):
    """Node 0 is the root. A node goes left when x[feature] <= threshold; a leaf has a `left` below 0."""

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints
    value: Floats


def float32_limit(thresholds: Any, inclusive: bool = True) -> Floats:
    """Returns the greatest number that is still at most (or below) each threshold once it is cast to float32."""
    nearest = np.asarray(thresholds, np.float32)
    too_high = nearest > thresholds if inclusive else nearest >= thresholds
    last = np.where(too_high, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return np.asarray((last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2)


def from_arrays(tree: Any, value: Floats) -> Tree:
    """Makes a `Tree` of a scikit-learn tree, allowing for the fact that it sees its input as float32."""
    return Tree(tree.feature, float32_limit(tree.threshold), tree.children_left, tree.children_right, value)


def whole_thresholds(x: Value, features: Ints, thresholds: Floats) -> Floats:
    """Returns each threshold as an integer, moved where needed so that every calibration row goes the way it did."""
    whole = np.floor((thresholds - x.zero[features]) / x.step[features])
    seen = x.seen
    truth = x.real if x.truth is None else x.truth
    for feature in np.unique(features):
        here = features == feature
        order = np.argsort(truth[:, feature])
        counts = np.concatenate([[-np.inf], seen[order, feature], [np.inf]])
        lefts = np.searchsorted(truth[order, feature], thresholds[here], side="right")
        last_left, first_right = counts[lefts], counts[lefts + 1]
        apart = last_left < first_right
        whole[here] = np.where(apart, np.clip(whole[here], last_left, first_right - 1), whole[here])
        x.splits.append(ColumnSplits(int(feature), thresholds[here], resolved=bool(apart.all())))
    return whole


class ForestTables:
    """Collects trees into the tables of a `Forest`. Equal leaves are stored once."""

    LEFT = 2
    RIGHT = 3

    def __init__(self, bounds: Bounds) -> None:
        self.lo = bounds.lo[0]
        self.hi = bounds.hi[0]
        self.roots: list[int] = []
        self.splits: list[list[int]] = []
        """Each row holds a feature, a threshold, the left link and the right link."""
        self.leaves: dict[tuple[int, ...], int] = {}

    def add(self, tree: Tree, thresholds: Floats, steps: Floats) -> None:
        """Adds a tree, given its splits' integer thresholds. A split that can only go one way is left out."""
        is_split = tree.left >= 0
        threshold_of = dict(zip(np.flatnonzero(is_split), thresholds, strict=True))
        values = build.ints(np.where(is_split[:, None], 0, tree.value / steps)).tolist()
        self.roots.append(0)
        pending = [(0, self.roots, len(self.roots) - 1)]  # a node, and the list and the place that link to it
        while pending:
            node, parent, slot = pending.pop()
            feature = tree.feature[node]
            if not is_split[node]:
                parent[slot] = ~self.leaves.setdefault(tuple(values[node]), len(self.leaves))
            elif threshold_of[node] < self.lo[feature]:
                pending.append((tree.right[node], parent, slot))
            elif threshold_of[node] < self.hi[feature]:
                parent[slot] = len(self.splits)
                split = [feature, threshold_of[node], 0, 0]
                self.splits.append(split)
                pending += [(tree.right[node], split, self.RIGHT), (tree.left[node], split, self.LEFT)]
            else:
                pending.append((tree.left[node], parent, slot))

    def forest(self) -> Forest:
        table = build.ints(self.splits).reshape(-1, 4)
        return Forest(
            roots=build.ints(self.roots),
            feature=table[:, 0],
            threshold=table[:, 1],
            children=table[:, self.LEFT :],
            leaves=build.ints(list(self.leaves)),
        )


def sum_of_trees(x: Value, trees: Sequence[Tree], step: float | None = None) -> Value:
    """Gives the sum of the trees' leaves, rounded to `step` or else to x.bits."""
    if step is None:  # the middle of each tree's leaves goes into the zero point, where it needs no bits
        leaves = [tree.value[tree.left < 0] for tree in trees]
        middles = [(values.min(axis=0) + values.max(axis=0)) / 2 for values in leaves]
        steps = np.max([np.ptp(values, axis=0) for values in leaves], axis=0) / levels(x, trees)
        steps = np.where(steps > 0, steps, 1.0)
        zero = np.sum(middles, axis=0)
        trees = [tree._replace(value=tree.value - middle) for tree, middle in zip(trees, middles, strict=True)]
    else:
        zero = np.zeros(trees[0].value.shape[1])
        steps = np.full(len(zero), step)
    features = [tree.feature[tree.left >= 0] for tree in trees]
    thresholds = [tree.threshold[tree.left >= 0] for tree in trees]
    whole = whole_thresholds(x, np.concatenate(features), np.concatenate(thresholds))
    ends = np.cumsum([len(own) for own in features])
    tables = ForestTables(x.node.bounds)
    for tree, own_thresholds in zip(trees, np.split(whole, ends[:-1]), strict=True):
        tables.add(tree, own_thresholds, steps)
    return x.derive(tables.forest()(x.node).named("trees"), steps, zero)


def levels(x: Value, trees: Sequence[Tree]) -> int:
    """Returns how many steps the leaves may span: what x.bits hold, as long as their sum stays well below `SAFE`."""
    return int(min(2**x.bits - 2, SAFE // 4 // len(trees)))


def mean_vote(x: Value, trees: Sequence[Tree]) -> Value:
    """Gives the mean of trees whose leaves hold each class's share."""
    return sum_of_trees(x, trees, 1 / levels(x, trees)).scaled(1 / len(trees)).as_votes()


def fitted_trees(model: Any) -> list[Any]:
    return [tree.tree_ for tree in getattr(model, "estimators_", [model])]


@lowers("DecisionTreeClassifier", "ExtraTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier")
def lower_voting_trees(model: Any, x: Value) -> Value:
    """Gives the mean of the trees' class shares, as scikit-learn does.

    With several labels, it gives each one's lead.
    """
    if model.n_outputs_ > 1:  # a lead lies between -1 and 1
        trees = [from_arrays(tree, tree.value[:, :, 1] - tree.value[:, :, 0]) for tree in fitted_trees(model)]
        return sum_of_trees(x, trees, 2 / levels(x, trees)).scaled(1 / len(trees))
    return mean_vote(x, [from_arrays(tree, tree.value[:, 0]) for tree in fitted_trees(model)])


@lowers("DecisionTreeRegressor", "ExtraTreeRegressor", "RandomForestRegressor", "ExtraTreesRegressor")
def lower_averaging_trees(model: Any, x: Value) -> Value:
    trees = [from_arrays(tree, tree.value[:, :, 0]) for tree in fitted_trees(model)]
    return sum_of_trees(x, trees).scaled(1 / len(trees))
