"""Trying one candidate: making it fit, and scoring it. This is what the workers do."""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edge_ml.errors import InputError
from edge_ml.features import FeatureRow, lower_features
from edge_ml.features.groups import Group, in_order, terms_of
from edge_ml.features.prices import price
from edge_ml.features.pruning import without_unread
from edge_ml.ir import Floats, GraphError, Ints
from edge_ml.lowering.families.anomaly import above, or_out_of_range
from edge_ml.lowering.outputs import Trust, assemble
from edge_ml.model import Model
from edge_ml.model.cost import Cost
from edge_ml.model.guard import fit_guard
from edge_ml.quantize.counts import counts_of
from edge_ml.quantize.value import Value
from edge_ml.training import calibration
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import Recipe, fit, learn, repeatable
from edge_ml.training.learners.kinds import learner_for
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.sample import Bench
from edge_ml.training.search.selection import Measure, by_worth, grown, held_out_loss

GUARDS = ("value", "mean", "min", "max", "haar")
"""With --unknown these are never dropped: what the classes do not need may be what gives a stranger away."""
SELECTION_ROWS = 800
LEAST_SHARE = 0.08


class Result(NamedTuple):
    candidate: Candidate
    """As it was made to fit."""
    recipe: Recipe
    cost: Cost
    credits: list[Floats]
    """For each trial, each held-out example's score. Empty if the candidate does not fit."""
    seconds: float
    """For one fit."""


def priced(bench: Bench, groups: Collection[Group]) -> float:
    return price(groups, bench.contract.window, {group: bench.columns[group].shape[1] for group in groups})


