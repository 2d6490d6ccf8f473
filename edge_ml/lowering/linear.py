"""Linear models."""

from typing import Any

from edge_ml.lowering.arithmetic import linear
from edge_ml.lowering.decision import against_zero
from edge_ml.lowering.registry import lowers
from edge_ml.lowering.value import Value


@lowers("LinearSVC")
def lower_linear_classifier(model: Any, x: Value) -> Value:
    return against_zero(linear(x, model.coef_, model.intercept_, one_step=True).named("linear"))
