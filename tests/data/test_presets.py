"""Exports of home automation and dashboards, and the label tables of sets of sound."""

import json

import numpy as np
import pytest
import soundfile

from edge_ml import InputError
from edge_ml.data import Reading, read_recordings

HISTORY = "entity_id,state,last_changed"


def stamp(minute, day=1):
    return f"2026-03-{day:02}T10:{minute:02}:00.000Z"


def history(entity, day=1):
    return "\n".join([HISTORY, *(f"{entity},{minute % 7},{stamp(minute, day)}" for minute in range(12))]) + "\n"


def test_a_thermostats_attributes_are_channels_beside_the_other_entities(read):
    rows = [f"climate.hall,heat,{stamp(minute)},{20 + minute},21" for minute in range(4)]
    rows += [f"sensor.power,{minute},{stamp(minute)}" for minute in range(4)]
    found = read("\n".join([f"{HISTORY},current_temperature,temperature", *rows, ""]))
    assert found.names == ["climate.hall.current_temperature", "climate.hall.temperature", "sensor.power"]
    assert found.values.tolist() == [[20 + minute, 21, minute] for minute in range(4)]


def test_a_history_may_be_a_list_for_each_entity(read):
    lists = [[{"entity_id": name, "state": str(at), "last_changed": stamp(at)} for at in range(3)] for name in "ab"]
    assert read(json.dumps(lists), name="history.json").values.tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(("second_day", "reading"), [(2, {}), (1, {"label_from": "file"})])
def test_the_entities_of_each_files_own_device_are_one_channel(second_day, reading, tmp_path):
    (tmp_path / "washer.csv").write_text(history("sensor.washer_power"))
    (tmp_path / "dryer.csv").write_text(history("sensor.dryer_power", second_day))
    found = read_recordings(tmp_path, reading=Reading(**reading))
    assert found.names == ["power"] and found.answers["label"].value_counts().to_dict() == {"dryer": 12, "washer": 12}


def test_a_channel_stands_for_no_entity_if_two_end_in_it(read):
    text = history("sensor.a_power") + history("sensor.b_power").partition("\n")[2]
    with pytest.raises(InputError, match='no column "power"'):
        read(text, channels="power")


def test_in_a_wide_log_whose_rows_fill_single_columns_each_value_holds(read):
    rows = [f"{stamp(5 * at)},{at} W," if at % 3 else f"{stamp(5 * at)},,{at} V" for at in range(7)]
    found = read("\n".join(["Time,power,volts", *rows, ""]), hold=3600)
    assert [(each.name, each.unit) for each in found.channels] == [("power", "W"), ("volts", "V")]
    assert found.values.tolist() == [[1, 0], [2, 0], [2, 3], [4, 3], [5, 3], [5, 6]]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("b'{},2.5,3\\r\\n'", [1, 2.5, 3]),
        ('"{},2.5,3"', [1, 2.5, 3]),
        ("[D][sensor:094]: 'Hall': Sending state {}.50000 °C with 1 decimals of accuracy", [1.5]),
        ("rx;{},007,070.5", [1_007_070.5]),
    ],
)
def test_what_programs_print_around_the_numbers_is_taken_off(line, row, read):
    assert read("".join(line.format(first) + "\n" for first in (1, 7, 3, 9))).values[0].tolist() == row


@pytest.mark.parametrize(
    ("name", "text", "labelled"),
    [
        ("REFERENCE.csv", "a1,7\na2,9\n", 1600),
        ("meta.csv", "itemid,set,hasbird\na1,x,7\na2,x,9\n", 1600),
        ("meta.txt", "audio/a1.wav\tstreet\t0.0\t0.05\t7\t1\naudio/a2.wav\tstreet\t0.0\t0.05\t9\t2\n", 802),
        ("meta.csv", "file,start,end,class\na1.wav,58.5,58.62,7\na2.wav,0,0.1,9\n", 1600),
        ("a1.txt", "0.0\t0.02\t7\t0\n0.02\t0.05\t9\t0\n", 401),
        ("a1.lab", "0.0 0.02 7\n0.02 0.05 9\n", 401),
        ("a1.Table.1.txt", "Begin Time (s)\tEnd Time (s)\tHz\tAnnotation\n0\t0.02\t90\t7\n0.02\t0.05\t80\t9\n", 401),
    ],
)
def test_a_table_beside_sound_labels_it(name, text, labelled, tmp_path):
    for clip in ("a1", "a2"):
        soundfile.write(tmp_path / f"{clip}.wav", np.sin(np.arange(800)) / 2, 8000)
    (tmp_path / name).write_text(text)
    labels = read_recordings(tmp_path).answers["label"].dropna()
    assert (sorted(set(map(int, labels))), len(labels)) == ([7, 9], labelled)


def test_binary_prefixes_are_scaled(read):
    assert read("used\n512 KiB\n1.5 MiB\n").values.ravel().tolist() == [2**19, 1.5 * 2**20]


@pytest.mark.parametrize("names", [("11.wav", "12.wav"), ("0011", "0012")])
def test_names_of_clips_may_look_like_numbers(names, tmp_path):
    for name in names:
        soundfile.write((tmp_path / name).with_suffix(".wav"), np.sin(np.arange(800)) / 2, 8000)
    (tmp_path / "labels.csv").write_text("file,label\n{},hum\n{},whine\n".format(*names))
    assert read_recordings(tmp_path).answers["label"].value_counts().to_dict() == {"hum": 800, "whine": 800}


TASK = {"data": {"csv": "/a1.csv"}, "annotations": [{"result": [{"value": {"start": 1, "end": 3, "labels": ["hop"]}}]}]}


