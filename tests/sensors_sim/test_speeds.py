import numpy as np
import pandas as pd
import pytest

from edge_ml import InputError
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.simulation import Fleet
from sensors_sim.scenarios.motor import RATE_HZ, Machine, motor, vibration
from sensors_sim.scenarios.speeds import speed_at_samples
from sensors_sim.signals import live, scenario


@pytest.mark.parametrize("speed", ["0.5..1,2", ["0.5..1", 2]])
def test_the_steps_share_the_samples_equally(speed):
    assert speed_at_samples(speed, 6).tolist() == [0.5, 0.75, 1, 2, 2, 2]


def test_the_tone_follows_the_speed_and_its_level_the_square():
    quiet = Machine(shaft_hz=30, resonance_hz=600, mounting=np.eye(3), noise=0)
    slow, fast = vibration(quiet, "imbalance", 4 * RATE_HZ, np.random.default_rng(0), speed=[1, 2])[:, 1].reshape(2, -1)
    slow_hz, fast_hz = (np.abs(np.fft.rfft(part)).argmax() / 2 for part in (slow, fast))
    assert (slow_hz, fast_hz) == pytest.approx((29, 58), rel=0.03)
    assert fast.std() / slow.std() == pytest.approx(4, rel=0.02)


@pytest.mark.slow
def test_the_command_writes_a_run_up(command, tmp_path):
    command("simulate", "motor", "--shaft-speed", "0.5..1", "--devices", 1, "--seconds", 0.1, "-o", "motor.csv")
    written = pd.read_csv(tmp_path / "motor.csv")
    pd.testing.assert_frame_equal(written, motor(machines=1, seconds=0.1, speed="0.5..1"))
    assert not written.equals(motor(machines=1, seconds=0.1))


def test_a_fleet_plays_its_speeds():
    (played,) = Fleet(planned(["motor"], shaft_speed=[0.5, 2], seconds=0.1)).timelines
    for speed, same in (([0.5, 2], True), (None, False)):
        signal = live("motor", 0, "sim-1", 0.1, speed)[["ax", "ay", "az"]].to_numpy(np.float32)
        assert np.array_equal(played.values, signal) == same


@pytest.mark.parametrize("speed", ["", "fast", "1,", "1..2..3", "nan", 0, 1500, []])
def test_a_speed_that_is_none_is_refused(speed):
    with pytest.raises(InputError, match="times the rated one"):
        motor(speed=speed)


def test_only_motors_have_a_speed():
    with pytest.raises(InputError, match="Only the scenario motor"):
        scenario("room", speed=2)
    with pytest.raises(InputError, match="Only the scenario motor"):
        planned(["pump.csv"], shaft_speed="2")
