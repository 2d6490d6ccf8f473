"""What files mean together: the sensors of one take, label files, and a test folder."""

import json
import re
import shlex
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import edge_ml
from edge_ml import InputError
from edge_ml.data import Reading, read_recordings

EPOCH = 1_741_083_300


@pytest.fixture
def write(tmp_path):
    def writer(files):
        for name, content in files.items():
            (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / "logs"

    return writer


def ramp(hz, slope=1, start=0, seconds=2, name="x"):
    """A signal whose value tells its time."""
    t = start + np.arange(round(hz * seconds)) / hz
    return pd.DataFrame({"t": t, name: slope * t}).to_csv(index=False)


def wave(hz, rate=50, start=EPOCH):
    t = np.arange(8 * rate) / rate
    return pd.DataFrame({"time": start + t, "x": np.sin(2 * np.pi * hz * t)}).to_csv(index=False)


def read(data, **reading):
    return read_recordings(data, reading=Reading(**reading))


def labels(recordings):
    return recordings.answers["label"].fillna("").value_counts().to_dict()


def offered(text, option):
    return shlex.split(re.search(rf"{option} ('.*?')", text)[1])[0]


@pytest.mark.parametrize(
    ("slow", "fast", "names"),
    [
        ("Accelerometer.csv", "Gyroscope.csv", ["Accelerometer.x", "Gyroscope.x"]),
        ("acc_1.txt", "gyro_1.txt", ["acc.x", "gyro.x"]),
        ("accel/1.csv", "gyro/1.csv", ["accel.x", "gyro.x"]),
        ("Gravity.csv", "Linear Acceleration.csv", ["Gravity.x", "Linear Acceleration.x"]),
    ],
)
def test_sensors_are_joined_at_the_fastest_ones_times(write, slow, fast, names):
    found = read(write({slow: ramp(20, 3, start=0.5), fast: ramp(50)}))
    t = np.arange(25, 100) / 50
    assert (found.names, found.rate_hz, found.count, found.label_from) == (names, 50, 1, None)
    assert_allclose(found.values, np.c_[3 * t, t], rtol=1e-6)


def test_rate_and_channels_apply_to_the_joined_take(write):
    folder = write({"acc.csv": ramp(50, 3), "gyro.csv": ramp(100), "mag.csv": "t,x\n0,1\n1,\n"})
    found = read(folder, rate=25, channels="gyro.x,acc.x")
    assert (found.names, found.rate_hz) == (["gyro.x", "acc.x"], 25)
    with pytest.raises(InputError, match=r"named after their sensors: acc.x, gyro.x"):
        read(folder, channels="x")


def test_a_phones_export_keeps_its_fast_calibrated_sensors(write):
    files = {f"{name}.csv": ramp(50) for name in ("Accelerometer", "AccelerometerUncalibrated", "Gyroscope", "Novel")}
    files |= {"Light.csv": ramp(1, 7, name="lux"), "Location.csv": "t,speed\n0,1\n1,\n", "Barometer.csv": ""}
    folder = write(files | {"Annotation.csv": "t,text\n0.5,door\n", "Metadata.csv": "version,device\n3,phone\n"})
    found = read(folder)
    assert found.names == ["Accelerometer.x", "Gyroscope.x", "Novel.x"]
    assert "Light is left out, as it is far slower" in " ".join(found.decisions)
    assert read(folder, channels="Gyroscope.x,Light.lux").values[:, 1].tolist() == [0] * 50 + [7] * 50


def test_nothing_is_drawn_across_a_gap_of_one_sensor(write):
    broken = ramp(25, seconds=1) + ramp(25, start=2, seconds=1).partition("\n")[2]
    found = read(write({"acc.csv": ramp(50, seconds=3), "gyro.csv": broken}))
    assert found.stretches.tolist() == [0, 49, 98]


def test_mbientlab_names_give_the_label_that_was_typed(write):
    name = "{}_MetaWear_2025-03-04T10.0{}.00.120_C42732BE255C_{}Hz_1.4.4.csv"
    sensors = {"Accelerometer_12.500": ramp(12.5), "Gyroscope_25.000": ramp(25)}
    takes = enumerate(["idle", "idle", "light"])
    found = read(write({name.format(label, at, key): text for at, label in takes for key, text in sensors.items()}))
    assert (found.names, labels(found)) == (["Accelerometer.x", "Gyroscope.x"], {"idle": 98, "light": 49})


def test_classes_that_sound_like_sensors_stay_classes(write):
    found = read(write({f"{name}.csv": ramp(50) for name in ("acceleration", "rotation", "braking")}))
    assert (found.names, set(labels(found))) == (["x"], {"acceleration", "rotation", "braking"})


def test_two_names_that_may_be_classes_or_sensors_are_asked_about(write):
    folder = write({"rotation.csv": ramp(50), "motion.csv": ramp(50)})
    with pytest.raises(InputError, match=r"pass --label-from file\..*--channels 'motion\.x,rotation\.x'"):
        read(folder)
    assert set(labels(read(folder, label_from="file"))) == {"rotation", "motion"}
    assert set(labels(read(folder, channels="x", known_labels=["rotation", "motion"]))) == {"rotation", "motion"}
    assert read(folder, channels="motion.x,rotation.x").names == ["motion.x", "rotation.x"]


def test_such_names_are_sensors_where_folders_give_the_classes(write):
    folder = write({f"{label}/{name}.csv": ramp(50) for label in ("idle", "run") for name in ("gravity", "rotation")})
    assert read(folder).names == ["gravity.x", "rotation.x"]


def test_files_with_no_channel_in_common_are_sensors(write):
    folder = write({"motor.csv": ramp(50, name="amps"), "oil_temp.csv": ramp(25, name="rpm")})
    assert (
        read(folder).names == read(folder, channels="motor.amps,oil_temp.rpm").names == ["motor.amps", "oil_temp.rpm"]
    )


def test_like_files_of_one_time_offer_the_option_that_joins_them(write):
    folder = write({"front.csv": wave(1), "rear.csv": wave(2)})
    assert read(folder, channels=offered(" ".join(read(folder).decisions), "--channels")).values.shape == (400, 2)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"acc.csv": ramp(50), "gyro.csv": ramp(50, start=9)}, "share no stretch of time"),
        ({"acc.csv": "x\n1\n2\n", "gyro.csv": "x\n1\n"}, "has no time column"),
        ({"acc.csv": ramp(50), "gyro.csv": ramp(25) + "0,1\n"}, "line 52: the time starts again"),
        ({"acc.csv": ramp(50), "gyro.csv": ramp(25) + "2,\n2.04,1\n"}, 'line 52: "x" is empty'),
        ({"idle/acc.csv": ramp(50), "run/gyro.csv": ramp(50)}, "has no gyro file of the same take"),
    ],
)
def test_sensors_that_cannot_be_joined_are_refused_by_cause(write, files, cause):
    with pytest.raises(InputError, match=cause):
        read(write(files))


