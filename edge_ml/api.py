"""Implements `edge_ml.train`. It hands the training a way to measure cost, so the training knows no compilers."""

import math
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike, NDArray

from edge_ml.data import Reading, Source
from edge_ml.errors import InputError
from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import optimization_named
from edge_ml.model.names import Label, Names
from edge_ml.model.normal import Normal
from edge_ml.stages.options import Layers
from edge_ml.training import trainer
from edge_ml.training.budget import Budget
from edge_ml.training.measuring import with_optimization
from firmware_export.targets.chips import Chip, DoesNotFitError, chip_named, parse_size


def train(
    data: Source,
    y: ArrayLike | None = None,
    *,
    # The model
    model: str = "auto",
    task: str | None = None,
    window: int | None = None,
    hop: int | None = None,
    features: Names = None,
    bands: int = 8,
    keep: int | None = None,
    pca: float | None = None,
    scale: bool | None = None,
    # The training
    balance: bool = False,
    turn: float | None = None,
    events: bool = False,
    background: Label | None = None,
    viterbi: bool = False,
    false_per_hour: float | None = None,
    adaptive: bool = False,
    slots: int | None = None,
    unlabelled: str = "ignore",
    unknown: bool = False,
    false_rejections: float | None = None,
    false_alarms: float = 0.01,
    normal: Normal = None,
    watch: str | None = None,
    time_limit: float | None = None,
    max_examples: int | None = None,
    seed: int = 0,
    # The chip and the budget
    chip: str | None = None,
    flash: int | str | None = None,
    ram: int | str | None = None,
    instructions: int | None = None,
    stream: bool = False,
    mhz: float | None = None,
    optimize: str | None = None,
    # Reading the recordings
    schema: str | os.PathLike[str] | None = None,
    label: Names = None,
    label_from: str | None = None,
    label_pattern: str | None = None,
    time: str | None = None,
    subject: str | None = None,
    subject_pattern: str | None = None,
    rows_are_windows: bool = False,
    interleaved: int = 1,
    channels: Names = None,
    states: Names = None,
    separator: str | None = None,
    decimal: str | None = None,
    rate: float | None = None,
    hold: float | None = None,
    time_unit: str | None = None,
    dates: str | None = None,
    missing: str | None = None,
    missing_value: Names | float | Sequence[float] = None,
    # The learner
    neighbors: int | None = None,
    metric: str | None = None,
    weights: str | None = None,
    prototypes: int | None = None,
    kernel: str | None = None,
    degree: int | None = None,
    cost: float | None = None,
    smoothing: float | None = None,
    criterion: str | None = None,
    trees: int | None = None,
    leaves: int | None = None,
    hidden: Layers | None = None,
    epochs: int | None = None,
    filters: int | None = None,
    clusters: int | None = None,
    distance: float | None = None,
    direction: str | None = None,
    grid: str | None = None,
) -> Model:
    """Learn a model. Its `facts` hold its validation scores and, with a chip or a limit, its measured cost.

    `data` is files, folders or patterns, a DataFrame like such a file, or an array of examples × channels or
    examples × window × channels with its answers in `y`. The options are those of `edge-ml train`, whose `--help`
    describes each. A learner's option that is None has the default of that kind of model.
    """
    keywords = dict(locals())
    reading = Reading(**{each.name: keywords[each.name] for each in fields(Reading) if each.name in keywords})
    goal = None if optimize is None else optimization_named(optimize)
    budget = replace(budget_for(chip, flash, ram, instructions, stream, mhz), optimize=goal)
    return with_optimization(trainer.train(data, y, keywords, reading, budget), budget)


def budget_for(
    chip: str | None,
    flash: int | str | None,
    ram: int | str | None,
    instructions: int | None,
    stream: bool = False,
    mhz: float | None = None,
) -> Budget:
    """With no chip and no limit, costs are estimated. A limit, a stream or a clock with no chip is for a Cortex-M0."""
    if not stream and all(option is None for option in (chip, flash, ram, instructions, mhz)):
        return Budget()
    from firmware_export.targets.compiler import cross_compiler

    target = chip_named(chip or "cortex-m0").at(mhz)
    cross_compiler(target)  # reports a missing compiler before the training starts
    room = target.within(size_in_bytes(flash, "--flash"), size_in_bytes(ram, "--ram"))
    given = room.flash_bytes, room.ram_bytes, instructions, None
    limits = Cost._make(math.inf if limit is None else limit for limit in given)
    if min(limits) <= 0:
        raise InputError("--flash, --ram and --instructions are above 0.")
    clocked = target.clocked
    budget = Budget(
        chip=target.name,
        limits=limits,
        meter=partial(cost_on, clocked),
        clock_hz=clocked.clock_hz or 0,
        clock_is_given=mhz is not None,
        clock_is_known=bool(target.clock_hz),
    )
    return budget.on_a_stream() if stream else budget


def size_in_bytes(size: int | str | None, option: str) -> int | None:
    return None if size is None else parse_size(str(size), option)


def cost_on(chip: Chip, model: Model, counts: NDArray[Any], optimize: str, stream: bool) -> Cost:
    """A model that is too large to run has its sizes, and no instructions."""
    from firmware_export.verify.cost import cost

    try:
        return cost(model, chip, counts, optimize, stream)
    except DoesNotFitError as error:
        return Cost(error.flash_bytes, error.ram_bytes, 0)
