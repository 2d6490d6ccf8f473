"""Scores a model's answers against those of the recordings. `evaluate` is where that starts."""

from edge_ml.scoring.metrics import evaluate

__all__ = ["evaluate"]
