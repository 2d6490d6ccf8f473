"""The ways to run a model on this host. All give the same integers."""

import logging
from collections.abc import Callable

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir.graph import Engine
from edge_ml.model import Model
from firmware_export.native import NativeEngine

log = logging.getLogger(__name__)

ENGINES: dict[str, Callable[[Model], Engine]] = {
    "numpy": lambda model: model.graph.run,
    "native": lambda model: NativeEngine(model.graph),
}


def open_engine(model: Model, name: str = "auto") -> tuple[str, Engine]:
    """An engine that has passed the model's check vectors, and its name. `auto` is native where that builds."""
    if name == "auto":
        try:
            return open_engine(model, "native")
        except InputError as error:
            log.info("Using the NumPy engine, which gives the same answers. %s", str(error).split(". ")[0] + ".")
            name = "numpy"
    if name not in ENGINES:
        raise InputError(f'There is no engine "{name}". Choose from auto, {", ".join(ENGINES)}.')
    engine = ENGINES[name](model)
    actual, expected = engine(model.check_counts), model.graph.run(model.check_counts)
    if not all(np.array_equal(actual[key], expected[key]) for key in expected):
        raise InputError(f"The {name} engine fails this model's check vectors. Use --engine numpy.")
    return name, engine
