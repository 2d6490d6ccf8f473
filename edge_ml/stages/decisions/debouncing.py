"""Defines the decision for lasting states, which gives an event when the label changes and stays changed."""

from dataclasses import dataclass

from edge_ml.stages.chain import Decision


@dataclass(frozen=True, kw_only=True)
class Debouncing(Decision):
    """It has nothing to fit: a model with no rule of its own gives each lasting change of its label as an event."""
