"""Decision trees and their ensembles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edge_ml.ir import Floats, Ints, build
from edge_ml.ir.forest import Forest
from edge_ml.lowering.registry import lowers
from edge_ml.lowering.value import Value


class Tree(NamedTuple):
    """Node 0 is the root. A node goes left when x[feature] <= threshold; a leaf has a `left` below 0."""

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints
    value: Floats


def from_arrays(tree: Any, value: Floats) -> Tree:
    return Tree(tree.feature, tree.threshold, tree.children_left, tree.children_right, value)


def sum_of_trees(x: Value, trees: Sequence[Tree], step: float) -> Value:
    """The sum of the trees' leaves, which are rounded to `step`. Equal leaves are stored once."""
    lo, hi = x.node.bounds.lo[0], x.node.bounds.hi[0]
    leaves: dict[tuple[int, ...], int] = {}
    splits: list[list[int]] = []  # feature, threshold, left, right
    roots: list[int] = []
    for tree in trees:
        values = build.ints(tree.value / step).tolist()
        roots.append(0)
        pending = [(0, roots, len(roots) - 1)]
        while pending:
            node, parent, slot = pending.pop()
            if tree.left[node] < 0:
                parent[slot] = ~leaves.setdefault(tuple(values[node]), len(leaves))
                continue
            feature = tree.feature[node]
            threshold = np.floor((tree.threshold[node] - x.zero[feature]) / x.step[feature])
            if not lo[feature] <= threshold < hi[feature]:
                pending.append(((tree.right if threshold < lo[feature] else tree.left)[node], parent, slot))
                continue
            parent[slot] = len(splits)
            splits.append([feature, threshold, 0, 0])
            pending += [(tree.right[node], splits[-1], 3), (tree.left[node], splits[-1], 2)]
    table = build.ints(splits).reshape(-1, 4)
    forest = Forest(build.ints(roots), table[:, 0], table[:, 1], table[:, 2:], build.ints(list(leaves)))
    return x.derive(forest(x.node).named("trees"), step)


@lowers("DecisionTreeClassifier", "RandomForestClassifier")
def lower_voting_trees(model: Any, x: Value) -> Value:
    """The mean of the trees' class shares, as scikit-learn takes it."""
    fitted = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
    votes = sum_of_trees(x, [from_arrays(tree, tree.value[:, 0]) for tree in fitted], 1 / (2**x.bits - 1))
    return replace(votes.scaled(1 / len(fitted)), meaning="shares")
