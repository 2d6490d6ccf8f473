"""A sensor that reports on change gives readings that hold until the next."""

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import Reading, examples_for, read_recordings
from edge_ml.data.events import answers_over_time, events_in
from tests.support import plugs

START = 1_772_409_600


def written(path, t, values, long=False):
    time = pd.to_datetime(np.add(START, t), unit="s", utc=True)
    wide = pd.DataFrame({"time": time, "power": values})
    (wide.rename(columns={"power": "state"}).assign(entity_id="power") if long else wide).to_csv(path, index=False)
    return path


def kettle(heartbeats):
    """It draws 2,000 W for two minutes, once among heartbeats or else six times."""
    if heartbeats:
        return [*range(0, 6601, 600), 7100, *range(7220, 14_000, 600)], [0] * 12 + [2000] + [0] * 12
    starts = [7100, 9000, 20_000, 27_500, 40_000, 61_000]
    return [0, *(t for start in starts for t in (start, start + 120))], [0] + [2000, 0] * 6


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("heartbeats", [False, True])
def test_resampling_keeps_the_energy_and_invents_no_value(long, heartbeats, tmp_path):
    t, values = kettle(heartbeats)
    file = written(tmp_path / "log.csv", t, values, long)
    assert len(read_recordings(file).values) == len(t)
    sampled = read_recordings(file, reading=Reading(rate=0.1))
    assert set(sampled.values[:, 0]) == {0, 2000} and len(sampled.stretches) == 2
    assert sampled.values.sum() * 10 == 2000 * 120 * values.count(2000)
    assert sampled.about["t"].iloc[sampled.values.argmax()] == START + 7100


def test_a_value_holds_for_a_few_heartbeats_into_an_outage(tmp_path):
    t, values = kettle(heartbeats=True)
    file = written(tmp_path / "log.csv", [*t, 90_005, 90_605], [*values, 0, 0])
    sampled = read_recordings(file, reading=Reading(rate=0.1))
    before, after = sampled.about["t"].iloc[sampled.stretches[1] - 1 :][:2] - START
    assert (sampled.hold_seconds, before, after) == (1500, t[-1] + 1490, 90_010)


@pytest.mark.parametrize("long", [False, True])
def test_a_value_ceases_to_hold_when_the_sensor_is_unavailable(long, tmp_path):
    t, values = kettle(heartbeats=False)
    file = written(tmp_path / "log.csv", [*t[:2], 7150, *t[2:]], [*values[:2], "unavailable", *values[2:]], long)
    sampled = read_recordings(file, reading=Reading(rate=0.1))
    assert (sampled.about["t"].iloc[sampled.stretches[1] - 1 :][:2] - START).tolist() == [7140, 7220]


@pytest.mark.parametrize("kind", ["jitter", "lost samples", "outages", "random times"])
@pytest.mark.parametrize("signal", ["smooth", "noise"])
def test_a_slow_sampled_signal_is_no_log_of_changes(kind, signal, tmp_path):
    rng = np.random.default_rng(0)
    steps = {
        "jitter": rng.uniform(45, 75, 600),
        "lost samples": 60 * rng.geometric(0.7, 600),
        "outages": np.where(np.arange(600) % 50, 60, 86_400),
        "random times": rng.exponential(60, 600),
    }
    t = steps[kind].cumsum()
    values = np.sin(t / 900) if signal == "smooth" else rng.normal(size=600)
    assert read_recordings(written(tmp_path / "log.csv", t, values)).hold_seconds is None


@pytest.mark.parametrize(("idle", "hold"), [([303] * 20, 758), ([20_000], 50_000)], ids=["heartbeats", "silence"])
def test_a_polled_sensor_holds_its_value_while_it_idles(idle, hold, tmp_path):
    rng = np.random.default_rng(0)
    t = np.cumsum([step for _ in range(4) for step in (*5 * rng.geometric(0.85, 300), *idle)])
    power = np.where(np.diff(t, append=np.inf) < idle[0], rng.uniform(0, 900, len(t)), 0)
    assert read_recordings(written(tmp_path / "log.csv", t, power)).hold_seconds == hold


@pytest.mark.parametrize("sessions", [2, 12])
@pytest.mark.parametrize("signal", ["smooth", "noise"])
def test_irregular_samples_in_short_sessions_are_no_log_of_changes(sessions, signal, tmp_path):
    rng = np.random.default_rng(0)
    t = np.cumsum([step for _ in range(sessions) for step in (80_000, *rng.exponential(60, 20))])
    values = np.sin(t / 900) if signal == "smooth" else rng.normal(size=len(t))
    assert read_recordings(written(tmp_path / "log.csv", t, values)).hold_seconds is None


