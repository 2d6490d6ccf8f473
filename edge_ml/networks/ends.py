"""A model has one input. So a file's other inputs become states, or further groups of channels."""

import logging
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import InputError
from edge_ml.interchange.runtimes import FreeShape, RuntimeSession
from edge_ml.networks.evaluation import stepped
from edge_ml.networks.file import OWN_EVALUATION, Carried, End, NetworkFile
from edge_ml.networks.layers import Grid, Layer, Move, Sizes
from edge_ml.networks.network import Network
from edge_ml.networks.normalise import layout
from edge_ml.networks.translation import Known, Operation

log = logging.getLogger(__name__)

JOINED = "the joined inputs"
FAR = 1e6
"""This distance stands for that to an output which an input does not reach."""
MAX_NAME = 64


def fixed(shape: FreeShape) -> Sizes:
    return tuple(length or 1 for length in shape)


def distances(operations: Sequence[Operation], start: Hashable) -> dict[Hashable, int]:
    """Returns how many operations lie on the shortest way to each tensor that depends on one."""
    found = {start: 0}
    for operation in operations:
        if reached := [found[key] for key in operation.inputs if key in found]:
            found |= dict.fromkeys(operation.outputs, min(reached) + 1)
    return found


def unlikeness(first: str, second: str) -> float:
    """Returns from 0 to 1 how much two names differ in their letters. Converters number tensors in any order."""
    a, b = ("".join(filter(str.isalpha, name[:MAX_NAME].lower())) for name in (first, second))
    return 1 - SequenceMatcher(None, a, b).ratio()


def fed_back(file: NetworkFile) -> dict[str, str]:
    """Returns the output that feeds each input that is a state: of those of its shape, the one that it reaches soonest.

    Ties go by the names, and then by the file's order. One input and one output are always left, for the data and the
    answer.
    """
    takes, gives = list(file.inputs), list(file.outputs)
    if min(len(takes), len(gives)) < 2:
        return {}
    from scipy.optimize import linear_sum_assignment

    costs = np.full((len(takes), len(gives)), FAR**2)
    for row, given in enumerate(file.inputs.values()):
        reach = distances(file.operations, given.key)
        for column, output in enumerate(file.outputs.values()):
            if output.shape and fixed(given.shape) == fixed(output.shape):
                tie = unlikeness(takes[row], gives[column]) + (row / len(takes) - column / len(gives)) ** 2 / 16
                costs[row, column] = reach.get(output.key, FAR) + tie / 2
    pairs = sorted((pair for pair in zip(*linear_sum_assignment(costs), strict=True)), key=costs.__getitem__)
    kept = [pair for pair in pairs if costs[pair] < FAR**2][: min(len(takes), len(gives)) - 1]
    return {takes[row]: gives[column] for row, column in sorted(kept)}


def with_states(file: NetworkFile) -> NetworkFile:
    if not (pairs := fed_back(file)):
        return file
    named = ", ".join(f'"{output}" feeds "{given}"' for given, output in pairs.items())
    log.warning("%s is taken to keep a state between calls, which starts from 0: %s.", file.path, named)
    states = [*file.states]
    for given, output in pairs.items():
        key, shape, grid = file.inputs[given]
        states.append(Carried(key, file.outputs[output].key, fixed(shape), grid, grid.zero if grid else 0.0))
    inputs = {name: end for name, end in file.inputs.items() if name not in pairs}
    outputs = {name: end for name, end in file.outputs.items() if name not in pairs.values()}
    return replace(file, inputs=inputs, outputs=outputs, states=states)


def channel_axis(shapes: Sequence[FreeShape]) -> int:
    """Returns the axis along which inputs differ or, if they are alike, their shortest one. The last wins a tie."""
    axes = range(len(shapes[0]) - 1, 0, -1)
    differing = [axis for axis in axes if len({shape[axis] for shape in shapes}) > 1]
    return differing[0] if differing else min(axes, key=lambda axis: shapes[0][axis] or math.inf)


