import csv
import io
import json
import os
import subprocess
import sys

import pytest
from typer.main import get_command

from edge_ml.cli import app
from edge_ml.cli.show import FIGURES
from sensors_sim.broker import find_mosquitto, free_port
from tests.families import annotated_motors


def test_help_imports_no_heavy_library():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edge_ml", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in trace.stderr.splitlines()}
    assert "typer" in imported and "train" in trace.stdout
    assert not imported & {"numpy", "pandas", "scipy", "sklearn", "paho", "unicorn", "jinja2"}


def test_the_help_cuts_no_command_short_and_all_but_predict_take_json(command):
    assert "..." not in command("--help").stdout.partition("Commands:")[2]
    for each in get_command(app).commands.values():
        assert any("--json" in option.opts for option in each.params) == (each.name != "predict"), each.name
        assert all(option.help for option in each.params), each.name


def test_from_recordings_to_verified_c(command, motor_files, tmp_path):
    data = motor_files[1]
    seen = json.loads(command("inspect", data, "--json").stdout)
    assert (seen["rows"], seen["recordings"], seen["channels"], seen["rate_hz"]) == (8000, 20, ["ax", "ay", "az"], 2000)
    printed = command(
        "train", data, "--model", "knn", "--window", 100, "--hop", 100, "--pca", 0.9, "-o", "m.edgeml"
    ).stdout
    assert all(words in printed for words in ("subjects kept apart", "precision", "recall", "F1", "Confusion matrix"))
    facts = json.loads(command("inspect", "m.edgeml", "--json").stdout)
    assert (facts["kind"], facts["labels"], facts["validation"]["examples"]) == ("knn", seen["labels"], 80)
    assert facts["id"] in command("inspect", "m.edgeml").stdout
    scores = json.loads(command("evaluate", "m.edgeml", data, "--json").stdout)
    rows = list(csv.DictReader(io.StringIO(command("predict", "m.edgeml", data, "--engine", "native").stdout)))
    assert scores["accuracy"] == sum(row["recording"].endswith(row["prediction"]) for row in rows) / 80
    command("export", "m.edgeml", "--format", "c", "--name", "pump", "-o", "c")
    assert sorted(path.name for path in (tmp_path / "c").iterdir()) == ["pump.c", "pump.h"]
    cost = json.loads(command("verify", "m.edgeml", data, "--chip", "cortex-m4", "--json").stdout)
    assert (cost["examples"] - cost["extreme_examples"], cost["mismatches"]) == (80, 0)
    assert cost["ram_bytes"] > 600 < cost["flash_bytes"] < cost["instructions"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent.csv -o motor.edgeml", "Cannot read absent.csv"),
        ("train motor.csv --window 999 -o motor.edgeml", "no recording is as long"),
        ("train motor.csv -o motor.csv", "is also an input"),
        ("train motor.csv -o .", "not a plain file"),
        ("predict motor.edgeml other.csv", 'other.csv has no column "az"'),
        ("export motor.csv -o c", "motor.csv is not an edge-ml model"),
        ("export motor.edgeml -o motor.csv", "not a folder"),
        ("verify motor.edgeml --chip z80", 'no chip "z80"'),
        ("gateway motor.edgeml --topic a/#/b --broker {nobody}", "no topic filter"),
        ("gateway motor.edgeml --broker http://x", "mqtt://HOST:PORT"),
        ("simulate motor.csv --broker {nobody}", "No broker at"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(command, motor_files, tmp_path, arguments, message):
    (tmp_path / "other.csv").write_text("ax,ay\n1,2\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = command(*arguments.format(nobody=f"mqtt://127.0.0.1:{free_port()}").split(), expect=2)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "figure", "columns"),
    [
        ("--model linear --label wear,heat", "rmse", "prediction,prediction_wear,prediction_heat"),
        ("--model tree --label bearing,shaft", "macro_f1", "prediction"),
        ("--model kmeans --clusters 5", "adjusted_rand", "prediction"),
        ("--task anomaly", "false_alarms", "prediction,score"),
    ],
)
@pytest.mark.slow
def test_every_task_through_the_commands(command, tmp_path, options, figure, columns):
    annotated_motors().to_csv(tmp_path / "m.csv", index=False)
    printed = command(
        "train", "m.csv", *options.split(), "--channels", "ax,ay", "--window", 64, "-o", "m.edgeml"
    ).stdout
    assert FIGURES[figure] in printed
    assert json.loads(command("evaluate", "m.edgeml", "m.csv", "--json").stdout)[figure] >= 0
    lines = command("predict", "m.edgeml", "m.csv").stdout.splitlines()
    assert (lines[0], len(lines)) == (f"recording,subject,t,{columns}", 221)


def test_predictions_stay_text_in_a_spreadsheet(command, tmp_path):
    (tmp_path / "rows.csv").write_text('x,label\n0,=1+1\n10,-3\n20,"a,b"\n')
    command("train", "rows.csv", "--model", "tree", "-o", "m.edgeml")
    rows = csv.DictReader(io.StringIO(command("predict", "m.edgeml", "rows.csv").stdout))
    assert [row["prediction"] for row in rows] == ["'=1+1", "-3", "a,b"]


def test_the_demo_on_real_gestures(command, shared_data, tmp_path):
    if not find_mosquitto():
        pytest.skip("mosquitto is not installed")
    report = json.loads(command("demo", shared_data / "xiao_gestures" / "train.csv.gz", "--json").stdout)
    live = report["gateway"]
    assert (live["broker"], live["engine"], report["verify"]["mismatches"]) == ("mosquitto", "native", 0)
    predicted = command("predict", "edge-ml-demo/model.edgeml", shared_data / "xiao_gestures" / "train.csv.gz").stdout
    assert live["equal"] == live["results"] == predicted.count("\n") - 1


@pytest.mark.slow
def test_the_demo_needs_nothing_but_python(command, tmp_path):
    printed = command("demo", "--model", "linear-svm", env=os.environ | {"PATH": ""}).stdout
    assert all(words in printed for words in ("built by zig", " 0 mismatches", "880 of 880 results", "amqtt"))
    assert {"model.edgeml", "model.c", "model.h"} <= {path.name for path in (tmp_path / "edge-ml-demo").iterdir()}
