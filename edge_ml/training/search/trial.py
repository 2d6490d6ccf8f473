"""Trying one candidate: making it fit, and scoring it. This is what the workers do."""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edge_ml.errors import InputError
from edge_ml.features import FeatureRow, lower_features
from edge_ml.features.catalogue import STATES
from edge_ml.features.groups import Group, in_order, terms_of
from edge_ml.features.prices import price
from edge_ml.features.pruning import without_unread
from edge_ml.ir import Floats, GraphError, Ints
from edge_ml.lowering.families.anomaly import above, or_out_of_range
from edge_ml.lowering.outputs import Trust, assemble
from edge_ml.model import Model, Task
from edge_ml.model.cost import Cost
from edge_ml.model.guard import fit_guard
from edge_ml.quantize.counts import counts_of
from edge_ml.quantize.value import Value
from edge_ml.training import calibration
from edge_ml.training.budget import Budget
from edge_ml.training.fitting import fit, learn, repeatable
from edge_ml.training.learners.kinds import learner_for
from edge_ml.training.recipe import Recipe
from edge_ml.training.search.plan import Candidate
from edge_ml.training.search.sample import Bench
from edge_ml.training.search.selection import Measure, by_worth, grown, held_out_loss

KEPT_FOR_UNKNOWN = ("value", "mean", "min", "max", "haar")
"""With --unknown these are never dropped: what the classes do not need may be what shows input to be unknown."""
SELECTION_ROWS = 800
LEAST_SHARE = 0.08
"""A candidate is not shrunk to less than this share of its features' price."""
MOST_TRIES = 5
"""To make one candidate fit."""


class Result(NamedTuple):
    candidate: Candidate
    """As it was made to fit."""
    recipe: Recipe
    cost: Cost
    credits: list[Floats]
    """For each inner split, each held-out example's score. Empty if the candidate does not fit."""
    seconds: float
    """For one fit."""


def priced(bench: Bench, groups: Collection[Group]) -> float:
    return price(groups, bench.contract.window, {group: bench.columns[group].shape[1] for group in groups})


