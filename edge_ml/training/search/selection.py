"""Cost-aware feature selection: what a linear model gains by each, over what it costs."""

import heapq
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.features.catalogue import FEATURES
from edge_ml.features.groups import Group, groups_of
from edge_ml.features.prices import price
from edge_ml.ir import Floats, Ints
from edge_ml.model import Contract

SHRINKAGE = 0.05
SOFTENING = 0.5
"""Discriminant analysis is too sure of itself, which would make its loss a mere count of errors."""
SHORTLIST = 60
"""After the first step, only so many offers are looked at again."""
MOST_GROUPS = 300
"""A wider choice of features would take too long to compute and to choose among."""
LEAST_WORTH = 0.002
"""Every group counts as lowering the loss by this share, so that of those that are not missed, the dearest goes."""
DECIMATIONS = (2, 4, 8)
FEWEST_SAMPLES = 16
"""What a feature that skips samples must still read."""

Measure = Callable[[Collection[Group]], float]


def held_out_loss(
    X: Floats, y: NDArray[Any], classify: bool, train: Ints, held: Ints, weights: Floats
) -> Callable[[Ints], float]:
    """The squared error for any choice of columns: of discriminant analysis, or else of least squares."""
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


def by_worth(loss: Measure, cost: Measure, groups: Sequence[Group]) -> list[Group]:
    """Backward elimination. Returns the groups, the most valuable first."""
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


def on_offer(contract: Contract, own: Sequence[Group], spare: float, may_skip: bool) -> list[Group]:
    """What might be added for that price. Of too many, those that read the fewest samples, so that every kind stays."""
    rates = [1]
    if may_skip:
        rates += [every for every in DECIMATIONS if contract.window >= FEWEST_SAMPLES * every]
    groups = groups_of(contract, [f"{name}@{every}" for name in FEATURES for every in rates])
    at_least = partial(price, window=contract.window, widths=dict.fromkeys([*own, *groups], 1))
    prices = {group: at_least([*own, group]) for group in groups if group not in own}
    allowed = at_least(own) + spare
    return sorted((g for g in prices if prices[g] <= allowed), key=lambda g: (-g.every, prices[g]))[:MOST_GROUPS]


def grown(
    loss: Measure, cost: Measure, own: Sequence[Group], offers: Sequence[Group], allowed: float, rows: int
) -> list[Group]:
    """Forward selection: adds to `own` the offer that gains most for its price, while one gains and is allowed."""
    # Among hundreds of offers, some lower the loss by chance: by more, the fewer rows there are.
    luck = max(0.005, 10 / rows)
    kept = list(own)
    while True:
        to_beat = (1 - luck) * loss(kept)
        paid = cost(kept)
        prices = {offer: cost([*kept, offer]) for offer in offers if offer not in kept}
        worth = {o: (to_beat - loss([*kept, o])) / (p - paid) for o, p in prices.items() if p <= allowed}
        offers = sorted(worth, key=worth.__getitem__, reverse=True)[:SHORTLIST]
        if not offers or worth[offers[0]] <= 0:
            return kept
        kept.append(offers[0])
