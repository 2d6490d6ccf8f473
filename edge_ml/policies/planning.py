"""Finds the policy for any description of a decision process."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Model
from edge_ml.policies import environments, solvers
from edge_ml.policies.arrays import from_arrays, read_arrays
from edge_ml.policies.environments import Environment, NodeEnv, ProcessEnv
from edge_ml.policies.lowering import lower_policy
from edge_ml.policies.node import BatteryNode, from_node, read_node
from edge_ml.policies.process import Process, Space, StateReading
from edge_ml.policies.q_learning import STEPS, q_learning

log = logging.getLogger(__name__)

SOLVERS = {"value-iteration": solvers.value_iteration, "policy-iteration": solvers.policy_iteration}
METHODS = (*SOLVERS, "q-learning")
ProblemSource = str | PathLike[str] | Mapping[str, Any] | BatteryNode | Environment


class Problem(NamedTuple):
    space: Space
    env: Environment
    process: Process | None
    """This is None where the probabilities are not known."""
    discount: float = 0.99


def problem_of(source: ProblemSource, opened: ExitStack) -> Problem:
    name = str(source) if isinstance(source, str | PathLike) else "The source"
    if isinstance(source, str) and source.lower().startswith("gym:"):
        source = opened.enter_context(environments.make(source[len("gym:") :]))
    elif isinstance(source, str | PathLike):
        if (suffix := Path(source).suffix.lower()) not in (".toml", ".npz"):
            raise InputError(f"{name} is not a node's .toml file, an .npz file of arrays, or gym:ID.")
        source = read_node(source) if suffix == ".toml" else read_arrays(Path(source))
    if isinstance(source, NodeEnv):
        source = source.node
    if isinstance(source, BatteryNode):
        return Problem(source.space, NodeEnv(source), from_node(source), source.discount)
    if isinstance(source, gymnasium.Env):
        return Problem(environments.space_of(source), source, environments.from_table(source, name))
    if not isinstance(source, Mapping):
        raise InputError('Give arrays by name, as in policy({"transitions": P, "rewards": R}).')
    process = from_arrays(source, name)
    return Problem(process.space, ProcessEnv(process), process)


def check_options(method: str | None, discount: float | None, horizon: int | None, steps: int | None) -> None:
    if method not in (None, *METHODS):
        raise InputError(f'There is no method "{method}". Choose from {", ".join(METHODS)}.')
    for name, number in (("horizon", horizon), ("number of steps", steps)):
        if number is not None and not (isinstance(number, Integral) and number >= 1):
            raise InputError(f"The {name} is a whole number from 1 up, not {number}.")
    if discount is not None and not 0 <= discount <= 1:
        raise InputError(f"A discount is from 0 to 1, not {discount}.")
    if discount == 1 and not horizon:
        raise InputError(
            "With a discount of 1 and no horizon, rewards can add up without end. "
            "Give a discount below 1, such as 0.99, or a --horizon."
        )
    if horizon and method == "q-learning":
        raise InputError("A horizon is solved by backward induction. Leave out --horizon or --method q-learning.")


def learned(problem: Problem, discount: float, steps: int, seed: int) -> tuple[Ints, dict[str, Any]]:
    """Runs Q-learning. If the probabilities are known, the facts hold the policy's exact value and the optimum."""
    q = q_learning(problem.env, problem.space, discount, steps, seed)
    choices = q.argmax(axis=1)
    facts: dict[str, Any] = {"steps": steps, "seed": seed, "visited_states": int(np.isfinite(q).any(axis=1).sum())}
    if process := problem.process:
        facts["value"] = float(process.start @ solvers.policy_values(process, choices, discount))
        facts["optimal_value"] = best = float(process.start @ solvers.value_iteration(process, discount))
        if best - facts["value"] > 0.05 * abs(best) + 1e-9:
            log.warning("Q-learning is over 5% short of the optimum. Give more --steps, or use value-iteration.")
    return choices, facts


def solved(process: Process, method: str, discount: float) -> tuple[Ints, dict[str, Any]]:
    """Returns the best action for each state, by an exact method, and the facts about that solution."""
    values = SOLVERS[method](process, discount)
    q = solvers.action_values(process, values, discount)
    residual = np.abs(q.max(axis=1) - values).max()
    return solvers.greedy(q), {"value": float(process.start @ values), "bellman_residual": float(residual)}


def policy(
    source: ProblemSource,
    *,
    method: str | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> Model:
    """Finds the best action for each state, and returns that policy as a model.

    `source` is a node or its TOML file, `gym:ID` or an environment, or arrays by name: a dict or an .npz file.
    With a `horizon`, the model's last reading is the `step`, from 0. `steps` and `seed` are for Q-learning.
    """
    check_options(method, discount, horizon, steps)
    with ExitStack() as opened:
        problem = problem_of(source, opened)
        space = problem.space
        process = problem.process
        if discount is None:
            discount = 1 if horizon else problem.discount
        discount = float(discount)
        method = method or ("value-iteration" if process or horizon else "q-learning")
        if method == "q-learning":
            choices, facts = learned(problem, discount, int(steps or STEPS), seed)
        elif steps:
            raise InputError("--steps is for --method q-learning. To plan for so many steps, use --horizon.")
        elif not process:
            raise InputError("The environment has no table of transitions. Use --method q-learning, with no horizon.")
        elif horizon:
            method = "backward-induction"
            space = Space((*space.readings, StateReading("step", 0, horizon - 1)), space.actions)
            values, choices = solvers.backward_induction(process, discount, horizon)
            facts = {"horizon": int(horizon), "value": float(process.start @ values)}
        else:
            choices, facts = solved(process, method, discount)
    common = {"kind": "policy", "method": method, "discount": discount, "states": space.states}
    return lower_policy(space, choices, common | facts)
