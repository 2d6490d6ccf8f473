"""`--model auto`: propose candidates, measure and score each, and choose one, within a budget and a time."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import delayed, effective_n_jobs

from edge_ml.model import Model
from edge_ml.model.metadata import SearchResult
from edge_ml.training.budget import Budget
from edge_ml.training.measuring import nothing_fits
from edge_ml.training.search.candidates import Candidate, in_turn, propose
from edge_ml.training.search.choice import View
from edge_ml.training.search.clock import Clock
from edge_ml.training.search.finishing import nested_scores, pareto_front, trained
from edge_ml.training.search.sample import Bench, Sample
from edge_ml.training.search.trial import Result, attempt, shrunk
from edge_ml.training.workers import workers

log = logging.getLogger(__name__)

FINALISTS = 3
"""So many are trained in turn, until one fits."""
OVERTIME = 0.1
"""The last training may pass the time limit by this share of it."""


def numbered(number: int, bench: Bench, candidate: Candidate, budget: Budget, seconds: float) -> tuple[int, Any]:
    return number, attempt(bench, candidate, budget, seconds)


class Search:
    def __init__(self, sample: Sample, budget: Budget, clock: Clock) -> None:
        self.sample = sample
        self.budget = budget
        self.clock = clock
        self.view = View(sample, np.arange(len(sample.rows)))
        self.candidates = propose(sample, budget)
        self.results: list[Result | None] = [None] * len(self.candidates)

    @property
    def scored(self) -> list[Result]:
        """Those that fit the budget, in the order in which they were proposed."""
        return [result for result in self.results if result and result.credits]

    def jobs(self) -> Iterator[Any]:
        """Each is drawn when a worker is free, and gets the time that is left then. A worker's first is finished."""
        first_round = effective_n_jobs(-1)
        for turn, (number, candidate) in enumerate(in_turn(self.sample, self.candidates)):
            leader = next(iter(self.view.preferred(self.scored)), None)
            left = math.inf if turn < first_round else self.clock.left_to_search(leader)
            if left <= 0:
                log.info("The time ran out before every model was tried. A longer --time-limit may find a better one.")
                return
            bench = self.sample.bench(candidate.window, candidate.features)
            yield delayed(numbered)(number, bench, candidate, self.budget, left)

    def run(self) -> None:
        for number, result in workers(pre_dispatch="n_jobs", return_as="generator_unordered")(self.jobs()):
            self.results[number] = result
            if result:
                self.tell(result)

    def tell(self, result: Result) -> None:
        score = f"{self.view.score(result):.3f}" if result.credits else "over "
        names = ",".join(dict.fromkeys(term.partition(":")[0] for term in result.recipe.features or ()))
        figures = "{:7,.0f} B flash {:6,.0f} B RAM {:9,.0f} instr.".format(*result.cost)
        what = f"{result.candidate.kind} on {result.recipe.window} × {names}"
        log.info("%4.0f s  %s %s  %s", self.clock.elapsed, score, figures, what)

    def in_time(self) -> list[Result]:
        """The scored results that there is time to train."""
        found = [result for result in self.scored if self.clock.can_finish(result, self.scored)]
        for best in self.view.preferred(self.scored)[:1]:
            instead = self.view.preferred(found)[0]
            if best not in found and self.view.score(best) > self.view.score(instead):
                log.warning(
                    "One %s scored %.3f where this model has %.3f, but takes longer to train. "
                    "Give a longer --time-limit.",
                    best.candidate.kind,
                    self.view.score(best),
                    self.view.score(instead),
                )
        return found

    def winner(self, results: list[Result]) -> tuple[Model, Result | None]:
        """The first choice that still fits once it is trained on all the data, if need be a little smaller.

        Failing that the smallest model, which no result stands for.
        """
        sample = self.sample
        budget = self.budget
        clock = self.clock
        for result in self.view.preferred(results)[:FINALISTS]:
            candidate = result.candidate
            examples = clock.affordable(result, clock.left + OVERTIME * clock.seconds)
            model, cost = trained(sample, candidate, budget, examples)
            share = candidate.share if sample.chooses_features else 0
            if not budget.allows(cost) and (smaller := shrunk(candidate, share, model, cost, budget)):
                model, cost = trained(sample, smaller, budget, examples)
            if budget.allows(cost):
                return model, result
        log.info("None of the models that were tried fits, which leaves the smallest.")
        model, cost = trained(sample, self.candidates[-1], budget, sample.count)
        if not budget.allows(cost):
            raise nothing_fits(model, cost, budget)
        return model, None

    def finished(self) -> Model:
        results = self.in_time()
        model, chosen = self.winner(results)
        found: SearchResult = {
            "tried": sum(result is not None for result in self.results),
            "chip": self.budget.chip,
            "front": pareto_front(self.view, results, chosen, model) if chosen else [],
        }
        validation = nested_scores(self.sample, results if chosen else [], self.candidates[-1])
        return replace(model, facts=model.facts | {"search": found, "validation": validation})


def best_model(sample: Sample, budget: Budget, clock: Clock) -> Model:
    log.info("Searching for up to %g s; Ctrl-C keeps the best so far.", clock.seconds)
    search = Search(sample, budget, clock)
    try:
        search.run()
        return search.finished()
    except KeyboardInterrupt:
        if not search.scored:
            raise
        log.warning("Stopped. Training the best so far on all the data; Ctrl-C again gives up.")
        return search.finished()
