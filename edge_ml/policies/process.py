"""Defines a Markov decision process, and the readings that tell its state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model import Label

MAX_STATES = 1_000_000
MAX_ACTIONS = 256
MAX_PAIRS = 8_000_000
"""A process has at most this many pairs of a state and an action."""
SUM_TOLERANCE = 1e-6
"""Probabilities may miss a sum of 1 by this much, as those kept in float32 do."""


@dataclass(frozen=True)
class StateReading:
    """Describes one part of the state: a whole number from `low` to `high`, or a real one cut up by `edges`."""

    name: str
    low: float
    high: float
    edges: tuple[float, ...] | None = None
    unit: str = ""

    @property
    def levels(self) -> int:
        return int(self.high - self.low) + 1 if self.edges is None else len(self.edges) + 1


@dataclass(frozen=True)
class Space:
    """Holds the readings and the actions.

    States are numbered through the readings' levels, the last changing fastest.
    """

    readings: tuple[StateReading, ...]
    actions: tuple[Label, ...]

    def __post_init__(self) -> None:
        parts = " × ".join(f"{reading.levels:,} of {reading.name}" for reading in self.readings)
        check_size(self.states, len(self.actions), f" ({parts})" if len(self.readings) > 1 else "")
        if len({reading.name for reading in self.readings}) < len(self.readings):
            raise InputError('A horizon adds the reading "step". Give your own another name.')

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(reading.levels for reading in self.readings)

    @property
    def states(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Process:
    space: Space
    transitions: csr_array
    """These are chances, as (state × action) × next state.

    What a row lacks of 1 is the chance that the episode ends.
    """
    rewards: Floats
    """This is a step's mean reward, as state × action."""
    start: Floats
    """An episode begins in each state with this chance."""
    phases: int = 1
    """The states fall into this many equal blocks that follow each other in time, which speeds up the solvers."""


def check_size(states: int, actions: int, parts: str = "") -> None:
    if not 1 <= actions <= MAX_ACTIONS:
        raise InputError(f"A policy has 1 to {MAX_ACTIONS} actions, not {actions:,}.")
    if states > (most := min(MAX_STATES, MAX_PAIRS // actions)):
        raise InputError(
            f"There are too many states: {states:,}{parts}, where a policy with {actions} actions may have {most:,}. "
            "Use fewer levels, longer steps or a shorter horizon."
        )


def check_sums(sums: Floats, actions: Sequence[Label], source: str) -> None:
    """Refuses probabilities that do not sum to 1. `sums` is state × action."""
    wrong = np.argwhere(~(np.abs(sums - 1) <= SUM_TOLERANCE))
    if len(wrong):
        state, action = wrong[0]
        raise InputError(
            f"{source}: the probabilities of state {state}, action {actions[action]} sum to {sums[state, action]:.7g}, "
            f"not to 1 ({len(wrong):,} of {sums.size:,} such sums are off). A final state leads to itself."
        )
