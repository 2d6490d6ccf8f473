"""The search's choice, trained on all the data, and the Pareto front of score against cost."""

import logging
from dataclasses import replace

import numpy as np

from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import FrontPoint
from edge_ml.training.measuring import measured, nothing_fits
from edge_ml.training.pipeline import build
from edge_ml.training.search.exploring import Search
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.trial import Result, prepare, shrunk

log = logging.getLogger(__name__)

FINALISTS = 3
"""So many are trained in turn, until one fits."""
OVERTIME = 1.1
"""The last training may run to this multiple of the time limit."""


def trained(search: Search, candidate: Candidate, result: Result | None = None) -> tuple[Model, Cost]:
    """Trains the candidate on all the examples that there is time for, and measures it."""
    sample = search.sample
    recordings = sample.examples[candidate.window].recordings
    recipe = prepare(search.bench(candidate), candidate, np.arange(len(sample.rows)))[0]
    examples = search.affordable(result, OVERTIME * search.seconds - search.elapsed)
    if result and examples < min(len(sample.examples[candidate.window]), recipe.max_examples or np.inf):
        log.warning("There is time to train on %s examples only. A longer --time-limit takes more.", f"{examples:,}")
        recipe = replace(recipe, max_examples=examples)
    return measured(build(recordings, sample.contract, recipe, jobs=-1), recordings, search.budget)


def first_choice(search: Search) -> tuple[Model, Result | None]:
    """The first choice that still fits once it is trained on all the data, if need be a little smaller.

    Failing that the smallest model, which no result stands for.
    """
    budget = search.budget
    for result in search.preferred()[:FINALISTS]:
        candidate = result.candidate
        model, cost = trained(search, candidate, result)
        if not budget.allows(cost):
            share = candidate.share if search.choose_features else 0
            if smaller := shrunk(candidate, share, budget.excess(cost)):
                model, cost = trained(search, smaller, result)
        if budget.allows(cost):
            return model, result
    log.info("None of the models that were tried fits, which leaves the smallest.")
    model, cost = trained(search, search.smallest)
    if not budget.allows(cost):
        raise nothing_fits(model, cost, search.budget)
    return model, None


def pareto_front(search: Search, model: Model, chosen: Result) -> list[FrontPoint]:
    """The chosen point has the options of the finished model and, on a chip, its cost."""
    points = []
    for each in search.everything.pareto_front(search.results.values(), chosen):
        options = model.facts["options"] if each is chosen else each.recipe.options
        cost = each.cost
        if each is chosen and (on_chip := model.facts.get("cost")):
            cost = Cost(on_chip["flash_bytes"], on_chip["ram_bytes"], on_chip["instructions"])
        points.append(
            FrontPoint(
                score=search.everything.score(each),
                flash_bytes=cost.flash_bytes,
                ram_bytes=cost.ram_bytes,
                instructions=cost.instructions,
                options=options,
                chosen=each is chosen,
            )
        )
    return points
