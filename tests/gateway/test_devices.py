"""The examples that ship, and `--check`."""

import json
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import edge_ml
from gateway.checking import check, read_messages, split_message
from gateway.config import configured, read_config
from gateway.storage.intake import Message
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, status_on, wait_until
from tests.support.streams import block

EXAMPLES = Path(__file__).parents[2] / "examples" / "gateway"
DEVICES = {
    "tasmota": (
        "washer",
        {"power": [2, 1940], "current": [0.04, 8.63], "factor": [0.22, 0.99]},
        [1772435700, 1772436000],
        {"taken": 2, "not_data": 2},
    ),
    "zigbee2mqtt": (
        "upstairs/bath room",
        {"temperature": [20.4, 20.4], "humidity": [48.5, 91.2]},
        None,
        {"taken": 2, "not_data": 4},
    ),
    "esphome": (
        "pump",
        {"temperature": [14.5, 14.5], "flow": [42, 1.5], "pressure": [3.1, 0.4]},
        None,
        {"taken": 5, "not_data": 1},
    ),
    "shelly": (
        "shellyplus1pm-a1b2c3",
        {"power": [1180.4, 1102.7], "current": [5.13, 5.13]},
        [1772439300.25, 1772439311.5],
        {"taken": 2, "not_data": 2},
    ),
    "things-stack": (
        "tank-4",
        {"level": [81, 12], "temperature": [8.2, 8.6]},
        [1772439300.25, 1772440200.5],
        {"taken": 2, "not_data": 1},
    ),
}


def example_in(folder, name):
    """With a model that tells the example's two rows apart."""
    config = Path(shutil.copy(EXAMPLES / f"{name}.toml", folder))
    frame = pd.concat([pd.DataFrame(DEVICES[name][1] | {"label": ["first", "second"]})] * 20, ignore_index=True)
    edge_ml.train(frame, model="tree").save(folder / tomllib.loads(config.read_text())["route"][0]["model"])
    config.write_text(config.read_text() + 'engine = "numpy"\n')
    return config


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.toml")} == set(DEVICES)


@pytest.mark.parametrize("name", DEVICES)
def test_an_example_works_through_mosquitto(name, broker, tmp_path):
    device, _, times, counts = DEVICES[name]
    messages = [Message(topic, text.encode()) for topic, text in read_messages(EXAMPLES / f"{name}.txt")]
    words = ["--config", example_in(tmp_path, name), "--broker", str(broker.address), "--state", tmp_path / "s"]
    with subprocess.Popen(
        [sys.executable, "-m", "edge_ml", "gateway", "--json", *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as gateway:
        try:
            assert status_on(broker) == b"online"
            with results_on(broker) as results:
                send(broker, messages)
                wait_until(lambda: len(results) == 2)
        finally:
            gateway.send_signal(signal.SIGTERM)
            closing, log = gateway.communicate(timeout=30)
    assert [(r["device"], r["prediction"]) for r in results.values()] == [(device, "first"), (device, "second")]
    assert times is None or [result["t"] for result in results.values()] == times
    assert json.loads(closing)["counts"] == counts | {"results": 2}
    assert b"only counted" not in log


@pytest.mark.parametrize("name", DEVICES)
def test_check_shows_every_value_of_an_example(name, tmp_path):
    report = check(read_config(example_in(tmp_path, name)), read_messages(EXAMPLES / f"{name}.txt"))
    rows, latest = [], {}
    for outcome in (outcome for message in report["messages"] for outcome in message["routes"] if outcome["taken"]):
        latest = latest | outcome["samples"][0]["first"]
        rows += [latest] * len(outcome["results"])
    assert rows == pd.DataFrame(DEVICES[name][1]).to_dict("records")


def test_check_needs_no_broker_and_keeps_no_state(command, tmp_path):
    words = ["gateway", "--config", example_in(tmp_path, "tasmota"), "--check", "--state", "state"]
    assert "The settings are valid" in command(*words).stdout
    shown = command(*words, "--messages", EXAMPLES / "tasmota.txt").stdout
    assert "device washer, t 1772436000.0: power = 1940.0, current = 8.63, factor = 0.99" in shown
    tried = ["--message", 'tele/a/SENSOR {"ENERGY": {"Power": 1}}', "--message", "elsewhere 1", "--json"]
    first, second = json.loads(command(*words, *tried, expect=1).stdout)["messages"]
    assert first["routes"][0]["causes"] == {"missing_channel": 'the payload has no "ENERGY.Current"'}
    assert second["routes"] == []
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("messages", "settings", "words"),
    [
        (
            [block(0, 10), block(10, 10), block(0, 5, device="b")],
            {},
            "takes 64 samples, and no device gave more than 20",
        ),
        ([block(0, 40), block(40, 40)], {"whole_messages": True}, "no message gave more than 40"),
        ([block(n, at=n / 2) for n in range(64)], {"time_unit": "s"}, "the cause is wrong_rate"),
        ([block(0, 40), block(40, 40, at=400)], {}, "the cause is gap"),
        ([block(0, 64)], {"events": True}, "no new event"),
        ([block(0, 64)], {"only": {"kind": "pump"}}, "the cause is not_data"),
        ([block(0, 64)], {"topic": "other/+"}, "No route has the topic"),
    ],
)
def test_check_says_why_messages_give_no_result(messages, settings, words, tmp_path):
    fitted("linear-svm").save(tmp_path / "m.edgeml")
    config = configured({"route": [{"model": "m.edgeml", "engine": "numpy"} | settings]}, "test", tmp_path)
    (failure,) = check(config, [(each.topic, each.payload.decode()) for each in messages])["failures"]
    assert words in failure


def test_check_fails_unless_each_route_that_takes_messages_answers(command, motor_files, tmp_path):
    route = '[[route]]\nmodel = "motor.edgeml"\nengine = "numpy"\nname = "{0}"\ntopic = "sensors/{0}/data"\n'
    (tmp_path / "g.toml").write_text(route.format("a") + route.format("b"))
    full, short = (f"{each.topic} {each.payload.decode()}" for each in (block(0, 64), block(0, 63, device="b")))
    words = "gateway", "--config", "g.toml", "--check", "--message", full
    assert "The settings are valid" in command(*words).stdout
    shown = command(*words, "--message", short, expect=1).stdout
    assert "No result on b: a window takes 64 samples" in shown and "valid" not in shown


def test_check_takes_binary_payloads_in_hex(tmp_path):
    config = example_in(tmp_path, "shelly")
    config.write_text('[[route]]\nmodel = "heater.edgeml"\nengine = "numpy"\ndecoder = "int16"\nscale = 0.5')
    (message,) = check(read_config(config), [split_message("sensors/a/data 0300feff")])["messages"]
    assert message["routes"][0]["samples"][0]["first"] == {"power": 1.5, "current": -1}


def test_messages_are_read_as_people_save_them(tmp_path):
    (tmp_path / "m").write_bytes(b'\xef\xbb\xbf\r\na b/c {\r\n  "x": 1\r\n}\r\n\r\na b/d 1.5 \r\ne (null)')
    assert read_messages(tmp_path / "m") == [("a b/c", '{\r\n  "x": 1\r\n}'), ("a b/d", "1.5"), ("e", "")]
