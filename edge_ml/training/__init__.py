"""Fitting and scoring. `trainer` is where a training starts."""

from edge_ml.training.metrics import evaluate

__all__ = ["evaluate"]
