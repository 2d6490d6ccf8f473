import json

import pandas as pd

import edge_ml
from edge_ml.data import read_recordings
from sensors_sim.fleet.payloads import MessageFormat
from sensors_sim.fleet.replay import deal, replayed
from sensors_sim.scenarios.motor import STATES, motor
from tests.support.families import motors


def test_motor_faults_show_in_windows_of_other_machines_but_not_in_single_samples():
    known, other = motor(seed=0, seconds=0.5), motor(seed=1, machines=6, seconds=0.5)
    windows, samples = (
        edge_ml.evaluate(edge_ml.train(known, model="forest", window=window, hop=hop), other)["macro_f1"]
        for window, hop in ((256, 128), (1, 50))
    )
    assert windows >= 0.85
    assert samples < 0.5


def test_a_scenario_is_written_the_same_for_the_same_seed(command, tmp_path):
    command("simulate", "motor", "--seed", 5, "-o", "motor.csv.gz")
    written = pd.read_csv(tmp_path / "motor.csv.gz")
    pd.testing.assert_frame_equal(written, motor(seed=5))
    assert set(written["label"]) == set(STATES)


def test_devices_share_the_recordings_and_their_clocks_only_advance():
    recordings = read_recordings(motors())
    played = [
        [json.loads(e.payload) for e in MessageFormat(block=1).emissions(replayed(recordings, device))]
        for device in deal(recordings, 3)
    ]
    assert sorted(message["ax"] for messages in played for message in messages) == sorted(motors()["ax"])
    assert all(pd.Series([message["t"] for message in messages]).diff().min() > 0 for messages in played)
    assert all(device.stretches for device in deal(recordings, 50))
