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
        ("meta.txt", "audio/a1.wav\tstreet\t0.0\t0.05\t7\tm\naudio/a2.wav\tstreet\t0.0\t0.05\t9\tm\n", 802),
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
