import csv
import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from edge_ml import InputError
from edge_ml.data import Reading, read_recordings
from edge_ml.data.health import faults


@pytest.fixture
def logs(tmp_path):
    def write(names, content="x,y\n1,2\n"):
        for name in names.split("|"):
            (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return [tmp_path / "logs" / name for name in names.split("|")]

    return write


def labels(data, **reading):
    return " ".join(read_recordings(data, reading=Reading(**reading)).answers.get("label", ()))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("idle/1.csv|idle/2.csv|run/1.csv", "idle idle run"),
        ("idle/monday.csv|run/monday.csv|run/friday.csv", "idle run run"),
        ("idle.csv|punch.CSV", "idle punch"),
        ("idle.01.csv|idle_3.csv|idle4.csv|idle (2).csv|07-up_down.csv", "idle idle idle idle up_down"),
        ("training/circle.1a2b3c.json|testing/wave.json.4d.ingestion-5e.json", "circle wave"),
        ("fault1.01.csv|fault2.01.csv", "fault1 fault2"),
        ("train/idle/1.csv|test/run/1.csv", "idle run"),
        ("idle_train.csv|idle_test.csv|run_2024-05-01T10.30.00.csv", "idle idle run"),
        ("bus/1.csv|train/1.csv", "bus train"),
        ("subject1/idle.csv|subject2/run.csv", "idle run"),
        ("idle/s01/a.csv|run/s02/day1/a.csv", "idle run"),
        ("idle-2024-05-01_10-00-00/Accelerometer.csv|run-2024-05-01_11-00-00/Accelerometer.csv", "idle run"),
        ("0/a.csv|0/b.csv|1/a.csv", "0 0 1"),
        ("log1.csv|log2.csv", ""),
        ("train.csv|test.csv", ""),
        ("pump_1.csv|pump_2.csv", ""),
    ],
)
def test_labels_come_from_the_names_that_tell_files_apart(logs, names, expected):
    assert labels(logs(names)) == expected


def test_label_from_settles_it(logs):
    files = logs("ann/idle.csv|bob/run.csv", "x,label\n1,own\n")
    found = [labels(files, label_from=origin) for origin in (None, "column", "folder", "file")]
    assert found == ["own own", "own own", "ann bob", "idle run"]
    assert labels(logs("rpm_900.csv|rpm_1200.csv"), label_from="file") == "rpm_900 rpm_1200"
    assert labels(logs("ann.csv|bob.csv", "x,activity\n1,2\n")) == ""


def test_the_other_reading_is_named_where_folders_and_files_could_both_be_labels(logs, caplog):
    assert labels(logs("ann/idle.csv|ann/run.csv|bob/idle.csv")) == "ann ann bob"
    assert "If the classes are 'idle', 'run' instead, pass --label-from file." in caplog.text


def test_a_models_labels_show_which_name_is_meant(logs):
    assert labels(logs("ann/idle.csv|bob/run.csv"), known_labels=["idle", "run"]) == "idle run"
    assert labels(logs("idle/extra.csv"), known_labels=["idle", "run"]) == "idle"
    assert labels(logs("ann.csv|bob.csv"), known_labels=["idle", "run"]) == ""


def test_subjects_come_from_paths(logs):
    recordings = read_recordings(logs("idle/s01_a.csv|idle/s02_a.csv|run/s01/a.csv"))
    assert recordings.about["subject"].tolist() == ["s01", "s02", "s01"]


@pytest.mark.parametrize("pattern", ["logs", "logs/*", "logs/**/*", "logs/[ir]*"])
def test_other_files_are_skipped_and_each_recording_is_read_once(logs, tmp_path, caplog, pattern):
    logs("idle/1.csv|run/1.csv|run/._1.csv|.git/a.csv|run/m.edgeml|run/README.txt")
    logs("run/notes.txt", "Recorded in the lab, with the lid off.\n")
    logs("run/settings.json", '{"gain": 2}')
    logs("run/2.csv", "")
    (tmp_path / "logs/run/up").symlink_to("../run")
    assert labels(str(tmp_path / pattern)) == "idle run"
    assert "Skipped, as they are not recordings" in caplog.text