def loss_on(bench: Bench, rows: Ints) -> Measure:
    """Returns the two-fold cross-validated loss on these rows, as a function of the chosen features."""
    X = np.hstack([x[rows] for x in bench.columns.values()], dtype=float)
    y = bench.targets.y[rows]
    ends = np.cumsum([x.shape[1] for x in bench.columns.values()])
    places = dict(zip(bench.columns, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    held = [np.flatnonzero(np.isin(rows, unseen)) for _, unseen in bench.splits]
    halves = [half for half in held if 0.2 * len(rows) < len(half) < 0.8 * len(rows)] or [np.arange(len(rows) // 2)]
    sides = halves[0], np.setdiff1d(np.arange(len(rows)), halves[0])
    classify = bench.recipe.task is Task.CLASSIFY
    weights = bench.weights[rows]
    losses = [
        held_out_loss(X, y, classify, a, b[:: 1 + len(b) // SELECTION_ROWS], weights) for a, b in (sides, sides[::-1])
    ]
    return lambda groups: sum(loss(np.concatenate([places[group] for group in groups])) for loss in losses)


def always_kept(group: Group, recipe: Recipe) -> bool:
    if group.feature is STATES:
        return True
    return bool(recipe.false_rejections) and group.name in KEPT_FOR_UNKNOWN and group.axes == 1


def kept_groups(bench: Bench, share: float, rows: Ints) -> tuple[Group, ...]:
    """The features that these examples, and no others, show to be most worth that share of the price."""
    if share == 1:
        return bench.own
    allowed = share * priced(bench, bench.own)
    with repeatable():
        loss = loss_on(bench, rows)
        cost = partial(priced, bench)
        if share > 1:
            return in_order(grown(loss, cost, bench.own, list(bench.columns), allowed, len(rows)))
        order = by_worth(loss, cost, bench.own)
    fixed = [group for group in order if always_kept(group, bench.recipe)]
    rest = [group for group in order if group not in fixed]
    fewest = 1 if all(group.feature is STATES for group in fixed) else 0  # one feature of numbers must stay
    components = bench.recipe.pca or 0
    while len(rest) > fewest and priced(bench, fixed + rest) > allowed:
        if sum(bench.columns[group].shape[1] for group in fixed + rest[:-1]) < components:
            break
        rest.pop()
    return in_order(fixed + rest)


def prepare(bench: Bench, candidate: Candidate, rows: Ints) -> tuple[Recipe, Value, FeatureRow]:
    """Selects the candidate's features on these rows. Returns its recipe, the input counts, and the feature row."""
    base = bench.recipe
    groups = kept_groups(bench, candidate.share, rows)
    counts = counts_of(bench.contract)
    chosen = lower_features(bench.contract, counts, groups, base.bands)
    matrix = np.stack([bench.columns[group][:, band] for group, band in chosen.columns], axis=1)
    chosen.value.known[chosen.value.node] = matrix[:, None]
    recipe = replace(
        base,
        learner=learner_for(base.task, candidate.kind, candidate.options),
        features=tuple(terms_of(bench.contract, groups)) or base.features,
        pca=base.pca or (candidate.pca if (candidate.pca or 0) < matrix.shape[1] else None),
        scale=candidate.scale if base.scale is None else base.scale,
        balance=base.balance or candidate.balance,
    )
    return recipe, counts, chosen


def integer_model(bench: Bench, candidate: Candidate, rows: Ints, guarded: bool = False) -> tuple[Recipe, Model, float]:
    """Returns the candidate's recipe, its model fitted on these rows, and its share of its features' full price.

    `guarded` adds what --unknown would, so that its cost is counted.
    """
    recipe, counts, chosen = prepare(bench, candidate, rows)
    x = chosen.value.on(rows)
    y, _, labels = bench.targets
    trusted = None
    guard = None
    if guarded and recipe.false_rejections:
        distance = calibration.strangeness(x, y[rows], recipe.seed)
        limit = float(distance.real.max())
        trusted = Trust(None, above(or_out_of_range(distance, limit, x), limit), len(labels))
        guard = fit_guard(bench.contract, [bench.counts], np.zeros(len(bench.counts)))
    model = assemble(bench.contract, recipe.task, labels, fit(x, y[rows], recipe).scores, {}, trusted, guard)
    share = priced(bench, {group for group, _ in chosen.columns}) / priced(bench, bench.own)
    return recipe, without_unread(model, counts, chosen, recipe.bands), share


def shrunk(candidate: Candidate, share: float, excess: Cost) -> Candidate | None:
    """Returns a cheaper candidate, if there is one: a smaller learner to save flash, else fewer features.

    `share` is what its features cost now, or 0 if they must stay. A cost falls more slowly than the size that causes
    it, so the factors overshoot a little.
    """
    if excess.flash_bytes > 1:
        smaller = candidate.smaller((0.95 / excess.flash_bytes) ** 1.3)
        if smaller != candidate:
            return smaller
    share *= 0.999 / max(excess) ** 1.1
    return candidate._replace(share=share) if share >= LEAST_SHARE and candidate.kind != "svm" else None


def credits(bench: Bench, candidate: Candidate, train: Ints, held: Ints) -> Floats:
    """Scores each held-out example: 1 for a right answer; for a regression, 1 less the squared error in variances."""
    recipe, _, chosen = prepare(bench, candidate, train)
    y = bench.targets.y
    x, estimator = learn(chosen.value.on(train), y[train], recipe)
    with repeatable():
        predicted = estimator.predict(x.reals(chosen.value.on(held).known)).reshape(y[held].shape)
    if recipe.task is Task.REGRESS:
        each = 1 - (predicted - y[held]) ** 2 / (y.var(axis=0) + 1e-300)
    else:
        each = predicted == y[held]
    return np.asarray(each.reshape(len(held), -1).mean(axis=1))


def attempt(
    bench: Bench, candidate: Candidate, budget: Budget, seconds: float, choose_features: bool
) -> tuple[Candidate, Result | None]:
    """Shrinks the candidate until it fits, and scores it. It has no result if it cannot be built or time runs out."""
    deadline = time.monotonic() + seconds
    rows = np.arange(len(bench.weights))
    trying = candidate
    try:
        for tries_left in reversed(range(MOST_TRIES)):
            started = time.monotonic()
            recipe, model, share = integer_model(bench, trying, rows, guarded=True)
            took = time.monotonic() - started
            cost, _ = budget.measure(model, bench.counts)
            if budget.allows(cost):
                break
            smaller = shrunk(trying, share if choose_features else 0, budget.excess(cost))
            if not smaller or not tries_left or time.monotonic() >= deadline:
                return candidate, Result(trying, recipe, cost, [], took)
            trying = smaller
        scores = []
        for train, held in bench.splits:
            if time.monotonic() + took / 2 > deadline:
                return candidate, None
            scores.append(credits(bench, trying, train, held))
    except (GraphError, InputError):
        return candidate, None
    return candidate, Result(trying, recipe, cost, scores, took)
