"""`edge_ml.train`. It hands the training a way to measure cost, so that the training knows nothing of compilers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.typing import ArrayLike, NDArray

from edge_ml.data import Reading, Source
from edge_ml.errors import InputError
from edge_ml.features.catalogue import DEFAULT_BANDS
from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.names import Label, Names
from edge_ml.model.normal import Normal
from edge_ml.training import trainer
from edge_ml.training.budget import Budget
from edge_ml.training.learners.options import Layers, LearnerOptions
from edge_ml.training.request import Request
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
    bands: int = DEFAULT_BANDS,
    keep: int | None = None,
    pca: float | None = None,
    scale: bool | None = None,
    # The training
    balance: bool = False,
    events: bool = False,
    background: Label | None = None,
    adaptive: bool = False,
    slots: int | None = None,
    unlabelled: str = "ignore",
    unknown: bool = False,
    false_rejections: float | None = None,
    false_alarms: float = 0.01,
    normal: Normal = None,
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
    # Reading the recordings
    label: Names = None,
    label_from: str | None = None,
    label_pattern: str | None = None,
    time: str | None = None,
    subject: str | None = None,
    rows_are_windows: bool = False,
    interleaved: int = 1,
    channels: Names = None,
    states: Names = None,
    rate: float | None = None,
    time_unit: str | None = None,
    dates: str | None = None,
    missing: str = "refuse",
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
    budget = budget_for(chip, flash, ram, instructions, stream, mhz)
    learner_options = LearnerOptions(
        neighbors=neighbors,
        metric=metric,
        weights=weights,
        prototypes=prototypes,
        kernel=kernel,
        degree=degree,
        cost=cost,
        smoothing=smoothing,
        criterion=criterion,
        trees=trees,
        leaves=leaves,
        hidden=hidden,
        epochs=epochs,
        clusters=clusters,
        distance=distance,
        direction=direction,
        grid=grid,
    )
    request = Request(
        model=model,
        task=task,
        window=window,
        hop=hop,
        features=features,
        bands=bands,
        keep=keep,
        pca=pca,
        scale=scale,
        balance=balance,
        events=events,
        background=background,
        adaptive=adaptive,
        slots=slots,
        unlabelled=unlabelled,
        unknown=unknown,
        false_rejections=false_rejections,
        false_alarms=false_alarms,
        normal=normal,
        time_limit=time_limit,
        max_examples=max_examples,
        seed=seed,
        learner_options=learner_options,
    )
    reading = Reading(
        label=label,
        label_from=label_from,
        label_pattern=label_pattern,
        time=time,
        subject=subject,
        rows_are_windows=rows_are_windows,
        interleaved=interleaved,
        channels=channels,
        states=states,
        rate=rate,
        time_unit=time_unit,
        dates=dates,
        missing=missing,
        missing_value=missing_value,
    )
    return trainer.train(data, y, request, reading, budget)


def budget_for(
    chip: str | None,
    flash: int | str | None,
    ram: int | str | None,
    instructions: int | None,
    stream: bool = False,
    mhz: float | None = None,
) -> Budget:
    """With no chip and no limit, costs are estimated. A limit, a stream or a clock with no chip is for a Cortex-M0.

    As in `verify`, a model is refused for its pace only if it is a stream and its clock is known.
    """
    if not stream and all(option is None for option in (chip, flash, ram, instructions, mhz)):
        return Budget()
    from firmware_export.targets.compiler import cross_compiler

    target = chip_named(chip or "cortex-m0").at(mhz)
    cross_compiler(target)  # reports a missing compiler before the training starts
    room = target.within(size_in_bytes(flash, "--flash"), size_in_bytes(ram, "--ram"))
    given = room.flash_bytes, room.ram_bytes, instructions, 1 if stream and target.clock_hz else None
    limits = Cost._make(math.inf if limit is None else limit for limit in given)
    if min(limits) <= 0:
        raise InputError("--flash, --ram and --instructions are above 0.")
    target = target.clocked
    return Budget(target.name, limits, partial(cost_on, target, stream), stream, target.clock_hz or 0, mhz is not None)


def size_in_bytes(size: int | str | None, option: str) -> int | None:
    return None if size is None else parse_size(str(size), option)


def cost_on(chip: Chip, stream: bool, model: Model, counts: NDArray[Any], optimize: str) -> Cost:
    """A model that is too large to run has its sizes, and no instructions.

    Events come only from a stream, so a model of them has the pace of its stream.
    """
    from firmware_export.verify.cost import cost

    try:
        found = cost(model, chip, counts, optimize, stream)
        if model.events and model.contract.rate_hz and not stream:
            return found._replace(processor_share=cost(model, chip, counts, optimize, stream=True).processor_share)
        return found
    except DoesNotFitError as error:
        return Cost(error.flash_bytes, error.ram_bytes, 0)
