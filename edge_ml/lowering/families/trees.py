"""Decision trees, and forests that average them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.ops.forest import Forest
from edge_ml.lowering.registry import lowers
from edge_ml.quantize.value import SAFE, Split, Value


class Tree(NamedTuple):
    """Node 0 is the root. A node goes left when x[feature] <= threshold; a leaf has a `left` below 0."""

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints
    value: Floats


def float32_limit(thresholds: Any, inclusive: bool = True) -> Floats:
    """The greatest number that is still at most (or below) each threshold once it is cast to float32."""
    nearest = np.asarray(thresholds, np.float32)
    too_high = nearest > thresholds if inclusive else nearest >= thresholds
    last = np.where(too_high, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return np.asarray((last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2)


def from_arrays(tree: Any, value: Floats) -> Tree:
    """scikit-learn's trees see their input as float32."""
    return Tree(tree.feature, float32_limit(tree.threshold), tree.children_left, tree.children_right, value)


def whole_thresholds(x: Value, features: Ints, thresholds: Floats) -> Floats:
    """The integer for each threshold, moved where need be so that every calibration row goes the way that it did."""
    whole = np.floor((thresholds - x.zero[features]) / x.step[features])
    seen, truth = x.seen, x.real if x.truth is None else x.truth
    for feature in np.unique(features):
        here, order = features == feature, np.argsort(truth[:, feature])
        counts = np.concatenate([[-np.inf], seen[order, feature], [np.inf]])
        lefts = np.searchsorted(truth[order, feature], thresholds[here], side="right")
        last_left, first_right = counts[lefts], counts[lefts + 1]
        apart = last_left < first_right
        whole[here] = np.where(apart, np.clip(whole[here], last_left, first_right - 1), whole[here])
        x.splits.append(Split(int(feature), thresholds[here], resolved=bool(apart.all())))
    return whole


def sum_of_trees(x: Value, trees: Sequence[Tree], step: float | None = None) -> Value:
    """The sum of the trees' leaves, rounded to `step` or else to x.bits. Equal leaves are stored once."""
    inner = [tree.left >= 0 for tree in trees]
    zero = np.zeros(trees[0].value.shape[1])
    if step is None:  # the middle of each tree's leaves needs no bits
        leaves_of = [tree.value[~splits] for tree, splits in zip(trees, inner, strict=True)]
        middles = [(values.min(axis=0) + values.max(axis=0)) / 2 for values in leaves_of]
        steps = np.max([np.ptp(values, axis=0) for values in leaves_of], axis=0) / levels(x, trees)
        steps, zero = np.where(steps > 0, steps, 1.0), np.sum(middles, axis=0)
        trees = [tree._replace(value=tree.value - middle) for tree, middle in zip(trees, middles, strict=True)]
    else:
        steps = np.full(len(zero), step)
    tests = (
        np.concatenate([getattr(t, key)[at] for t, at in zip(trees, inner, strict=True)]) for key in Tree._fields[:2]
    )
    all_thresholds = np.split(whole_thresholds(x, *tests), np.cumsum([at.sum() for at in inner]))
    lo, hi = x.node.bounds.lo[0], x.node.bounds.hi[0]
    leaves: dict[tuple[int, ...], int] = {}
    splits: list[list[int]] = []  # feature, threshold, left, right
    roots: list[int] = []
    for tree, at, own_thresholds in zip(trees, inner, all_thresholds, strict=False):
        thresholds = dict(zip(np.flatnonzero(at), own_thresholds, strict=True))
        values = build.ints(np.where(at[:, None], 0, tree.value / steps)).tolist()
        roots.append(0)
        pending = [(0, roots, len(roots) - 1)]
        while pending:
            node, parent, slot = pending.pop()
            if node not in thresholds:
                parent[slot] = ~leaves.setdefault(tuple(values[node]), len(leaves))
            elif not lo[feature := tree.feature[node]] <= thresholds[node] < hi[feature]:
                pending.append(((tree.right if thresholds[node] < lo[feature] else tree.left)[node], parent, slot))
            else:
                parent[slot] = len(splits)
                splits.append([feature, thresholds[node], 0, 0])
                pending += [(tree.right[node], splits[-1], 3), (tree.left[node], splits[-1], 2)]
    table = build.ints(splits).reshape(-1, 4)
    forest = Forest(build.ints(roots), table[:, 0], table[:, 1], table[:, 2:], build.ints(list(leaves)))
    return x.derive(forest(x.node).named("trees"), steps, zero)


def levels(x: Value, trees: Sequence[Tree]) -> int:
    return int(min(2**x.bits - 2, SAFE // 4 // len(trees)))


def fitted_trees(model: Any) -> list[Any]:
    return [tree.tree_ for tree in getattr(model, "estimators_", [model])]


@lowers("DecisionTreeClassifier", "ExtraTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier")
def lower_voting_trees(model: Any, x: Value) -> Value:
    """The mean of the trees' class shares, as scikit-learn takes it; with several labels, each one's lead."""
    several = model.n_outputs_ > 1
    trees = [
        from_arrays(t, t.value[:, :, 1] - t.value[:, :, 0] if several else t.value[:, 0]) for t in fitted_trees(model)
    ]
    mean = sum_of_trees(x, trees, (1 + several) / levels(x, trees)).scaled(1 / len(trees))
    return mean if several else mean.as_votes()


@lowers("DecisionTreeRegressor", "ExtraTreeRegressor", "RandomForestRegressor", "ExtraTreesRegressor")
def lower_averaging_trees(model: Any, x: Value) -> Value:
    trees = [from_arrays(tree, tree.value[:, :, 0]) for tree in fitted_trees(model)]
    return sum_of_trees(x, trees).scaled(1 / len(trees))
