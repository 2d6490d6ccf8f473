"""Lowers fitted estimators to the integer graph, with one module for each family."""

from edge_ml.lowering import transformers, wrappers
from edge_ml.lowering.families import anomaly, bayes, boosting, linear, mlp, neighbours, networks, svm, trees
from edge_ml.lowering.registry import lower, transform

__all__ = [
    "anomaly",
    "bayes",
    "boosting",
    "linear",
    "lower",
    "mlp",
    "neighbours",
    "networks",
    "svm",
    "transform",
    "transformers",
    "trees",
    "wrappers",
]
