"""Holding finished models against a budget."""

import math
from dataclasses import replace

from edge_ml.data import Recordings, cut
from edge_ml.errors import InputError
from edge_ml.model import Contract, Model
from edge_ml.model.cost import Cost
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import Recipe
from edge_ml.training.pipeline import build


def measured(model: Model, recordings: Recordings, budget: Budget) -> tuple[Model, Cost]:
    """On a chip, with its cost among its facts."""
    examples = cut(recordings, model.contract.window, model.contract.hop)
    cost, optimize = budget.measure(model, next(examples[:: 1 + len(examples) // 200].counts(model.contract)))
    named = zip(("flash", "ram", "instructions"), budget.limits, strict=True)
    options = model.facts["options"] | {"chip": budget.chip} | {key: limit for key, limit in named if limit < math.inf}
    facts = {"cost": {"chip": budget.chip, **cost._asdict()}, "optimize": optimize, "options": options}
    return replace(model, facts=model.facts | facts) if budget.chip else model, cost


def nothing_fits(model: Model, cost: Cost, budget: Budget) -> InputError:
    hint = ", or try a shorter --window" * (budget.excess(cost).ram_bytes > 1 and model.contract.window > 1)
    return InputError(f"The smallest model {budget.shortfall(model, cost)}{hint}.")


def first_to_fit(
    recordings: Recordings, contract: Contract, recipes: list[Recipe], budget: Budget, named: bool
) -> Model:
    """`named` says that the user chose the kind."""
    for recipe in recipes:
        model = build(recordings, contract, recipe)
        if not budget.chip:
            return model
        model, cost = measured(model, recordings, budget)
        if max(budget.excess(cost)) <= 1:
            return model
    if not named:
        raise nothing_fits(model, cost, budget)
    raise InputError(
        f"This {recipe.learner.kind} {budget.shortfall(model, cost)}. Or leave the choice to --model auto."
    )