def test_a_plug_that_is_polled_evenly_and_is_silent_while_it_is_off_holds_its_rest(tmp_path):
    rng = np.random.default_rng(0)
    t = np.cumsum([0, *([10] * 60 + [9000]) * 5])[:-1]
    power = np.where(np.arange(len(t)) % 61 < 60, rng.uniform(500, 900, len(t)), 0.3)
    assert read_recordings(written(tmp_path / "log.csv", t, power)).hold_seconds == 22_500


def test_the_user_may_say_which_it_is(tmp_path):
    file = written(tmp_path / "log.csv", *kettle(heartbeats=True))
    assert len(np.unique(read_recordings(file, reading=Reading(rate=0.1, hold=0)).values)) > 2
    assert len(read_recordings(file, reading=Reading(rate=0.1, hold=550)).stretches) > 20


def test_with_no_options_a_model_gets_a_rate_and_a_window_and_reads_later_logs_alike(tmp_path):
    model = edge_ml.train(plugs.history(), model="tree")
    contract = model.contract
    assert contract.window >= 8 and contract.hold_seconds == 2.5 * plugs.HEARTBEAT
    model.save(tmp_path / "m.edgeml")
    later = plugs.history(seed=1)
    assert edge_ml.evaluate(edge_ml.load(tmp_path / "m.edgeml"), later)["macro_f1"] > 0.85
    assert np.allclose(np.diff(examples_for(model, later).about["t"]), contract.hop / contract.rate_hz)


def test_a_model_predicts_and_learns_from_a_frame_of_raw_readings():
    log = plugs.history()
    log = log.set_index(pd.DatetimeIndex(log.pop("time")))
    model = edge_ml.train(log[log["label"] != "washer"], features="mean,max,min,std", adaptive=True)
    examples = examples_for(model, log)
    assert model.predict(log).tolist() == model.answers(examples.outputs(model)).tolist()
    assert "washer" in model.learn(log).predict(log.drop(columns="label"))


def test_events_are_refused_with_the_way_to_get_the_changes_of_state():
    with pytest.raises(edge_ml.InputError, match=r"show only lasting states. Train without it"):
        edge_ml.train(plugs.history(), model="tree", events=True, background="idle")


def test_every_run_of_the_briefest_appliance_gives_an_event():
    model = edge_ml.train(plugs.history(), model="tree")
    answers = answers_over_time(model, examples_for(model, plugs.history(seed=1)), model.run)
    assert [model.labels[event.label] for event in events_in(answers, model.decision)].count("kettle") == 8


def test_single_rows_stay_the_readings_themselves():
    model = edge_ml.train(plugs.history(), model="tree", window=1)
    assert model.contract.hold_seconds is None and model.facts["examples"] == len(plugs.history())


def test_a_range_that_ends_after_the_last_change_does_not_label_the_silence(tmp_path):
    t, values = kettle(heartbeats=False)
    written(tmp_path / "log.csv", t, values, long=True)
    ranges = [(0, 70_000, "idle"), *((start - 20, start + 140, "kettle") for start in t[1::2])]
    pd.DataFrame(ranges, columns=["start", "end", "label"]).to_csv(tmp_path / "labels.csv", index=False)
    sampled = read_recordings(tmp_path, reading=Reading(rate=0.1))
    assert ((sampled.answers.iloc[:, 0] == "kettle") == (sampled.values[:, 0] > 0))[:-1].all()


def test_each_entitys_reading_keeps_its_time_whether_the_hold_is_stated_or_found(tmp_path):
    times = {"power": [0, 100, 700, 760, 3000, 3100, 9000, 9050, 9990], "heat": [0, 120, 730, 3030, 3200, 9020, 9990]}
    rows = [(f"sensor.{name}", t, START + t) for name, own in times.items() for t in own]
    pd.DataFrame(rows, columns=["entity_id", "state", "time"]).to_csv(path := tmp_path / "log.csv", index=False)
    found = read_recordings(path, reading=Reading(rate=0.1))
    stated = read_recordings(path, reading=Reading(rate=0.1, hold=found.hold_seconds))
    assert found.values.tolist() == stated.values.tolist()
    assert found.values[9:13].tolist() == [[0, 0], [0, 100], [0, 100], [120, 100]]
    assert len(read_recordings(path).values) == len({*times["power"], *times["heat"]})
