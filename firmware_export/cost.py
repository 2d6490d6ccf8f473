"""What one prediction costs on a chip."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Model
from firmware_export.build import Build
from firmware_export.chips import Chip
from firmware_export.runner import Call, EmulatedChip

COUNTED_INSTRUCTIONS = 4_000_000
"""Counting is slow, so a costly model's mean is over evenly spaced examples that sum to about this."""


@dataclass(frozen=True)
class Cost:
    """Of NAME_predict. `instructions` is in the chip's unit."""

    flash_bytes: int
    ram_bytes: int
    instructions: int


def mean_instructions(chip: EmulatedChip, function: str, windows: NDArray[Any]) -> tuple[int, int]:
    """The mean, and the number of windows that it is over."""

    def total(chosen: NDArray[Any]) -> int:
        return chip.count([Call(function, window.tobytes()) for window in chosen])

    count = min(len(windows), max(4, COUNTED_INSTRUCTIONS // total(windows[:1])))
    return round(total(windows[np.linspace(0, len(windows) - 1, count).astype(int)]) / count), count


def cost(model: Model, chip: Chip, counts: NDArray[Any], optimize: str | None = None) -> Cost:
    """What `verify` measures on these windows, with no answer checked. It too refuses a model that does not fit."""
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(model, chip, Path(scratch), None, optimize)
    instructions = mean_instructions(build.runner, build.predict, counts.astype(build.dtype))[0]
    return Cost(build.image.flash_bytes, build.ram_bytes(), instructions)
