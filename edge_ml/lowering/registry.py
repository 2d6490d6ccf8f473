"""Which lowering serves which estimator. Estimators are known by class name, so no library is imported for it."""

from collections.abc import Callable
from typing import Any

from edge_ml.errors import InputError
from edge_ml.lowering.value import Value

Lowering = Callable[[Any, Value], Value]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*estimators: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(estimators, lowering))
        return lowering

    return register


def lower(estimator: Any, x: Value) -> Value:
    """What a fitted transformer makes of x, or the scores that a fitted learner gives it."""
    name = type(estimator).__name__
    if name not in LOWERINGS:
        raise InputError(f"{name} is not supported. Supported are: {', '.join(sorted(LOWERINGS))}.")
    return LOWERINGS[name](estimator, x)
