"""A detector's level and its reason, on the host."""

import csv
import io
import re
import shlex
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edge_ml
from benchmarks import machines as benchmark
from edge_ml.data import examples_for
from edge_ml.data.histories import alarms_over_time
from edge_ml.errors import InputError
from edge_ml.model import Channel, Contract
from edge_ml.model.alarm import Alarm
from edge_ml.report import levels
from edge_ml.report.study import Study
from sensors_sim.scenarios.motor import RATE_HZ, Machine, motor, vibration
from tests.support.environment import FIXTURES

pytestmark = pytest.mark.slow
WINDOW = 256
MACHINE = Machine.drawn(np.random.default_rng(4))


@cache
def trained():
    return edge_ml.train(motor(machines=4).query("label == 'normal'"), task="anomaly", adaptive=True, window=WINDOW)


def running(count, state="normal", speed=1):
    """The same seed gives the same load, so a longer run goes on as a shorter one did."""
    return benchmark.windows(vibration(MACHINE, state, count * WINDOW, np.random.default_rng(5), speed=speed))


@cache
def healthy():
    return running(130)


@cache
def learned():
    return trained().learn(healthy()[:100])


def framed(windows, start=0.0, **columns):
    samples = windows.reshape(-1, 3)
    return pd.DataFrame(samples, columns=["ax", "ay", "az"]).assign(
        t=start + np.arange(len(samples)) / RATE_HZ, **columns
    )


@cache
def trained_on_the_machine():
    return edge_ml.train(framed(healthy()[:100]), task="anomaly", window=WINDOW, features="mean,std,fft")


def decided(scores, sensitivity=100, zero=0):
    """Runs the alarm of a detector that watches nothing, with a threshold of 1,000."""
    function = Alarm().function(Contract((Channel("x"),)), zero)
    given = {"scores": np.array([[score, 1000] for score in scores]), "sensitivity": np.full(len(scores), sensitivity)}
    found = function.run(*function.arguments(given), states=function.layout.start(1), owners=np.zeros(len(scores), int))
    return {name: "".join(map(str, column[:, 0])) for name, column in found.items()}


def test_a_level_needs_anomalies_that_last_falls_late_and_keeps_its_worst():
    assert decided([1000, 0, 0, 0, 5000, 0, 999, 999])["level"] == "00000000"
    found = decided([1000] * 5 + [0] * 5)
    assert (found["level"], found["worst"], found["windows"]) == ("0122222100", "0122222222", "1112345112")


@pytest.mark.parametrize(
    ("score", "sensitivity", "zero", "level"),
    [(500, 200, 0, "2"), (499, 200, 0, "0"), (1999, 50, 0, "0"), (2000, 50, 0, "2"), (0, 200, -1000, "2")],
)
def test_the_sensitivity_multiplies_the_real_score(score, sensitivity, zero, level):
    assert decided([score] * 4, sensitivity, zero)["level"][-1] == level


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("times 4", r"ay is [34](\.\d)? times its normal at all frequencies: a changed gain, or a broad fault"),
        ("stuck", "ay is stuck"),
        ("tone 0.23", r"ay is [\d.]+ times its normal, at 4[0-5]\d-[56]\d\d Hz"),
    ],
)
@pytest.mark.parametrize("model", [learned, trained_on_the_machine])
def test_the_reason_names_the_channel_and_what_befell_it(model, fault, why):
    X = healthy()[100:110]
    found = model().levels(benchmark.spoilt(X, 1, fault, RATE_HZ))[-1]
    assert found["level"] == "alarm"
    assert re.fullmatch(why, found["why"])


def test_a_memory_for_three_channels_stays_under_1_kb():
    assert trained().alarm.bands == 8 and trained().learning.memory.size < 1000


def test_a_healthy_machine_stays_normal_and_one_glitch_raises_no_alarm():
    X = healthy()[100:].copy()
    assert learned().levels(X) == [{"level": "normal", "why": ""}] * len(X)
    X[10, 50, 0] += 3
    assert "alarm" not in [each["level"] for each in learned().levels(X)]


