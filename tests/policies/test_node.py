import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import edge_ml
from edge_ml.policies import NodeEnv, read_node, solvers
from edge_ml.policies.node import ACTIONS, from_node
from firmware_export.targets.chips import CHIPS
from firmware_export.verify.cost import cost
from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "solar_node.toml"


@pytest.fixture
def edited(tmp_path):
    """The example's file, with fewer states and the given keys changed."""

    def write(**changes):
        text = EXAMPLE.read_text()
        for key, value in ({"levels": 21, "queue": 2} | changes).items():
            text = re.sub(rf"(?m)^{key} = .*", "" if value is None else f"{key} = {value}", text)
        (tmp_path / "node.toml").write_text(text)
        return tmp_path / "node.toml"

    return write


def walk(node, days):
    """Each step of a node that acts at random: state, readings, action, reward, next state, info."""
    env = NodeEnv(node, days)
    state, info = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=env.steps):
        before = state, info["readings"], action
        state, reward, _, _, info = env.step(action)
        yield *before, reward, state, info


def test_the_node_passes_gymnasiums_checker():
    check_env(NodeEnv(read_node(EXAMPLE)), skip_render_check=True)


@pytest.mark.parametrize("changes", [{}, {"step_minutes": 90, "weather": None, "per_hour": 2, "joules": 41}])
def test_the_process_foretells_what_the_environment_does(edited, changes):
    """At 40 joules, charges would lie exactly between two levels, and the gauge's rounding would not average out."""
    node = read_node(edited(levels=201, **changes))
    process, steps = from_node(node), list(walk(node, 800))
    assert_allclose(process.transitions.sum(axis=1), 1)
    states, _, actions, rewards, after, infos = map(np.array, zip(*steps, strict=True))
    assert sum(info["flat"] for info in infos) > 100
    surprises = [(rewards - process.rewards[states, actions], 0.01)]
    for levels in np.indices(node.space.shape).reshape(len(node.space.shape), -1):
        surprises.append((levels[after] - (process.transitions @ levels)[states * 4 + actions], 0.02))
    for surprise, slack in surprises:
        for action in range(4):
            own = surprise[actions == action]
            assert abs(own.mean()) <= 4 * own.std() / len(own) ** 0.5 + slack


def test_every_event_is_sent_missed_or_waiting(edited):
    infos = [step[-1] for step in walk(read_node(edited()), 30)]
    events, sent, missed = (sum(info[key] for info in infos) for key in ("events", "sent", "missed"))
    assert min(sent, missed) > 0
    assert events == sent + missed + infos[-1]["readings"]["waiting"]


@pytest.mark.parametrize("changes", [{}, {"step_minutes": 40, "weather": None}, {"step_minutes": 1440}])
def test_the_model_gives_the_best_action_for_the_environments_readings(edited, changes):
    node = read_node(edited(**changes))
    process, model = from_node(node), edge_ml.policy(node, discount=0.9)
    values = solvers.policy_iteration(replace(process, phases=1), 0.9)
    best = np.array(ACTIONS)[solvers.greedy(solvers.action_values(process, values, 0.9))]
    states, readings = list(zip(*walk(node, 10), strict=True))[:2]
    assert list(readings[0]) == model.contract.names
    assert_array_equal(model.predict([list(each.values()) for each in readings]), best[list(states)])


def test_the_energy_of_classifying_comes_from_a_models_instructions(edited, tmp_path):
    model = fitted("tree")
    path = edited(classify='{ model = "m.edgeml", joules_per_instruction = 1e-6, predictions = 1000 }')
    model.save(tmp_path / "m.edgeml")
    measured = cost(model, CHIPS["cortex-m0"], model.check_counts).instructions
    assert read_node(path).energy.classify == pytest.approx(measured / 1000)
    replace(
        model, facts={"cost": {"chip": "cortex-m4", "flash_bytes": 900, "ram_bytes": 80, "instructions": 2500}}
    ).save(tmp_path / "m.edgeml")
    assert read_node(path).energy.classify == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joules": -1}, "node.toml, battery.joules"),
        ({"joules": "nan"}, "battery.joules"),
        ({"sleep": None}, 'energy: it needs the key "sleep"'),
        ({"sleep": "1\nslep = 2"}, 'energy: there is no key "slep"'),
        ({"per_hour": [1, 2]}, "events.per_hour.*24"),
        ({"caught_by_sample": 50}, "events.caught_by_sample"),
        ({"step_minutes": 7}, "step_minutes is 7"),
        ({"weather": "[{sun = 1, days = 1}, {sun = 1, days = 2}]"}, "harvest: each kind of weather"),
        ({"classify": '{model = "no.edgeml", joules_per_instruction = 1, predictions = 1}'}, "energy.classify: Cannot"),
        ({"levels": 10**12}, "too many states.*battery.levels"),
        ({"levels": 101, "queue": 100}, "too many states.*events.queue"),
        ({"joules": "4,5"}, "not TOML.*line 5"),
    ],
)
def test_a_fault_names_its_key(edited, changes, message):
    with pytest.raises(edge_ml.InputError, match=message):
        edge_ml.policy(edited(**changes))


def test_a_policy_runs_in_the_gateway(edited, command, broker, tmp_path):
    command("policy", path := edited(), "-o", "node.edgeml")
    readings = [step[1] for step in walk(read_node(path), 4)]
    expected = edge_ml.load(tmp_path / "node.edgeml").predict([list(each.values()) for each in readings]).tolist()
    payloads = [json.dumps({"t": 3600 * at} | each) for at, each in enumerate(readings)]
    with running_gateway(tmp_path / "node.edgeml", broker.address, tmp_path / "state"), results_on(broker) as results:
        send(broker, [SimpleNamespace(topic="sensors/hide/data", payload=payload) for payload in payloads])
        wait_until(lambda: len(results) == len(readings))
    assert [result["prediction"] for result in sorted(results.values(), key=lambda result: result["t"])] == expected
    assert len(set(expected)) > 2


def test_the_example_plots_a_policy_that_costs_less_than_both_rivals(tmp_path):
    words = [sys.executable, EXAMPLE.with_suffix(".py"), tmp_path / "plot.png", "14"]
    learned, *rivals = (int(line.split()[-1]) for line in subprocess.check_output(words, text=True).splitlines())
    assert len(rivals) == 2 and learned < min(rivals)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
