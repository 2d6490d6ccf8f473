"""Which features pay for themselves: those that a linear model misses least, for what they cost, are dropped first."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.features.groups import Group
from edge_ml.ir import Floats, Ints

SHRINKAGE = 0.05
SOFTENING = 0.5
"""Discriminant analysis is too sure of itself, which would make its loss a mere count of errors."""

Loss = Callable[[NDArray[np.bool_]], float]


def held_out_loss(X: Floats, y: NDArray[Any], classify: bool, train: Ints, held: Ints, weights: Floats) -> Loss:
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
    spread, unseen, truth = rest.T @ rest / len(rest), X[held].clip(-20, 20), Y[held]
    spread += np.diag(SHRINKAGE * spread.diagonal() + 1e-3)

    def loss(kept: NDArray[np.bool_]) -> float:
        slopes = np.zeros_like(effects)
        slopes[kept] = np.linalg.solve(spread[kept][:, kept], effects[kept])
        scores = unseen @ slopes
        if classify:
            scores = SOFTENING * (scores - (slopes * effects).sum(axis=0) / 2) + np.log(sizes)
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return float(weights[held] @ ((scores - truth) ** 2).sum(axis=1))

    return loss


def by_worth(losses: Sequence[Loss], columns: Sequence[Group], price: Callable[[set[Group]], float]) -> list[Group]:
    """The groups, with the one that is dropped last first."""
    groups = list(dict.fromkeys(columns))
    owners, kept = np.array([groups.index(group) for group in columns]), set(range(len(groups)))
    dropped: list[int] = []

    def state(some: set[int]) -> Floats:
        mask = np.isin(owners, list(some))
        return np.array([sum(loss(mask) for loss in losses), price({groups[at] for at in some})])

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
