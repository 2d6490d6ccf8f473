"""Which features pay for themselves: what a linear model gains by each, over what it costs."""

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
        effects, rest = X[train].T @ Y[train] / len(train), X[train]
    spread, unseen, truth = rest.T @ rest / len(rest), np.asfortranarray(X[held].clip(-20, 20)), Y[held]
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
    """The groups, with the one that is dropped last first."""
    kept = set(range(len(groups)))
    dropped: list[int] = []

    def state(some: set[int]) -> Floats:
        return np.array([measure([groups[at] for at in sorted(some)]) for measure in (loss, cost)])

    # A group's worth mostly grows as others go, so an old figure is a bound, and only the least is brought up to date.
    queue, now = [(-np.inf, at, -1, np.zeros(2)) for at in range(len(groups))], state(kept)
    while len(queue) > 1:
        _, at, age, after = heapq.heappop(queue)
        if age == len(dropped):
            kept, now = kept - {at}, after
            dropped.append(at)
        else:
            after = state(kept - {at})
            # Every group is taken to be worth a little, so that of those that are not missed, the dearest goes first.
            worth = (max(0, after[0] - now[0]) + 0.002 * now[0] + 1e-9) / (now[1] - after[1])
            heapq.heappush(queue, (worth, at, len(dropped), after))
    return [groups[at] for at in [*kept, *dropped[::-1]]]


def on_offer(contract: Contract, own: Sequence[Group], spare: float, may_skip: bool) -> list[Group]:
    """What might be added for that price. Of too many, those that read the fewest samples, so that every kind stays."""
    rates = [every for every in (1, 2, 4, 8) if every == 1 or (may_skip and contract.window >= 16 * every)]
    groups = groups_of(contract, [f"{name}@{every}" for name in FEATURES for every in rates])
    at_least = partial(price, window=contract.window, widths=dict.fromkeys([*own, *groups], 1))
    prices, allowed = {group: at_least([*own, group]) for group in groups if group not in own}, at_least(own) + spare
    return sorted((g for g in prices if prices[g] <= allowed), key=lambda g: (-g.every, prices[g]))[:MOST_GROUPS]


def grown(
    loss: Measure, cost: Measure, own: Sequence[Group], offers: Sequence[Group], allowed: float, rows: int
) -> list[Group]:
    """`own` and, one by one, the offer that gains most for its price, for as long as one gains and is allowed."""
    # Among hundreds of offers, some lower the loss by chance: by more, the fewer rows there are.
    kept, luck = list(own), max(0.005, 10 / rows)
    while True:
        to_beat, paid = (1 - luck) * loss(kept), cost(kept)
        prices = {offer: cost([*kept, offer]) for offer in offers if offer not in kept}
        worth = {o: (to_beat - loss([*kept, o])) / (p - paid) for o, p in prices.items() if p <= allowed}
        offers = sorted(worth, key=worth.__getitem__, reverse=True)[:SHORTLIST]
        if not offers or worth[offers[0]] <= 0:
            return kept
        kept.append(offers[0])
