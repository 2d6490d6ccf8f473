"""Which device, and why: states, wrong units, health and the state topics, on a clock that the tests move."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.data import examples_for
from edge_ml.engines.runner import Runner
from edge_ml.model import load
from gateway.assembly import assemble
from gateway.config import configured
from gateway.mqtt.connection import connection
from gateway.status import state_topics
from gateway.status.device_table import DeviceTable
from gateway.status.health import Health
from gateway.storage.intake import Message
from gateway.storage.waiting import Arrival
from gateway.streams import roster
from gateway.streams.range_check import RangeCheck
from sensors_sim.broker import Broker, free_port
from sensors_sim.gateway_process import running_gateway
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import PERIOD, SAMPLES, at_50_hz, intake_in, outbox, stamped

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1"


def block(device, number, scale=1.0, size=64):
    rows = SAMPLES[64 * (number % 5) :][:size] * scale
    payload = {"t": number * 64 * PERIOD} | dict(zip(["ax", "ay", "az"], rows.T.tolist(), strict=True))
    return Message(f"sensors/{device}/data", json.dumps(payload).encode())


def garbage(device):
    return Message(f"sensors/{device}/data", b"{oops")


class Bench:
    """A gateway whose broker is a list."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.route = gateway.routes[0]
        self.now = gateway.listening = 1000.0
        self.seconds = 0
        self.published = []
        self.route.roster.clock = lambda: self.now
        self.health = Health(gateway, lambda: self.now)
        gateway.online = True
        gateway.publish = lambda topic, payload, retain: self.published.append((topic, payload))

    def run(self, seconds, messages=lambda _: [], delivering=False):
        for _ in range(seconds):
            self.now += 1
            self.gateway.intake.commit(messages(self.seconds), self.now, self.gateway.listening)
            self.seconds += 1
            if delivering and self.gateway.intake.outbox:
                self.gateway.intake.outbox.clear()
                self.gateway.delivered_at = self.now
            self.gateway.tick()
            self.health.tick()

    def rows(self):
        report = DeviceTable(self.gateway, self.route, {}).report("", "", 100)
        return {row["name"]: row for row in report["devices"]}

    def states(self):
        return {name: row["state"] for name, row in self.rows().items()}

    def retained(self):
        return {topic: json.loads(payload) for topic, payload in dict(self.published).items() if payload}


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:

        def make(model=None, max_devices=1000, **settings):
            stack.close()
            (model or fitted("linear-svm")).save(tmp_path / "motor.edgeml")
            route = {"model": "motor.edgeml", "engine": "numpy"} | settings
            document = {"route": [route], "state": "state", "broker": f"127.0.0.1:{free_port()}", "name": "pi"}
            gateway = assemble(configured(document | {"max_devices": max_devices}, "test", tmp_path))
            stack.callback(gateway.journal.db.close)
            for extension in gateway.extensions:
                stack.callback(extension.close)
            return Bench(gateway)

        yield make


def test_each_device_has_a_state_and_a_reason_and_trouble_comes_first(bench):
    def fleet(n):
        sound = [block("ok10", n), block("ok2", n), *([block("gone", n)] if n < 3 else [])]
        turning = block("turned", n) if n < 3 else garbage("turned")
        return [*sound, turning, garbage("junk"), block("unit", n, 9.81), block("holes", n * n, size=20)]

    site = bench()
    site.run(12, fleet)
    assert list(site.states().items()) == [
        ("junk", "rejected"),
        ("turned", "rejected"),
        ("unit", "out of range"),
        ("gone", "silent"),
        ("holes", "no window yet"),
        ("ok2", "working"),
        ("ok10", "working"),
    ]
    rows = site.rows()
    assert rows["turned"]["reason"] == "the payload is not JSON" and "missing" in rows["holes"]["reason"]
    assert (rows["turned"]["silent_seconds"], rows["turned"]["result_seconds"]) == (0, 9)
    assert {each["device"]: each["state"] for each in site.retained().values()} == site.states()
    told = len(site.published)
    site.run(5, fleet)
    assert len(site.published) == told


