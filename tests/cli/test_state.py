import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from edge_ml.model import Task
from edge_ml.model.events import EventRule
from tests.support.stateful import stateful_model

pytestmark = pytest.mark.slow

MODEL = stateful_model()
SAMPLES = np.random.default_rng(0).integers(-900, 900, (2, 400, 2)).astype(float)
"""Two recordings, whose rows take turns in the file."""
ANSWERS = np.stack([MODEL.predict(each.reshape(-1, 4, 2)) for each in SAMPLES], axis=1)


@pytest.fixture(autouse=True)
def files(tmp_path):
    MODEL.save(tmp_path / "m.edgeml")
    frame = pd.DataFrame(SAMPLES.swapaxes(0, 1).reshape(-1, 2), columns=["x", "y"])
    frame = frame.assign(t=np.arange(800) // 2 / 100, recording=["p", "q"] * 400, label=ANSWERS.repeat(4, 0).ravel())
    frame.to_csv(tmp_path / "d.csv", index=False)


@pytest.mark.parametrize("form", ["edgeml", "onnx", "tflite"])
def test_predict_keeps_a_state_for_each_recording(command, form):
    if form != "edgeml":
        assert "keeps state" in command("export", "m.edgeml", "--format", form, "-o", f"m.{form}").stderr
    rows = pd.read_csv(io.StringIO(command("predict", f"m.{form}", "d.csv").stdout))
    assert rows["prediction"].tolist() == ANSWERS.ravel().tolist()
    assert "state: 18 values" in command("inspect", f"m.{form}").stdout


def test_evaluate_and_report_run_the_windows_in_order(command, tmp_path):
    assert json.loads(command("evaluate", "m.edgeml", "d.csv", "--events", "--json").stdout)["accuracy"] == 1
    command("report", "m.edgeml", "d.csv", "-o", "r.html")
    assert "not measured for a model that keeps state" in (tmp_path / "r.html").read_text()


def test_tune_moves_an_event_rule_and_a_threshold(command, tmp_path):
    replace(MODEL, events=EventRule(50, 1, background=0)).save(tmp_path / "e.edgeml")
    command("tune", "e.edgeml", "d.csv", "-o", "e2.edgeml")
    assert len(command("predict", "e2.edgeml", "d.csv", "--events").stdout.splitlines()) > 1
    stateful_model(task=Task.ANOMALY).save(tmp_path / "a.edgeml")
    command("tune", "a.edgeml", "d.csv", "--normal", "a,b,c", "--false-alarms", "0.1", "-o", "a2.edgeml")
    rows = pd.read_csv(io.StringIO(command("predict", "a2.edgeml", "d.csv").stdout))
    assert 18 <= (rows["prediction"] == "anomaly").sum() <= 20


def test_another_hop_and_learning_are_refused(command):
    assert "its hop is fixed" in command("predict", "m.edgeml", "d.csv", "--hop", 2, expect=2).stderr
    assert "cannot learn" in command("learn", "m.edgeml", "d.csv", "-o", "n.edgeml", expect=2).stderr
