"""From fitted parameters to the integer graph: one module for each family."""

from edge_ml.lowering import linear, mlp, prototypes, transforms, trees
from edge_ml.lowering.registry import lower
from edge_ml.lowering.value import Value

__all__ = ["Value", "linear", "lower", "mlp", "prototypes", "transforms", "trees"]
