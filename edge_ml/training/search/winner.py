"""The search's choice, trained on all the data, and the others that are worth their cost."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.training.measuring import measured, nothing_fits
from edge_ml.training.pipeline import build
from edge_ml.training.search.exploring import Search
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.trial import Result, prepare, shrunk

log = logging.getLogger(__name__)


def trained(search: Search, candidate: Candidate, result: Result | None = None) -> tuple[Model, Cost]:
    sample, recordings = search.sample, search.sample.examples[candidate.window].recordings
    recipe = prepare(search.bench(candidate), candidate, np.arange(len(sample.rows)))[0]
    examples = search.affordable(result, 1.1 * search.seconds - search.elapsed)
    if result and examples < min(len(sample.examples[candidate.window]), recipe.max_examples or np.inf):
        log.warning("There is time to train on %s examples only. A longer --time-limit takes more.", f"{examples:,}")
        recipe = replace(recipe, max_examples=examples)
    return measured(build(recordings, sample.contract, recipe, -1), recordings, search.budget)


def first_choice(search: Search) -> tuple[Model, Result | None]:
    """The first choice that still fits once it is trained on all the data, if need be a little smaller.

    Failing that the smallest model, which no result stands for.
    """
    excess = search.budget.excess
    for result in search.preferred()[:3]:
        candidate = result.candidate
        model, cost = trained(search, candidate, result)
        if max(excess(cost)) > 1 and (smaller := shrunk(candidate, candidate.share * search.thins, excess(cost))):
            model, cost = trained(search, smaller, result)
        if max(excess(cost)) <= 1:
            return model, result
    log.info("None of the models that were tried fits, which leaves the smallest.")
    model, cost = trained(search, search.smallest)
    if max(excess(cost)) > 1:
        raise nothing_fits(model, cost, search.budget)
    return model, None


def front(search: Search, model: Model, chosen: Result) -> list[dict[str, Any]]:
    """The chosen point has the options of the finished model and, on a chip, its cost."""
    points = []
    for each in search.everything.front(search.results.values(), chosen):
        facts = model.facts if each is chosen else {"options": each.recipe.options}
        cost = {key: facts.get("cost", each.cost._asdict())[key] for key in Cost._fields}
        points.append(
            {"score": search.everything.score(each), **cost, "options": facts["options"], "chosen": each is chosen}
        )
    return points
