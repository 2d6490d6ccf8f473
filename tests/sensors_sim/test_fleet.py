import json
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml.errors import InputError
from edge_ml.model.events import EventRule
from firmware_export.targets.chips import chip_named
from firmware_export.verify.stream import events_of, windows_in
from gateway.config import Access
from gateway.mqtt.connection import connection
from gateway.recorder.digits import shortened
from gateway.streams.held import LATENESS_SECONDS
from sensors_sim.broker import QUEUE_MESSAGES, find_mosquitto
from sensors_sim.fleet.node import VirtualNode
from sensors_sim.fleet.payloads import Payload
from sensors_sim.fleet.plan import planned
from sensors_sim.fleet.replay import of_signal
from sensors_sim.fleet.scoring import ReceivedResult, ScoreLimits, Tally, located
from sensors_sim.fleet.sender import FleetSender
from sensors_sim.fleet.simulation import Fleet, ResultInbox
from sensors_sim.fleet.timeline import Emission
from sensors_sim.gateway_process import running_gateway
from sensors_sim.signals import live
from tests.support import plugs
from tests.support.chips import installed
from tests.support.environment import program
from tests.support.families import annotated_motors, fitted, motors
from tests.support.int8_layers import softmax
from tests.support.int8_model import every_kind_of_layer
from tests.support.mqtt import PATIENCE_SECONDS, wait_until
from tests.support.stateful import fading_wake_word
from tests.support.tflite_files import Writer

ROOT = Path(__file__).parents[2]


def as_toml(table, rows):
    def value(v):
        return "{" + ", ".join(f"{k} = {value(x)}" for k, x in v.items()) + "}" if type(v) is dict else json.dumps(v)

    return "".join(f"[[{table}]]\n" + "".join(f"{k} = {value(v)}\n" for k, v in row.items()) for row in rows)


def fleet_of(folder, groups, **keys):
    (folder / "fleet.toml").write_text(as_toml("group", groups))
    return Fleet(planned([str(folder / "fleet.toml")], **keys))


def answers(results):
    return [(result["prediction"], result["confidence"]) for result in results]


def offline(model, timeline):
    ends, size = timeline.window_ends(model.contract), model.contract.window
    values = timeline.as_taken_by(model.contract).values
    return model.reports(model.graph.run(model.contract.quantize([values[at + 1 - size : at + 1] for at in ends])))


def test_every_payload_shape_and_a_node_give_the_models_own_answers(broker, tmp_path):
    model, results = fitted("linear-svm"), []
    model.save(tmp_path / "m.edgeml")
    common = {"source": "motor", "model": "m.edgeml"}
    groups = [common | {"name": name, "payload": name, "topic": name + "/{device}"} for name in get_args(Payload)]
    groups[3]["scale"], groups[4]["topic"] = 0.0001, "value/{device}/{channel}"
    groups += [common | {"name": "node", "chip": "cortex-m0"}, common | {"name": "single", "block": 1}]
    fleet = fleet_of(tmp_path, groups, seconds=0.15, speed=0.2, score=True, wait=PATIENCE_SECONDS)
    # Bare values are joined by their arrival, which a busy machine spreads.
    routes = [route | {"join": PATIENCE_SECONDS} if route["decoder"] == "value" else route for route in fleet.routes()]
    (tmp_path / "gateway.toml").write_text(as_toml("route", routes))
    with (
        running_gateway(tmp_path / "gateway.toml", broker.address, tmp_path / "s", f"--broker-queue={QUEUE_MESSAGES}"),
        connection(broker.address, "edge-ml/+/result", lambda message: results.append(json.loads(message.payload))),
    ):
        first, again = (fleet.run(Access(broker=str(broker.address))).score for _ in range(2))
    assert (first.expected, first.results, first.failures) == (9 * 8, 9 * 8, [])
    assert again.missing == 0  # it is no duplicate of the first; and bare values, with no time, continue its windows
    for timeline in fleet.timelines:
        theirs = [result for result in results if result["device"] == timeline.device]
        assert answers(theirs)[:8] == answers(offline(model, timeline)), timeline.device


def int8_network(folder):
    rng = np.random.default_rng(0)
    net = Writer((1, 64, 3), 0.0171, -9)
    weights = net.constant(rng.integers(-127, 128, (5, 192)), 0.003, dtype="int8")
    softmax(net, net.add("FULLY_CONNECTED", [net.input, weights, None], 0.06, 5, "FullyConnected"), rng)
    return edge_ml.from_tflite(net.save(folder / "net.tflite"), motors())


