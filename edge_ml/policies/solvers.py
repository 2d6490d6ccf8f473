"""Solves a process whose probabilities are known, by exact methods."""

from dataclasses import replace

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.policies.process import Process

SETTLED = 1e-13
"""Sweeps end when no value moves by more than this share of the largest."""
TIE = 1e-9
"""Actions whose values differ by less than this share are equally good."""
MAX_WORK = 5e10
"""The sweeps of one solution may take this many multiplications, of about a nanosecond each."""
BLOCK_WORK = 20_000
"""Python's overhead for one block of a sweep counts as this many multiplications."""


def action_values(process: Process, values: Floats, discount: float) -> Floats:
    """Returns the right side of Bellman's equation before its maximum, as state × action."""
    return np.asarray(process.rewards + discount * (process.transitions @ values).reshape(process.rewards.shape))


def near_best(q: Floats) -> Ints:
    best = q.max(axis=1, keepdims=True)
    return np.asarray(q >= best - TIE * np.abs(best))


def greedy(q: Floats) -> Ints:
    """Returns each state's best action. The first of equally good ones wins, so that rounding does not choose."""
    return np.asarray(near_best(q).argmax(axis=1))


def value_iteration(process: Process, discount: float, guess: Floats | None = None) -> Floats:
    """Returns each state's optimal value. Phases are swept last to first, so one sweep carries a reward through all."""
    states, actions = process.rewards.shape
    values = np.zeros(states) if guess is None else guess.copy()
    size = states // process.phases
    blocks = [
        (slice(at, at + size), discount * process.transitions[at * actions : (at + size) * actions])
        for at in reversed(range(0, states, size))
    ]
    sweep_work = process.transitions.nnz + process.rewards.size + BLOCK_WORK * len(blocks)
    for _ in range(int(MAX_WORK / sweep_work)):
        before = values.copy()
        for rows, block in blocks:
            q = process.rewards[rows] + (block @ values).reshape(size, actions)
            values[rows] = q.T.copy().max(axis=0)  # NumPy reduces long rows far faster than short ones
        spreading = np.count_nonzero(values) > np.count_nonzero(before)  # a distant reward is tiny, yet shows the way
        if np.abs(values - before).max() <= SETTLED * np.abs(values).max() and not spreading:
            return values
    raise InputError(f"The values do not settle with a discount of {discount}. Lower it, or give a horizon.")


def policy_values(process: Process, choices: Ints, discount: float, guess: Floats | None = None) -> Floats:
    """Returns each state's value under a policy, as the optimum of the process that offers no other action."""
    rows = np.arange(len(choices)) * process.rewards.shape[1] + choices
    fixed = replace(process, transitions=process.transitions[rows], rewards=process.rewards.reshape(-1, 1)[rows])
    return value_iteration(fixed, discount, guess)


def policy_iteration(process: Process, discount: float) -> Floats:
    """Returns each state's optimal value. It stops when a policy comes up again, so rounding cannot make it loop."""
    choices = greedy(process.rewards)
    values = np.zeros(len(process.rewards))
    seen = set()
    while (mark := hash(choices.tobytes())) not in seen:
        seen.add(mark)
        values = policy_values(process, choices, discount, values)
        q = action_values(process, values, discount)
        choices = np.where(near_best(q)[np.arange(len(q)), choices], choices, greedy(q))
    return values


def backward_induction(process: Process, discount: float, horizon: int) -> tuple[Floats, Ints]:
    """Returns each state's optimal value at step 0, and the best action for each state × step."""
    values = np.zeros(len(process.rewards))
    choices = np.empty((len(process.rewards), horizon), np.int64)
    for step in reversed(range(horizon)):
        q = action_values(process, values, discount)
        values = q.max(axis=1)
        choices[:, step] = greedy(q)
    return values, choices
