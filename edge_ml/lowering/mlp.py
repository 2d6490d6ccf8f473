"""Multi-layer perceptrons."""

from typing import Any

from edge_ml.lowering.arithmetic import linear, relu
from edge_ml.lowering.decision import against_zero
from edge_ml.lowering.registry import lowers
from edge_ml.lowering.value import Value


@lowers("MLPClassifier")
def lower_mlp(mlp: Any, x: Value) -> Value:
    for weights, bias in zip(mlp.coefs_[:-1], mlp.intercepts_[:-1], strict=True):
        x = relu(linear(x, weights.T, bias)).named("hidden")
    return against_zero(linear(x, mlp.coefs_[-1].T, mlp.intercepts_[-1], one_step=True).named("output"))
