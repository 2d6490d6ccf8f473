"""Measures finished models, and checks them against a budget."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from edge_ml.errors import InputError
from edge_ml.model import Model, Task
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import Facts, MeasuredCost
from edge_ml.stages.chain import Chain
from edge_ml.stages.heads.watching import keeps_no_samples
from edge_ml.stages.options import WATCHES
from edge_ml.training.budget import Budget
from edge_ml.training.pipeline import TrainingSet, build, drafted, finished

log = logging.getLogger(__name__)

MEASURED_EXAMPLES = 200
SEARCHED_SHARE = 0.8
"""A search spends at most this share of the processor, leaving the rest to the sensor and the firmware."""


class TooSlowError(InputError):
    """Not even the smallest model keeps within its share of the processor."""


def measured(model: Model, data: TrainingSet, budget: Budget) -> tuple[Model, Cost]:
    """Returns the model and its cost. A cost that was measured on a chip also goes into the model's facts."""
    examples = data.examples(model.contract)
    counts = next(examples[:: 1 + len(examples) // MEASURED_EXAMPLES].counts(model.contract))
    cost, optimize = budget.measure(model, counts)
    if not budget.chip:
        return model, cost
    named_limits = zip(("flash", "ram", "instructions"), budget.limits, strict=False)
    limits = {option: limit for option, limit in named_limits if limit < math.inf}
    options = model.facts["options"] | {"chip": budget.chip} | limits
    if budget.stream:
        options["stream"] = True
    if budget.clock_is_given:
        options["mhz"] = budget.clock_hz / 1e6
    on_chip = MeasuredCost(
        chip=budget.chip, flash_bytes=cost.flash_bytes, ram_bytes=cost.ram_bytes, instructions=cost.instructions
    )
    if cost.processor_share:
        on_chip |= {"clock_hz": budget.clock_hz, "processor_share": cost.processor_share}
    facts = Facts(cost=on_chip, optimize=optimize, options=options)
    return replace(model, facts=model.facts | facts), cost


def nothing_fits(model: Model, cost: Cost, budget: Budget) -> InputError:
    window_would_help = budget.excess(cost).ram_bytes > 1 and model.contract.window > 1
    hint = ", or try a shorter --window" if window_would_help else ""
    error = TooSlowError if budget.is_too_slow(cost) else InputError
    return error(f"The smallest model {budget.shortfall(model, cost)}{hint}.")


def keeping_up(choose: Callable[[Budget], Model], budget: Budget) -> Model:
    """Chooses a model that keeps up with time to spare. If none does, it chooses within the budget alone."""
    try:
        return choose(budget.within_share(SEARCHED_SHARE))
    except TooSlowError:
        log.info("No model keeps within %.0f%% of the processor. Choosing again without that.", 100 * SEARCHED_SHARE)
        return choose(budget)


def warn_of_pace(model: Model, budget: Budget) -> None:
    if (share := model.facts.get("cost", {}).get("processor_share", 0)) > 1:
        log.warning("This model %s.", budget.falling_behind(share))


def with_options(model: Model, **options: str | bool) -> Model:
    return replace(model, facts=model.facts | Facts(options=model.facts["options"] | options))


def with_optimization(model: Model, budget: Budget) -> Model:
    """Notes what the user asked to optimize for. It is the form of the model's C, unless measuring chose another."""
    if not budget.optimize:
        return model
    return with_options(replace(model, facts=Facts(optimize=budget.optimize) | model.facts), optimize=budget.optimize)


def watches_to_try(model: Model) -> tuple[str, ...]:
    """Lists what a detector's level may watch, the most first. Bands alone do not make a stream keep samples."""
    if watch := model.facts["options"].get("watch"):
        return (watch,)
    return WATCHES[1:] if keeps_no_samples(model) or model.contract.window == 1 else WATCHES


def measured_detector(data: TrainingSet, chain: Chain, budget: Budget) -> tuple[Model, Cost]:
    """Returns the detector whose level watches the most that fits or, if nothing does, the least."""
    draft, training = drafted(data, chain)
    if budget.stream:
        draft = with_options(draft, stream=True)

    def watching(watch: str) -> tuple[Model, Cost]:
        model = with_options(draft, watch=watch)
        own = training._replace(chain=training.chain.with_options(watch=watch))
        return measured(finished(model, own, chain.with_options(watch=watch)), data, budget)

    most, *others = watches_to_try(draft)
    model, cost = watching(most)
    if budget.allows(cost) or not others:
        return model, cost
    least = watching(others.pop())  # this goes first, since it may rule out the chain
    if not budget.allows(least[1]):
        return least
    model, cost = next((found for found in map(watching, others) if budget.allows(found[1])), least)
    log.warning("To fit the budget, the level has --watch %s, and not %s.", model.facts["options"]["watch"], most)
    return model, cost


def first_to_fit(data: TrainingSet, chains: list[Chain], budget: Budget, named: bool) -> Model:
    """Returns the first chain's model that is within the budget. `named` says that the user chose the kind."""
    for chain in chains:
        if not budget.chip:
            return build(data, chain)
        if chain.task is Task.ANOMALY:
            model, cost = measured_detector(data, chain, budget)
        else:
            model, cost = measured(build(data, chain), data, budget)
        if budget.allows(cost):
            return model
    if chain.task is Task.ANOMALY and "watch" not in chain.keywords:
        options = {name: value for name, value in model.facts["options"].items() if name != "watch"}
        model, cost = measured(replace(model, facts=model.facts | Facts(options=options)), data, budget)
        if budget.allows(cost):
            log.warning("Only the prediction fits the budget, and no level. With --watch score, both must fit.")
            return model
    if not named:
        raise nothing_fits(model, cost, budget)
    raise InputError(f"This {chain.kind} {budget.shortfall(model, cost)}. Or leave the choice to --model auto.")
