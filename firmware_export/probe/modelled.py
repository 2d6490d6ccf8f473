"""This module finds the emulator's time for what a board has timed."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edge_ml.model import Model
from firmware_export.targets.chips import Chip
from firmware_export.verify.build import Build
from firmware_export.verify.cost import mean_cost
from firmware_export.verify.stream import MOST_COUNTED_HOPS, StreamBuild


@dataclass(frozen=True)
class ModelledTime:
    """These are the figures of `verify --chip`. They come from an emulator, and never from the board."""

    chip: str
    core: str
    estimated: bool
    """If so, `core` stands in for the chip's own."""
    entry: str
    compiler: str
    cycles: int
    clock_hz: int | None
    milliseconds: float | None


def modelled_time(model: Model, chip: Chip, windows: NDArray[Any], optimize: str, streams: bool) -> ModelledTime:
    """Returns the mean for one of the windows, or for a hop. The board has run the model, so it is taken to fit."""
    with tempfile.TemporaryDirectory() as scratch:
        roomy = replace(chip, flash_bytes=None, ram_bytes=None)
        build = (StreamBuild if streams else Build)(model, roomy, Path(scratch), None, optimize)
    if isinstance(build, StreamBuild):
        cycles = build.hop_cost(windows[:: 1 + len(windows) // MOST_COUNTED_HOPS]).cycles
    else:
        cycles = mean_cost(build.warmed(build.runner), build.call, windows).cycles
    compiler = f"{build.compiler.name} -O2"
    return ModelledTime(
        chip.name, chip.core, chip.has_stand_in, build.entry, compiler, cycles, chip.clock_hz, chip.milliseconds(cycles)
    )
