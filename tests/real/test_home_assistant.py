"""What a real Home Assistant makes of the gateway's MQTT discovery."""

import json
import re
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from gateway.storage.intake import Message
from sensors_sim.broker import Broker, find_mosquitto
from sensors_sim.gateway_process import running_gateway
from tests.real.environments import installed
from tests.support import knocks
from tests.support.adaptive_fleet import FAULT_HOP, LEARN, detector, hops
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import SAMPLES, block

pytestmark = pytest.mark.real

ODD_NAME = "{{ 7 * 6 }} <b>é's\\"

COMPLAINT = re.compile(r"homeassistant\.(?:components\.mqtt\.(?!client)|helpers\.template).*")
"""These loggers tell of a message or a template that is of no use. Others may only say that the machine is busy."""


class HomeAssistant:
    """Reads what run_home_assistant.py has printed."""

    def __init__(self, process, folder):
        self.process = process
        self.folder = folder

    def is_running(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return True

    def changes(self, device):
        lines = (self.folder / "changes").read_text().split("\n")[:-1]
        return [change for change in map(json.loads, lines) if change["device"] == device]

    def states(self, device):
        latest = {f"{change['platform']} {change['name']}": change["state"] for change in self.changes(device)}
        return {entity: state for entity, state in latest.items() if state is not None}

    def comes_to_show(self, device, expected):
        try:
            wait_until(lambda: self.is_running() and self.states(device) == expected)
        except AssertionError:
            assert self.states(device) == expected


@contextmanager
def home_assistant_on(broker, folder):
    script = Path(__file__).with_name("run_home_assistant.py")
    words = [installed("home-assistant/bin/python"), "-I", script, folder, *map(str, broker.address[:2])]
    folder.mkdir(exist_ok=True)
    with (
        (folder / "changes").open("w") as changes,
        (folder / "log").open("w") as log,
        subprocess.Popen(words, stdin=subprocess.PIPE, stdout=changes, stderr=log) as process,
    ):
        try:
            yield HomeAssistant(process, folder)
        finally:
            process.kill()
    assert not COMPLAINT.findall((folder / "log").read_text())


@pytest.fixture
def broker(tmp_path):
    if not find_mosquitto():
        pytest.skip("mosquitto is not installed")
    with Broker(tmp_path, extra=["log_type error", "log_type subscribe"]) as running:
        yield running


@pytest.fixture
def home(broker, tmp_path):
    with home_assistant_on(broker, tmp_path / "home") as running:
        wait_until(lambda: running.is_running() and "homeassistant/sensor/" in broker.log.read_text())
        yield running


def gateway_for(model, broker, folder, *options):
    model.save(folder / "model.edgeml")
    options = ["--home-assistant", "--engine", "numpy", *options]
    return running_gateway(folder / "model.edgeml", broker.address, folder / "state", *options)


def as_sensors(model, window):
    (report,) = model.reports(model.run([window]))
    return {"sensor Prediction": report["prediction"], "sensor Confidence": str(round(100 * report["confidence"]))}


def test_a_classifier_shows_its_last_answer_while_its_gateway_is_online(home, broker, tmp_path):
    model = fitted("linear-svm")
    model = replace(model, labels=(ODD_NAME, *model.labels[1:]))
    first_of = {model.predict(SAMPLES[None, at : at + 64])[0]: at for at in range(0, len(SAMPLES) - 64, 400)}
    assert first_of.keys() == set(model.labels)
    with gateway_for(model, broker, tmp_path):
        for turn, first in enumerate(first_of.values()):
            send(broker, [block(first, 64, at=64 * turn, device=ODD_NAME)])
            home.comes_to_show(ODD_NAME, expected := as_sensors(model, SAMPLES[first : first + 64]))
    home.comes_to_show(ODD_NAME, dict.fromkeys(expected, "unavailable"))
    with gateway_for(model, broker, tmp_path):
        home.comes_to_show(ODD_NAME, expected)


def test_home_assistant_finds_a_device_that_was_there_before_it(broker, tmp_path):
    model = fitted("linear-svm")
    with gateway_for(model, broker, tmp_path), results_on(broker) as results:
        send(broker, [block(0, 64)])
        wait_until(lambda: results)
        with home_assistant_on(broker, tmp_path / "home") as home:
            home.comes_to_show("a", as_sensors(model, SAMPLES[:64]))


def test_a_detector_is_unknown_while_it_learns_and_a_problem_in_alarm(home, broker, tmp_path):
    learn = ["--learn", LEARN]
    with gateway_for(detector(), broker, tmp_path, *learn), results_on(broker) as results:
        send(broker, hops("pump", 0, 10))
        unknown = dict.fromkeys(["binary_sensor Anomaly", "sensor Level", "sensor Score"], "unknown")
        home.comes_to_show("pump", unknown | {"sensor Why": ""})
        for first, end, level, problem in ((10, FAULT_HOP, "normal", "off"), (FAULT_HOP, 200, "alarm", "on")):
            send(broker, hops("pump", first, end))
            wait_until(lambda end=end: len(results) == end - 1)
            *_, last = results.values()
            assert bool(last["why"]) == (level == "alarm")
            reasons = {"sensor Why": last["why"], "sensor Score": str(last["score"])}
            home.comes_to_show("pump", {"binary_sensor Anomaly": problem, "sensor Level": level} | reasons)


def test_each_event_fires_once_with_its_confidence(home, broker, tmp_path):
    frame, labels = knocks.stream(count=8)

    def rows(part):
        payload = frame[part][knocks.CHANNELS].to_dict("list") | {"t": frame["t"][part.start]}
        return Message("sensors/door/data", json.dumps(payload).encode())

    def fired():
        changes = [change for change in home.changes("door") if change["state"] not in ("unknown", "unavailable")]
        return [(change["attributes"]["event_type"], change["attributes"]["confidence"]) for change in changes]

    with gateway_for(knocks.door(), broker, tmp_path), results_on(broker) as results:
        send(broker, [rows(slice(0, 150))])
        home.comes_to_show("door", {"event Event": "unknown"})
        wait_until(lambda: "edge-ml/door/result" in broker.log.read_text())
        send(broker, [rows(slice(150, None))])
        wait_until(lambda: len(fired()) >= len(labels) and len(results) == len(labels))
        assert fired() == [(result["prediction"], result["confidence"]) for result in results.values()]


def test_a_new_model_brings_its_entities_and_takes_the_old_ones_away(home, broker, tmp_path):
    """One model comes while the gateway runs, and one while it is stopped."""
    regression, multilabel, clusters = map(fitted, ["linear regression", "tree multilabel", "kmeans"])

    def answer_of(model, turn):
        send(broker, [block(0, 64, at=64 * turn)])
        return model.reports(model.run(SAMPLES[None, :64]))[0]["prediction"]

    with gateway_for(regression, broker, tmp_path):
        targets = answer_of(regression, 0)
        home.comes_to_show("a", {f"sensor {name}": str(value) for name, value in targets.items()})
        multilabel.save(tmp_path / "model.edgeml")
        wait_until(lambda: multilabel.id[:12] in (tmp_path / "state" / "log").read_text())
        present = answer_of(multilabel, 1)
        flags = {f"binary_sensor {name}": "on" if name in present else "off" for name in multilabel.labels}
        home.comes_to_show("a", flags)
    with gateway_for(clusters, broker, tmp_path):
        home.comes_to_show("a", {"sensor Prediction": str(answer_of(clusters, 2))})
