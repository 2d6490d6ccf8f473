"""Holds the range guard: a cheap test for windows far outside the training data, such as those in another unit.

It is the output `out_of_range` of every model's graph, so it is the same on every back end.
"""

from edge_ml.model.guard.fitting import fit_guard
from edge_ml.model.guard.limits import OUT_OF_RANGE, WIDEST_SWING, Guard

__all__ = ["OUT_OF_RANGE", "WIDEST_SWING", "Guard", "fit_guard"]
