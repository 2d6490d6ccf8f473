"""Builds a decision process from arrays, given in Python or in an .npz file."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, issparse

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.policies.process import SUM_TOLERANCE, Process, Space, StateReading, check_size, check_sums

KEYS = ("transitions", "rewards", "costs", "actions", "start", "readings")
MAX_BYTES = 2**30
MAX_MAGNITUDE = 1e100
"""A larger number counts as infinite, since a sum of such rewards could overflow."""


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not plain arrays of numbers or text, as numpy.savez writes: {error}.") from None
    raise InputError(f"{path} unpacks to over {MAX_BYTES:,} bytes. Give edge_ml.policy a sparse matrix instead.")


def numbers(values: Any, place: str) -> Floats:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{place} is not an array of numbers.") from None
    if not (np.abs(array) < MAX_MAGNITUDE).all():
        raise InputError(f"{place} holds NaN or infinity. To forbid an action, give it a large finite cost.")
    return array


def matrix_of(transitions: Any, source: str) -> csr_array:
    place = f'{source}: "transitions"'
    if not issparse(transitions):
        transitions = numbers(transitions, place)
    shape = transitions.shape
    is_cube = len(shape) == 3 and shape[0] == shape[2]
    is_matrix = len(shape) == 2 and shape[1] > 0 and shape[0] % shape[1] == 0
    if 0 in shape or not (is_cube or is_matrix):
        raise InputError(
            f"{place} has the shape {shape}, and should be states × actions × next states. "
            "If the actions come first, use swapaxes(0, 1)."
        )
    check_size(shape[-1], math.prod(shape[:-1]) // shape[-1])
    matrix = csr_array(transitions.reshape(-1, shape[-1]), dtype=np.float64)
    if (matrix.data < 0).any():
        raise InputError(f"{place} holds {matrix.data.min():g}, and a probability is from 0 to 1.")
    return matrix


def reading_of(name: str, levels: Any, source: str) -> StateReading:
    edges = numbers(levels, f'{source}: the reading "{name}"')
    if edges.ndim == 0 and edges >= 1 and edges % 1 == 0:
        return StateReading(name, 0, int(edges) - 1)
    if edges.ndim != 1 or not edges.size or (np.diff(edges) <= 0).any():
        raise InputError(f'{source}: the reading "{name}" needs a number of levels, or the rising edges between them.')
    return StateReading(name, -math.inf, math.inf, tuple(edges.tolist()))


def space_of(arrays: Mapping[str, Any], states: int, count: int, source: str) -> Space:
    """Returns the readings and the names of the `count` actions, with defaults for what is not given."""
    actions = np.asarray(arrays.get("actions", range(count)))
    if actions.shape != (count,) or actions.dtype.kind not in "Uiuf" or len(set(actions.tolist())) != count:
        raise InputError(f'{source}: "actions" needs {count} different names or numbers.')
    readings = arrays.get("readings", {"state": states})
    if not isinstance(readings, Mapping) or not readings:
        raise InputError(f'{source}: "readings" is a dict from names to levels, which only Python can give.')
    space = Space(tuple(reading_of(name, levels, source) for name, levels in readings.items()), tuple(actions.tolist()))
    if space.states != states:
        raise InputError(f'{source}: "readings" make {space.states:,} states, and "transitions" has {states:,}.')
    return space


def mean_rewards(arrays: Mapping[str, Any], matrix: csr_array, space: Space, source: str) -> Floats:
    """Returns the mean reward for each state × action, from rewards or costs in any of their three shapes."""
    states = space.states
    count = len(space.actions)
    key = "rewards" if "rewards" in arrays else "costs"
    rewards = numbers(arrays[key], f'{source}: "{key}"')
    if key == "costs":
        rewards = -rewards
    shapes = [(states,), (states, count), (states, count, states)]
    if rewards.shape not in shapes:
        raise InputError(f'{source}: "{key}" has the shape {rewards.shape}, not one of {", ".join(map(str, shapes))}.')
    if rewards.ndim == 3:
        rewards = matrix.multiply(rewards.reshape(matrix.shape)).sum(axis=1)
    return rewards.reshape(states, -1) + np.zeros(count)


def start_of(arrays: Mapping[str, Any], states: int, source: str) -> Floats:
    start = numbers(arrays.get("start", np.full(states, 1 / states)), f'{source}: "start"')
    if start.shape != (states,) or start.min() < 0 or abs(start.sum() - 1) > SUM_TOLERANCE:
        raise InputError(f'{source}: "start" needs a probability for each of {states:,} states, and their sum is 1.')
    return np.asarray(start / start.sum())


def from_arrays(arrays: Mapping[str, Any], source: str) -> Process:
    if unknown := [key for key in arrays if key not in KEYS]:
        raise InputError(f'{source}: "{unknown[0]}" is none of {", ".join(KEYS)}.')
    if "transitions" not in arrays or ("rewards" in arrays) == ("costs" in arrays):
        raise InputError(f'{source}: give "transitions", and either "rewards" or "costs".')
    matrix = matrix_of(arrays["transitions"], source)
    states = matrix.shape[1]
    count = matrix.shape[0] // states
    space = space_of(arrays, states, count, source)
    sums = matrix.sum(axis=1)
    check_sums(sums.reshape(states, count), space.actions, source)
    matrix = csr_array(diags_array(1 / sums) @ matrix)
    return Process(space, matrix, mean_rewards(arrays, matrix, space, source), start_of(arrays, states, source))
