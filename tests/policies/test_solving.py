import itertools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import edge_ml
from edge_ml import InputError
from edge_ml.policies import environments
from edge_ml.policies.planning import METHODS, SOLVERS

TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi"))
WORLDS = ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", TAXI]
# Run earns 2 while the machine works, and breaks it half the time. Repair costs 1.
MACHINE = {
    "transitions": [[[0.5, 0.5], [1, 0]], [[0, 1], [1, 0]]],
    "rewards": [[2, -1], [0, -1]],
    "actions": ["run", "repair"],
}


def dense(name):
    """Gymnasium's table, read without our code."""
    env = gymnasium.make(name).unwrapped
    shape = (env.observation_space.n, env.action_space.n)
    moves, rewards = np.zeros((*shape, shape[0])), np.zeros(shape)
    for state, action in np.ndindex(shape):
        for chance, after, reward, terminated in env.P[state][action]:
            moves[state, action, after] += chance * (not terminated)
            rewards[state, action] += chance * reward
    return moves, rewards


def exact_values(model, moves, rewards, discount=0.99):
    states = np.arange(len(moves))
    actions = model.predict(states[:, None])
    return np.linalg.solve(np.eye(len(moves)) - discount * moves[states, actions], rewards[states, actions])


@pytest.mark.parametrize("name", WORLDS)
def test_value_and_policy_iteration_agree_and_satisfy_bellman(name):
    moves, rewards = dense(name)
    process, answers = environments.from_table(gymnasium.make(name), name), []
    for method, solve in SOLVERS.items():
        values, model = solve(process, 0.99), edge_ml.policy(f"gym:{name}", method=method)
        assert_allclose((rewards + 0.99 * moves @ values).max(axis=1), values, rtol=0, atol=1e-6)
        assert_allclose(exact_values(model, moves, rewards), values, rtol=0, atol=1e-6)
        answers.append(model.predict(np.arange(len(moves))[:, None]))
    assert_array_equal(*answers)


def test_nothing_follows_the_goal():
    assert edge_ml.policy("gym:CliffWalking-v1").facts["value"] == pytest.approx(-sum(0.99**n for n in range(13)))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_q_learning_by_default_nears_the_optimum_on_slippery_ice(seed):
    learned, table = edge_ml.policy("gym:FrozenLake-v1", method="q-learning", seed=seed), dense("FrozenLake-v1")
    value, best = (exact_values(model, *table)[0] for model in (learned, edge_ml.policy("gym:FrozenLake-v1")))
    assert value >= 0.95 * best
    assert (learned.facts["value"], learned.facts["optimal_value"]) == pytest.approx((value, best))


def test_q_learning_is_seeded_and_says_when_it_falls_short(caplog):
    first, again = (edge_ml.policy(f"gym:{TAXI}", method="q-learning", steps=500, seed=3) for _ in range(2))
    assert first.content == again.content
    assert "short of the optimum" in caplog.text


