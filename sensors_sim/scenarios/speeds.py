"""Describes how a motor's speed changes in the course of a recording."""

from collections.abc import Sequence

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Floats

SLOWEST, FASTEST = 0.1, 3
Speed = float | str | Sequence[float | str]
"""A multiple of the machine's rated speed, a ramp such as "0.5..1", or several in turn, as a list or with commas."""


def ramps(speed: Speed) -> list[tuple[float, float]]:
    """Returns the first and the last speed of each step."""
    steps = ",".join(map(str, np.atleast_1d(speed))).split(",")
    try:
        ends = [[float(end) for end in step.split("..", 1)] for step in steps]
    except ValueError:
        ends = []
    if not ends or not all(SLOWEST <= end <= FASTEST for step in ends for end in step):
        raise InputError(
            f"A shaft's speed is {SLOWEST} to {FASTEST} times the rated one, such as 0.8, several in turn as 0.6,0.8,1 "
            f'or a run-up as 0.5..1, not "{speed}".'
        )
    return [(step[0], step[-1]) for step in ends]


def speed_at_samples(speed: Speed, samples: int) -> Floats:
    """Gives each step an equal share of the samples."""
    steps = ramps(speed)
    lengths = np.diff(np.arange(len(steps) + 1) * samples // len(steps))
    return np.concatenate([np.linspace(*step, length) for step, length in zip(steps, lengths, strict=True)])
