"""Lowers scalers, projections and feature selectors."""

from typing import Any

import numpy as np

from edge_ml.ir import build
from edge_ml.ir.ops.elementwise import Max, Min
from edge_ml.lowering.registry import supported, transforms
from edge_ml.quantize.dense import linear
from edge_ml.quantize.value import SAFE, Value

NO_VARIANCE = 1e-20
"""A principal axis with less than this share of the largest variance holds only rounding errors."""


def standardised(x: Value, centre: Any, scale: Any) -> Value:
    if centre is not None:
        x = x.scaled(1.0, -centre)
    if scale is not None:
        x = x.scaled(1 / scale)
    return x


@transforms("StandardScaler")
def lower_standard_scaler(scaler: Any, x: Value) -> Value:
    return standardised(x, scaler.mean_ if scaler.with_mean else None, scaler.scale_)


@transforms("RobustScaler", "MaxAbsScaler")
def lower_other_scaler(scaler: Any, x: Value) -> Value:
    supported(scaler, "clip", getattr(scaler, "clip", False), False)
    return standardised(x, getattr(scaler, "center_", None), scaler.scale_)


@transforms("MinMaxScaler")
def lower_min_max_scaler(scaler: Any, x: Value) -> Value:
    x = x.scaled(scaler.scale_, scaler.min_)
    if not scaler.clip:
        return x
    lo, hi = (build.constant(((end - x.zero) / x.step).clip(-SAFE, SAFE)) for end in scaler.feature_range)
    return x.derive(Min()(Max()(x.node, lo), hi).named("clip"), x.step, x.zero)


@transforms("PCA", "IncrementalPCA")
def lower_pca(pca: Any, x: Value) -> Value:
    axes = pca.components_
    variances = pca.explained_variance_
    if pca.whiten:  # an axis with no variance would only amplify rounding errors
        axes = axes / np.sqrt(np.where(variances > NO_VARIANCE * variances.max(), variances, np.inf))[:, None]
    return linear(x, axes, -axes @ pca.mean_).named("pca")


@transforms("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "GenericUnivariateSelect")
@transforms("VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector")
def lower_selector(selector: Any, x: Value) -> Value:
    return x[selector.get_support(indices=True)]
