"""Devices that report on change get the answers of `predict`, also while they are quiet."""

import json
import math
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import Reading, examples_for
from edge_ml.engines.runner import Runner
from edge_ml.errors import InputError
from gateway.status.roll_call import standing_of
from gateway.storage.intake import Message
from gateway.storage.waiting import Arrival
from gateway.streams.holder import MAX_WINDOWS
from gateway.streams.roster import DeviceState
from tests.support import plugs
from tests.support.plugs import START
from tests.support.streams import intake_in

FIXTURES = Path(__file__).parents[1] / "fixtures"
HOLD = 2.5 * plugs.HEARTBEAT
BARE = {"decoder": "value", "topic": "sensors/+/+"}


@cache
def plug(channels=1):
    """It takes windows of 8 samples at 0.1 Hz, with a hop of 3."""
    history = plugs.history(runs=6)
    history = history.assign(voltage=230 - history["power"] // 500) if channels == 2 else history
    return edge_ml.train(history, model="tree", rate=0.1, window=8, hop=3, missing_value=[-1])


def runner_with(**changes):
    model = replace(plug(), contract=replace(plug().contract, **changes))
    return Runner.on_counts(model, "other", "numpy", model.graph.run)


def reading(t=None, qos=1, **values):
    stamp = {} if t is None else {"t": START + t}
    return Message("sensors/a/data", json.dumps(stamp | values).encode(), mid=qos)


def bare(value, channel="power", **more):
    return Message(f"sensors/a/{channel}", str(value).encode(), **more)


class Site:
    """Runs a gateway's intake by a clock that starts at START, and keeps each window and result."""

    def __init__(self, folder, channel_count=1, **settings):
        self.open = lambda: intake_in(folder, plug(channel_count), **settings)
        self.windows = []
        self.results = []
        self.start(-1)

    def start(self, at):
        self.intake = self.open()
        self.route = self.intake.routes[0]
        self.route.watchers.append(lambda _route, _devices, values: self.windows.extend(values[:, :, 0].tolist()))
        self.now = self.listening = START + at

    def crash(self, back_at):
        self.intake.journal.remember("delivered", self.intake.journal.delivered)
        self.intake.journal.db.close()
        self.start(back_at)

    def commit(self, messages, lossy_until=0, **more):
        intake = self.intake
        intake.waiting.unstored.append(Arrival(self.now, self.listening, lossy_until, messages, **more))
        intake.take_first()
        intake.store([])
        while intake.outbox:
            intake.journal.delivered, _, payload = intake.outbox.popleft()
            self.results.append(json.loads(payload))
            intake.refill()

    def wait(self, until):
        while self.route.due < START + until:
            self.now = max(self.now, self.route.due)
            self.commit([])
        self.now = START + until

    def send(self, at, *messages, **more):
        self.wait(at)
        self.commit(list(messages), **more)

    @property
    def ends(self):
        return [result["t"] - START for result in self.results]

    @property
    def faults(self):
        return set(self.route.counts) - {"taken", "results"}

    @property
    def state(self):
        self.route.roster.review("a", self.route.streams["a"], self.route.cadence, self.now, self.listening)
        return standing_of(self.route, "a", self.now, self.listening).state


def rough_log(seed):
    """It has several readings in a second, some on a tick, silences beyond the hold, and missing values."""
    rng = np.random.default_rng(seed)
    t = rng.choice([0, 1, 3, 10, 47, 300, HOLD, 2000], 150, p=[0.2, 0.2, 0.15, 0.15, 0.2, 0.06, 0.02, 0.02]).cumsum()
    power = rng.choice(np.array([0, 90, 400, 2000, "unavailable", -1], object), 150, p=[0.24] * 4 + [0.02] * 2)
    return list(zip(t.tolist(), [*power[:-1], 0], strict=True))


@pytest.mark.parametrize("way", ["live", "fast", "by arrival", "with crashes"])
@pytest.mark.parametrize("seed", range(2))
def test_messages_give_the_windows_and_answers_of_their_file(way, seed, tmp_path):
    log = rough_log(seed)
    pd.DataFrame([(START + t, power) for t, power in log], columns=["time", "power"]).to_csv(
        tmp_path / "log.csv", index=False
    )
    examples = examples_for(plug(), tmp_path / "log.csv", reading=Reading(missing="drop"))
    site = Site(tmp_path, **BARE if way == "by arrival" else {})
    for n, (t, power) in enumerate(log):
        if way == "with crashes" and n % 40 == 39:
            site.crash(back_at=t)
        site.send(1e6 if way == "fast" else t, bare(power) if way == "by arrival" else reading(t, power=power))
    site.wait(site.now - START + 13)
    count = len(examples)
    assert [result["t"] for result in site.results[:count]] == examples.about["t"].tolist()
    windows = np.concatenate([*examples.batches()])
    assert site.windows[:count] == windows[:, :, 0].tolist()
    assert [result["prediction"] for result in site.results[:count]] == list(plug().predict(windows))
    assert count > 100 and len(site.results) <= count + 1 and site.faults <= {"no_value"}


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_quiet_device_is_answered_at_the_clocks_pace_until_its_hold_ends(is_timed, tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(0 if is_timed else None, power=0))
    for until in range(75, int(HOLD), 30):
        site.wait(until)
        assert site.ends[-1] == until - 5 and site.state is DeviceState.WORKING
    site.wait(1e6)
    assert site.ends == list(range(70, int(HOLD), 30)) and site.route.due == math.inf
    assert site.state is DeviceState.SILENT and not site.faults


def test_a_reading_may_be_a_little_late_and_a_later_one_holds_from_then_on(tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(0, power=0))
    site.send(71, reading(70.5, power=2), reading(69.5, power=1))
    assert not site.faults
    site.send(105, reading(95, power=3))
    site.send(106, reading(90, power=4))
    site.wait(145)
    assert site.windows == [[0] * 7 + [1], [0] * 4 + [1, 2, 2, 2], [0, 1, 2, 2, 2, 3, 3, 3]]
    assert site.faults == {"late"}


def test_no_reading_is_lost_when_the_hosts_clock_is_set_back(tmp_path):
    site = Site(tmp_path)
    site.send(30, reading(power=1))
    site.send(10, reading(power=2))
    site.wait(105)
    assert site.windows == [[2] * 8]


def test_a_stored_hold_goes_on(tmp_path):
    """The journal has a snapshot after 90 W at 0 s and 400 W at 35 s, and 2,000 W at 55 s since."""
    shutil.copy(FIXTURES / "journal-v4-held.sqlite", tmp_path / "journal.sqlite")
    site = Site(tmp_path)
    site.wait(75)
    assert site.windows == [[90] * 4 + [400] * 2 + [2000] * 2]


def test_a_message_that_comes_again_does_not_bring_its_value_back(tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(0, power=1), reading(1, power=2), reading(0, power=1))
    site.wait(80)
    assert site.windows == [[1] + [2] * 7] and site.faults == {"duplicate"}


@pytest.mark.parametrize("form", ["json", "bare", "retained"])
def test_channels_may_come_in_messages_of_their_own(form, tmp_path):
    site = Site(tmp_path, channel_count=2, **{} if form == "json" else BARE)
    site.send(0, reading(voltage=230) if form == "json" else bare(230, "voltage", retain=form == "retained"))
    for t, power in [(5, 90), (35, 400)]:
        site.send(t, reading(power=power) if form == "json" else bare(power))
    site.wait(85)
    assert site.windows == [[90] * 3 + [400] * 5]


def test_two_entities_give_the_windows_of_their_file(tmp_path):
    rng = np.random.default_rng(0)
    t = rng.choice([0, 1, 3, 10, 47, 300], 100).cumsum()
    log = pd.DataFrame({"entity_id": rng.choice(["power", "voltage"], 100), "state": range(100), "time": START + t})
    log.to_csv(tmp_path / "log.csv", index=False)
    site = Site(tmp_path, channel_count=2, **BARE)
    for entity, state, time in log.itertuples(index=False):
        site.send(time - START, bare(state, entity))
    site.wait(math.ceil(t[-1] / 10) * 10 + 1)
    windows = np.concatenate([*examples_for(plug(2), tmp_path / "log.csv").batches()])
    assert site.windows == windows[:, :, 0].tolist()


def test_a_tasmota_plug_may_have_a_local_clock_and_change_twice_in_a_second(tmp_path):
    site = Site(tmp_path, topic="tele/+/SENSOR", channels={"power": "ENERGY.Power"})
    for at, power in [(0.1, 90), (0.4, 2000), (0.8, 90)]:
        payload = json.dumps({"Time": "2026-03-02T01:00:00", "ENERGY": {"Power": power}}).encode()
        site.send(at, Message("tele/plug/SENSOR", payload))
    site.wait(75)
    assert (site.ends, site.windows, site.faults) == ([3670], [[90] * 8], set())


def test_a_retained_message_starts_no_hold(tmp_path):
    site = Site(tmp_path, **BARE)
    site.send(0, bare(2000, retain=True))
    site.wait(1000)
    assert not site.results and not site.route.streams


@pytest.mark.parametrize("value", [None, "unknown", "None", math.nan, -1])
def test_a_missing_value_ends_the_hold(value, tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(power=0))
    site.send(75, reading(power=value))
    assert site.state is DeviceState.NO_WINDOW
    site.send(200, reading(power=0))
    site.wait(275)
    assert site.ends == [70, 270] and site.faults == {"no_value"}


@pytest.mark.parametrize(
    ("first", "loss", "ends"),
    [
        (reading(0, power=0), {}, [70, 100, 130, 160, 190, 220, 250, 280, 310, 340, 370]),
        (reading(0, power=0), {"lost_until": START + 200}, [70, 370]),
        (reading(0, power=0, qos=0), {}, [70, 370]),
        (reading(power=0), {}, [70, 270, 300, 330, 360]),
        (reading(power=0, qos=0), {}, [70, 370]),
    ],
)
def test_an_absence_is_bridged_only_if_nothing_can_have_been_missed(first, loss, ends, tmp_path):
    site = Site(tmp_path)
    site.send(0, first)
    site.wait(80)
    site.crash(back_at=200)
    site.commit([], **loss)
    site.send(300, reading(300 if b'"t"' in first.payload else None, power=0))
    site.wait(375)
    assert site.ends == ends


@pytest.mark.parametrize(("qos", "ends"), [(1, [70, 100, 130, 160]), (0, [70, 160])])
def test_an_overload_breaks_the_window_if_a_change_may_have_been_dropped(qos, ends, tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(0, qos, power=0))
    site.send(85, reading(85, qos, power=0), lossy_until=START + 80)
    site.wait(165)
    assert site.ends == ends


def test_after_an_absence_no_tick_is_sampled_until_the_backlog_has_come(tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(0, power=0))
    site.crash(back_at=200)
    for seconds in range(10):
        site.now = site.listening + seconds
        site.commit([], lag=seconds)
    site.commit([reading(40, power=90)], lag=9)
    site.wait(215)
    assert site.windows[0] == [0] * 4 + [90] * 4 and site.ends == [70, 100, 130, 160, 190] and not site.faults


def test_a_lag_that_is_over_does_not_delay_a_quiet_devices_window(tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(0, power=0))
    site.send(70, reading(70, power=90), lag=30)
    site.wait(72.1)
    assert site.ends == [70]


def test_a_retained_value_lets_a_hold_go_on_after_an_absence_and_outlasts_a_crash(tmp_path):
    site = Site(tmp_path, **BARE)
    site.send(0, bare(0))
    site.crash(back_at=95)
    site.commit([bare(90, retain=True)])
    site.crash(back_at=95)
    site.wait(1e6)
    assert site.ends == list(range(170, int(HOLD), 30)) and site.windows[0] == [90] * 8


def test_a_wild_stamp_costs_little_and_the_device_goes_on(tmp_path):
    site = Site(tmp_path)
    site.intake.swap(site.route, runner_with(hold_seconds=1e8, hop=1))
    site.send(0, reading(0, power=0), reading(3e9, power=0), reading(1e30, power=0))
    assert len(site.results) == MAX_WINDOWS + 1
    site.send(10, reading(10, power=90))
    site.wait(85)
    assert (site.ends[-1], site.windows[-1]) == (80, [90] * 8)
    assert site.faults == {"long_silence", "bad_time", "clock_reset"}


def test_a_model_of_another_rate_takes_over_the_held_values(tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(power=90))
    site.wait(75)
    site.intake.swap(site.route, runner_with(rate_hz=0.05))
    site.wait(225)
    assert site.ends == [70, 220] and site.windows[-1] == [90] * 8
    with pytest.raises(InputError, match="report on change"):
        site.route.check(runner_with(rate_hz=0.05, hold_seconds=None))


def test_a_model_of_single_rows_and_one_that_holds_them_can_replace_each_other(tmp_path):
    site = Site(tmp_path)
    site.send(0, reading(power=90))
    rows = edge_ml.train(plugs.history(runs=6), model="tree", window=1)
    site.intake.swap(site.route, Runner.on_counts(rows, rows.id, "numpy", rows.graph.run))
    site.wait(200)
    assert not site.results and not site.faults
    site.intake.swap(site.route, runner_with())
    site.send(200, reading(power="unavailable"), reading(power=0))
    site.wait(275)
    assert site.ends == [270] and not site.faults


def test_a_time_of_day_runs_past_midnight(tmp_path):
    site = Site(tmp_path)
    for n, clock in enumerate(["23:58:00", "23:59:00", "00:00:00", "00:01:00", "00:02:00"]):
        site.send(60 * n, reading(time=clock, power=100 * n))
    times = [result["t"] for result in site.results]
    assert times[0] < 86_400 < times[-1] and set(np.diff(times)) == {30} and not site.faults