def test_a_take_that_lacks_a_sensor_offers_the_channels_that_all_have(write):
    folder = write(dict.fromkeys(["idle/acc.csv", "idle/gyro.csv", "run/acc.csv"], ramp(50)))
    with pytest.raises(InputError) as refusal:
        read(folder)
    assert labels(read(folder, channels=offered(str(refusal.value), "--channels"))) == {"idle": 100, "run": 100}


def test_a_model_of_zipped_sensors_works_in_every_command(tmp_path, command):
    (tmp_path / "logs").mkdir()
    for label, hz in (("idle", 2), ("run", 9)):
        with zipfile.ZipFile(tmp_path / f"logs/{label}.zip", "w") as archive:
            archive.writestr("Accelerometer.csv", wave(hz))
            archive.writestr("Gyroscope.csv", wave(hz, rate=25))
            archive.writestr("meta/time.csv", "event,experiment time\nSTART,0\n")
    command("train", "logs", "--model", "logistic", "--window", "32", "-o", "m.edgeml")
    assert edge_ml.load(tmp_path / "m.edgeml").contract.names == ["Accelerometer.x", "Gyroscope.x"]
    assert json.loads(command("evaluate", "m.edgeml", "logs/run.zip", "--json").stdout)["accuracy"] == 1
    assert "idle" in command("predict", "m.edgeml", "logs/idle.zip", "--engine", "numpy").stdout
    assert "joined at the times of Accelerometer" in json.loads(command("inspect", "logs", "--json").stdout)["notes"][1]


def test_edge_impulses_labels_overrule_names_but_only_inside_the_given_paths(write):
    ranges = [{"startIndex": 0, "endIndex": 29, "label": "a"}, {"startIndex": 30, "endIndex": 99, "label": "b"}]
    entries = {
        "idle.1.csv": {"type": "label", "label": "run"},
        "idle.2.csv": {"type": "multi-label", "labels": ranges},
        "walk.3.csv": {"type": "unlabeled"},
    }
    info = {"files": [{"path": f"training/{name}", "label": label} for name, label in entries.items()]}
    files = {f"training/{name}": ramp(50) for name in (*entries, "mixed.csv")}
    structured = {"structuredLabels": {"mixed.csv": ranges}}
    folder = write(files | {"info.labels": info, "training/structured_labels.labels": structured})
    assert labels(read(folder)) == {"run": 100, "a": 60, "b": 140, "": 100}
    assert read(folder / "training/mixed.csv").label_from is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "start,end,label\n0,2,a\n2,5.98,b\n"),
        ("walk.labels.csv", "Label;Start (ms);End (ms)\na;0;2000\nb;2000;5980\n"),
        ("marks.csv", "file,start_row,end_row,activity\nwalk.csv,0,99,a\nwalk.csv,100,299,b\n"),
        ("labels.csv", f"start,end,label\n{EPOCH},{EPOCH + 2},a\n{EPOCH + 2},{EPOCH + 5.99},b\n"),
        ("walk_labels.txt", "0.0\t2.0\ta\n2.0\t5.98\tb\n"),
        ("labels.csv", "start,end,label\n0:00,0:02,a\n0:02,0:05.98,b\n"),
        (
            "labels.csv",
            "start,end,label\n2025-03-04 10:15:00.00,2025-03-04 10:15:02.00,a\n"
            "2025-03-04 10:15:02.00,2025-03-04 10:15:05.99,b\n",
        ),
    ],
)
def test_a_table_of_ranges_labels_the_recording_beside_it(write, name, text):
    found = read(write({"walk.csv": wave(1), name: text}))
    assert found.answers["label"].fillna("").tolist() == ["a"] * 100 + ["b"] * 200 + [""] * 100


