import numpy as np
import pandas as pd
import pytest
from scipy.signal import hilbert

import edge_ml
from edge_ml import InputError
from sensors_sim.scenarios import motor, room
from sensors_sim.signals import is_scenario, live, scenario

SECONDS = {"motor": 0.5, "wearable": 60, "room": 3 * 86_400}
DOOR = """
import numpy as np
import pandas as pd

def door(rng, seconds):
    t = np.arange(0, seconds, 0.1)
    is_open = t > rng.uniform(0, seconds)
    return pd.DataFrame({"t": t, "field": rng.normal(40 - 30 * is_open, 8), "label": np.where(is_open, "open", "shut")})

def unlabelled(rng, seconds):
    return door(rng, seconds).drop(columns="label")

def backwards(rng, seconds):
    return door(rng, seconds)[::-1]
"""


@pytest.mark.parametrize("name", SECONDS)
def test_the_seed_and_the_device_decide_the_signal(name):
    seconds = SECONDS[name]
    recordings, timeline = scenario(name, 1, 2, seconds), live(name, 1, "a", seconds)
    assert list(recordings) == list(timeline) == ["recording", "subject", "t", *timeline.columns[3:-1], "label"]
    assert recordings["subject"].nunique() == 2
    assert recordings.equals(scenario(name, 1, 2, seconds))
    assert timeline.equals(live(name, 1, "a", seconds))
    for other in (live(name, 2, "a", seconds), live(name, 1, "b", seconds)):
        assert not np.array_equal(other.iloc[:, 3], timeline.iloc[:, 3])
    assert np.allclose(np.diff(timeline["t"]), seconds / len(timeline))


@pytest.mark.parametrize(("name", "window"), [("wearable", 100), ("room", 30)])
def test_other_subjects_can_be_learned_but_not_perfectly(name, window):
    model = edge_ml.train(scenario(name, 0), model="forest", window=window, hop=window)
    assert 0.8 < edge_ml.evaluate(model, scenario(name, 1))["macro_f1"] < 0.98


def test_live_motors_start_healthy_and_some_fail_for_good():
    labels = [live("motor", 0, device, 0.1)["label"] for device in range(60)]
    stories = [tuple(label[label != label.shift()]) for label in labels]
    assert set(stories) == {("normal",), *(("normal", fault) for fault in motor.STATES[1:])}


@pytest.mark.parametrize("state", motor.STATES[1:])
def test_a_motor_fault_shows_from_its_onset_and_not_before(state):
    machine = motor.Machine(27, 650, np.eye(3), 0)
    healthy, failing = (motor.vibration(machine, s, 2000, np.random.default_rng(0), 1000) for s in ("normal", state))
    assert np.array_equal(healthy[:1000], failing[:1000])
    assert (failing - healthy)[1000:].std() > 0.02


@pytest.mark.parametrize(("state", "order"), motor.DEFECT_ORDERS.items())
def test_a_bearing_knocks_at_its_defect_frequency(state, order):
    axial = motor.vibration(motor.Machine(27, 650, np.eye(3), 0), state, 2000, np.random.default_rng(0))[:, 2]
    shaft_hz = 10 + abs(np.fft.rfft(axial))[10:35].argmax()
    envelope = abs(hilbert(np.diff(axial, 2, prepend=[0, 0])))
    assert 50 + abs(np.fft.rfft(envelope))[50:170].argmax() == pytest.approx(order * shaft_hz, rel=0.03)


def test_a_wrist_at_rest_feels_one_g_and_a_person_changes_activity():
    still = scenario("wearable", 0, 4).query("label == 'sitting'")
    assert np.median(np.linalg.norm(still[["ax", "ay", "az"]], axis=1)) == pytest.approx(1, abs=0.02)
    assert all(live("wearable", 0, device, 41)["label"].nunique() > 1 for device in range(10))


def test_co2_follows_people_and_falls_back_to_the_outdoor_level():
    rooms = scenario("room", 0)
    co2 = rooms.groupby("label")["co2"].median()
    assert co2["empty"] == pytest.approx(room.OUTDOOR_PPM, abs=50)
    assert 550 < co2["occupied"] < 1200
    assert 14 < rooms["temperature"].min() < rooms["temperature"].max() < 28


def test_a_signal_of_ones_own_comes_from_a_file_or_a_module(tmp_path, monkeypatch):
    (tmp_path / "own_doors.py").write_text(DOOR)
    monkeypatch.syspath_prepend(tmp_path)
    recordings = scenario(f"{tmp_path}/own_doors.py:door", 3, subjects=2, seconds=5)
    assert recordings.groupby("subject").size().to_dict() == {"door3-1": 50, "door3-2": 50}
    pd.testing.assert_frame_equal(recordings, scenario("own_doors:door", 3, subjects=2, seconds=5))
    assert list(live("own_doors:door", 0, 7, 5)) == ["recording", "subject", "t", "field", "label"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("motr", {}, "motor, wearable, room"),
        ("absent.py:door", {}, "Cannot load"),
        ("doors.py:window", {}, 'no function "window"'),
        ("doors.py:unlabelled", {}, "must return"),
        ("doors.py:backwards", {}, "rise"),
        ("room", {"seconds": 10}, "120 seconds"),
        ("motor", {"seconds": 1e6}, "limit"),
        ("motor", {"seconds": float("nan")}, "above 0"),
        ("motor", {"subjects": 0}, "subjects"),
    ],
)
def test_a_signal_that_cannot_be_made_is_explained(name, options, message, tmp_path, monkeypatch):
    (tmp_path / "doors.py").write_text(DOOR)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        scenario(name, 0, **options)


def test_paths_are_no_scenarios():
    assert not any(map(is_scenario, ["motor.csv", "./motor", "logs/10:30.csv", r"C:\logs", "logs"]))
