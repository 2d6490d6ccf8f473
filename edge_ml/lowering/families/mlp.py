"""Lowers multi-layer perceptrons."""

from typing import Any

from edge_ml.lowering.registry import lowers, supported
from edge_ml.quantize.activations import ACTIVATIONS
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import Value


@lowers("MLPClassifier", "MLPRegressor")
def lower_mlp(mlp: Any, x: Value) -> Value:
    supported(mlp, "out_activation_", mlp.out_activation_, "softmax", "logistic", "identity")
    for weights, bias in zip(mlp.coefs_[:-1], mlp.intercepts_[:-1], strict=True):
        x = ACTIVATIONS[mlp.activation](linear(x, weights.T, bias)).named("hidden")
    return linear(x, mlp.coefs_[-1].T, mlp.intercepts_[-1], one_step=mlp.out_activation_ == "softmax").named("output")
