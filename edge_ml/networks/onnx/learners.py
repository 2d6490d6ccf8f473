"""An ONNX node that is a whole estimator is read into the terms of the lowerings for scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.ir.node import require
from edge_ml.lowering.families.boosting import sums_by_owner
from edge_ml.lowering.families.linear import lower_linear
from edge_ml.lowering.families.svm import lower_svm
from edge_ml.lowering.families.trees import Tree, mean_vote, sum_of_trees
from edge_ml.model import Label
from edge_ml.networks.onnx.operators import Attributes
from edge_ml.networks.onnx.trees import numbers, trees_of
from edge_ml.quantize.probabilities import normalised, sigmoid
from edge_ml.quantize.value import Value

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""TreeEnsemble numbers the values of `post_transform` in this order."""
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
MAX_PAIR_WEIGHTS = 2**25
"""An SVM's pairs of classes, times its features, may come to this many."""

Scores = Callable[[Value], Value]


@dataclass(frozen=True)
class LearnerNode:
    """Holds what a node says of itself."""

    attributes: Attributes
    run: Callable[[Floats], list[NDArray[Any]]]
    """This function gives the node's outputs for some rows, in onnxruntime."""

    @property
    def classes(self) -> tuple[Label, ...]:
        """Returns a classifier's labels, and none for any other node."""
        given = next((value for key, value in self.attributes.items() if key.startswith("classlabels") and value), ())
        return tuple(label.decode() if isinstance(label, bytes) else label for label in given)

    @property
    def width(self) -> int:
        """Returns how many values the node works out side by side for one example, such as kernels or scores."""
        counts = [self.attributes.get(name, 1) for name in ("n_targets", "targets", "n_supports")]
        lengths = [len(self.attributes.get(name, ())) for name in ("rho", "intercepts")]
        return int(max(*counts, *lengths, len(self.classes), sum(self.attributes.get("vectors_per_class", ()))))

    def choice(self, name: str, numbered: tuple[str, ...], default: str) -> str:
        given = self.attributes.get(name, default.encode())
        return numbered[given] if isinstance(given, int) else str(given.decode())

    @property
    def transform(self) -> str:
        return self.choice("post_transform", TRANSFORMS, "NONE")


def with_probabilities(scores: Value, node: LearnerNode) -> Value:
    is_one_vs_rest = node.transform == "LOGISTIC" and scores.width > 1
    return replace(scores, probabilities=normalised(sigmoid(scores))) if is_one_vs_rest else scores


