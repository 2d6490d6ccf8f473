"""Running the plan's rounds within the time limit: the inner loop of nested cross-validation."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from joblib import delayed, effective_n_jobs

from edge_ml.features.groups import groups_of
from edge_ml.model import Task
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

SHORTEST_TO_SKIP = 32
"""In a shorter window, features read every sample."""
FOLDS = 3
"""About how many fits a cross-validation costs."""


def feature_sets(sample: Sample, may_skip: bool) -> list[str]:
    """The plan's sets that suit these channels and windows."""
    sets = [terms for terms in plan.FEATURE_SETS if may_skip or "@" not in terms]
    sets = [terms for terms in sets if len(groups_of(sample.contract, terms.split(","))) <= MOST_GROUPS]
    return sets or [plan.FEATURE_SETS[-1]]


class Search:
    """The candidates that were tried, their results, and the clock."""

    def __init__(self, sample: Sample, budget: Budget, started: float, seconds: float, choose_features: bool) -> None:
        self.sample = sample
        self.budget = budget
        self.started = started
        self.seconds = seconds
        self.choose_features = choose_features
        self.task = sample.recipe.task
        self.windows = list(sample.examples)
        # To features that skip samples, a fast unknown signal can look like a slow class (aliasing).
        self.may_skip = min(self.windows) >= SHORTEST_TO_SKIP and not sample.recipe.false_rejections
        if choose_features and self.windows != [1]:
            self.feature_sets = feature_sets(sample, self.may_skip)
        else:
            self.feature_sets = [",".join(sample.recipe.features or ())]
        self.everything = View(sample, np.arange(len(sample.rows)))
        self.results: dict[Candidate, Result | None] = {}
        self.too_slow: list[Result] = []
        """Those that there is no time to train."""
        self.explored: dict[int, list[list[Candidate]]] = {}
        """For each fold, the rounds that were chosen without a look at it."""
        self.feature_seconds = 0.0
        """For computing the features of all examples."""
        leaves = len(sample.answers[self.windows[0]].labels) if self.task is Task.CLASSIFY else 4
        smallest = plan.smallest(min(self.windows), self.feature_sets[-1], leaves)
        self.smallest = smallest if choose_features else smallest._replace(share=1)

    def preferred(self) -> list[Result]:
        """The results that fit the budget, in order of preference by all examples."""
        return self.everything.preferred(self.results.values())

    def seen_by(self, fold: int) -> list[Result | None]:
        return [self.results.get(each) for candidates in self.explored[fold] for each in candidates]

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def time_to_finish(self, result: Result | None, examples: int) -> float:
        """Seconds for one fit on so many examples, then the folds of its calibration and of the validation."""
        rows = len(self.sample.rows)
        fits = (examples + FOLDS * (min(examples, tasks.FOLD_ROWS) + rows) / effective_n_jobs(-1)) / rows
        reserve = 2 + self.seconds / 15  # for measuring the model, and for errors in this estimate
        return float(reserve + self.feature_seconds + (result.seconds * fits if result else 0))

    def affordable(self, result: Result | None, seconds: float) -> int:
        """How many examples a last training can take in that time: all, if need be halved, or the sample's number."""
        examples = len(self.sample.examples[self.windows[0]])
        rows = len(self.sample.rows)
        while examples >= 2 * rows and self.time_to_finish(result, examples) > seconds:
            examples //= 2
        return examples

    def time_left(self) -> float:
        """Seconds that are left for trying candidates. The first ones are tried however long they take."""
        best = next(iter(self.preferred()), None)
        reserved = self.time_to_finish(best, self.affordable(best, self.seconds / 2))
        return self.seconds - self.elapsed - reserved if self.results else math.inf

    def in_time(self, result: Result) -> bool:
        """Whether it can be finished within the limit or, once that is lost, about as soon as the best so far."""
        best = self.preferred()
        least = self.affordable(None, 0)
        allowed = max(self.seconds - self.elapsed, self.time_to_finish(best[0], least) + 1) if best else math.inf
        return self.time_to_finish(result, least) < allowed

    def bench(self, candidate: Candidate) -> Bench:
        """Computes the candidate's features, and those that it might add, and notes how long that takes."""
        started = self.elapsed
        contract = self.sample.contract_for(candidate.window)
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
                yield delayed(attempt)(bench, candidate, self.budget, left, self.choose_features)

    def run(self, candidates: Iterable[Candidate]) -> bool:
        """Tries the candidates that are new. Returns whether there was time for all."""
        new = [each for each in dict.fromkeys(candidates) if each not in self.results]
        jobs = self.jobs({each: self.bench(each) for each in new if self.time_left() > 0})
        for candidate, result in workers(pre_dispatch="n_jobs", return_as="generator_unordered")(jobs):
            kept = result if result and self.in_time(result) else None
            self.results = self.results | {candidate: kept}  # a copy, as `jobs` reads it in another thread
            if result:
                if not kept:
                    self.too_slow.append(result)
                self.tell(result, bool(kept))
        return all(each in self.results for each in new)

    def tell(self, result: Result, kept: bool) -> None:
        score = f"{self.everything.score(result):.3f}" if result.credits else "over "
        names = ",".join(dict.fromkeys(term.partition(":")[0] for term in result.recipe.features or ()))
        figures = "{:7,.0f} B flash {:6,.0f} B RAM {:9,.0f} instr.".format(*result.cost)
        what = f"{result.candidate.kind} on {result.recipe.window} × {names}"
        remark = "" if kept else " (no time to train it)"
        log.info("%4.0f s  %s %s  %s%s", self.elapsed, score, figures, what, remark)

    def explore(self, fold: int) -> bool:
        """Runs the plan with no look at this outer fold. Returns whether there was time for every round."""
        view = View(self.sample, self.sample.sides[fold])
        done = self.explored.setdefault(fold, [])
        ranked: dict[Candidate, float] = {}

        def play(candidates: list[Candidate]) -> bool:
            if not self.choose_features:
                candidates = [each for each in candidates if each.share == 1]
            done.append(candidates)
            whole = self.run(candidates)
            if not whole and fold > 0:  # only the first fold's search counts a round that was cut short
                done.pop()
            ranked.clear()
            ranked.update((each.candidate, self.budget.room(each.cost)) for each in view.by_merit(self.seen_by(fold)))
            return whole

        if not play([plan.scout(self.task, window, self.feature_sets[0]) for window in self.windows]):
            return False
        window = next((result.candidate.window for result in view.preferred(self.seen_by(fold))), min(self.windows))
        imbalanced = bool(np.ptp(np.log2(self.sample.weights)) > 1)
        rounds = plan.rounds(self.task, window, self.feature_sets, ranked, imbalanced)
        return all(map(play, rounds)) and play([self.smallest])
