"""Training for a chip: hands the training a way to measure, so that it need know nothing of compilers."""

import math
from functools import partial
from typing import Any

from numpy.typing import ArrayLike, NDArray

from edge_ml import training
from edge_ml.data import Source
from edge_ml.errors import InputError
from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.training.budget import Budget
from firmware_export.targets.chips import Chip, DoesNotFitError, chip_named, parse_size


def measured(chip: Chip, model: Model, counts: NDArray[Any], optimize: str) -> Cost:
    from firmware_export.verify.cost import cost

    try:
        return cost(model, chip, counts, optimize)
    except DoesNotFitError as error:
        return Cost(error.flash_bytes, error.ram_bytes, 0)


def train(
    data: Source,
    y: ArrayLike | None = None,
    *,
    chip: str | None = None,
    flash: int | str | None = None,
    ram: int | str | None = None,
    instructions: int | None = None,
    **options: Any,
) -> Model:
    """Learn a model. Its `facts` hold its validation scores and, with a chip or a limit, its measured cost.

    `data` is files, folders or patterns, a DataFrame like such a file, or an array of examples × channels or
    examples × window × channels with its answers in `y`. The options are those of `edge-ml train`.
    """
    if chip is None and flash is None and ram is None and instructions is None:
        return training.train(data, y, **options)
    from firmware_export.targets.compiler import cross_compiler

    cross_compiler(target := chip_named(chip or "cortex-m0"))  # a missing one is said before the long part
    room = target.within(
        *(parse_size(None if v is None else str(v), k) for k, v in {"--flash": flash, "--ram": ram}.items())
    )
    limits = Cost(*(math.inf if limit is None else limit for limit in (room.flash_bytes, room.ram_bytes, instructions)))
    if min(limits) <= 0:
        raise InputError("--flash, --ram and --instructions are above 0.")
    return training.train(data, y, budget=Budget(target.name, limits, partial(measured, target)), **options)