@pytest.mark.parametrize(("chip", "is_int8"), [("cortex-m0", False), ("atmega328p", False), ("cortex-m0", True)])
def test_node_and_gateway_agree_through_noise_and_reboots(chip, is_int8, broker, tmp_path):
    if chip == "atmega328p":
        program("simavr"), program("avr-gcc")
    (int8_network(tmp_path) if is_int8 else fitted("linear-svm")).save(model := tmp_path / "m.edgeml")
    heard, options = {None: [], chip: []}, {"model": model, "seconds": 0.6, "devices": 3, "speed": 0, "score": True}
    with running_gateway(model, broker.address, tmp_path / "state"):
        for where, results in heard.items():
            fleet = Fleet(planned(["motor"], chip=where, faults="noise=0.2,reboot=1", wait=PATIENCE_SECONDS, **options))
            with connection(broker.address, "edge-ml/+/result", results.append):
                score = fleet.run(Access(broker=str(broker.address))).score
                wait_until(lambda results=results, score=score: len(results) >= score.expected)
            assert score.missing == 0 and len(fleet.timelines[0].runs) == 2
    gateway, node = ([json.loads(message.payload) for message in results] for results in heard.values())
    gateway, node = (sorted(results, key=lambda result: result["device"]) for results in (gateway, node))
    assert answers(node) == answers(gateway) and len(set(answers(node))) > 1
    assert node[0].keys() == gateway[0].keys()


@pytest.mark.parametrize("family", ["naive-bayes", "linear regression", "mahalanobis anomaly"])
def test_a_node_reports_as_the_reference_does(family):
    timeline = of_signal("a", annotated_motors()[:300][["t", "gear", "az", "ay", "ax", "label"]])
    expected = offline(fitted(family), timeline)
    said = [
        json.loads(each.payload) for each in VirtualNode(fitted(family), chip_named("cortex-m0")).emissions(timeline)
    ]
    assert [{key: result[key] for key in expected[0]} for result in said] == expected


@pytest.mark.slow
@pytest.mark.parametrize("board", ["rp2350", "uno"])
def test_a_node_streams_through_an_int8_network(board):
    installed(chip_named(board).core)
    model = every_kind_of_layer()
    model = replace(model, contract=replace(model.contract, rate_hz=100.0))
    names = [channel.name for channel in model.contract.channels]
    signal = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=names)
    timeline = of_signal("a", signal.assign(t=np.arange(600) / 100, label="x")[["t", *names, "label"]])
    expected = offline(model, timeline)
    said = [json.loads(each.payload) for each in VirtualNode(model, chip_named(board)).emissions(timeline)]
    assert [{key: result[key] for key in expected[0]} for result in said] == expected


def test_a_score_worked_out_by_hand():
    """At 1 Hz, with windows of 64 every 32: normal until 320, a fault until 480, normal, and from 640 another."""
    label = np.repeat(["normal", "imbalance", "normal", "outer_race"], [320, 160, 160, 160])
    timeline = of_signal("a", pd.DataFrame({"t": np.arange(800.0), "x": 0.0, "label": label}))
    said = dict.fromkeys(range(63, 800, 32), "normal") | dict.fromkeys([127, 159, 255, 415, 447, 479], "imbalance")
    del said[575]
    tally = Tally(None)
    tally.add(timeline, fitted("linear-svm"), said)
    score = tally.score()
    assert (score.expected, score.missing, score.false_alarms, score.false_alarms_per_hour) == (24, 1, 2, 15)
    assert (score.events, score.undetected, score.slowest_detect_seconds, score.detect_seconds) == (2, 1, 95, None)
    assert score.accuracy == 13 / 23  # wrong: 127, 159, 255; 351 (a tie), 383; 511 (a tie); 703 to 799
    assert not list(score.beyond(ScoreLimits(min_accuracy=0.56, max_false_alarms=15, max_missing=0.05)))
    too_strict = ScoreLimits(min_accuracy=0.6, max_false_alarms=14, max_missing=0, max_detect_seconds=999)
    assert len(list(score.beyond(too_strict))) == 4


