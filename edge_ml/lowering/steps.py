"""Scalers and projections."""

from typing import Any

from edge_ml.lowering.arithmetic import linear
from edge_ml.lowering.registry import lowers
from edge_ml.lowering.value import Value


@lowers("StandardScaler")
def lower_standard_scaler(scaler: Any, x: Value) -> Value:
    return x.scaled(1.0, -scaler.mean_ if scaler.with_mean else 0.0).scaled(1 / scaler.scale_ if scaler.with_std else 1)


@lowers("PCA")
def lower_pca(pca: Any, x: Value) -> Value:
    return linear(x, pca.components_, -pca.components_ @ pca.mean_).named("pca")
