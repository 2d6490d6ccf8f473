import inspect
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from edge_ml.cli.record import record
from edge_ml.data import read_recordings
from edge_ml.errors import InputError
from edge_ml.model import Task
from edge_ml.model.events import EventRule
from gateway.mqtt.connection import connection
from tests.support.ptys import PlayedPort
from tests.support.stateful import stateful_model

pytestmark = pytest.mark.slow

SAMPLES = np.random.default_rng(0).integers(-900, 900, (400, 2))
LINES = "".join(f"{10 * at},{x},{y}\r\n" for at, (x, y) in enumerate(SAMPLES))
SESSION = "rst:0x1 (POWERON_RESET)\r\nmillis,x,y\r\n" + LINES


@pytest.fixture
def port(tmp_path):
    played = PlayedPort(tmp_path)
    yield played
    played.unplug()


@pytest.fixture
def start(tmp_path, port):
    """Starts a command on the port, and returns once it listens."""
    started = []

    def run(*arguments, stdin=subprocess.DEVNULL):
        words = [sys.executable, "-m", "edge_ml", *arguments, "--port", port.device]
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(words, cwd=tmp_path, text=True, **pipes))
        await_words(started[-1], "Listening")
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def await_words(process, words):
    assert any(words in line for line in process.stderr)


def await_rows(path, count):
    deadline = time.monotonic() + 120
    while path.read_text().count("\n") <= count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_recording_outlasts_a_reset_a_replug_and_a_kill(start, port, tmp_path):
    process, path = start("record", "-o", "take.csv", "--label", "wave"), tmp_path / "take.csv"
    port.send(SESSION * 2)
    await_rows(path, 800)
    port.unplug()
    await_words(process, "is lost")
    port.plug_in()
    await_words(process, "is back")
    port.send(SESSION)
    await_rows(path, 1200)
    process.kill()
    recordings = read_recordings(path)
    assert (recordings.names, recordings.count, recordings.rate_hz) == (["x", "y"], 3, 100)
    assert_array_equal(recordings.values, np.tile(SAMPLES, (3, 1)))
    assert set(pd.read_csv(path)["label"]) == {"wave"}


@pytest.mark.parametrize("kind", ["rows", "events", "levels"])
def test_predict_prints_what_it_does_for_a_file(kind, start, port, command, tmp_path):
    model = stateful_model(task=Task.ANOMALY) if kind == "levels" else stateful_model()
    (replace(model, events=EventRule(50, 1, background=0)) if kind == "events" else model).save(tmp_path / "m.edgeml")
    options = ["--events"] * (kind == "events")
    (tmp_path / "capture.txt").write_text(SESSION * 2)
    expected = command("predict", "m.edgeml", "capture.txt", *options).stdout.splitlines(keepends=True)
    process = start("predict", "m.edgeml", *options)
    port.send(SESSION * 2)
    assert len(expected) > 5
    assert [process.stdout.readline() for _ in expected] == expected
    process.terminate()
    assert (process.stdout.read(), process.wait()) == ("", 0)


def test_with_no_source_record_speaks_of_the_ports(command):
    assert "serial port" in " ".join(command("record", expect=2).stderr.split())


def test_a_label_from_the_broker_holds_for_what_comes_after_it(start, port, broker, tmp_path):
    process, path = (
        start("record", "-o", "take.csv", "--label", "rest", "--broker", str(broker.address)),
        tmp_path / "take.csv",
    )
    port.send(SESSION)
    await_rows(path, 400)
    with connection(broker.address) as client:
        client.publish("edge-ml/all/label", "wave", qos=1)
        await_words(process, "The label is now")
    port.send(SESSION)
    await_rows(path, 800)
    assert pd.read_csv(path)["label"].tolist() == ["rest"] * 400 + ["wave"] * 400


def test_a_typed_label_holds_for_what_comes_after_it(start, port, tmp_path):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as stdin:
        process, path = start("record", "-o", "take.csv", "--label", "rest", stdin=stdin), tmp_path / "take.csv"
        port.send(SESSION)
        await_rows(path, 400)
        keys.write(b'wave, "big"\n')
        await_words(process, "The label is now")
        port.send(SESSION)
        await_rows(path, 800)
    assert read_recordings(path).answers["label"].tolist() == ["rest"] * 400 + ['wave, "big"'] * 400


def test_a_printed_label_is_written_with_its_row(start, port, tmp_path):
    start("record", "-o", "take.csv", "--label", "other")
    labels = ["rest"] * 150 + ["wave"] * 150 + ["7"] * 100
    port.send("millis,x,y,label\r\n" + "".join(map("{},{}\r\n".format, LINES.split(), labels)))
    await_rows(tmp_path / "take.csv", 400)
    assert read_recordings(tmp_path / "take.csv").answers["label"].tolist() == labels


def test_if_the_default_broker_does_not_answer_record_speaks_of_the_ports(monkeypatch, tmp_path):
    def refuse(*_):
        raise InputError("No broker answers.")

    monkeypatch.setattr("gateway.recorder.recorder.connection", refuse)
    monkeypatch.setattr("edge_ml.cli.listening.on_ending_signals", id)
    with pytest.raises(InputError, match=r"No broker answers.*--port.*serial port"):
        inspect.unwrap(record)(tmp_path / "take.csv", reading={}, access={})
    assert not (tmp_path / "take.csv").exists()
