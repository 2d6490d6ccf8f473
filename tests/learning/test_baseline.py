"""A detector learns its own machine's normal."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import edge_ml
from edge_ml import InputError
from edge_ml.model.learning.memory import Status
from sensors_sim.scenarios.motor import Machine, vibration
from tests.support.adaptive import alarms, detector, noise


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (100, 1), (-20, 0.2), (20, 30)])
def test_what_is_learned_replaces_the_trained_normal(centre, spread):
    learned = detector().learn(noise(150, centre, spread))
    assert alarms(learned, noise(2000, centre, spread, seed=1)) < 0.03
    assert alarms(learned, noise(200, centre + 5 * spread, spread, seed=2)) > 0.97
    assert alarms(learned, noise(200, seed=2) * [1, 1, 0] + [0, 0, centre - 12 * spread]) == 1


def test_the_centre_and_the_spread_are_those_of_the_windows():
    model, X = detector(slots=1), noise(600, [5, -40, 0], [1, 3, 0.5])
    learning, features = model.learning, model.learning.head.features
    memory = learning.memory.empty()
    learning.learn(memory, model.quantize(X))
    words = learning.step.layout.parts(memory[None])
    centres = model.contract.reals(words[features.centres][0, 0])
    spreads = 2 ** (words[features.widths][0, 0] / 2048 + learning.head.spreads / 256 - 11) * model.contract.steps
    assert (np.abs(centres - X.mean(axis=0)) < 0.1 * X.std(axis=0)).all()
    assert spreads == pytest.approx(np.abs(X - X.mean(axis=0)).mean(axis=0), rel=0.08)


def test_it_says_when_it_has_seen_enough():
    model = detector()
    statuses = model.learning.learn(model.learning.memory.empty(), model.quantize(noise(34)))
    assert statuses.tolist() == [Status.MORE_NEEDED] * 31 + [Status.ENOUGH] * 3
    with pytest.raises(InputError, match=r"takes 32 steady windows.* the 31 here are too few"):
        model.learn(noise(31))


@pytest.mark.parametrize("slots", [1, None])
@pytest.mark.parametrize(
    ("rows", "by"),
    [(0, 300), (50, 300), (slice(3), 200), (slice(12), 200), (slice(12), np.linspace(40, 0, 12)), (slice(50, 60), 30)],
)
def test_a_glitch_a_start_up_or_a_bump_does_not_blind_it(rows, by, slots):
    X = noise(100)
    X[rows, 0] += by
    learned = detector(slots=slots).learn(X)
    assert alarms(learned, noise(500, seed=1)) < 0.04 and alarms(learned, noise(200, [-8, 0, 0], seed=2)) > 0.97


@pytest.mark.parametrize("shift", [4, 30])
def test_a_state_that_came_only_at_first_stays_normal(shift):
    X = noise(200)
    X[:50] += shift
    learned = detector().learn(X)
    assert learned.facts["learned"]["slots"] == 2
    assert max(alarms(learned, noise(500, centre, seed=1)) for centre in (0, shift)) < 0.04
    assert alarms(learned, noise(200, [-8, 0, 0], seed=2)) > 0.97


def test_windows_that_saturate_are_refused_and_said(caplog):
    with pytest.raises(
        InputError, match="100 of the 100 windows of normal lie beyond what the model's counts can hold"
    ):
        detector().learn(noise(100, 1e6))
    X = noise(100)
    X[40:43] = 1e6
    learned = detector().learn(X)
    assert "3 of the 100 windows" in caplog.text
    assert (
        learned.run(X)["scores"].tolist() == detector().learn(np.delete(X, [40, 41, 42], 0)).run(X)["scores"].tolist()
    )


def in_two_states(count, centre=0, seed=0):
    return noise(count, centre, seed=seed) + 30 * (np.arange(count) // 50 % 2)[:, None]


def test_operating_states_are_kept_apart():
    X = in_two_states(200, 7, seed=1)
    X[0] = -100  # a start-up, which takes a slot at first
    learned = detector(slots=2).learn(X)
    assert alarms(learned, in_two_states(1000, 7, seed=2)) < 0.03
    assert alarms(learned, noise(100, 22)) == 1


def test_more_states_than_slots_share_one_and_that_is_said(caplog):
    learned = detector(slots=1).learn(in_two_states(300))
    assert alarms(learned, in_two_states(1000, seed=1)) < 0.03 and alarms(learned, noise(100, 150)) == 1
    assert "train with more --slots" in caplog.text


def test_a_feature_that_drifts_counts_for_less():
    def machine(number, count):
        frame = pd.DataFrame(noise(count, seed=number), columns=["heat", "flow", "hum"])
        return frame.assign(heat=0.02 * frame["heat"] + 0.01 * np.arange(count), recording=number)

    model = edge_ml.train(pd.concat(machine(n, 200) for n in range(4)), task="anomaly", window=1, adaptive=True)
    own = machine(9, 200)
    learned = model.learn(own[:100])
    assert alarms(learned, own[100:]) < 0.1
    assert alarms(learned, own[100:].assign(flow=own["flow"] + 8)) > 0.97


def test_fewer_false_alarms_may_be_asked_for():
    X, later = noise(300), noise(4000, seed=1)
    many, few = (alarms(detector(false_alarms=share).learn(X), later) for share in (0.1, 0.001))
    assert 0.03 < many < 0.15 and few < 0.005


def test_only_normal_rows_are_learned_where_there_are_labels():
    X = np.concatenate([noise(60, 9), noise(40, 60)])
    y = ["normal"] * 30 + [None] * 30 + ["anomaly"] * 40
    frame = pd.DataFrame(X, columns=detector().contract.names).assign(Label=y)
    assert detector().learn(X, y).id == detector().learn(frame).id
    assert np.array_equal(detector().learn(X, y).scores(X), detector().learn(X[:60]).scores(X))


def test_a_learned_detector_can_learn_anew():
    again = detector().learn(noise(60, 50)).learn(noise(60, -50))
    X = noise(100, -50, seed=1)
    assert np.array_equal(again.scores(X), detector().learn(noise(60, -50)).scores(X))


@pytest.mark.slow
def test_a_motor_that_is_mounted_on_its_side_is_normal_once_it_has_learned():
    def windows(samples):
        return sliding_window_view(samples, 256, axis=0)[::128].swapaxes(1, 2)

    rng = np.random.default_rng(0)
    machine = Machine.drawn(rng)
    model = edge_ml.train(windows(vibration(machine, "normal", 30_000, rng)), task="anomaly", adaptive=True)
    on_its_side = windows(3 * vibration(machine, "imbalance", 60_000, rng, onset=45_000)[:, [1, 2, 0]])
    first, healthy, faulty = on_its_side[:100], on_its_side[100:340], on_its_side[360:]
    learned = model.learn(first)
    assert alarms(model, healthy) == 1
    assert alarms(learned, healthy) < 0.05 and alarms(learned, faulty) == 1


@pytest.mark.slow
def test_a_memory_for_40_features_takes_at_most_512_bytes_without_the_normal_of_a_level():
    assert detector(width=40, watch="score").learning.memory.size <= 512


@pytest.mark.slow
def test_a_memory_has_the_slots_that_training_shows_and_spare_ones_if_it_is_small():
    X = noise(400, width=40) + 30 * (np.arange(400) // 50 % 2)[:, None]
    in_states = edge_ml.train(X, task="anomaly", window=1, adaptive=True)
    assert [model.learning.head.slots for model in (in_states, detector(width=40), detector())] == [2, 1, 4]


def test_the_pump_has_one_model_for_all_its_recordings(shared_data):
    train, test = (pd.read_csv(shared_data / "skab_pump" / f"{part}.csv.gz") for part in ("train", "test"))
    model = edge_ml.train(train, task="anomaly", adaptive=True)
    raised = pd.Series(False, test.index)
    for recording, rows in test.groupby("recording"):
        raised[rows.index] = model.learn(train[train["recording"] == recording]).predict(rows) == "anomaly"
    truth = test["label"] == "anomaly"
    assert 2 * (raised & truth).sum() / (raised.sum() + truth.sum()) >= 0.70
    assert raised[~truth].mean() <= 0.30
