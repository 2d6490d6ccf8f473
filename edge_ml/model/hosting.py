"""Gives a model what it needs on a host. All is imported late, as a model itself needs only NumPy."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_ml.ir import Engine, Function, Ints, Outputs
from edge_ml.ir.overlap import sharing
from edge_ml.model.interface import Interface

if TYPE_CHECKING:
    from edge_ml.data import Examples


def fastest(function: Function) -> Engine:
    """Returns the fastest exact engine that works here."""
    from edge_ml.engines.fastest import FastestEngine

    return sharing(function, FastestEngine)


def alarms_of(model: Interface, outputs: Outputs, machines: Ints) -> Outputs:
    """Runs a detector's alarm over its results, which are in order of time. `machines` numbers each one's history."""
    function = model.alarming
    arguments = function.arguments(outputs | {"sensitivity": np.full(len(machines), model.alarm.sensitivity)})
    return fastest(function)(*arguments, states=function.layout.start(machines.max(initial=0) + 1), owners=machines)


def examples_in(model: Interface, frame: Any, y: ArrayLike | None = None) -> "Examples":
    """Reads a DataFrame as `edge-ml predict` reads a file."""
    from edge_ml.data import examples_for

    return examples_for(model, frame, y if y is None or np.ndim(y) else np.full(len(frame), y))


def windows_in(model: Interface, frame: Any, y: ArrayLike | None = None) -> tuple[NDArray[Any], list[Any] | None]:
    """Returns a DataFrame's windows, and their labels if it has any."""
    examples = examples_in(model, frame, y)
    windows = np.concatenate(list(examples.batches()))
    if examples.recordings.answers.shape[1] != 1:
        return windows, None
    codes, labels = examples.labels()
    return windows, [labels[code] if code >= 0 else None for code in codes]
