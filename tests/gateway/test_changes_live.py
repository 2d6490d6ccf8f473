"""Devices that report on change, with a real broker and the real commands."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import edge_ml
from edge_ml.data import examples_for
from gateway.mqtt.connection import connection
from gateway.storage.intake import Message
from sensors_sim.gateway_process import running_gateway
from tests.gateway.test_recorder import recording, wait_for_rows
from tests.support import plugs
from tests.support.mqtt import PATIENCE_SECONDS, results_on, send, wait_until

GUIDE = Path(__file__).parents[2] / "docs" / "smart-plug.md"


@cache
def plug():
    return edge_ml.train(plugs.history(runs=6), model="tree", rate=0.1, window=8, hop=3)


def messages_of(history):
    rows = history[["time", "power"]].to_dict("records")
    return [Message("sensors/a/data", json.dumps(row).encode()) for row in rows]


def answers_for(history):
    examples = examples_for(plug(), history)
    predictions = [each for windows in examples.batches() for each in plug().predict(windows)]
    return set(zip(examples.about["t"], predictions, strict=True))


def answers_in(results):
    return [(each["t"], each["prediction"]) for each in list(results.values())]


@contextmanager
def killed_afterwards(broker, folder, *options):
    log = folder / "gateway.log"
    words = [sys.executable, "-m", "edge_ml", "gateway", "--broker", str(broker.address), "--state", "state", *options]
    with log.open("w") as file, subprocess.Popen(words, cwd=folder, stderr=file) as process:
        try:
            wait_until(lambda: "Online at" in log.read_text())
            yield log
        finally:
            process.kill()


@pytest.mark.slow
def test_a_replay_gives_the_answers_of_predict_through_kills(broker, tmp_path):
    """More waits for the gateway than it takes the broker's queue to hold, but the broker drops none of it."""
    history = plugs.history(seed=1, runs=9)
    messages, wanted = messages_of(history), answers_for(history)
    first, second = history.index[history["time"].map(pd.Timestamp).diff().dt.seconds == plugs.HEARTBEAT][[12, -12]]
    plug().save(tmp_path / "plug.edgeml")
    with results_on(broker) as results:
        for part in messages[:first], messages[second:]:
            with killed_afterwards(broker, tmp_path, "plug.edgeml", "--broker-queue", "50"):
                send(broker, part)
                if part[-1] is messages[-1]:
                    wait_until(lambda: wanted <= set(answers_in(results)))
            if part[0] is messages[0]:
                send(broker, messages[first:second])
    assert second - first > 200
    assert len(results) == len({t for t, _ in answers_in(results)}) <= len(wanted) + 1


@pytest.mark.slow
def test_no_window_spans_the_changes_that_a_full_queue_has_dropped(tmp_path, broker):
    broker.stop()
    settings = tmp_path / "mosquitto.conf"
    settings.write_text(re.sub(r"max_queued_messages \d+", "max_queued_messages 50", settings.read_text()))
    broker.start()
    plug().save(tmp_path / "plug.edgeml")
    messages = [
        Message("sensors/a/data", json.dumps({"t": plugs.START + 5 * n, "power": n}).encode()) for n in range(200)
    ]
    with results_on(broker) as results:
        with killed_afterwards(broker, tmp_path, "plug.edgeml"):
            send(broker, messages[:20])
            wait_until(lambda: results)
        send(broker, messages[20:150])
        with killed_afterwards(broker, tmp_path, "plug.edgeml", "--broker-queue", "50") as log:
            send(broker, messages[150:])
            wait_until(lambda: any(t > plugs.START + 950 for t, _ in answers_in(results)))
            assert "a window starts anew" in log.read_text()
    assert not [t for t, _ in answers_in(results) if 5 * 100 < t - plugs.START < 5 * 150 + 70]


