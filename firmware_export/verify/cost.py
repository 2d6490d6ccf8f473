"""This module measures what one prediction costs on a chip."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Model
from edge_ml.model.cost import Cost
from firmware_export.emulators.calls import ChipCall, Runs
from firmware_export.targets.chips import Chip
from firmware_export.targets.pace import processor_share
from firmware_export.verify.build import Build
from firmware_export.verify.learning import LearningBuild
from firmware_export.verify.level import LevelBuild
from firmware_export.verify.stream import HopCost, StreamBuild

COUNTED_INSTRUCTIONS = 4_000_000
"""Counting is slow, so a costly model's mean is over evenly spaced examples that sum to about this."""


class CallCost(NamedTuple):
    instructions: int
    cycles: int
    windows: int
    """The figures are means over this many windows."""


def mean_cost(chip: Runs, call: Callable[[NDArray[Any]], ChipCall], windows: NDArray[Any]) -> CallCost:
    """Returns the mean cost of the call over the windows."""
    results = chip.counted([call(windows[0])])
    count = min(len(windows), max(2, COUNTED_INSTRUCTIONS // results[0].spent))
    others = windows[np.linspace(0, len(windows) - 1, count).astype(int)[1:]]
    if len(others):
        results += chip.counted([call(window) for window in others])
    instructions = sum(result.spent for result in results)
    cycles = sum(result.cycles for result in results)
    return CallCost(round(instructions / count), round(cycles / count), count)


def cost(model: Model, chip: Chip, counts: NDArray[Any], optimize: str | None = None, stream: bool = False) -> Cost:
    """Returns the cost that `verify` measures on these windows, but checks no answer.

    Refuses a model that does not fit.

    An adaptive model's flash and RAM are with learning, and its instructions those of the dearer way to answer. A
    detector's figures are with its level, if its options say what that watches.
    """
    with tempfile.TemporaryDirectory() as scratch:
        build = (StreamBuild if stream else Build)(model, chip, Path(scratch), None, optimize)
        learning = LearningBuild(build) if model.learning else None
        alarming = LevelBuild(build, learning) if "watch" in model.facts.get("options", {}) else None
    if isinstance(build, StreamBuild):
        spent: HopCost | CallCost = build.hop_cost(counts)
    else:
        spent = mean_cost(build.warmed(build.runner), build.call, counts)
    instructions = spent.instructions
    share = processor_share(spent.cycles, model.contract, chip.clock_hz) or 0
    flash, ram, more = build.image.flash_bytes, build.ram_bytes(), 0
    if learning:
        found = learning.report(counts, compares=False)
        flash, ram = found.flash_bytes, found.ram_bytes
        more = max(0, found.answer_instructions - found.trained_instructions)
    if alarming:
        level = alarming.report(counts, compares=False)
        alarming.check_fit(level.ram_bytes)
        flash, ram = max(flash, level.flash_bytes), max(ram, level.ram_bytes)
        more = max(more, level.instructions - level.answer_instructions)
    return Cost(flash, ram, instructions + more, share * ((instructions + more) / instructions))
