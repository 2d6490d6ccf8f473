from itertools import count, islice

import msgspec
import numpy as np
import pandas as pd
import pytest

from edge_ml import InputError
from sensors_sim.faults import LINK, Faults, in_sensor, on_link, vectors
from sensors_sim.fleet.timeline import Emission
from sensors_sim.signals import live

AXES = ["ax", "ay", "az"]
CLEAN = live("motor", 0, 1, 5).assign(door="shut", label=3)
SPREAD = CLEAN[AXES].std(ddof=0).to_numpy()
SENT = [Emission(number * 1.0, "topic", b'{"n": %d}' % number) for number in range(20_000)]


def sensed(**strengths):
    return in_sensor(CLEAN, Faults(**strengths), 0)


def numbers(**strengths):
    return np.array([int(e.payload[6:-1]) for e in on_link(SENT, Faults(**strengths), 0)])


def test_no_faults_change_nothing():
    pd.testing.assert_frame_equal(sensed(), CLEAN.assign(true_t=CLEAN["t"]))
    assert list(on_link(SENT, Faults(), 0)) == SENT


def test_faults_are_seeded_and_leave_labels_and_states_alone():
    faults = Faults(**dict.fromkeys(Faults.__struct_fields__, 0.2))
    first, again, other = (in_sensor(CLEAN, faults, seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert (set(first["label"]), set(first["door"])) == ({3}, {"shut"})
    assert list(on_link(SENT, faults, 1)) == list(on_link(SENT, faults, 1)) != list(on_link(SENT, faults, 2))


def test_noise_drift_and_steps_are_in_spreads():
    assert np.allclose((sensed(noise=0.5)[AXES] - CLEAN[AXES]).std() / SPREAD, 0.5, rtol=0.03)
    assert np.allclose(abs(sensed(drift=2)[AXES] - CLEAN[AXES]) / SPREAD, np.linspace(0, 2, len(CLEAN))[:, None])
    assert np.allclose(np.diff(np.unique(sensed(adc=1)["ay"])).min(), SPREAD[1])


def test_clipping_and_sticking_touch_their_share():
    assert np.allclose((sensed(clipping=0.2)[AXES] != CLEAN[AXES]).mean(), 0.2, atol=0.005)
    stuck = sensed(stuck=0.3)[AXES]
    assert sorted((stuck != CLEAN[AXES]).mean()) == pytest.approx([0, 0, 0.3], abs=0.005)
    assert (stuck.diff() == 0).mean().max() == pytest.approx(0.3, abs=0.005)


def test_a_turned_mounting_is_a_rotation_by_that_angle():
    turn = np.linalg.lstsq(CLEAN[AXES], sensed(mounting=30)[AXES])[0]
    assert np.allclose(turn @ turn.T, np.eye(3))
    assert np.degrees(np.arccos((turn.trace() - 1) / 2)) == pytest.approx(30)
    assert vectors(["lux", "AccZ", "AccY", "AccX", "x_max", "y_max", "z_max", "gx", "gy"]) == [[3, 2, 1], [4, 5, 6]]


def test_the_clock_runs_fast_and_starts_again_after_a_reboot():
    fast, rebooted = sensed(skew=0.01), sensed(reboot=1)
    assert np.allclose(fast["t"], 1.01 * fast["true_t"])
    (back,) = np.flatnonzero(rebooted["t"].diff() < 0)
    assert rebooted["t"][back] == pytest.approx(0.05, abs=0.001)
    assert len(rebooted) == pytest.approx(0.99 * len(CLEAN), abs=1)
    assert rebooted["ax"].tolist() == CLEAN.set_index("t")["ax"][rebooted["true_t"]].tolist()


def test_loss_is_one_by_one_and_outages_come_in_runs():
    for fault, run in (("loss", 1.25), ("outages", 20)):
        gaps = np.diff(numbers(**{fault: 0.2})) - 1
        assert gaps.sum() / len(SENT) == pytest.approx(0.2, abs=0.03)
        assert gaps[gaps > 0].mean() == pytest.approx(run, rel=0.2)
        assert not len(numbers(**{fault: 1}))


def test_duplicates_reordering_and_delay_lose_nothing():
    twice, swapped = numbers(duplicates=0.2), numbers(reordering=0.2)
    assert np.unique(twice).tolist() == sorted(swapped) == numbers(delay=5).tolist() == list(range(len(SENT)))
    assert (np.diff(twice) == 0).sum() / len(SENT) == pytest.approx(0.2, abs=0.01)
    assert (np.diff(swapped) < 0).mean() == pytest.approx(0.2, abs=0.01)
    late = [came.due - sent.due for came, sent in zip(on_link(SENT, Faults(delay=0.1), 0), SENT, strict=True)]
    assert np.mean(late) == pytest.approx(0.1, rel=0.05)


def test_garbage_takes_the_place_of_its_share():
    came = on_link(SENT, Faults(garbage=0.2), 0)
    assert np.mean([a.payload != b.payload for a, b in zip(came, SENT, strict=True)]) == pytest.approx(0.2, abs=0.01)


def test_the_link_is_lazy_and_in_order_of_due():
    endless = (Emission(number / 100, "topic", b"{}") for number in count())
    dues = [came.due for came in islice(on_link(endless, Faults(**dict.fromkeys(LINK, 0.3)), 0), 1000)]
    assert dues == sorted(dues)


def test_faults_are_read_from_text_and_from_tables():
    assert Faults.parse(" Noise = 0.1, loss=2%,") == Faults(noise=0.1, loss=0.02)
    for table in ({"loss": 2}, {"los": 0.1}):
        with pytest.raises(msgspec.ValidationError, match="los"):
            msgspec.convert(table, Faults)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nois=1", "The faults are noise"),
        ("noise", "written as"),
        ("noise=0,1", "written as"),
        ("loss=2", "0 to 1"),
        ("noise=nan", "0 to 100"),
        ("loss=0.1,loss=0.2", "twice"),
    ],
)
def test_mistaken_faults_are_explained(text, message):
    with pytest.raises(InputError, match=message):
        Faults.parse(text)