class Echo(gymnasium.Env):
    """Has no table, and numbers nothing from 0. The action that repeats the second reading is rewarded."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, space):
        self.observation_space = space
        space.seed(0)

    def reset(self, **_):
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen[1]), True, False, {}


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.Tuple([spaces.Discrete(2, start=5), spaces.Discrete(3, start=-1)]),
    ],
)
def test_an_environment_without_a_table_is_learned(space):
    model = edge_ml.policy(Echo(space), steps=1000)
    assert model.predict(list(itertools.product([5, 6], [-1, 0, 1]))).tolist() == [-1, 0, 1] * 2


def test_a_wrapper_that_changes_rewards_outdates_the_table():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: -reward)
    with pytest.raises(InputError, match="no table"):
        edge_ml.policy(env, method="value-iteration")


@pytest.mark.parametrize("method", METHODS)
def test_arrays_give_the_policy_that_was_worked_out_by_hand(method):
    model = edge_ml.policy(
        MACHINE | {"start": [1, 0]}, method=method, discount=0.9, steps=5000 * ("q" in method) or None
    )
    assert model.predict([[0], [1]]).tolist() == ["run", "repair"]
    assert model.labels == ("repair", "run")
    assert model.facts["value"] == pytest.approx((2 - 0.45) / (1 - 0.45 - 0.45 * 0.9))


def test_every_form_of_arrays_gives_the_same_model(tmp_path):
    moves, rewards = np.array(MACHINE["transitions"]), np.array(MACHINE["rewards"])
    np.savez(tmp_path / "m.npz", transitions=moves.astype("f4"), costs=-rewards, actions=MACHINE["actions"])
    sparse = MACHINE | {"transitions": csr_array(moves.reshape(4, 2))}
    by_outcome = MACHINE | {"rewards": [[[4, 0], [-1, 9]], [[9, 0], [-1, 9]]]}
    assert len({edge_ml.policy(source).id for source in (MACHINE, tmp_path / "m.npz", sparse, by_outcome)}) == 1


def test_a_horizon_reads_the_step_and_makes_no_repair_at_the_end():
    model = edge_ml.policy(MACHINE | {"start": [1, 0]}, horizon=3)
    assert model.contract.names == ["state", "step"]
    assert model.predict([[1, 0], [1, 1], [1, 2], [1, 99]]).tolist() == ["repair", "repair", "run", "run"]
    assert model.facts["value"] == 2 + 0.5 * (2 + 0.5 * 2) + 0.5 * (-1 + 2)


@pytest.mark.parametrize("method", SOLVERS)
def test_a_distant_reward_still_shows_the_way(method):
    states = np.arange(300)
    moves = np.eye(300)[np.stack([states - 1, states + 1], axis=1).clip(0, 299)]
    model = edge_ml.policy({"transitions": moves, "rewards": states == 299}, method=method, discount=0.5)
    assert model.predict(states[:, None]).all()


@pytest.mark.parametrize("states", [500, 70_000])
def test_each_state_is_exact_and_a_reading_out_of_range_is_safe(states):
    best = np.random.default_rng(0).integers(3, size=states)
    stay = csr_array((np.ones(3 * states), (np.arange(3 * states), np.arange(states).repeat(3))))
    model = edge_ml.policy({"transitions": stay, "rewards": np.eye(3)[best]}, discount=0.1)
    numbers = np.arange(states)[:, None]
    assert_array_equal(model.quantize(numbers), numbers)
    assert_array_equal(model.predict(numbers), best)
    ends = [[-1e30], [-1], [0], [states - 1], [states], [1e30]]
    assert_array_equal(model.predict(ends), best[[0, 0, 0, -1, -1, -1]])
    assert model.confidence(ends).tolist() == [0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(("edge", "near"), [(3.3, 0.001), (-40, 0.01), (101_325, 8), (0, 0.001)])
def test_a_real_reading_changes_level_at_its_edge(edge, near):
    model = edge_ml.policy(MACHINE | {"readings": {"wear": [edge]}})
    assert model.predict([[-1e9], [edge - near], [edge], [1e9]]).tolist() == ["run", "run", "repair", "repair"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (MACHINE | {"transitions": [[[0.5, 0.4], [1, 0]], [[0, 1], [1, 0]]]}, {}, "state 0, action run sum to 0.9,"),
        (MACHINE | {"transitions": [[[1.5, -0.5], [1, 0]], [[0, 1], [1, 0]]]}, {}, "holds -0.5"),
        (MACHINE | {"transitions": np.ones((3, 2, 2)) / 2}, {}, "states × actions × next states"),
        (MACHINE | {"rewards": [1, 2, 3]}, {}, '"rewards" has the shape'),
        (MACHINE | {"rewards": [1, np.nan]}, {}, "NaN"),
        (MACHINE | {"costs": [1, 2]}, {}, "either"),
        (MACHINE | {"actions": ["a", "a"]}, {}, "2 different"),
        (MACHINE | {"start": [1, 1]}, {}, '"start"'),
        (MACHINE | {"readings": {"a": 3}}, {}, "make 3 states"),
        (MACHINE | {"P": 1}, {}, '"P" is none of'),
        (MACHINE, {"discount": 1}, "discount of 1 and no horizon"),
        (MACHINE, {"discount": np.nan}, "from 0 to 1"),
        (MACHINE, {"horizon": 0}, "from 1 up"),
        (MACHINE, {"horizon": 10**12}, "too many states"),
        (MACHINE, {"horizon": 3, "method": "q-learning"}, "backward induction"),
        (MACHINE, {"method": "sarsa"}, "no method"),
        (Echo(spaces.MultiDiscrete([10**6, 10**6])), {}, "too many states"),
        ("gym:CartPole-v1", {}, "observations are a Box"),
        ("gym:Blackjack-v1", {"method": "value-iteration"}, "no table"),
        ("gym:FrozenLak-v1", {}, "FrozenLake"),
        ("FrozenLake-v1", {}, "gym:ID"),
    ],
)
def test_a_fault_gets_a_clear_message(source, options, message):
    with pytest.raises(InputError, match=message):
        edge_ml.policy(source, **options)


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "m.npz", transitions=np.array([{}], object), rewards=[1])
    with pytest.raises(InputError, match="not plain arrays"):
        edge_ml.policy(tmp_path / "m.npz")


def test_the_command_writes_a_model_that_verifies(command, tmp_path):
    report = json.loads(command("policy", f"gym:{TAXI}", "-o", "taxi.edgeml", "--discount", 0.9, "--json").stdout)
    assert (report["states"], report["discount"], report["id"]) == (500, 0.9, edge_ml.load(tmp_path / "taxi.edgeml").id)
    assert json.loads(command("verify", "taxi.edgeml", "--json").stdout)["mismatches"] == 0
    assert "no horizon" in command("policy", f"gym:{TAXI}", "-o", "no.edgeml", "--discount", 1, expect=2).stderr
