"""Thins out features to fit a budget. Those go first that a linear model misses least for what they cost."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.features import FeatureRow, lower_features
from edge_ml.features.catalogue import STATES
from edge_ml.features.groups import Group, in_order
from edge_ml.features.prices import price
from edge_ml.ir import Floats, Ints
from edge_ml.model import Task
from edge_ml.stages.chain import Chain
from edge_ml.stages.fitting import repeatable
from edge_ml.stages.heads.classifier import OpenSetClassifier
from edge_ml.training.search.pool import Bench

SHRINKAGE = 0.05
SOFTENING = 0.5
"""Discriminant scores are scaled by this, as they are too sure, which would make the loss a mere count of errors."""
LEAST_WORTH = 0.002
"""Every group counts as lowering the loss by this share, so that of the useless groups the most costly goes first."""
KEPT_FOR_UNKNOWN = ("value", "mean", "min", "max", "haar")
"""With --unknown these are never dropped: what the classes do not need may be what shows input to be unknown."""
SELECTION_ROWS = 800

SubsetMeasure = Callable[[Collection[Group]], float]


def held_out_loss(
    X: Floats, y: NDArray[Any], classify: bool, train: Ints, held: Ints, weights: Floats
) -> Callable[[Ints], float]:
    """Returns a function from chosen columns to the held-out squared error, of LDA or else of least squares."""
    X = (X - X[train].mean(axis=0)) / (X[train].std(axis=0) + 1e-9)
    if classify:
        Y = np.eye(y.max() + 1)[y]
        sizes = Y[train].sum(axis=0) + 1e-9
        effects = X[train].T @ Y[train] / sizes
        rest = X[train] - effects.T[y[train]]
    else:
        Y = y.reshape(len(y), -1) - y[train].mean(axis=0)
        Y = Y / (Y[train].std(axis=0) + 1e-30)
        effects = X[train].T @ Y[train] / len(train)
        rest = X[train]
    unseen = np.asfortranarray(X[held].clip(-20, 20))  # in standard deviations; one glitch must not decide the loss
    truth = Y[held]
    spread = rest.T @ rest / len(rest)
    spread += np.diag(SHRINKAGE * spread.diagonal() + 1e-3)

    def loss(kept: Ints) -> float:
        slopes = np.linalg.solve(spread[np.ix_(kept, kept)], effects[kept])
        scores = unseen[:, kept] @ slopes
        if classify:
            scores = SOFTENING * (scores - (slopes * effects[kept]).sum(axis=0) / 2) + np.log(sizes)
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return float(weights[held] @ ((scores - truth) ** 2).sum(axis=1))

    return loss


def by_worth(loss: SubsetMeasure, cost: SubsetMeasure, groups: Sequence[Group]) -> list[Group]:
    """Ranks the groups by backward elimination, the most valuable first."""
    kept = set(range(len(groups)))
    dropped: list[int] = []

    def state(some: set[int]) -> Floats:
        return np.array([measure([groups[at] for at in sorted(some)]) for measure in (loss, cost)])

    # A group's worth mostly grows as others go, so an old figure is a bound, and only the least is brought up to date.
    queue = [(-np.inf, at, -1, np.zeros(2)) for at in range(len(groups))]
    now = state(kept)
    while len(queue) > 1:
        _, at, age, after = heapq.heappop(queue)
        if age == len(dropped):
            kept = kept - {at}
            now = after
            dropped.append(at)
        else:
            after = state(kept - {at})
            worth = (max(0, after[0] - now[0]) + LEAST_WORTH * now[0] + 1e-9) / (now[1] - after[1])
            heapq.heappush(queue, (worth, at, len(dropped), after))
    return [groups[at] for at in [*kept, *dropped[::-1]]]


def priced(bench: Bench, groups: Collection[Group]) -> float:
    return price(groups, bench.chain.contract.window, Counter(group for group, _ in bench.row.columns))


def share_of_price(bench: Bench, row: FeatureRow) -> float:
    """Returns a thinned row's price as a share of the whole row's, or 0 if the user chose the features, which stay."""
    return priced(bench, row.groups) / priced(bench, bench.row.groups) if bench.may_thin else 0


def loss_on(bench: Bench, rows: Ints) -> SubsetMeasure:
    """Returns the two-fold cross-validated loss on these rows, as a function of the chosen features."""
    X = bench.row.value.on(rows).seen.astype(np.float64)
    y = bench.targets.y[rows]
    places = {group: np.flatnonzero([own == group for own, _ in bench.row.columns]) for group in bench.row.groups}
    held = [np.flatnonzero(np.isin(rows, unseen)) for _, unseen in bench.splits]
    halves = [half for half in held if 0.2 * len(rows) < len(half) < 0.8 * len(rows)] or [np.arange(len(rows) // 2)]
    sides = halves[0], np.setdiff1d(np.arange(len(rows)), halves[0])
    classify = bench.chain.task is Task.CLASSIFY
    weights = bench.weights[rows]
    losses = [
        held_out_loss(X, y, classify, a, b[:: 1 + len(b) // SELECTION_ROWS], weights) for a, b in (sides, sides[::-1])
    ]
    return lambda groups: sum(loss(np.concatenate([places[group] for group in groups])) for loss in losses)


def always_kept(group: Group, chain: Chain) -> bool:
    if group.feature is STATES:
        return True
    return isinstance(chain.head, OpenSetClassifier) and group.name in KEPT_FOR_UNKNOWN and group.axes == 1


def thinned(bench: Bench, share: float, rows: Ints) -> FeatureRow:
    """Returns the features that are most worth that share of the price, as judged on these examples alone."""
    if share == 1:
        return bench.row
    with repeatable():
        order = by_worth(loss_on(bench, rows), partial(priced, bench), bench.row.groups)
    fixed = [group for group in order if always_kept(group, bench.chain)]
    rest = [group for group in order if group not in fixed]
    fewest = 1 if all(group.feature is STATES for group in fixed) else 0  # one feature of numbers must stay
    widths = Counter(group for group, _ in bench.row.columns)
    while len(rest) > fewest and priced(bench, fixed + rest) > share * priced(bench, bench.row.groups):
        if sum(widths[group] for group in fixed + rest[:-1]) < (bench.encoder.pca or 0):
            break
        rest.pop()
    row = lower_features(bench.row.series, in_order(fixed + rest), bench.encoder.bands)
    whole = bench.row.value
    values = whole.known[whole.node][:, :, [bench.row.columns.index(column) for column in row.columns]]
    return row._replace(value=replace(row.value, known={row.value.node: values}))
