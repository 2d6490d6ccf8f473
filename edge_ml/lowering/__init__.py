"""From fitted parameters to the integer graph: one module for each family."""

from edge_ml.lowering import anomaly, bayes, boosting, linear, mlp, neighbours, networks, steps, svm, trees, wrappers
from edge_ml.lowering.registry import lower, transform
from edge_ml.lowering.value import Value

__all__ = [
    "Value",
    "anomaly",
    "bayes",
    "boosting",
    "linear",
    "lower",
    "mlp",
    "neighbours",
    "networks",
    "steps",
    "svm",
    "transform",
    "trees",
    "wrappers",
]
