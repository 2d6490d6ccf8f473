"""Implements `--model auto`: it proposes candidates, measures and scores each, and chooses one within a budget."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import delayed

from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.metadata import SearchResult
from edge_ml.training.budget import Budget
from edge_ml.training.measuring import nothing_fits
from edge_ml.training.search.attempts import CandidateTrial, attempt, shrunk
from edge_ml.training.search.by_events import best_at_events, event_f1
from edge_ml.training.search.candidates import Candidate, propose
from edge_ml.training.search.choice import Comparison, is_trusted
from edge_ml.training.search.finishing import nested_scores, pareto_front, trained
from edge_ml.training.search.pool import Bench, ExamplePool
from edge_ml.training.search.work import MOST_WORK, work_of_trying
from edge_ml.workers import cancelling_quietly, workers

log = logging.getLogger(__name__)

FINALISTS = 3
"""Up to this many of the best candidates are trained in turn, until one fits."""


def numbered(number: int, bench: Bench, candidate: Candidate, budget: Budget) -> tuple[int, CandidateTrial | None]:
    return number, attempt(bench, candidate, budget)


class Search:
    def __init__(
        self, pool: ExamplePool, budget: Budget, deadline: float, rivals: Sequence[tuple[Model, Cost]] = ()
    ) -> None:
        self.pool = pool
        self.budget = budget
        self.deadline = deadline
        self.rivals = rivals
        self.comparison = Comparison(pool, np.arange(len(pool.rows)))
        self.candidates = propose(pool, budget)
        self.results: list[CandidateTrial | None] = [None] * len(self.candidates)

    @property
    def scored(self) -> list[CandidateTrial]:
        """Returns the trials that fit the budget, in the order in which their candidates were proposed."""
        return [result for result in self.results if result and result.credits]

    @property
    def tried(self) -> int:
        return sum(result is not None for result in self.results)

    def jobs(self) -> Iterator[Any]:
        """Yields a job for each candidate that the limit on work allows. A job is drawn when a worker is free.

        A job that has started is always finished. The deadline ends the list only once a trusted candidate has a score.
        """
        left = MOST_WORK
        for number, candidate in enumerate(self.candidates):
            if time.monotonic() > self.deadline and any(map(is_trusted, self.scored)):
                log.warning("The time ran out before every model was tried. Without --time-limit a better one may win.")
                return
            work = work_of_trying(self.pool, candidate)
            if number and work > left:
                log.info("Left out one %s, which is too much work on this data. --model trains it.", candidate.kind)
                continue
            left -= work
            bench = self.pool.bench(candidate.window, candidate.features)
            yield delayed(numbered)(number, bench, candidate, self.budget)

    def run(self) -> None:
        with closing(workers(pre_dispatch="n_jobs", return_as="generator_unordered")(self.jobs())) as finished:
            for number, result in finished:
                self.results[number] = result
                if result:
                    self.tell(result)

    def tell(self, result: CandidateTrial) -> None:
        score = f"{self.comparison.score(result):.3f}" if result.credits else "over "
        names = ",".join(dict.fromkeys(term.partition(":")[0] for term in result.chain.features))
        figures = "{:7,.0f} B flash {:6,.0f} B RAM {:9,.0f} instr.".format(*result.cost)
        what = f"{result.candidate.kind} on {result.chain.contract.window} × {names}"
        log.info("%2d of %d  %s %s  %s", self.tried, len(self.candidates), score, figures, what)

    def fitting(self, results: list[CandidateTrial]) -> Iterator[tuple[Model, Cost, CandidateTrial]]:
        """Trains each on all the data, if need be a little smaller, and yields those that still fit."""
        pool = self.pool
        budget = self.budget
        for result in results:
            candidate = result.candidate
            model, cost = trained(pool, candidate, budget)
            share = candidate.share if pool.chooses_features else 0
            if not budget.allows(cost) and (smaller := shrunk(candidate, share, model, cost, budget)):
                model, cost = trained(pool, smaller, budget)
            if budget.allows(cost):
                yield model, cost, result

    def smallest(self) -> tuple[Model, Cost, None]:
        log.info("None of the models that were tried fits, which leaves the smallest.")
        model, cost = trained(self.pool, self.candidates[-1], self.budget)
        if not self.budget.allows(cost):
            raise nothing_fits(model, cost, self.budget)
        return model, cost, None

    def finished_by_events(self) -> Model:
        """Lets the first candidate and those with the best windows play held-out events, while there is time."""
        results = self.scored
        by_score = sorted(results, key=lambda result: -self.comparison.score(result))
        finalists = []
        for model, cost, _ in self.fitting(list(dict.fromkeys([*results[:1], *by_score[:FINALISTS]]))):
            log.info("%s has an event F1 of %.3f", model.facts["kind"], event_f1(model))
            finalists.append((model, cost))
            if time.monotonic() > self.deadline:
                break
        return best_at_events([*(finalists or [self.smallest()[:2]]), *self.rivals], self.tried, self.budget.chip)

    def finished(self) -> Model:
        if self.pool.finds_events:
            return self.finished_by_events()
        results = self.scored
        model, _, chosen = next(self.fitting(self.comparison.preferred(results)[:FINALISTS]), None) or self.smallest()
        found: SearchResult = {
            "tried": self.tried,
            "chip": self.budget.chip,
            "front": pareto_front(self.comparison, results, chosen, model) if chosen else [],
        }
        validation = nested_scores(self.pool, results if chosen else [], self.candidates[-1])
        return replace(model, facts=model.facts | {"search": found, "validation": validation})


@cancelling_quietly()
def best_model(pool: ExamplePool, budget: Budget, deadline: float, rivals: Sequence[tuple[Model, Cost]] = ()) -> Model:
    """Runs the search. `deadline` is by `time.monotonic`; if it is infinite, the result depends on no clock.

    `rivals` are finished models of events, which compete with the finalists.
    """
    search = Search(pool, budget, deadline, rivals)
    log.info("Searching among %d models; Ctrl-C keeps the best so far.", len(search.candidates))
    try:
        search.run()
        return search.finished()
    except KeyboardInterrupt:
        if not search.scored:
            raise
        log.warning("Stopped. Training the best so far on all the data; Ctrl-C again gives up.")
        return search.finished()
