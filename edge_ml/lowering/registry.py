"""Finds the lowering for an estimator. Estimators are known by class name, so no library is imported for it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.quantize.value import Value

Lowering = Callable[[Any, Value], Value]


class Registry(dict[str, Lowering]):
    """Maps estimators' class names to their lowerings. Call it, as a decorator, to add one."""

    def __init__(self, role: str) -> None:
        self.role = role

    def __call__(self, *estimators: str) -> Callable[[Lowering], Lowering]:
        def register(lowering: Lowering) -> Lowering:
            self.update(dict.fromkeys(estimators, lowering))
            return lowering

        return register

    def lowering_for(self, estimator: Any) -> Lowering:
        name = type(estimator).__name__
        if name not in self:
            raise InputError(f"{name} is not supported as {self.role}. docs/networks.md lists what is.")
        return self[name]


lowers = Registry("a model")
transforms = Registry("a step before a model")


def lower(learner: Any, x: Value) -> Value:
    """Builds the scores that a fitted learner gives x. For two classes, that may be just the second one's lead."""
    return lowers.lowering_for(learner)(learner, x)


def transform(transformer: Any, x: Value) -> Value:
    """Builds what a fitted transformer makes of x."""
    return transforms.lowering_for(transformer)(transformer, x)


def transformed(transformer: Any, rows: Floats) -> Floats:
    """Runs the transformer in float, on a copy of the rows: with `copy=False` it overwrites its input."""
    return np.asarray(transformer.transform(rows.copy()))


def transform_with_truth(transformer: Any, x: Value) -> Value:
    """Does what `transform` does, and carries the float pipeline's values along."""
    return replace(transform(transformer, x), truth=None if x.truth is None else transformed(transformer, x.truth))


def supported(estimator: Any, setting: str, value: object, *choices: object) -> None:
    """Refuse a setting by its name, since ignoring it would change the answers."""
    if value not in choices:
        allowed = " or ".join(map(repr, choices))
        raise InputError(f"{type(estimator).__name__} with {setting}={value!r} is not supported; only {allowed} is.")
