"""Fitting and scoring."""

from edge_ml.training.metrics import evaluate
from edge_ml.training.trainer import train

__all__ = ["evaluate", "train"]