@pytest.mark.parametrize(
    ("name", "text", "labelled"),
    [
        ("a1.txt", "1.000000\t3.000000\thop\n", 21),
        ("a1_events.tsv", "onset\tduration\ttrial_type\n1\t2\thop\n", 21),
        ("a1_labels.txt", "tier\t1.0\t3.0\t2.0\thop\ntier\t4.0\t4.5\t0.5\thop\n", 27),
        ("1.json", json.dumps(TASK), 21),
        ("index.csv", "recording,gesture\na1,hop\na2,sit\n", 50),
    ],
)
def test_other_tools_label_a_table(name, text, labelled, tmp_path):
    (tmp_path / "a1.csv").write_text("t,x\n" + "".join(f"{at / 10},{at % 3}\n" for at in range(50)))
    (tmp_path / name).write_text(text)
    assert read_recordings(tmp_path).answers["label"].value_counts().to_dict() == {"hop": labelled}


def test_nanoseconds_since_boot_are_no_unix_time_beside_a_clock_in_seconds(read):
    rows = (f"{1_295_405_261_000 + at * 5_000_000},{at * 0.005:.3f},{at % 3}\n" for at in range(50))
    assert read("timestamp,rel_time,x\n" + "".join(rows)).rate_hz == 200


def test_a_list_of_files_and_their_folds_holds_no_labels(tmp_path):
    for label in ("hum", "whine"):
        soundfile.write(tmp_path / f"{label}_1.wav", np.sin(np.arange(800)) / 2, 8000)
    (tmp_path / "list.csv").write_text("file,fold\nhum_1.wav,1\nwhine_1.wav,2\n")
    assert set(read_recordings(tmp_path).answers["label"]) == {"hum", "whine"}


def test_joined_histories_keep_the_changes_of_each(tmp_path):
    for name, minutes in {"power": (0, 1, 2, 3, 4, 30, 31), "heat": (0, 10, 11, 20, 22, 40)}.items():
        rows = (f"sensor.{name},{minute},{stamp(minute)}" for minute in minutes)
        (tmp_path / f"{name}.csv").write_text("\n".join([HISTORY, *rows, ""]))
    found = read_recordings(tmp_path, reading=Reading(channels="heat.sensor.heat,power.sensor.power", hold=3600))
    assert found.values[4:].tolist() == [[0, 4], [10, 4], [11, 4], [20, 4], [22, 4], [22, 30], [22, 31], [40, 31]]


@pytest.mark.parametrize(("step", "rate"), [(50_000_000, 20), (5_000_000, 200), (20, 50), (3_600_000, 0.00027778)])
def test_a_timestamp_whose_steps_would_be_odd_hours_counts_nanoseconds(step, rate, read):
    rows = (f"{49_105_962_326_000 + at * step},{at % 3}\n" for at in range(50))
    assert read("timestamp,x\n" + "".join(rows)).rate_hz == rate


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("name,tags,time,value", "W,id={name},{time},{value}", ["id=a", "id=b"]),
        ("name,tags,time,value", "W,,{time},{value}", ["value"]),
        ("table,Time,Value,Field", "{table},{time},{value},{name}", ["a", "b"]),
    ],
)
def test_the_series_of_a_query_are_channels(header, row, names, read):
    series = [(table, name, at) for table, name in enumerate("ab") for at in range(9)]
    rows = [row.format(table=table, name=name, time=stamp(at), value=at % 4) for table, name, at in series]
    assert read("\n".join([header, *rows, ""])).names == names


def test_sensorlogs_mark_is_no_channel_but_may_be_the_label(read):
    log = "loggingTime(txt),x(G),label(N)\n" + "".join(f"{stamp(at)},{at % 3},{at // 5}\n" for at in range(10))
    assert read(log).names == ["x(G)"]
    assert list(map(int, read(log, label="label(N)").answers["label(N)"])) == [0] * 5 + [1] * 5


@pytest.mark.parametrize(("key", "names"), [("name", ("a", "b")), ("item", ("a", "b")), ("sensor_id", ("11", "12"))])
@pytest.mark.parametrize("take_turns", [False, True])
def test_readings_of_one_time_under_a_key_are_channels(key, names, take_turns, read):
    series = [(at, which) for which in (0, 1) for at in range(9)]
    rows = [f"{stamp(at)},{names[which]},{at + 50 * which}" for at, which in (sorted(series) if take_turns else series)]
    found = read("\n".join([f"time,{key},value", *rows, ""]))
    assert (found.names, found.values.tolist()) == (list(names), [[at, at + 50] for at in range(9)])


def test_a_key_whose_values_follow_one_another_in_time_names_no_channels(read):
    rows = [f"{stamp(at)},{'ab'[at // 9]},{at % 4}" for at in range(18)]
    assert read("\n".join(["time,name,value", *rows, ""])).names == ["value"]


def test_empaticas_first_rows_are_its_start_and_its_rate(read):
    found = read("1495437325.000000, 1495437325.000000\n32.000000, 32.000000\n" + "-3,61\n4,60\n" * 20)
    assert (found.rate_hz, found.about["t"].iloc[0], found.values[0].tolist()) == (32, 1_495_437_325, [-3, 61])


def test_a_list_of_bare_names_and_words_needs_no_header(tmp_path):
    for name in ("a1", "a2"):
        np.save(tmp_path / f"{name}.npy", np.arange(9.0) % 4)
    (tmp_path / "REFERENCE.csv").write_text("a1,N\na2,A\n")
    (tmp_path / "sample_submission.csv").write_text("file,label\na1.npy,x\na2.npy,x\n")
    assert read_recordings(tmp_path).answers["label"].tolist() == ["N"] * 9 + ["A"] * 9
