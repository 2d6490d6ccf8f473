"""Nearest prototypes."""

from typing import Any

from edge_ml.ir import build
from edge_ml.ir.reductions import Least
from edge_ml.lowering.arithmetic import distances
from edge_ml.lowering.registry import lowers
from edge_ml.lowering.value import Value


@lowers("Prototypes")
def lower_prototypes(model: Any, x: Value) -> Value:
    """A class scores by how near its nearest prototype is."""
    classes, each, _ = model.points_.shape
    far = distances(x, model.points_.reshape(classes * each, -1)).named("prototypes")
    nearest = Least(1)(build.reshape(far.node, classes, each))
    return x.derive(build.reshape(build.mul(nearest, -1), 1, classes), far.step[0] * model.sharpness_)