@pytest.mark.parametrize("said_once", [False, True])
@pytest.mark.parametrize(("onset", "learned_faults"), [(160, 0), (159, 1)])
def test_learning_is_no_alarm_and_a_fault_that_is_learned_is_noticed(onset, learned_faults, said_once):
    """At 1 Hz, with windows of 64 every 32, a device learns the first 160 samples."""
    label = np.repeat(["normal", "imbalance", "normal"], [onset, 320 - onset, 180])
    timeline = of_signal("a", pd.DataFrame({"t": np.arange(500.0), "x": 0.0, "label": label}))
    learning = dict.fromkeys([63] if said_once else [63, 95, 127, 159], "learning")
    tally = Tally(None)
    tally.add(timeline, fitted("mahalanobis anomaly"), learning | {191: "normal", 415: "anomaly", 447: "normal"})
    score = tally.score()
    assert (score.learning, score.learned_faults) == (len(learning), learned_faults)
    assert (score.false_alarms, score.false_alarms_per_hour, score.false_alarm_share) == (1, 20, 1 / 4)


def test_results_are_placed_on_both_sides_of_a_reboot():
    timeline = of_signal("a", pd.DataFrame({"t": np.arange(20.0), "x": 0.0, "label": "a"}))
    rebooted = replace(timeline, t=np.arange(20.0) % 10, origin=100)
    results = [ReceivedResult("", "a", t, at, "") for at, t in enumerate([103, 107.1, 103, 105, 500])]
    assert located(rebooted, results, None) == {3: 0, 7: 1, 13: 2, 15: 3}


@pytest.mark.parametrize("comes", [True, False])
def test_a_score_waits_for_the_result_that_a_gateway_holds_back_and_no_longer(comes, tmp_path, monkeypatch):
    """A result for a held value, after the device's last reading, does not stand in for it."""
    history = plugs.history(runs=3)
    edge_ml.train(history, model="tree", rate=0.1, window=8, hop=3).save(tmp_path / "m.edgeml")
    history.to_csv(tmp_path / "plug.csv", index=False)
    fleet = Fleet(planned([str(tmp_path / "plug.csv")], model=tmp_path / "m.edgeml", score=True))
    inbox, (timeline,), model, slept = ResultInbox(fleet.groups), fleet.timelines, fleet.groups[0].model, []

    def hear(t):
        result = {"id": str(t), "device": "sim-1", "t": t, "prediction": "idle", "model": model.id}
        inbox.listen(SimpleNamespace(payload=json.dumps(result), retain=False))

    def sleep(seconds):
        slept.append(seconds)
        if comes and sum(slept) > LATENESS_SECONDS:
            hear(last)

    *earlier, last = timeline.t[timeline.window_ends(model.contract)].tolist()
    for t in [*earlier, last + 60]:
        hear(t)
    monkeypatch.setattr("sensors_sim.fleet.awaiting.time", SimpleNamespace(sleep=sleep))
    fleet.await_results(inbox, wait=1)
    assert sum(slept) == pytest.approx(LATENESS_SECONDS + (not comes), abs=0.05)


def test_with_no_gateway_it_ends_and_says_so(broker, motor_files, command):
    options = ["--broker", broker.address, "--model", motor_files[0], "--speed", 0, "--score", "--wait", 0.2, "--json"]
    done = command("simulate", motor_files[1], *options, expect=1)
    assert "No gateway answered" in done.stderr
    assert json.loads(done.stdout)["score"]["missing"] == 20 * 11


@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
def test_the_sender_outlasts_a_broker_restart(broker, protocol):
    def emissions():
        for number in range(2000):
            if number == 900:
                broker.stop()
                starting.start()
            yield Emission(0, f"kept/{number}", b"x")

    starting, sender = Thread(target=broker.start), FleetSender(Access(broker=str(broker.address), protocol=protocol))
    answered, answer = set(), sender.on_answer
    sender.on_answer = lambda mid, reason: (answered.add(sender.waiting[mid].topic), answer(mid, reason))
    assert sender.play(emissions(), 0, 0)[0] == len(answered) == 2000
    starting.join()


