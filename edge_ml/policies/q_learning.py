"""Learns a policy by tabular Q-learning, which needs no probabilities: it tries actions and sees what follows."""

import math
import random

import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.policies.environments import Environment, actions_of, numbering
from edge_ml.policies.process import Space

STEPS = 300_000
EPISODE_STEPS = 1000
"""An episode is cut here, in case it is caught where it cannot end."""
LEAST_EXPLORATION = 0.2
PATIENCE = 20
"""The n-th try of an action in a state learns at the rate PATIENCE / (PATIENCE + n - 1)."""


def q_learning(env: Environment, space: Space, discount: float, steps: int, seed: int) -> Floats:
    """Returns the action values, state × action, with minus infinity for what was never tried.

    Exploration is epsilon-greedy: epsilon falls from 1 to LEAST_EXPLORATION within the first half of the steps.
    """
    chance = random.Random(seed)
    number = numbering(env)
    count = len(space.actions)
    first = actions_of(env)[0]
    q = [[0.0] * count for _ in range(space.states)]
    tries = [[0] * count for _ in range(space.states)]
    state = number(env.reset(seed=seed)[0])
    age = 0
    for step in range(steps):
        row = q[state]
        if chance.random() < max(LEAST_EXPLORATION, 1 - 2 * step / steps):
            action = chance.randrange(count)
        else:
            best = max(row)
            action = chance.choice([at for at, value in enumerate(row) if value == best])
        observation, reward, terminated, truncated, _ = env.step(first + action)
        if not math.isfinite(reward):
            raise InputError(f"The environment gave a reward of {reward} in state {state}. Rewards are finite.")
        after = number(observation)
        # A truncated episode could have gone on, so only a terminated one has no future.
        target = float(reward) + (0 if terminated else discount * max(q[after]))
        row[action] += (target - row[action]) * PATIENCE / (PATIENCE + tries[state][action])
        tries[state][action] += 1
        state = after
        age += 1
        if terminated or truncated or age == EPISODE_STEPS:
            state = number(env.reset()[0])
            age = 0
    return np.where(tries, q, -np.inf)
