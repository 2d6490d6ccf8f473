"""The simulator with a model that keeps state between windows."""

import json

import numpy as np
import pandas as pd
import pytest

from edge_ml.data import examples_for
from firmware_export.targets.chips import chip_named
from gateway.config import Access
from sensors_sim.faults import Faults
from sensors_sim.fleet.demo import run_demo
from sensors_sim.fleet.node import VirtualNode
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.replay import of_signal
from sensors_sim.fleet.simulation import Fleet
from sensors_sim.gateway_process import running_gateway
from sensors_sim.robustness import robustness
from tests.support.mqtt import PATIENCE_SECONDS
from tests.support.stateful import stateful_model, streaming_network


def recorded(model, length, count):
    """Recordings with a pause between them, whose every window has the model's own answer as its label."""
    rows = np.arange(length * count)
    frame = pd.DataFrame(np.random.default_rng(0).integers(-30, 30, (len(rows), 2)), columns=["x", "y"])
    frame = frame.assign(t=rows / 100 + rows // length)
    return frame.assign(label=model.predict(frame).repeat(model.contract.hop))


@pytest.mark.parametrize("make", [stateful_model, streaming_network])
def test_a_node_keeps_the_state_between_its_turns_and_starts_anew_with_a_run(make):
    model = make()
    frame = recorded(model, 600, 2)
    said = [
        json.loads(each.payload)
        for each in VirtualNode(model, chip_named("cortex-m0")).emissions(of_signal("a", frame))
    ]
    expected = model.reports(model.run(frame))
    assert [{key: result[key] for key in expected[0]} for result in said] == expected


def test_robustness_scores_the_same_streams_with_and_without_the_gateway():
    model = streaming_network()
    report = robustness(model, recorded(model, 120, 3), Faults(duplicates=0.1))
    assert report["clean"] == report["together"] and report["clean"]["accuracy"] == 1


@pytest.mark.slow
def test_a_score_and_the_demo_find_the_answers_of_predict(broker, tmp_path):
    model, path = streaming_network(), tmp_path / "m.edgeml"
    model.save(path)
    (frame := recorded(model, 120, 5)).to_csv(tmp_path / "runs.csv", index=False)
    plan = planned([str(tmp_path / "runs.csv")], model=path, devices=2, speed=0, wait=PATIENCE_SECONDS)
    with running_gateway(path, broker.address, tmp_path / "state"):
        score = Fleet(plan).run(Access(broker=str(broker.address))).score
    assert (score.results, score.missing, score.accuracy) == (200, 0, 1)
    run = run_demo(path, examples_for(model, frame).recordings, 0.1, id)
    assert run.equal == run.expected == 200