def voting(trees: list[Tree], width: int) -> Scores:
    """Lowers a forest whose leaves sum to the classes' shares or, if there is one column, to the second class's."""
    shares = [tree.value * len(trees) for tree in trees]
    if width > 1:
        return lambda x: mean_vote(x, [tree._replace(value=own) for tree, own in zip(trees, shares, strict=True)])
    both = [tree._replace(value=np.hstack([1 - own, own])) for tree, own in zip(trees, shares, strict=True)]
    half = np.full(len(trees) // 2, 1 / len(trees), np.float32).cumsum()
    tie_goes_up = half.max(initial=0) > 0.5  # the runtime adds the votes up in float32

    def scores(x: Value) -> Value:
        votes = mean_vote(x, both)
        return votes.scaled(1.0, [0, votes.step[0]]).centred().as_votes() if tie_goes_up else votes

    return scores


def ensemble(node: LearnerNode) -> Scores:
    attributes = node.attributes
    width = len(node.classes) or attributes["n_targets"]
    trees = trees_of(attributes, width)
    aggregate = node.choice("aggregate_function", AGGREGATES, "SUM")
    require(aggregate in ("SUM", "AVERAGE"), f"it takes the {aggregate} of its trees, and not their sum or mean")
    share = 1 / len(trees) if aggregate == "AVERAGE" else 1.0
    base = numbers(attributes, "base_values")
    base = base if base.size else np.zeros(1)
    if not node.classes:
        return lambda x: with_probabilities(sum_of_trees(x, trees).scaled(share, base), node)
    if width == 2 and len(used := set(attributes["class_ids"])) == 1:
        trees = [tree._replace(value=tree.value[:, list(used)]) for tree in trees]
        width, base = 1, base[:1]
    values = np.concatenate([tree.value for tree in trees])
    are_shares = values.min() >= 0 and values.max() * len(trees) < 1.001
    if are_shares and node.transform == "NONE" and not base.any():
        return voting(trees, width)
    if width == 1 and values.min() >= 0:  # the runtime then takes the sum for a probability
        base = base - 0.5
    parts = [(tree, at) for tree in trees for at in np.flatnonzero(tree.value.any(axis=0)).tolist()]
    parts += [(trees[0], at) for at in set(range(width)) - {at for _, at in parts}]
    columns, owners = [tree._replace(value=tree.value[:, [at]]) for tree, at in parts], [at for _, at in parts]
    return lambda x: with_probabilities(sums_by_owner(x, columns, owners).scaled(1.0, base), node)


class LinearModel:
    """Has the attributes of a linear model in scikit-learn. Two classes get one score, which is the second's lead."""

    def __init__(self, node: LearnerNode) -> None:
        intercepts = numbers(node.attributes, "intercepts")
        count = len(intercepts) or len(node.classes) or node.attributes.get("targets", 1)
        self.coef_ = numbers(node.attributes, "coefficients").reshape(count, -1)
        self.intercept_ = intercepts if intercepts.size else np.zeros(count)
        if node.classes:
            self.classes_ = node.classes
            self.multi_class = "ovr" if node.transform == "LOGISTIC" else None
        if count == len(node.classes) == 2:
            lead = np.array([[-1, 1]]) / (1 if node.transform == "SOFTMAX" else 2)
            self.coef_, self.intercept_ = lead @ self.coef_, lead @ self.intercept_


class SupportVectorMachine:
    """Has the attributes of an SVM in scikit-learn, whose margin for two classes has the other sign."""

    def __init__(self, node: LearnerNode) -> None:
        attributes = node.attributes
        require(not attributes.get("one_class"), "its attribute one_class is not supported")
        self.node = node
        self.classes_ = node.classes
        self.n_support_ = attributes.get("vectors_per_class") or [attributes.get("n_supports", 0)]
        require(count := sum(self.n_support_), "it has no support vectors")
        self.kernel = attributes.get("kernel_type", b"LINEAR").decode().lower()
        self._gamma, self.coef0, degree = attributes.get("kernel_params", (0.0, 0.0, 0.0))
        self.degree = int(degree) if degree.is_integer() else degree
        self._probA, self._probB = numbers(attributes, "prob_a"), numbers(attributes, "prob_b")
        self.support_vectors_ = numbers(attributes, "support_vectors").reshape(count, -1)
        sign = -1 if len(node.classes) == 2 else 1
        self.dual_coef_ = sign * numbers(attributes, "coefficients").reshape(max(1, len(node.classes) - 1), count)
        self.intercept_ = sign * numbers(attributes, "rho")
        require(self.intercept_.size * self.support_vectors_.shape[1] <= MAX_PAIR_WEIGHTS, "it has too many classes")

    @property
    def coef_(self) -> Floats:
        """Returns the weights of a linear kernel, with a row for each pair of classes."""
        if len(self.dual_coef_) == 1:
            return self.dual_coef_ @ self.support_vectors_
        blocks = np.split(np.arange(len(self.support_vectors_)), np.cumsum(self.n_support_)[:-1])
        sums = [self.dual_coef_[:, block] @ self.support_vectors_[block] for block in blocks]
        return np.array([sums[a][b - 1] + sums[b][a] for a, b in combinations(range(len(blocks)), 2)])

    def predict_proba(self, rows: Floats) -> NDArray[Any]:
        return self.node.run(rows)[1]


def linear_model(node: LearnerNode) -> Scores:
    model = LinearModel(node)
    return lambda x: lower_linear(model, x)


def support_vector_machine(node: LearnerNode) -> Scores:
    model = SupportVectorMachine(node)
    return lambda x: lower_svm(model, x)


LEARNERS: dict[str, Callable[[LearnerNode], Scores]] = {
    **dict.fromkeys(("TreeEnsembleClassifier", "TreeEnsembleRegressor", "TreeEnsemble"), ensemble),
    **dict.fromkeys(("SVMClassifier", "SVMRegressor"), support_vector_machine),
    **dict.fromkeys(("LinearClassifier", "LinearRegressor"), linear_model),
}
"""Each of these functions reads and checks a node, and returns its lowering."""
