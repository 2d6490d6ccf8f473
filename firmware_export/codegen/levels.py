"""This module says what the C of a detector's level reads, and how it lays out NAME_alarm_t."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edge_ml.ir import Graph, Node, build
from edge_ml.ir.flags import above, negated
from edge_ml.ir.ops.elementwise import Max
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Greatest
from edge_ml.ir.state import Layout
from edge_ml.model import Model

TOLD = ("level", "worst", "windows", "feature", "ratio")
"""These outputs of the alarm are fields of NAME_alarm_t."""


def alarm_type(model: Model) -> np.dtype[Any]:
    """Returns NAME_alarm_t as every chip lays it out. Its `words` are the alarm's states."""
    layout = model.alarming.layout
    numbers = [(name, "<i2") for name in ("sensitivity", "prediction", *TOLD)]
    return np.dtype([*numbers, ("words", layout.dtype, (layout.words,))])


def alarm_reading(model: Model, outputs: Mapping[str, Node]) -> dict[str, Node]:
    """Returns the outputs that a step of the alarm takes, the prediction first."""
    return {name: outputs[name] for name in ("prediction", *model.alarming.inputs) if name != "sensitivity"}


def in_bounds(layout: Layout) -> Graph:
    """Returns the function that tells whether words are ones that the states can hold, as all proofs assume."""
    words = Input(1, layout.words, np.iinfo(layout.dtype).bits)()
    lo, hi = (end[None] for end in layout.bounds)
    outside = Max()(above(words, hi), above(build.constant(lo), words))
    return Graph(words, {"sound": negated(Greatest(1)(outside)).named("alarm_is_sound")})


def watched_features(model: Model) -> list[str]:
    """Names the features that a reason can point to, in the order of their indices."""
    alarm, contract = model.alarm, model.contract
    kinds = ["value"] if contract.window == 1 else ["mean", "swings"]
    kinds += [f"band of {alarm.band_name(contract, band)}" for band in range(alarm.bands)]
    return [f"{contract.channels[at].name}: {kind}" for kind in kinds for at in alarm.channels]