def test_a_value_of_single_rows_is_named_and_one_that_drifted_gets_room():
    rng = np.random.default_rng(0)
    lesson = pd.DataFrame({"flow": rng.normal(30, 1, 400), "heat": np.linspace(60, 62, 400) + rng.normal(0, 0.05, 400)})
    model = edge_ml.train(lesson, task="anomaly", adaptive=True).learn(lesson)
    assert model.levels(lesson[-20:].assign(heat=64))[-1]["level"] == "normal"
    assert model.levels(lesson[-20:].assign(flow=22))[-1]["why"].startswith("flow is below its normal")


@pytest.mark.parametrize("window", [1, 64])
def test_a_frame_with_a_channel_of_states_is_learned(window):
    frame = framed(healthy()[:20], gear="low")
    frame.loc[len(frame) // 2 :, "gear"] = "top"
    model = edge_ml.train(frame, task="anomaly", adaptive=True, states="gear", window=window).learn(frame)
    assert model.levels(frame.assign(ay=frame["ay"] + 5))[-1]["why"].count("ay is above") == 1


def test_after_a_run_up_the_lesson_is_called_poor_and_faults_still_alarm(caplog):
    rng = np.random.default_rng(0)
    model = trained().learn(benchmark.running(MACHINE, "normal", 120, rng, "0.4..1", only_level=True))
    assert model.facts["poor_lesson"] and "The lesson is poor" in caplog.text and not learned().facts["poor_lesson"]
    for state, alarms in (("normal", False), ("imbalance", True), ("outer_race", True)):
        X = benchmark.running(MACHINE, state, 10, rng, 0.6, only_level=True)
        assert benchmark.alarms(model, X)[-1] == alarms


@pytest.mark.parametrize("dead", ["all", "one axis", "one window"])
def test_no_lesson_is_learned_from_a_dead_sensor(dead):
    X = healthy()[:100].copy()
    if dead == "one window":
        X[:] = X[0]
    else:
        X[:, :, slice(None if dead == "all" else 2, None)] = 0.25
    with pytest.raises(InputError, match="dead or stuck"):
        trained().learn(X)


def test_a_detector_that_watches_only_its_score_refuses_a_dead_sensor_too():
    model = edge_ml.train(framed(healthy()), task="anomaly", adaptive=True, window=WINDOW, watch="score")
    with pytest.raises(InputError, match="dead or stuck"):
        model.learn(np.full_like(healthy(), 0.25))


def test_a_subjects_bursts_are_one_history_in_order_of_time():
    fine, faulty = healthy()[100:106], running(6, "outer_race")
    bursts = [
        framed(X[at : at + 1], start=600.0 * at, subject=name, recording=f"{name}{at}")
        for at in (3, 0, 5, 1, 4, 2)
        for name, X in (("a", fine), ("b", faulty))
    ]
    examples = examples_for(learned(), pd.concat(bursts, ignore_index=True))
    found = examples.about.assign(level=alarms_over_time(learned(), examples, examples.outputs(learned()))["level"])
    assert found.sort_values("t").groupby("subject", observed=True)["level"].agg(list).to_dict() == {
        "a": [0] * 6,
        "b": [1, 2, 2, 2, 2, 2],
    }


@pytest.mark.parametrize("seconds_apart", [0, 600])
def test_bursts_keep_their_order_with_unpadded_names_and_with_one_overlap(seconds_apart, tmp_path):
    X = np.concatenate([healthy()[100:109], running(4, "outer_race")])
    for at in range(len(X)):
        name = f"b{len(X) - at if seconds_apart else at}.csv"
        framed(X[at : at + 1], start=float(seconds_apart * max(at, 1))).to_csv(tmp_path / name, index=False)
    examples = examples_for(learned(), tmp_path)
    outputs = examples.outputs(learned())
    levels = alarms_over_time(learned(), examples, outputs)["level"][:, 0]
    is_faulty = (next(examples.batches()).std(axis=1) > 1.3 * healthy().std(axis=1).max(axis=0)).any(axis=1)
    assert not levels[~is_faulty].any() and sorted(levels[is_faulty]) == [1, 2, 2, 2]


def test_the_report_lists_an_alarm_with_its_reason():
    X = healthy()[100:].copy()
    X[10:20, :, 2] = 0.1
    (machine,), others = levels.machines(Study.of(learned(), framed(X, subject="pump7")))
    (episode,) = machine.episodes
    assert (machine.name, machine.last, machine.worst, others, episode.why) == (
        "pump7",
        "normal",
        "alarm",
        0,
        "az is stuck",
    )
    assert 1.15 < episode.start < 1.4 and 2.5 < episode.end < 3.2  # it is stuck from 1.28 to 2.56 s, and decays


def test_tune_sets_the_sensitivity_and_keeps_memories(tmp_path):
    louder = framed(benchmark.spoilt(healthy()[100:], 0, "times 1.7", RATE_HZ))
    edge_ml.tune(learned(), louder, sensitivity=2).save(tmp_path / "m.edgeml")
    eager = edge_ml.load(tmp_path / "m.edgeml")
    X = benchmark.windows(louder[["ax", "ay", "az"]].to_numpy())
    X = X - X.mean(axis=(0, 1)) + healthy().mean(axis=(0, 1))
    assert (benchmark.alarms(learned(), X).any(), benchmark.alarms(eager, X)[-1]) == (False, True)
    assert eager.learning.owner == learned().learning.owner
    with pytest.raises(InputError, match=r"from 0\.25 to 4"):
        edge_ml.tune(learned(), louder, sensitivity=150)


@pytest.mark.parametrize("change", [{"sensitivity": 0}, {"channels": (7,)}, {"channels": (0,)}, {"edges": (0.1,)}])
def test_an_alarm_that_does_not_fit_its_model_is_refused(change):
    with pytest.raises(ValueError, match=r"alarm is wrong|outputs do not fit"):
        replace(trained(), alarm=replace(trained().alarm, **change))


def test_a_stored_detector_gets_its_level_from_its_score_and_no_reason():
    models = map(edge_ml.load, sorted(FIXTURES.glob("*v2*.edgeml")))
    model = next(each for each in models if each.task == "anomaly")
    wild = np.random.default_rng(0).normal(0, 1e3, (4, model.contract.window, len(model.contract.channels)))
    assert model.levels(wild) == [{"level": level, "why": ""} for level in ("normal", "warning", "alarm", "alarm")]


def test_the_guide_goes_from_recordings_to_an_alarm_that_exports_share(command, tmp_path):
    framed(healthy()[:100]).to_csv(tmp_path / "pump7_healthy.csv", index=False)
    framed(np.concatenate([healthy()[100:], running(10, "outer_race")])).to_csv(
        tmp_path / "pump7_later.csv", index=False
    )
    page = (Path(__file__).parents[2] / "docs" / "machines.md").read_text(encoding="utf-8")
    printed = {line.split()[0]: command(*shlex.split(line)).stdout for line in re.findall(r"^edge-ml (.*)", page, re.M)}
    rows = list(csv.DictReader(io.StringIO(printed["predict"])))
    assert (
        {row["level"] for row in rows[:55]} == {"normal"} and rows[-1]["level"] == "alarm" and "Hz" in rows[-1]["why"]
    )
    assert 'id="levels"' in (tmp_path / "pump7.html").read_text(encoding="utf-8")
    for form in ("onnx", "tflite"):
        command("export", "pump7.edgeml", "--format", form, "-o", f"pump7.{form}")
        assert command("predict", f"pump7.{form}", "pump7_later.csv").stdout == printed["predict"]


@pytest.mark.parametrize("work", ["pump", "reasons"])
def test_real_machines_stay_within_the_limits(work, shared_data):
    assert benchmark.WORK[work](shared_data)