def test_a_faulty_recording_in_a_folder_is_not_skipped(logs, tmp_path):
    with pytest.raises(InputError, match="No file matches"):
        read_recordings(tmp_path / "*.csv")
    with pytest.raises(InputError, match="no recordings in"):
        read_recordings(tmp_path)
    logs("idle.csv")
    logs("run.csv", "x,y\n1,2\n3,\n")
    with pytest.raises(InputError, match=r'run.csv, line 3: "y" is empty'):
        read_recordings(tmp_path)


def test_stuck_and_clipped_channels_are_named():
    noise = np.random.default_rng(0).normal(size=2000)
    frozen = np.where(np.arange(2000) // 200 == 3, 0.25, noise)
    columns = {"fine": noise, "coarse": (noise * 3).round(), "dead": 0.0, "frozen": frozen, "loud": noise.clip(max=2)}
    found = faults(read_recordings(pd.DataFrame(columns | {"switch": np.arange(2000) // 300 % 2})))
    assert (list(found["stuck"]), list(found["clipped"])) == (["dead", "frozen"], ["loud"])


@pytest.mark.parametrize(("standby", "named"), [(0, False), (1.5, False), (-200, True), (900, True)])
def test_an_idle_appliance_is_not_stuck(standby, named):
    power = np.random.default_rng(0).integers(500, 2000, 1000).astype(float)
    power[200:600] = standby
    found = faults(read_recordings(pd.DataFrame({"t": np.arange(1000) * 10, "power": power})))
    assert (bool(found["stuck"]), any(found.values())) == (named, named)


def test_silence_is_not_stuck_and_sound_has_no_lines(tmp_path):
    sound = np.random.default_rng(0).integers(-9000, 9000, 4000, np.int16)
    sound[:2000] = 0
    wavfile.write(tmp_path / "a.wav", 8000, sound)
    assert not any(faults(read_recordings(tmp_path)).values())
    sound[3000:3100] = 5000
    wavfile.write(tmp_path / "a.wav", 8000, sound)
    assert faults(read_recordings(tmp_path))["stuck"]["ch1"].endswith("a.wav, sample 3001")


def test_from_a_folder_for_each_class_to_predictions(logs, command):
    t = np.arange(400) / 50
    for name, hz in (("idle", 2), ("run", 9)):
        logs(f"{name}/1.csv|{name}/2.csv", pd.DataFrame({"t": t, "x": np.sin(2 * np.pi * hz * t)}).to_csv(index=False))
    trained = command("train", "logs/", "--model", "logistic", "-o", "logs/m.edgeml")
    assert "Labels are taken from the folder names: 'idle' (2 files), 'run' (2 files)." in trained.stderr
    assert json.loads(command("evaluate", "logs/m.edgeml", "logs/run", "--json").stdout)["accuracy"] == 1
    rows = csv.DictReader(command("predict", "logs/m.edgeml", "logs/*/1.csv", "--engine", "numpy").stdout.splitlines())
    assert {(row["file"], row["prediction"]) for row in rows} == {
        ("logs/idle/1.csv", "idle"),
        ("logs/run/1.csv", "run"),
    }
    report = json.loads(command("inspect", "logs", "--json").stdout)
    assert [report[key] for key in ("rows", "recordings", "rate_hz", "labels")] == [1600, 4, 50, ["idle", "run"]]


@pytest.mark.parametrize("name", ["b.edgeml", "b.ONNX", "b.tflite"])
def test_a_model_that_is_named_among_recordings_is_refused(tmp_path, name):
    (tmp_path / "a.csv").write_text("x\n1\n2\n")
    (tmp_path / name).write_bytes(b"a model")
    assert read_recordings(tmp_path).files == 1
    with pytest.raises(InputError, match=f"{name} is a model, not a recording"):
        read_recordings([tmp_path / name, tmp_path / "a.csv"])
