"""Reads Gymnasium's environments as decision processes, and offers ours as environments."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.sparse import csr_array

from edge_ml.errors import InputError
from edge_ml.policies.node import ACTIONS, TRANSMIT, BatteryNode
from edge_ml.policies.process import Process, Space, StateReading, check_size, check_sums

Environment = gymnasium.Env[Any, Any]
StepResult = tuple[int, float, bool, bool, dict[str, Any]]


def make(name: str) -> Environment:
    try:
        return gymnasium.make(name, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"gym:{name}: {error}") from None


def ranges_of(space: spaces.Space[Any]) -> list[range]:
    """Returns the values that each part of an observation can take."""
    if isinstance(space, spaces.Discrete):
        return [range(int(space.start), int(space.start) + int(space.n))]
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        return [range(low, low + n) for low, n in zip(space.start.tolist(), space.nvec.tolist(), strict=True)]
    if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        return [values for part in space for values in ranges_of(part)]
    raise InputError(
        f"The environment's observations are a {type(space).__name__}, and a policy's table needs Discrete, "
        "MultiDiscrete or a Tuple of Discrete. Wrap it, as with gymnasium.wrappers.DiscretizeObservation."
    )


def actions_of(env: Environment) -> range:
    if not isinstance(env.action_space, spaces.Discrete):
        raise InputError(f"The environment's actions are a {type(env.action_space).__name__}, and must be Discrete.")
    return ranges_of(env.action_space)[0]


def space_of(env: Environment) -> Space:
    parts = ranges_of(env.observation_space)
    actions = actions_of(env)
    check_size(1, len(actions))
    names = ["state"] if len(parts) == 1 else [f"state_{at}" for at in range(len(parts))]
    return Space(tuple(StateReading(name, p[0], p[-1]) for name, p in zip(names, parts, strict=True)), tuple(actions))


def numbering(env: Environment) -> Callable[[Any], int]:
    """Returns a function from an observation to its state's number."""
    parts = ranges_of(env.observation_space)
    single = isinstance(env.observation_space, spaces.Discrete)

    def number(observation: Any) -> int:
        state = 0
        for value, part in zip([observation] if single else observation, parts, strict=True):
            if int(value) not in part:
                raise InputError(f"The environment gave {observation}, which is outside its observation space.")
            state = state * len(part) + int(value) - part.start
        return state

    return number


def from_table(env: Environment, source: str) -> Process | None:
    """Reads P[state][action] = [(probability, next state, reward, terminated), ...], or returns None without one.

    Nothing follows a step that terminates, whatever the table lists for the state that it names. The table is not used
    under a wrapper that changes the observations, the rewards or the actions.
    """
    inner: Any = env
    while isinstance(inner, gymnasium.Wrapper):
        if isinstance(inner, gymnasium.ObservationWrapper | gymnasium.RewardWrapper | gymnasium.ActionWrapper):
            return None
        inner = inner.env
    if not hasattr(inner, "P") or not isinstance(env.observation_space, spaces.Discrete):
        return None
    space = space_of(env)
    number = numbering(env)
    shape = (space.states, len(space.actions))
    pairs = space.states * len(space.actions)
    try:
        lists = (inner.P[state][action] for state in ranges_of(env.observation_space)[0] for action in space.actions)
        outcomes = [(row, p, number(to), r, end) for row, each in enumerate(lists) for p, to, r, end in each]
        rows, chances, after, rewards, ends = np.array(outcomes, np.float64).T
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{source}: P is not a whole table of transitions ({error!r}). Use q-learning.") from None
    if (chances < 0).any() or not np.isfinite(rewards).all():
        raise InputError(f"{source}: P holds a negative probability, or a reward that is not finite.")
    rows = rows.astype(int)
    sums = np.bincount(rows, chances, pairs).astype(float)
    check_sums(sums.reshape(shape), space.actions, source)
    chances = chances / sums[rows]
    transitions = csr_array((chances * (ends == 0), (rows, after.astype(int))), shape=(pairs, space.states))
    start = np.asarray(getattr(inner, "initial_state_distrib", np.ones(space.states)), np.float64)
    means = np.bincount(rows, chances * rewards, pairs).astype(float).reshape(shape)
    return Process(space, transitions, means, start / start.sum())


class ProcessEnv(gymnasium.Env[Any, Any]):
    """Plays a process that has no end, with each step's mean reward."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.state = 0
        self.observation_space = spaces.Discrete(process.space.states)
        self.action_space = spaces.Discrete(len(process.space.actions))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(len(self.process.start), p=self.process.start))
        return self.state, {}

    def step(self, action: int) -> StepResult:
        matrix = self.process.transitions
        rewards = self.process.rewards[self.state]
        first, end = matrix.indptr[self.state * len(rewards) + action :][:2]
        drawn = matrix.data[first : end - 1].cumsum().searchsorted(self.np_random.random(), "right")
        self.state = int(matrix.indices[first + drawn])
        return self.state, float(rewards[action]), False, False, {}


class NodeEnv(gymnasium.Env[Any, Any]):
    """Simulates a node step by step from midnight. Its battery holds joules, and its gauge shows the nearest level.

    One seed gives the same weather and events whatever the node does. `reset` takes the option `battery`, in percent.
    Each info holds the `readings` that the node's policy takes.
    """

    def __init__(self, node: BatteryNode, days: int = 365) -> None:
        self.node = node
        self.tables = node.tables()
        self.steps = days * node.periods
        space = node.space
        self.names = [reading.name for reading in space.readings]
        self.observation_space = spaces.Discrete(space.states)
        self.action_space = spaces.Discrete(len(ACTIONS))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        percent = (options or {}).get("battery", self.np_random.uniform(0, 100))
        self.time = 0
        self.waiting = 0
        self.joules = self.node.battery.joules * min(max(percent, 0), 100) / 100
        self.weather = int(self.np_random.choice(len(self.tables.climate), p=self.tables.climate))
        return self.observe()

    def observe(self) -> tuple[int, dict[str, Any]]:
        node = self.node
        period = self.time % node.periods
        top = node.battery.levels - 1
        level = round(float(self.joules / node.battery.joules * top))
        state = (period * len(self.tables.climate) + self.weather) * (node.events.queue + 1) + self.waiting
        readings = {
            "hour": 24 * period / node.periods,
            "sun": node.harvest.weather[self.weather].sun,
            "waiting": self.waiting,
            "battery": 100 * level / top,
        }
        return state * (top + 1) + level, {"readings": {name: readings[name] for name in self.names}}

    def step(self, action: int) -> StepResult:
        node = self.node
        tables = self.tables
        period = self.time % node.periods
        left = self.joules + tables.harvest[period, self.weather] - tables.needs[action]
        flat = bool(left < 0)

        events = int(self.np_random.poisson(tables.events[period]))
        caught = int(np.count_nonzero(self.np_random.random(events) < tables.catches[action]))
        sent = self.waiting if action == TRANSMIT and not flat else 0
        held = 0 if flat else min(self.waiting - sent + caught, node.events.queue)
        missed = self.waiting + events - sent - held
        cost = node.costs.missed_event * missed + tables.waiting_cost * held
        if flat:
            cost += tables.flat_cost

        self.time += 1
        self.waiting = held
        self.joules = min(max(left, 0), node.battery.joules)
        self.weather = int(tables.weather[self.weather, :-1].cumsum().searchsorted(self.np_random.random(), "right"))
        state, info = self.observe()
        info |= {"events": events, "sent": sent, "missed": missed, "flat": flat}
        return state, -float(cost), False, self.time >= self.steps, info