def test_silence_is_measured_in_a_devices_own_periods_and_not_while_the_gateway_is_away(bench):
    site = bench()
    site.run(61, lambda n: [block("fast", n), *([] if n % 20 else [block("slow", n // 20)])])
    site.gateway.online = False
    site.run(100)
    assert set(site.states().values()) == {"working"}
    site.gateway.online, site.gateway.listening = True, site.now
    site.run(30)
    assert site.states() == {"fast": "silent", "slow": "working"}
    site.run(31)
    assert site.states()["slow"] == "silent"


@pytest.mark.parametrize("lag", [0, 60])
def test_no_device_is_silent_while_its_messages_may_be_unread(bench, lag):
    """The gateway reads nothing for a minute. It may then take a first message, behind which others still wait."""
    site = bench()
    site.run(5, lambda n: [block("a", n), block("b", n)])
    site.now += 60
    if lag:
        site.gateway.waiting.unstored.append(Arrival(site.now, site.gateway.listening, 0, [block("a", 5)], lag))
        site.gateway.take_first()
    site.gateway.tick()
    assert site.states() == {"a": "working", "b": "working"}
    assert {json.loads(payload)["state"] for _, payload in site.published} == {"working"}
    site.run(1, lambda n: [block("a", 6)])
    assert site.states() == {"a": "working", "b": "silent"}


def test_a_device_beyond_the_limit_is_named(bench):
    site = bench(max_devices=1)
    site.run(3, lambda n: [block("a", n), block("b", n)])
    assert site.states() == {"a": "working", "b": "rejected"} and "max_devices" in site.rows()["b"]["reason"]


def test_made_up_names_fill_neither_memory_nor_the_broker_and_displace_nobody(bench):
    site = bench()
    site.run(2, lambda n: [block("good", n), garbage("junk")])
    site.run(60, lambda n: [block("good", n), *(garbage(f"{n}-{k}") for k in range(100))])
    assert len(site.route.roster.strangers) <= roster.MAX_STRANGERS
    assert list(site.states().items())[:2] == [("junk", "rejected"), ("good", "working")]
    assert len(site.retained()) <= state_topics.MAX_UNPROVEN + 1
    assert len(site.published) <= site.seconds * state_topics.MESSAGES_PER_TICK


def test_the_topic_of_a_forgotten_device_is_cleared_also_after_a_restart(bench):
    site = bench()
    site.run(2, lambda n: [garbage("a")])
    site.now += roster.STRANGER_SECONDS
    site.run(3, lambda n: [garbage("b")])
    assert list(site.retained()) == ["edge-ml/b/state"]
    site = bench()
    site.run(1)
    assert site.published == [("edge-ml/b/state", "")]


@pytest.mark.parametrize(
    ("released", "engine"),
    [(True, "numpy"), (False, "numpy")]
    + [pytest.param(False, engine, marks=pytest.mark.slow) for engine in ("native", "onnx", "tflite")],
)
@pytest.mark.parametrize("settings", [{}, {"smooth": 9}, {"smooth": 9, "on_change": True}], ids=str)
def test_a_wrong_unit_gets_no_confidence_and_is_logged_once(bench, caplog, released, engine, settings):
    site = bench(load(RELEASED / "linear-svm.edgeml") if released else None, engine=engine, **settings)
    site.run(5, lambda n: [block("right", n), block("wrong", n)])
    site.run(1, lambda n: [block("right", n), block("wrong", n, 9.81)])
    assert site.route.streams["wrong"].answers.shown["confidence"] == 0
    site.gateway.intake.outbox.clear()
    site.run(20, lambda n: [block("right", n), block("wrong", n, 9.81)])
    assert all((each["confidence"] == 0) == (each["device"] == "wrong") for each in outbox(site.gateway.intake))
    (line,) = [line for line in caplog.messages if "out of range" in line]
    assert "'wrong'" in line and "9.81 times too large (m/s² for g) in ax, ay, az" in line
    assert site.rows()["wrong"]["reason"] in line
    site.run(6, lambda n: [block("wrong", n)])
    assert site.states()["wrong"] == "working"


@pytest.mark.parametrize("family", ["linear-svm", "linear regression", "kmeans", "mahalanobis anomaly"])
@pytest.mark.parametrize(("factor", "named"), [(9.81, "m/s² for g"), (1 / 9.81, "g for m/s²")])
def test_every_result_says_whether_it_is_out_of_range(bench, family, factor, named):
    site = bench(fitted(family))
    site.run(7, lambda n: [block("right", n), block("wrong", n, factor)])
    flags = {(each["device"], each["out_of_range"]) for each in outbox(site.gateway.intake)}
    assert flags == {("right", False), ("wrong", True)}
    assert site.states() == {"right": "working", "wrong": "out of range"}
    assert named in site.rows()["wrong"]["reason"]


def test_leaving_the_range_is_a_change_that_no_vote_hides(bench):
    site = bench(fitted("mahalanobis anomaly"), smooth=9, on_change=True)
    site.run(5, lambda n: [block("a", n)])
    site.run(1, lambda n: [block("a", n, 9.81)])
    told = [(each["out_of_range"], each["level"]) for each in outbox(site.gateway.intake)]
    assert told == [(False, "normal"), (True, "normal"), (True, "warning")]


def test_an_anomaly_comes_before_sound_devices_and_is_not_out_of_range(bench):
    def shaking(n):
        body = json.loads(block("z", n).payload)
        body["ay"] = [value + (-1) ** at * 5 for at, value in enumerate(body["ay"])]
        return Message("sensors/z/data", json.dumps(body).encode())

    site = bench(load(RELEASED / "mahalanobis-anomaly.edgeml"))
    site.run(8, lambda n: [block("a", n), shaking(n)])
    rows = [(name, row["state"], row["anomalous"]) for name, row in site.rows().items()]
    assert rows == [("z", "working", True), ("a", "working", False)]


def test_a_wrong_unit_is_remembered_over_a_restart_with_the_same_model(tmp_path):
    def restarted(intake, model=None):
        intake.snapshot()
        intake.journal.db.close()
        return intake_in(tmp_path, model)

    intake = intake_in(tmp_path)
    intake.commit([block("a", n, 9.81) for n in range(9)], 0, 0)
    (before,) = intake.routes[0].roster.ranges.suspects.values()
    assert "m/s² for g" in before.finding.reason and before.finding.corrections
    intake = restarted(intake)
    assert intake.routes[0].roster.ranges.suspects == {"a": before}
    assert not restarted(intake, fitted("tree")).routes[0].roster.ranges.suspects


def test_a_guard_alone_names_the_unit(bench):
    site = bench(replace(fitted("linear-svm"), facts={}))
    site.run(6, lambda n: [block("a", n, 9.81)])
    assert "m/s² for g" in site.rows()["a"]["reason"]


@pytest.fixture(scope="module")
def hapt(shared_data):
    model = edge_ml.train(pd.read_csv(shared_data / "hapt" / "train.csv.gz"), model="lda", features="mean,std")
    people = pd.read_csv(shared_data / "hapt" / "test.csv.gz").groupby("subject")
    return model, [np.concatenate(list(examples_for(model, frame).batches())) for _, frame in people]


@pytest.mark.parametrize(
    ("acceleration", "rotation", "named"),
    [
        (1, 1, None),
        (9.81, 1, "m/s² for g"),
        (1 / 9.81, 1, "g for m/s²"),
        (1, 1 / 57.3, "rad/s for °/s"),
        (1, 57.3, "°/s for rad/s"),
    ],
)
def test_real_people_are_out_of_range_only_in_a_wrong_unit(hapt, acceleration, rotation, named):
    model, people = hapt
    runner = Runner.on_counts(model, "", "numpy", model.graph.run)
    doubted, reasons = 0, []
    for windows in people:
        check = RangeCheck(runner)
        windows = windows * np.float32([acceleration] * 3 + [rotation] * 3)
        for window, answer in zip(windows, model.reports(runner.run(windows)), strict=True):
            doubted += len(check.check(["a"], window[None], [answer]))
            reasons.append(check.reason("a"))
    if named:
        assert doubted > 0.9 * len(reasons) and sum(named in (each or "") for each in reasons) > 0.85 * len(reasons)
    else:
        assert not doubted and not any(reasons)


@pytest.mark.parametrize("cause", ["not JSON", "model_error", "gap", "access rules", "acknowledge"])
def test_messages_without_results_are_unhealthy_until_the_broker_is_quiet(bench, cause):
    def messages(n):
        if cause == "gap":
            return [block("a", n * n, size=20)]
        return [garbage("a") if cause == "not JSON" else block("a", n)]

    site = bench()
    if cause == "model_error":
        site.route.runner = site.route.runner._replace(run=lambda _: 1 / 0)
    if cause == "access rules":
        site.gateway.results_dropped = "Its access rules drop them."
    site.run(29, messages, delivering=cause != "acknowledge")
    assert site.health.trouble() is None
    site.run(3, messages, delivering=cause != "acknowledge")
    assert cause in site.health.trouble()
    site.run(31)
    assert site.health.trouble() is None


def test_an_unchanged_answer_and_a_stray_message_are_healthy(bench):
    site = bench(on_change=True, smooth=9)
    site.run(70, lambda n: [block("a", n)], delivering=True)
    assert site.route.counts["unchanged"] > 100 and site.health.trouble() is None
    site.run(101, lambda n: [] if n % 100 != 70 else [garbage("b")])
    assert site.health.trouble() is None


def test_devices_of_another_split_are_healthy_and_not_listed(bench):
    site = bench()
    site.route.table.split_parts = 2
    other = next(name for name in "abcdefgh" if not site.route.table.is_ours(name))
    site.run(40, lambda n: [block(other, n)])
    assert site.health.trouble() is None
    site.run(1, lambda n: [garbage(other)])
    assert not site.rows()


def test_a_refused_login_is_named(bench):
    site = bench()
    site.gateway.online, site.gateway.refusal = False, "The broker refuses the login."
    assert site.health.trouble() == site.gateway.refusal


@pytest.mark.slow
def test_the_state_is_retained_by_default(broker, motor_files, tmp_path):
    seen = []
    with running_gateway(motor_files[0], broker.address, tmp_path / "state"):
        with connection(broker.address, "edge-ml/+/state", seen.append):
            send(broker, [garbage("a")])
            wait_until(lambda: seen)
        with connection(broker.address, "edge-ml/+/state", seen.append):
            wait_until(lambda: len(seen) == 2)
    assert seen[1].retain and json.loads(seen[1].payload)["reason"] == "the payload is not JSON"


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
@pytest.mark.usefixtures("broker")
def test_a_broker_that_refuses_states_still_gets_results(motor_files, tmp_path, protocol):
    folder = tmp_path / "strict"
    folder.mkdir()
    (folder / "acl").write_text("topic sensors/#\ntopic edge-ml/+/result\ntopic edge-ml/gateways/#\n")
    with (
        Broker(folder, extra=[f"acl_file {folder / 'acl'}"]) as strict,
        running_gateway(motor_files[0], strict.address, tmp_path / "state", "--protocol", protocol) as report,
        results_on(strict) as results,
    ):
        for n in range(100):
            send(strict, [block(f"d{n}", 0)])
            wait_until(lambda n=n: len(results) > n)
    assert "disconnected" not in json.dumps(report) and "result_refused" not in json.dumps(report)


def test_a_device_is_not_silent_between_its_first_two_long_blocks(bench):
    site = bench(at_50_hz())
    site.run(30, lambda n: [stamped(50 * n, 500, t=float(n))] if n % 10 == 0 else [])
    assert [json.loads(payload)["state"] for _, payload in site.published] == ["working"]


def test_health_returns_as_soon_as_the_broker_takes_results_again(bench):
    site = bench()
    site.gateway.results_dropped = "The broker drops them."
    site.run(40, lambda n: [block("a", n)])
    assert "The broker drops them." in site.health.trouble()
    site.gateway.results_dropped = None
    site.run(1)
    assert site.health.trouble() is None
