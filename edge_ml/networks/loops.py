"""A loop is translated step by step. Its counter and its condition fold to constants, and `rolled` does the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edge_ml.ir.node import require
from edge_ml.networks.layers import NO_LIMITS, AlongAxes, Constant, Layer, Take
from edge_ml.networks.normalise import layout

MAX_STEPS = 1024
TOO_LONG = f"it runs for over {MAX_STEPS:,} steps. Shorten the window, or pool before the recurrent layer"


def holds(condition: Layer) -> bool:
    require(isinstance(condition, Constant), "its number of steps depends on the data, and must be fixed")
    assert isinstance(condition, Constant)
    return bool(condition.data.item())


def looped(
    carried: Sequence[Layer],
    goes_on: Callable[[Sequence[Layer]], Layer],
    step: Callable[[Sequence[Layer]], Sequence[Layer]],
) -> list[Layer]:
    """Takes steps while the condition holds, and returns what is carried then. Both functions use `Known.within`."""
    steps = 0
    while holds(goes_on(carried)):
        steps += 1
        require(steps <= MAX_STEPS, TOO_LONG)
        carried = [flattened(x) for x in step(carried)]
    return list(carried)


def is_pile(x: Layer) -> bool:
    """Returns whether x only joins tensors along the first axis."""
    joins = isinstance(x, AlongAxes) and x.kind == "concat" and x.axes == (0,)
    return joins and x.limits == NO_LIMITS and all(part.grid == x.grid for part in x.inputs)


def slabs(x: Layer, depth: int = 3) -> list[Layer]:
    """Cuts x into parts of length 1 along the first axis, and looks through the last few joins and takes for them."""
    if depth and is_pile(x):
        return [slab for part in x.inputs for slab in slabs(part, depth - 1)]
    if depth and isinstance(x, Take) and x.axis == 0 and is_pile(x.inputs[0]):
        whole = slabs(x.inputs[0], depth - 1)
        return [whole[at] for at in x.indices.tolist()]
    require(x.shape[0] <= MAX_STEPS, TOO_LONG)
    return [x] if x.shape[0] == 1 else [layout.taken(x, 0, np.array([at])) for at in range(x.shape[0])]


def flattened(x: Layer) -> Layer:
    """A converter writes a step's result into a tensor by cutting and joining that. Only its parts are kept."""
    return replace(x, inputs=tuple(slabs(x))) if is_pile(x) and 0 < x.shape[0] <= MAX_STEPS else x