def as_groups(file: NetworkFile, window: int | None) -> list[FreeShape]:
    """Returns each input's shape as a group of channels. A flat input is a window, sample after sample."""
    shapes = [end.shape for end in file.inputs.values()]
    if all(len(shape) == 2 and shape[1] and shape[1] % (window or 1) == 0 for shape in shapes):
        return [(shape[0], window or 1, fixed(shape)[1] // (window or 1)) for shape in shapes]
    if {len(shape) for shape in shapes} in ({3}, {4}):
        axis = channel_axis(shapes)
        if all(shape[axis] for shape in shapes) and len({shape[1:axis] + shape[axis + 1 :] for shape in shapes}) == 1:
            return shapes
    described = ", ".join(f'"{name}" {end.shape}' for name, end in file.inputs.items())
    raise InputError(
        f"{file.path} has the inputs {described}. Each must be a state, which an output of its shape feeds, or a group "
        "of channels over the same window. Export it with one input, or check --window."
    )


def joined_grid(ends: Sequence[End], widths: Sequence[int]) -> Grid | None:
    """Returns the grid of int8 inputs, with a scale and a zero point for each channel."""
    grids = [end.grid for end in ends if end.grid]
    if len(grids) < len(ends):
        return None
    if len(set(grids)) == 1:
        return grids[0]
    return Grid(np.repeat([grid.scale for grid in grids], widths), np.repeat([grid.zero for grid in grids], widths))


def with_groups(file: NetworkFile, window: int | None) -> NetworkFile:
    ends = list(file.inputs.values())
    groups = as_groups(file, window)
    are_flat = len(ends[0].shape) == 2
    axis = 2 if are_flat else channel_axis(groups)
    widths = [fixed(shape)[axis] for shape in groups]
    named = ", ".join(f'"{name}" takes {width}' for name, width in zip(file.inputs, widths, strict=True))
    log.warning("The channels go to the inputs of %s in this order: %s. If not, pass --channels.", file.path, named)

    def translate(known: Known) -> list[Layer]:
        parts = layout.split(known[JOINED], axis, widths)
        shapes = [(part.shape[0], math.prod(part.shape[1:])) if are_flat else part.shape for part in parts]
        return [Move("reshape", (x,), shape, grid=end.grid) for x, shape, end in zip(parts, shapes, ends, strict=True)]

    def run(batch: NDArray[Any]) -> dict[str, Any]:
        parts = np.split(batch, np.cumsum(widths)[:-1], axis)
        return file.session.run(*(part.reshape(len(batch), -1) if are_flat else part for part in parts))

    shape = (*groups[0][:axis], sum(widths), *groups[0][axis + 1 :])
    return replace(
        file,
        session=RuntimeSession((shape,), run),
        inputs={JOINED: End(JOINED, shape, joined_grid(ends, widths))},
        operations=[Operation(JOINED, [JOINED], [end.key for end in ends], translate), *file.operations],
        window=groups[0][1] if are_flat else None,
    )


def own_session(file: NetworkFile) -> RuntimeSession:
    """Evaluates the file's layers. Any state has its first values for each example."""
    (given,) = file.inputs.values()

    @cache
    def network(output: str, shape: Sizes) -> Network:
        return file.network(output, shape)

    def run(batch: NDArray[Any]) -> dict[str, Any]:
        shape = (given.shape[0] or 1, *batch.shape[1:])
        networks = {name: network(name, shape) for name in file.outputs}
        x = batch.astype(np.float32).astype(np.float64).reshape(-1, *shape)
        return {name: next(stepped([net.output], net.input, net.updates, x[None]))[0] for name, net in networks.items()}

    return RuntimeSession((given.shape,), run)


def with_one_input(file: NetworkFile, window: int | None = None) -> NetworkFile:
    """Returns a file with one input, and with a session that takes that alone."""
    if not file.inputs:
        raise InputError(f"{file.path} has no input.")
    if len(file.inputs) > 1:
        file = with_states(file)
    if len(file.inputs) > 1:
        file = with_groups(file, window)
    if file.is_int8 and len(file.outputs) > 1:
        raise InputError(f"{file.path} has {len(file.outputs)} outputs, and must have one. Convert it with one.")
    if file.runtime == OWN_EVALUATION or file.states:
        return replace(file, runtime=OWN_EVALUATION, session=own_session(file))
    return file