def loss_on(bench: Bench, rows: Ints) -> Measure:
    """Each half of these examples is scored by a model of the other."""
    X, y = np.hstack([x[rows] for x in bench.columns.values()], dtype=float), bench.targets.y[rows]
    ends = np.cumsum([x.shape[1] for x in bench.columns.values()])
    places = dict(zip(bench.columns, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    held = [np.flatnonzero(np.isin(rows, unseen)) for _, unseen in bench.trials]
    halves = [half for half in held if 0.2 * len(rows) < len(half) < 0.8 * len(rows)] or [np.arange(len(rows) // 2)]
    sides = halves[0], np.setdiff1d(np.arange(len(rows)), halves[0])
    classify, weights = bench.recipe.task == "classify", bench.weights[rows]
    losses = [
        held_out_loss(X, y, classify, a, b[:: 1 + len(b) // SELECTION_ROWS], weights) for a, b in (sides, sides[::-1])
    ]
    return lambda groups: sum(loss(np.concatenate([places[group] for group in groups])) for loss in losses)


def kept_groups(bench: Bench, share: float, rows: Ints) -> tuple[Group, ...]:
    """The features that these examples, and no others, show to be most worth that share of the price."""
    if share == 1:
        return bench.own
    allowed = share * priced(bench, bench.own)
    with repeatable():
        loss, cost = loss_on(bench, rows), partial(priced, bench)
        if share > 1:
            return in_order(grown(loss, cost, bench.own, list(bench.columns), allowed, len(rows)))
        order = by_worth(loss, cost, bench.own)
    fixed = [g for g in order if g.name == "states" or (bench.recipe.unknown and g.name in GUARDS and g.axes == 1)]
    rest = [group for group in order if group not in fixed]
    fewest, components = all(group.name == "states" for group in fixed), bench.recipe.pca or 0
    while len(rest) > fewest and priced(bench, fixed + rest) > allowed:
        if sum(bench.columns[group].shape[1] for group in fixed + rest[:-1]) < components:
            break
        rest.pop()
    return in_order(fixed + rest)


def prepare(bench: Bench, candidate: Candidate, rows: Ints) -> tuple[Recipe, Value, FeatureRow]:
    groups, base = kept_groups(bench, candidate.share, rows), bench.recipe
    chosen = lower_features(bench.contract, counts := counts_of(bench.contract), groups, base.bands)
    matrix = np.stack([bench.columns[group][:, band] for group, band in chosen.columns], axis=1)
    chosen.value.known[chosen.value.node] = matrix[:, None]
    recipe = replace(
        base,
        learner=learner_for(base.task, candidate.kind, dict(candidate.options)),
        features=tuple(terms_of(bench.contract, groups)) or base.features,
        pca=base.pca or (candidate.pca if (candidate.pca or 0) < matrix.shape[1] else None),
        scale=candidate.scale if base.scale is None else base.scale,
        balance=base.balance or candidate.balance,
    )
    return recipe, counts, chosen


def integer_model(bench: Bench, candidate: Candidate, rows: Ints, guarded: bool = False) -> tuple[Recipe, Model, float]:
    """And its share of the price. `guarded` adds what --unknown would, for its cost."""
    recipe, counts, chosen = prepare(bench, candidate, rows)
    x, (y, _, labels), trusted = chosen.value.on(rows), bench.targets, None
    guard = None
    if guarded and recipe.unknown:
        limit = float((distance := calibration.strangeness(x, y[rows], recipe.seed)).real.max())
        trusted = Trust(None, above(or_out_of_range(distance, limit, x), limit), len(labels))
        guard = fit_guard(bench.contract, [bench.counts], np.zeros(len(bench.counts)))
    model = assemble(bench.contract, recipe.task, labels, fit(x, y[rows], recipe).scores, {}, trusted, guard)
    share = priced(bench, {group for group, _ in chosen.columns}) / priced(bench, bench.own)
    return recipe, without_unread(model, counts, chosen, recipe.bands), share


def shrunk(candidate: Candidate, share: float, excess: Cost) -> Candidate | None:
    """A learner gives way for flash, and features for all else."""
    if excess.flash_bytes > 1 and (smaller := candidate.smaller((0.95 / excess.flash_bytes) ** 1.3)) != candidate:
        return smaller
    share *= 0.999 / max(excess) ** 1.1
    return candidate._replace(share=share) if share >= LEAST_SHARE and candidate.kind != "svm" else None


def credits(bench: Bench, candidate: Candidate, train: Ints, held: Ints) -> Floats:
    """1 for a right answer; for a regression, 1 less the squared error in variances."""
    (recipe, _, chosen), y = prepare(bench, candidate, train), bench.targets.y
    x, estimator = learn(chosen.value.on(train), y[train], recipe)
    with repeatable():
        predicted = estimator.predict(x.reals(chosen.value.on(held).known)).reshape(y[held].shape)
    each = (
        1 - (predicted - y[held]) ** 2 / (y.var(axis=0) + 1e-300) if recipe.task == "regress" else predicted == y[held]
    )
    return np.asarray(each.reshape(len(held), -1).mean(axis=1))


def attempt(
    bench: Bench, candidate: Candidate, budget: Budget, seconds: float, thins: bool
) -> tuple[Candidate, Result | None]:
    """No result for a candidate that cannot be built, or that runs out of time."""
    deadline, rows, trying = time.monotonic() + seconds, np.arange(len(bench.weights)), candidate
    try:
        for tries_left in reversed(range(5)):
            started = time.monotonic()
            recipe, model, share = integer_model(bench, trying, rows, guarded=True)
            took, cost = time.monotonic() - started, budget.measure(model, bench.counts)[0]
            if max(excess := budget.excess(cost)) <= 1:
                break
            if not (tries_left and time.monotonic() < deadline and (smaller := shrunk(trying, share * thins, excess))):
                return candidate, Result(trying, recipe, cost, [], took)
            trying = smaller
        scores = []
        for trial in bench.trials:
            if time.monotonic() + took / 2 > deadline:
                return candidate, None
            scores.append(credits(bench, trying, *trial))
    except (GraphError, InputError):
        return candidate, None
    return candidate, Result(trying, recipe, cost, scores, took)