def test_ranges_in_an_unknown_unit_or_of_an_unknown_recording_are_refused(write):
    with pytest.raises(InputError, match="State the unit in its header"):
        read(write({"walk.csv": wave(1), "labels.csv": "start,end,label\n0,200,a\n200,400,b\n"}))
    with pytest.raises(InputError, match="of which recording cannot be told"):
        read(write({"run.csv": wave(1)}))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Off.csv Speed_2.csv Speed_3.csv", {"Off", "Speed_2", "Speed_3"}),
        ("idle_1/sub_1.csv idle_2/sub_2.csv run_3/sub_1.csv", {"idle", "run"}),
        ("idle1-2024-05-01_10-00/a.csv idle2-2024-05-01_11-00/a.csv run1/a.csv", {"idle", "run"}),
        ("idle1.a.csv idle2.a.csv run1.a.csv", {"idle", "run"}),
    ],
)
def test_the_offered_pattern_gives_the_other_reading_of_numbers(write, names, expected):
    folder = write(dict.fromkeys(names.split(), ramp(50)))
    pattern = offered(" ".join(read(folder).decisions), "--label-pattern")
    assert set(labels(read(folder, label_pattern=pattern))) == expected


@pytest.mark.parametrize(("pattern", "cause"), [("(", "no regular expression"), (r"(idle)\.", "no label in .*run.csv")])
def test_a_faulty_pattern_is_refused(write, pattern, cause):
    with pytest.raises(InputError, match=cause):
        read(write({"idle.csv": ramp(50), "run.csv": ramp(50)}), label_pattern=pattern)


def test_a_model_remembers_its_pattern(write):
    folder = write({"A-idle-x.csv": wave(2), "B-run-y.csv": wave(9)})
    model = edge_ml.train(folder, model="logistic", window=32, label_pattern=r"[AB]-(\w+)-")
    assert edge_ml.evaluate(model, folder / "B-run-y.csv")["accuracy"] == 1


def test_a_test_folder_is_kept_out_and_scored(write, command):
    swapped = {"testing/idle.csv": wave(9), "testing/run.csv": wave(2)}
    folder = write({"training/idle.csv": wave(2), "training/run.csv": wave(9)} | swapped)
    trained = command("train", "logs", "--model", "logistic", "--window", "32", "-o", "m.edgeml")
    assert "Scores on the test folder" in trained.stdout
    facts = json.loads(command("inspect", "m.edgeml", "--json").stdout)
    assert (facts["validation"]["accuracy"], facts["testing"]["accuracy"], facts["examples"]) == (1, 0, 48)
    report = json.loads(command("inspect", "logs", "--json").stdout)
    assert (report["rows"], report["held_out_rows"]) == (1600, 800)
    assert not read([folder / "training", folder / "testing"]).held_out.any()


def test_one_sensors_column_labels_the_take(write):
    folder = write({"idle/acc.csv": ramp(50), "idle/gyro.csv": "t,x,mode\n0,0,a\n0.1,0,b\n0.2,0,b\n"})
    assert read(folder, label="mode").answers["mode"].tolist() == ["a"] * 5 + ["b"] * 6
    with pytest.raises(InputError, match='has a column "kind"'):
        read(folder, label="kind")


def test_a_workbook_of_sensors_is_named_as_a_file_is(tmp_path):
    frame = pd.DataFrame({"t": np.arange(50) / 50, "x": 1.5})
    for name in ("idle_1", "idle_2", "run_1"):
        with pd.ExcelWriter(tmp_path / f"{name}.xlsx") as book:
            frame.to_excel(book, sheet_name="Accelerometer", index=False)
            frame.to_excel(book, sheet_name="Gyroscope", index=False)
    found = read(tmp_path)
    assert (found.names, labels(found)) == (["Accelerometer.x", "Gyroscope.x"], {"idle": 100, "run": 50})
    pattern = offered(" ".join(found.decisions), "--label-pattern")
    assert set(labels(read(tmp_path, label_pattern=pattern))) == {"idle_1", "idle_2", "run_1"}


def test_a_sensor_that_is_left_out_is_named_once(write):
    sensors = {"Accelerometer": ramp(50), "Gyroscope": ramp(50), "LocationGps": ramp(1)}
    found = read(write({f"{take}/{name}.csv": text for take in ("idle", "run") for name, text in sensors.items()}))
    assert (" ".join(found.decisions).count("LocationGps is left out"), found.files) == (1, 4)