@pytest.mark.slow
def test_a_simulated_fleet_gets_every_result(broker, command, tmp_path):
    """Its last window ends with its last reading, so the gateway holds that result back for a late one."""
    plug().save(tmp_path / "plug.edgeml")
    parts = [plugs.history(seed, runs=3).assign(recording=seed) for seed in (1, 2)]
    pd.concat(parts).to_csv(tmp_path / "plugs.csv", index=False)
    options = ["--model", "plug.edgeml", "--score", "--speed", "0", "--broker", broker.address, "--json"]
    with running_gateway(tmp_path / "plug.edgeml", broker.address, tmp_path / "state"):
        score = json.loads(command("simulate", "plugs.csv", *options, "--wait", PATIENCE_SECONDS).stdout)["score"]
    assert score["results"] == score["expected"] > 500 and not score["missing"] and score["accuracy"] > 0.9


def test_a_recording_gives_the_windows_of_its_readings(broker, tmp_path):
    history = plugs.history(seed=1, runs=3).astype({"power": object})
    history.loc[20, "power"] = "unavailable"
    with recording(broker, tmp_path, "--on-change") as process:
        send(broker, messages_of(history))
        wait_for_rows(tmp_path / "live.csv", len(history) - 1)
        process.terminate()
        assert process.wait() == 0
    assert answers_for(tmp_path / "live.csv") == answers_for(history)


def test_a_dry_run_holds_its_one_reading(command, tmp_path):
    plug().save(tmp_path / "plug.edgeml")
    said = command("gateway", "plug.edgeml", "--check", "--message", 'sensors/a/data {"power": 0}').stdout
    assert "result on edge-ml/a/result: idle" in said


@pytest.mark.slow
def test_the_guide_leads_from_a_history_to_a_sensor(broker, command, tmp_path):
    """The made-up appliances run a hundred times as fast as real ones."""
    history = plugs.history()
    seconds = (history["time"].map(lambda time: pd.Timestamp(time).timestamp()) - plugs.START) / 100
    stamps = pd.to_datetime(plugs.START + seconds, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S.%f").str[:-3] + "Z"
    export = pd.DataFrame({"entity_id": "sensor.plug_power", "state": history["power"], "last_changed": stamps})
    export = export[export["state"].diff() != 0]
    runs = pd.DataFrame({"start": stamps, "label": history["label"]})[history["label"] != history["label"].shift()]
    runs = runs.assign(end=runs["start"].shift(-1)).query("label != 'idle'")
    all_the_time = pd.DataFrame({"start": [stamps.iloc[0]], "end": stamps.iloc[-1], "label": "idle"})
    (tmp_path / "plug").mkdir()
    export.to_csv(tmp_path / "plug" / "history.csv", index=False)
    pd.concat([all_the_time, runs]).to_csv(tmp_path / "plug" / "labels.csv", index=False)

    blocks = re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    (settings,) = [text for language, text in blocks if language == "toml"]
    (tmp_path / "plug.toml").write_text(settings)
    lines = [line for language, text in blocks if language == "sh" for line in text.splitlines()]
    *steps, serve = [shlex.split(line)[1:] for line in lines]
    for words in steps:
        command(*words)

    retained = {}

    def shown():
        configs = [json.loads(text) for topic, text in retained.copy().items() if topic.endswith("/prediction/config")]
        return configs and json.loads(retained.get(configs[0]["state_topic"], "{}")).get("prediction")

    def switch(watts):
        send(broker, [Message("ha/sensor/plug_power/state", str(watts).encode())])

    def keep(message):
        retained[message.topic] = message.payload

    with connection(broker.address, "#", keep), killed_afterwards(broker, tmp_path, *serve[1:]):
        for watts, appliance in [(0, "idle"), (88, "fridge"), (0, "idle")]:
            switch(watts)
            wait_until(lambda appliance=appliance: shown() == appliance)
        with results_on(broker) as results:  # a kettle is briefer than a window, and a sensor shows only the latest
            switch(2050)
            wait_until(lambda: "kettle" in dict(answers_in(results)).values())
