import csv
import io
import json
import os
import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.main import get_command

from edge_ml import InputError
from edge_ml.cli import app_of
from edge_ml.cli.repeats import LISTS, SINGLE
from edge_ml.cli.scores import FIGURES
from sensors_sim.broker import find_mosquitto, free_port
from tests.support.families import annotated_motors


def test_help_imports_no_heavy_library():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "edge_ml", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in trace.stderr.splitlines()}
    assert "typer" in imported and "train" in trace.stdout
    assert not imported & {"numpy", "pandas", "scipy", "sklearn", "paho", "unicorn", "jinja2"}


def test_the_help_cuts_no_command_short_and_all_but_predict_take_json(command):
    assert "..." not in command("--help").stdout.partition("Commands:")[2]
    for each in get_command(app_of()).commands.values():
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


def figure_from(figure, truth, predicted):
    """The same score, worked out from what `predict` printed."""
    said = predicted["prediction"].fillna("").astype(str)
    if figure == "rmse":
        return metrics.root_mean_squared_error(
            truth[["wear", "heat"]], predicted[["prediction_wear", "prediction_heat"]]
        )
    if figure == "macro_f1":
        flags = np.column_stack([said.str.contains(label) for label in ("bearing", "shaft")])
        return metrics.f1_score(truth[["bearing", "shaft"]].astype(bool), flags, average="macro")
    if figure == "adjusted_rand":
        return metrics.adjusted_rand_score(truth["label"], said)
    return (said[(truth["label"] == "normal").to_numpy()] == "anomaly").mean()


@pytest.mark.parametrize(
    ("options", "figure", "least", "most", "columns"),
    [
        ("--model linear --label wear,heat", "rmse", 0.05, 0.3, "prediction,prediction_wear,prediction_heat"),
        ("--model tree --label bearing,shaft", "macro_f1", 0.95, 1, "prediction"),
        ("--model kmeans --clusters 5", "adjusted_rand", 0.1, 1, "prediction"),
        ("--task anomaly", "false_alarms", 0, 0.05, "prediction,score"),
    ],
)
@pytest.mark.slow
def test_every_task_through_the_commands(command, tmp_path, options, figure, least, most, columns):
    annotated_motors().to_csv(tmp_path / "m.csv", index=False)
    printed = command(
        "train", "m.csv", *options.split(), "--channels", "ax,ay", "--window", 64, "-o", "m.edgeml"
    ).stdout
    assert FIGURES[figure] in printed
    predicted = pd.read_csv(io.StringIO(command("predict", "m.edgeml", "m.csv").stdout))
    level = ",level,why" if "score" in columns else ""
    assert (",".join(predicted), len(predicted)) == (f"recording,subject,t,{columns},out_of_range{level}", 220)
    truth = annotated_motors().groupby("recording").first().loc[predicted["recording"]]
    reported = json.loads(command("evaluate", "m.edgeml", "m.csv", "--json").stdout)[figure]
    assert reported == pytest.approx(figure_from(figure, truth, predicted))
    assert least <= reported <= most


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


def test_no_repeated_option_is_dropped():
    for name, each in get_command(app_of()).commands.items():
        for option in (p for p in each.params if p.param_type_name == "option" and not (p.is_flag or p.multiple)):
            words = [option.opts[0], "1", option.opts[0], "2"]
            if option.name in LISTS and option.name not in SINGLE.get(name, ()):
                assert each.make_context(name, words, resilient_parsing=True).params[option.name] == "1,2"
            else:
                assert "with commas" not in option.help, (name, option.name)
                with pytest.raises(InputError, match=f"{option.opts[0]} takes one value, but is given as 1 and 2"):
                    each.make_context(name, words, resilient_parsing=True)


def test_repeated_lists_add_up_and_the_same_value_may_stand_twice(command, motor_files):
    options = "--channels ax --channels az --features std --features max --window 64 --window 64 --model lda"
    report = json.loads(command("train", "motor.csv", *options.split(), "-o", "m.edgeml", "--json").stdout)
    assert (report["channels"], report["features"]) == (["ax", "az"], ["max", "std"])


@pytest.mark.slow
def test_too_little_memory_is_a_message(command, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150_000, 8)).round(2)).add_prefix("x")
    frame.assign(label=frame.index // 75_000).to_csv(tmp_path / "long.csv", index=False)

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))

    options = ["--window", "2048", "--hop", "1", "--model", "cnn"]
    done = command("train", "long.csv", *options, "-o", "m.edgeml", expect=2, preexec_fn=limit)
    assert "not enough memory" in done.stderr
