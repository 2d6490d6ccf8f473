"""Scalers, projections and feature selectors."""

from typing import Any

import numpy as np

from edge_ml.lowering.arithmetic import linear
from edge_ml.lowering.registry import supported, transforms
from edge_ml.lowering.value import Value


def standardised(x: Value, centre: Any, scale: Any) -> Value:
    return x.scaled(1.0, 0.0 if centre is None else -centre).scaled(1.0 if scale is None else 1 / scale)


@transforms("StandardScaler")
def lower_standard_scaler(scaler: Any, x: Value) -> Value:
    return standardised(x, scaler.mean_ if scaler.with_mean else None, scaler.scale_)


@transforms("RobustScaler", "MaxAbsScaler")
def lower_other_scaler(scaler: Any, x: Value) -> Value:
    supported(scaler, "clip", getattr(scaler, "clip", False), False)
    return standardised(x, getattr(scaler, "center_", None), scaler.scale_)


@transforms("MinMaxScaler")
def lower_min_max_scaler(scaler: Any, x: Value) -> Value:
    supported(scaler, "clip", scaler.clip, False)
    return x.scaled(scaler.scale_, scaler.min_)


@transforms("PCA", "IncrementalPCA")
def lower_pca(pca: Any, x: Value) -> Value:
    projected = linear(x, pca.components_, -pca.components_ @ pca.mean_).named("pca")
    return projected.scaled(1 / np.sqrt(pca.explained_variance_).clip(2e-16)) if pca.whiten else projected


@transforms("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "GenericUnivariateSelect")
@transforms("VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector")
def lower_selector(selector: Any, x: Value) -> Value:
    return x[selector.get_support(indices=True)]
