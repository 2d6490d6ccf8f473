"""Playing the plan's rounds against the clock, once for each fold and blind to it."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from joblib import delayed, effective_n_jobs

from edge_ml.features.groups import groups_of
from edge_ml.training import tasks
from edge_ml.training.budget import Budget
from edge_ml.training.search import plan
from edge_ml.training.search.choice import View
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.sample import Bench, Sample
from edge_ml.training.search.selection import MOST_GROUPS, on_offer
from edge_ml.training.search.trial import Result, attempt, priced
from edge_ml.training.workers import workers

log = logging.getLogger(__name__)


class Search:
    def __init__(self, sample: Sample, budget: Budget, started: float, seconds: float, choose_features: bool) -> None:
        self.sample, self.budget, self.started, self.seconds = sample, budget, started, seconds
        self.task, self.windows = sample.recipe.task, list(sample.examples)
        sets = [",".join(sample.recipe.features or ())]
        # To features that skip samples, a fast stranger can look like a slow class.
        self.may_skip = min(self.windows) >= 32 and not sample.recipe.unknown
        if choose_features and self.windows != [1]:
            sets = [s for s in plan.FEATURE_SETS if self.may_skip or "@" not in s]
            sets = [s for s in sets if len(groups_of(sample.contract, s.split(","))) <= MOST_GROUPS]
        self.sets = sets or [plan.FEATURE_SETS[-1]]
        self.thins = choose_features
        self.everything = View(sample, np.arange(len(sample.rows)))
        self.results: dict[Candidate, Result | None] = {}
        self.late: list[Result] = []
        """Those that there is no time to train."""
        self.explored: dict[int, list[list[Candidate]]] = {}
        """For each fold, the rounds that were chosen without a look at it."""
        self.feature_seconds = 0.0
        """For computing the features of all examples."""
        classes = len(sample.answers[self.windows[0]].labels) if self.task == "classify" else 4
        self.smallest = plan.smallest(min(self.windows), self.sets[-1], classes)._replace(share=float(not self.thins))

    def preferred(self) -> list[Result]:
        """Those that fit, by all examples."""
        return self.everything.preferred(self.results.values())

    def seen_by(self, fold: int) -> list[Result | None]:
        return [self.results.get(each) for candidates in self.explored[fold] for each in candidates]

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def time_to_finish(self, result: Result | None, examples: int) -> float:
        """For one fit on so many examples, then the folds of its calibration, then those of the validation."""
        rows = len(self.sample.rows)
        fits = (examples + 3 * (min(examples, tasks.FOLD_ROWS) + rows) / effective_n_jobs(-1)) / rows
        return float(2 + self.seconds / 15 + self.feature_seconds + (result.seconds * fits if result else 0))

    def affordable(self, result: Result | None, seconds: float) -> int:
        """How many examples a last training can take in that time: all, if need be halved, or the sample's number."""
        examples, rows = len(self.sample.examples[self.windows[0]]), len(self.sample.rows)
        while examples >= 2 * rows and self.time_to_finish(result, examples) > seconds:
            examples //= 2
        return examples

    def time_left(self) -> float:
        """The first candidates are tried however long they take."""
        best = next(iter(self.preferred()), None)
        reserved = self.time_to_finish(best, self.affordable(best, self.seconds / 2))
        return self.seconds - self.elapsed - reserved if self.results else math.inf

    def in_time(self, result: Result) -> bool:
        """Whether it can be finished within the limit or, once that is lost, about as soon as the best so far."""
        best, least = self.preferred(), self.affordable(None, 0)
        allowed = max(self.seconds - self.elapsed, self.time_to_finish(best[0], least) + 1) if best else math.inf
        return self.time_to_finish(result, least) < allowed

    def bench(self, candidate: Candidate) -> Bench:
        started, contract = self.elapsed, self.sample.contract_for(candidate.window)
        bench = self.sample.bench(candidate.window, groups_of(contract, candidate.features.split(",")))
        growth = len(self.sample.examples[candidate.window]) / len(self.sample.rows)
        self.feature_seconds = max(self.feature_seconds, 3 * growth * (self.elapsed - started))
        spare = (candidate.share - 1) * priced(bench, bench.own)
        offers = on_offer(contract, bench.own, spare, self.may_skip) if spare > 0 else []
        return bench._replace(columns=bench.columns | self.sample.columns(candidate.window, offers))

    def jobs(self, benches: dict[Candidate, Bench]) -> Iterator[Any]:
        """Each is drawn when a worker is free, and gets the time that is left then."""
        for candidate, bench in benches.items():
            if (left := self.time_left()) > 0:
                yield delayed(attempt)(bench, candidate, self.budget, left, self.thins)

    def run(self, candidates: Iterable[Candidate]) -> bool:
        """Whether there was time for all."""
        new = [each for each in dict.fromkeys(candidates) if each not in self.results]
        jobs = self.jobs({each: self.bench(each) for each in new if self.time_left() > 0})
        for candidate, result in workers(pre_dispatch="n_jobs", return_as="generator_unordered")(jobs):
            kept = result if result and self.in_time(result) else None
            self.results = self.results | {candidate: kept}  # a copy, as `jobs` reads it in another thread
            if result:
                self.late += [result] * (not kept)
                self.tell(result, bool(kept))
        return all(each in self.results for each in new)

    def tell(self, result: Result, kept: bool) -> None:
        score = f"{self.everything.score(result):.3f}" if result.credits else "over "
        names = ",".join(dict.fromkeys(term.partition(":")[0] for term in result.recipe.features or ()))
        figures = "{:7,.0f} B flash {:6,.0f} B RAM {:9,.0f} instr.".format(*result.cost)
        what = f"{result.candidate.kind} on {result.recipe.window} × {names}"
        log.info("%4.0f s  %s %s  %s%s", self.elapsed, score, figures, what, " (no time to train it)" * (not kept))

    def explore(self, fold: int) -> bool:
        """Whether there was time for every round."""
        view, done = View(self.sample, self.sample.sides[fold]), self.explored.setdefault(fold, [])
        ranked: dict[Candidate, float] = {}

        def play(candidates: list[Candidate]) -> bool:
            done.append(candidates := [each for each in candidates if self.thins or each.share == 1])
            if not (whole := self.run(candidates)) and fold:
                done.pop()
            ranked.clear()
            ranked.update((each.candidate, self.budget.room(each.cost)) for each in view.by_merit(self.seen_by(fold)))
            return whole

        if not play([plan.scout(self.task, window, self.sets[0]) for window in self.windows]):
            return False
        window = next((result.candidate.window for result in view.preferred(self.seen_by(fold))), min(self.windows))
        uneven = bool(np.ptp(np.log2(self.sample.weights)) > 1)
        return all(map(play, plan.rounds(self.task, window, self.sets, ranked, uneven))) and play([self.smallest])