def test_short_numbers_are_the_same_float32():
    values = np.random.default_rng(0).integers(0, 0x7F00_0000, 20_000).astype(np.uint32).view(np.float32)
    np.testing.assert_array_equal(shortened(values).astype(np.float32), values)
    assert shortened(np.float32([9.81, 0, -123.456, 1e-5])).tolist() == [9.81, 0, -123.456, 1e-5]


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"devises": 2}, 'group 1: there is no key "devises"'),
        ({"devices": 0}, "group 1, devices"),
        ({"faults": {"loss": 2}}, "loss has a strength of 0 to 1"),
        ({"topic": "a/b"}, "topic has {device}"),
        ({"chip": "cortex-m0"}, "needs a model"),
        ({"payload": "int16", "scale": 1e-6}, "no int16"),
        ({"devices": 100_000}, "fewer devices or seconds"),
        ({"source": "room", "model": "motor.edgeml"}, 'no channel "ax"'),
    ],
)
def test_a_faulty_fleet_is_refused_by_its_cause(group, message, motor_files, tmp_path):
    with pytest.raises(InputError, match=message):
        fleet_of(tmp_path, [{"source": "motor"} | group])


def test_a_fleets_file_finds_signals_beside_it_and_is_written_as_recordings(tmp_path, command):
    (folder := tmp_path / "site").mkdir()
    (folder / "tank.py").write_text(
        "import pandas as pd\ndef level(rng, seconds):\n"
        "    return pd.DataFrame({'t': range(int(seconds)), 'cm': rng.random(), 'valve': 'open', 'label': '=full'})\n"
    )
    (folder / "fleet.toml").write_text(as_toml("group", [{"source": "tank.py:level", "name": "tank", "devices": 2}]))
    command("simulate", "site/fleet.toml", "--seconds", 5, "--seed", 3, "-o", "tanks.csv")
    written = pd.read_csv(tmp_path / "tanks.csv")
    assert written["subject"].tolist() == ["tank-1"] * 5 + ["tank-2"] * 5
    assert written["cm"][0] == pytest.approx(live(f"{folder}/tank.py:level", 3, "tank-1", 5)["cm"][0])
    assert (set(written["valve"]), set(written["label"])) == ({"open"}, {"'=full"})


def test_a_fleet_is_written_before_its_model_exists(tmp_path, command):
    group = 'source = "motor"\ndevices = 2\nmodel = "later.edgeml"\nchip = "cortex-m0"'
    (tmp_path / "fleet.toml").write_text(f"seconds = 0.1\n[[group]]\n{group}\n[score]\nmin_accuracy = 0.9")
    assert "Wrote 400 rows" in command("simulate", "fleet.toml", "-o", "fleet.csv").stdout


def test_the_plugin_imports_nothing_of_ours_until_it_is_used():
    code = (
        "import sys, pytest; old = set(sys.modules); import sensors_sim.pytest_plugin; print(*set(sys.modules) - old)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert sorted(loaded) == ["sensors_sim", "sensors_sim.pytest_plugin"]


@pytest.mark.slow
def test_the_pytest_example_passes(tmp_path):
    if not find_mosquitto():
        pytest.skip("mosquitto is not installed")
    (plugin,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()
    words = ["pytest", "examples/fleet", "-p", plugin, "-p", "no:cacheprovider", f"--basetemp={tmp_path}/run"]
    done = subprocess.run([sys.executable, "-m", *words], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout


@pytest.mark.slow
def test_a_node_publishes_only_the_events_of_a_model_that_has_them():
    model = replace(fitted("linear-svm"), events=EventRule(confidence=60, streak=2))
    frame = motors().groupby("label").head(320)
    timeline = of_signal("a", frame.assign(t=np.arange(len(frame)) / model.contract.rate_hz))
    reports, contract = offline(model, timeline), model.contract
    windows = windows_in(model, contract.quantize(timeline.as_taken_by(contract).values))
    fired = np.flatnonzero(events_of(model, windows, model.graph.run(windows)) >= 0)
    said = [json.loads(each.payload) for each in VirtualNode(model, chip_named("cortex-m0")).emissions(timeline)]
    assert [{key: result[key] for key in reports[0]} for result in said] == [reports[at] for at in fired]
    assert 1 < len(said) < len(reports)


def test_a_node_names_a_wake_word_whose_last_window_is_background():
    model, values = fading_wake_word()
    timeline = of_signal("a", pd.DataFrame({"t": np.arange(len(values)) / 100, "x": values, "label": "none"}))
    said = [json.loads(each.payload) for each in VirtualNode(model, chip_named("cortex-m0")).emissions(timeline)]
    assert [(each["t"], each["prediction"]) for each in said] == [(0.15, "word")]
