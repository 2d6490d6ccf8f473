import json

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from sensors_sim import robustness as trials
from sensors_sim.faults import Faults
from sensors_sim.robustness import robustness
from sensors_sim.signals import scenario
from tests.support import knocks, plugs
from tests.support.families import fitted, motors

HARMLESS = Faults(duplicates=0.3, delay=1, skew=0.0001)


def levels():
    """The label is plain from the level, and changes every 40 samples."""
    high = np.arange(4000) // 40 % 2
    level = np.random.default_rng(0).normal(high, 0.05)
    return pd.DataFrame({"t": np.arange(4000) / 100, "level": level, "label": np.where(high, "high", "normal")})


TASKS = {
    "classify": (levels, {"model": "tree", "window": 8, "hop": 8}, "macro_f1"),
    "sparse rows": (levels, {"model": "tree", "window": 1, "hop": 7}, "macro_f1"),
    "no time": (lambda: levels().drop(columns="t"), {"model": "tree"}, "macro_f1"),
    "states": (
        lambda: levels().assign(valve=["on", "off"] * 2000),
        {"model": "tree", "window": 8, "states": "valve"},
        "macro_f1",
    ),
    "regress": (lambda: levels().assign(label=lambda f: 3 * f["level"]), {"model": "linear", "window": 8}, "r2"),
    "multilabel": (
        lambda: levels().replace({"high": "hot|loud", "normal": "calm"}),
        {"model": "tree", "task": "multilabel", "window": 8},
        "macro_f1",
    ),
    "anomaly": (levels, {"model": "mahalanobis", "task": "anomaly", "window": 8}, "f1"),
}


@pytest.mark.parametrize(("data", "options", "figure"), TASKS.values(), ids=TASKS)
def test_a_score_is_evaluates_until_a_fault_harms_it(data, options, figure):
    model = edge_ml.train(data(), **options)
    harmless, noisy = (robustness(model, data(), faults) for faults in (HARMLESS, Faults(noise=3)))
    assert harmless["examples"] == harmless["of"]
    assert harmless["clean"][figure] == pytest.approx(edge_ml.evaluate(model, data())[figure])
    assert harmless["together"] == harmless["clean"]
    assert noisy["together"][figure] < noisy["clean"][figure] - 0.1


def test_a_lost_change_leaves_a_stale_value_in_place_of_a_gap():
    model, later = edge_ml.train(plugs.history(), model="tree"), plugs.history(seed=1, runs=9)
    harmless, lossy = (robustness(model, later, faults) for faults in (Faults(duplicates=0.3), Faults(loss=0.2)))
    assert harmless["together"] == harmless["clean"]
    assert lossy["together"]["missing"] < 0.3 and lossy["together"]["accuracy"] < lossy["clean"]["accuracy"]


@pytest.mark.parametrize("fault", ["loss", "reordering", "outages", "garbage", "reboot"])
def test_results_that_survive_are_held_to_their_own_truth(fault):
    model = edge_ml.train(levels(), model="tree", window=1)
    report = robustness(model, levels(), Faults(**{fault: 0.3}), block=3)
    assert report["clean"]["accuracy"] == report["together"]["accuracy"] == 1
    assert (report["together"]["missing"] > 0) == (fault != "reordering")


@pytest.mark.parametrize("data", [knocks.takes(seed=1), knocks.stream()[0]], ids=["takes", "stream"])
def test_a_model_of_events_is_scored_on_its_windows(data):
    report = robustness(knocks.door(), data, HARMLESS)
    assert report["together"] == report["clean"]
    assert report["clean"]["macro_f1"] == edge_ml.evaluate(knocks.door(), data)["macro_f1"]
    assert robustness(knocks.door(), data, Faults(loss=0.1))["together"]["missing"] > 0


def test_a_dead_link_has_no_score():
    dead = robustness(fitted("linear-svm"), motors(), Faults(loss=1))["together"]
    assert dead == {"macro_f1": None, "accuracy": None, "results": 0, "missing": 1}


def test_a_detector_takes_unlabelled_data_for_normal():
    normal = levels().query("label == 'normal'").drop(columns=["label", "t"])
    report = robustness(edge_ml.train(normal, task="anomaly"), normal, Faults(noise=3))
    assert report["clean"]["false_alarms"] < 0.05 < report["together"]["false_alarms"]


def test_a_detector_misses_anomalies_that_are_clipped_away():
    report = robustness(edge_ml.train(levels(), task="anomaly", window=1), levels()[:50], Faults(clipping=0.8))
    assert report["clean"]["caught"] == 1
    assert report["together"]["caught"] == 0


def test_large_data_is_sampled_and_keeps_a_rare_class(monkeypatch):
    monkeypatch.setattr(trials, "MAX_WINDOWS", 100)
    model, data = edge_ml.train(levels(), model="tree", window=1), levels()
    data.loc[1234, "label"] = "rare"
    report = robustness(model, data, Faults())
    assert 80 < report["examples"] <= 100 < report["of"]
    assert report["clean"]["macro_f1"] < 0.67


def test_what_has_no_truth_is_refused():
    with pytest.raises(InputError, match="Clusters"):
        robustness(edge_ml.train(levels()[:200], model="kmeans", window=1), levels())
    with pytest.raises(InputError, match="label"):
        robustness(fitted("linear-svm"), motors().drop(columns="label"))


@pytest.mark.slow
def test_the_command_shows_every_fault(command, motor_files):
    report = json.loads(command("robustness", *motor_files, "--json").stdout)
    steps = {fault["fault"]: fault["steps"] for fault in report["faults"]}
    assert tuple(steps) == Faults.__struct_fields__
    assert steps["noise"][-1]["macro_f1"] < steps["noise"][0]["macro_f1"]
    assert steps["loss"][-1]["missing"] > steps["loss"][0]["missing"]
    lines = command("robustness", *motor_files).stdout.splitlines()
    noise = next(line for line in lines if "noise" in line)
    assert noise.split()[-4:] == [f"{step['macro_f1']:.3f}" for step in steps["noise"]]


@pytest.mark.slow
def test_a_scenario_is_never_the_one_that_was_trained_on(command, tmp_path):
    known = scenario("room", 0)
    model = edge_ml.train(known, model="tree", window=30, hop=30)
    model.save(tmp_path / "room.edgeml")
    report = json.loads(command("robustness", "room.edgeml", "room", "--faults", "loss=10%", "--json").stdout)
    assert report["clean"] != robustness(model, known, Faults())["clean"]
    assert report["together"]["missing"] > 0
    assert "the model takes co2" in command("robustness", "room.edgeml", "motor", expect=2).stderr
