"""`--model auto`: the best model within a budget and a time, with a score that its choice could not flatter."""

import logging
import math
import signal
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from edge_ml.data import Recordings, cut
from edge_ml.errors import InputError
from edge_ml.features.groups import groups_of
from edge_ml.ir import Ints
from edge_ml.model import Model
from edge_ml.training import tasks
from edge_ml.training.budget import Budget, Cost
from edge_ml.training.building import build
from edge_ml.training.search import plan
from edge_ml.training.search.choice import View
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.sample import Bench, Sample
from edge_ml.training.search.trial import Result, attempt, integer_model, prepare, shrunk

log = logging.getLogger(__name__)

MOST_GROUPS = 300
"""A wider choice of features would take too long to fit and to thin out."""


def priced(model: Model, recordings: Recordings, budget: Budget) -> tuple[Model, Cost]:
    """With its measured cost among its facts."""
    examples = cut(recordings, model.contract.window, model.contract.hop)
    cost, optimize = budget.measure(model, next(examples[:: 1 + len(examples) // 200].counts(model.contract)))
    limits = {
        key: limit
        for key, limit in zip(("flash", "ram", "instructions"), budget.limits, strict=True)
        if limit < math.inf
    }
    facts = {"cost": {"chip": budget.chip, **cost._asdict()}, "optimize": optimize}
    options = model.facts["options"] | {"chip": budget.chip} | limits
    return replace(model, facts=model.facts | facts | {"options": options}) if budget.chip else model, cost


def workers(**settings: Any) -> Any:
    """On every core, or on joblib's chosen back end. Ctrl-C is left to this process."""
    return Parallel(-1, batch_size=1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN), **settings)


class Search:
    def __init__(self, sample: Sample, budget: Budget, started: float, seconds: float, choose_features: bool) -> None:
        self.sample, self.budget, self.started, self.seconds = sample, budget, started, seconds
        self.task, self.windows = sample.recipe.task, list(sample.examples)
        sets = [",".join(sample.recipe.features or ())]
        if choose_features and self.windows != [1]:
            sets = [s for s in plan.FEATURE_SETS if len(groups_of(sample.contract, s.split(","))) <= MOST_GROUPS]
        self.sets = sets or [plan.FEATURE_SETS[-1]]
        self.thins = choose_features
        self.everything = View(sample, np.arange(len(sample.rows)))
        self.results: dict[Candidate, Result | None] = {}
        self.explored: dict[int, list[list[Candidate]]] = {}
        """For each fold, the rounds that were chosen without a look at it."""
        self.overhead = 0.0
        classes = len(sample.answers[self.windows[0]].labels) if self.task == "classify" else 4
        self.smallest = plan.smallest(min(self.windows), self.sets[-1], classes)._replace(share=float(not self.thins))

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def time_to_finish(self, result: Result) -> float:
        fits = (all_rows := len(self.sample.examples[self.windows[0]])) + 3 * min(
            all_rows, tasks.FOLD_ROWS
        ) / effective_n_jobs(-1)
        return float(
            2
            + self.seconds / 15
            + self.overhead
            + result.seconds * (fits / len(self.sample.rows) + 3 / effective_n_jobs(-1))
        )

    def time_left(self) -> float:
        best = self.everything.preferred(self.results.values())
        return self.seconds - self.elapsed - self.time_to_finish(best[0]) if best else math.inf

    def bench(self, candidate: Candidate) -> Bench:
        started, contract = self.elapsed, self.sample.contract_for(candidate.window)
        bench = self.sample.bench(candidate.window, groups_of(contract, candidate.features.split(",")))
        growth = len(self.sample.examples[candidate.window]) / len(self.sample.rows)
        self.overhead = max(self.overhead, 3 * growth * (self.elapsed - started))
        return bench

    def run(self, candidates: Iterable[Candidate]) -> bool:
        """Whether there was time for all."""
        new = [each for each in dict.fromkeys(candidates) if each not in self.results]
        benches = [self.bench(each) for each in new if self.time_left() > 0]

        def jobs() -> Iterator[Any]:
            for candidate, bench in zip(new, benches, strict=False):
                if (left := self.time_left()) > 0:
                    yield delayed(attempt)(bench, candidate, self.budget, left, self.thins)

        for candidate, result in workers(pre_dispatch="n_jobs", return_as="generator_unordered")(jobs()):
            in_time = result and (
                self.elapsed + self.time_to_finish(result) < self.seconds or self.time_left() == math.inf
            )
            self.results = self.results | {candidate: result if in_time else None}
            if result:
                self.tell(result, self.elapsed)
        return all(each in self.results for each in new)

    def tell(self, result: Result, at: float) -> None:
        score = f"{self.everything.score(result):.3f}" if result.credits else "over "
        names = ",".join(dict.fromkeys(term.partition(":")[0] for term in result.recipe.features or ()))
        figures = "{:7,.0f} B flash {:6,.0f} B RAM {:9,.0f} instr.".format(*result.cost)
        log.info(
            "%4.0f s  %s %s  %s on %s", at, score, figures, result.candidate.kind, f"{result.recipe.window} × {names}"
        )

    def explore(self, fold: int) -> bool:
        view, done = View(self.sample, self.sample.sides[fold]), self.explored.setdefault(fold, [])
        ranked: list[Candidate] = []

        def play(candidates: list[Candidate]) -> bool:
            done.append(candidates := [each for each in candidates if self.thins or each.share == 1])
            if not (whole := self.run(candidates)) and fold:
                done.pop()
            ranked[:] = [result.candidate for result in view.by_merit(self.seen_by(fold))]
            return whole

        if not play([plan.scout(self.task, window, self.sets[0]) for window in self.windows]):
            return False
        window = next((result.candidate.window for result in view.preferred(self.seen_by(fold))), min(self.windows))
        uneven = bool(np.ptp(np.log2(self.sample.weights)) > 1)
        return all(map(play, plan.rounds(self.task, window, self.sets, ranked, uneven))) and play([self.smallest])

    def seen_by(self, fold: int) -> list[Result | None]:
        return [self.results.get(each) for candidates in self.explored[fold] for each in candidates]

    def honest_validation(self) -> dict[str, Any] | None:
        """Each fold is scored by the candidate that would have won without it, as an integer model that never saw it.

        The first fold's search comes first and is the most thorough. Another counts if it got as far as the round in
        which that one found its winner.
        """
        sample, winners, needed = self.sample, {}, 0
        for fold, rounds in self.explored.items():
            view = View(sample, sample.sides[fold])
            best = view.preferred(self.seen_by(fold))
            if (
                best
                and len(rounds) >= needed
                and tasks.learnable(self.task, self.bench(best[0].candidate).targets.y[sample.sides[fold]])
            ):
                winners[fold] = best[0].candidate
                needed = needed or 1 + next(
                    at for at, some in enumerate(rounds) if any(self.results.get(c) is best[0] for c in some)
                )
        fits = workers()(
            delayed(integer_model)(self.bench(each), each, sample.sides[fold]) for fold, each in winners.items()
        )
        parts: list[tuple[Ints, Any]] = []
        for fold, (_, model, _) in zip(winners, fits, strict=True):
            held = sample.folds.pairs[fold][1]
            outputs = sample.examples[model.contract.window][held].run(model.contract, model.graph.run)
            parts.append((held, outputs["prediction"][:, 0] if model.chooses else model.answers(outputs)))
        return tasks.validation(self.task, sample.answers[self.windows[0]], sample.folds, parts) if parts else None

    def built(self) -> tuple[Model, Result | None]:
        """The first choice that still fits once it is trained on all the data."""
        sample, recordings = self.sample, self.sample.examples[self.windows[0]].recordings
        choices: list[tuple[Result | None, Candidate | None]]
        choices = [(result, result.candidate) for result in self.everything.preferred(self.results.values())[:3]]
        for result, candidate in [*choices, (None, self.smallest)]:
            for tries_left in (1, 0):
                if candidate:
                    recipe = prepare(self.bench(candidate), candidate, np.arange(len(sample.rows)))[0]
                    model, cost = priced(build(recordings, sample.contract, recipe, -1), recordings, self.budget)
                    if max(excess := self.budget.excess(cost)) <= 1:
                        return model, result
                    candidate = (
                        shrunk(candidate, candidate.share * self.thins, excess) if result and tries_left else None
                    )
        hint = ", or try a shorter --window" * (excess.ram_bytes > 1 and recipe.window > 1)
        raise InputError(f"The smallest model {self.budget.shortfall(model, cost)}{hint}.")

    def finished(self) -> Model:
        (model, winner), view = self.built(), self.everything
        front = [
            {"score": view.score(each), **each.cost._asdict(), "options": each.recipe.options, "chosen": each is winner}
            for each in (view.front(self.results.values(), winner) if winner else [])
        ]
        for point in front:
            if point["chosen"]:
                point |= {key: model.facts.get("cost", point)[key] for key in Cost._fields}
            point["options"] = model.facts["options"] if point["chosen"] else point["options"]
        search = {"tried": sum(map(bool, self.results.values())), "chip": self.budget.chip, "front": front}
        honest = winner and self.honest_validation()
        return replace(model, facts=model.facts | {"search": search} | ({"validation": honest} if honest else {}))

    def model(self) -> Model:
        log.info("Searching for up to %g s; Ctrl-C keeps the best so far.", self.seconds)
        try:
            for fold in range(len(self.sample.sides)):
                self.explore(fold)
            return self.finished()
        except KeyboardInterrupt:
            if not self.everything.by_merit(self.results.values()):
                raise
            log.warning("Stopped. Training the best so far on all the data; Ctrl-C again gives up.")
            return self.finished()
