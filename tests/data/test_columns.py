"""What each column means: clocks, counters, subjects, long form, and a window in each row."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import edge_ml
from edge_ml import InputError
from edge_ml.data import Reading, cut, read_recordings
from edge_ml.time import clocks

ROWS = 120
X = np.round(np.sin(np.arange(ROWS)), 2)
BEFORE_MIDNIGHT = datetime(2025, 3, 4, 23, 59, 59)


def log(header, before, rows=ROWS):
    """A file whose last column is X, after the cells that `before` gives for each row's number."""
    lines = [header] if header else []
    return "\n".join([*lines, *(f"{before(row)},{X[row]}" for row in range(rows))]) + "\n"


def moment(row, period=0.02):
    return BEFORE_MIDNIGHT + timedelta(seconds=row * period)


def spelled(form, period=0.02):
    def cell(row):
        now = moment(row, period)
        return form.format(now, ms=now.microsecond // 1000)

    return cell


def assert_only_x(recordings, rate):
    assert_array_equal(recordings.values, np.float32(X)[:, None])
    assert recordings.rate_hz == (rate and pytest.approx(rate, rel=1e-4))
    assert len(recordings.stretches) == 2


@pytest.mark.parametrize("header", ["time,x", "Logged at,x", ",x", None])
@pytest.mark.parametrize(
    "form",
    [
        "{:%H:%M:%S}.{ms:03}",
        "{:%H:%M:%S}:{ms:03}",
        "{0.hour}:{0.minute}:{0.second}.{ms:03}",
        "{0.hour}:{0.minute}:{0.second}.{ms}",
        "{0.hour}:{0.minute}:{0.second}:{ms}",
        "{:%M:%S}.{ms:03}",
        "{0:%I:%M:%S}.{ms:03} {0:%p}",
        "{:%Y-%m-%d %H:%M:%S.%f}",
        "{:%Y-%m-%d %H:%M:%S.%f} UTC",
        "{:%Y-%m-%d %H:%M:%S}:{ms:03}",
        "{:%Y-%m-%dT%H.%M.%S}.{ms:03}",
        "{:%d.%m.%Y %H:%M:%S.%f}",
        "{:%m/%d/%y %H:%M:%S.%f}",
        "{:%d-%b-%Y %H:%M:%S.%f}",
        "{:%a %b %d %H:%M:%S.%f %Y}",
    ],
)
def test_a_written_time_is_the_time_whatever_its_name_and_runs_past_midnight(read, header, form):
    assert_only_x(read(log(header, spelled(form))), 50)


@pytest.mark.parametrize("header", ["date,time,x", "Day,Hour,x", None])
@pytest.mark.parametrize("day", ["25/{0.month}/{0.day}", "{0:%d/%m/%Y}", "{0:%Y-%m-%d}"])
def test_a_date_and_a_time_of_day_are_one_time(read, header, day):
    assert_only_x(read(log(header, spelled(day + ",{0:%H:%M:%S}", 13))), 1 / 13)


def test_days_that_may_be_months_are_read_by_option(read):
    content = "day,x\n01/02/2024,1\n02/02/2024,3\n03/02/2024,2\n"
    with pytest.raises(InputError, match="--dates dmy or mdy"):
        read(content)
    assert np.diff(read(content, dates="dmy").about["t"]).tolist() == [86_400, 86_400]


def test_dates_that_do_not_advance_are_no_time(read):
    recordings = read(log("serviced,x", lambda row: f"2024-0{1 + row % 3}-01"))
    assert_only_x(recordings, None)
    assert "--time" in recordings.notes[0]


@pytest.mark.parametrize(
    ("header", "before", "rate"),
    [
        ("epoc (ms),elapsed (s),x", lambda row: f"{1741082400000 + 20 * row},{row / 50}", 50),
        ("loggingTime_ms,x", lambda row: 20 * row, 50),
        ("Zeit (s),x", lambda row: row / 50, 50),
        ("Time (min),x", lambda row: row / 2, 1 / 30),
        (None, lambda row: 1741082400 + row, 1),
        ("timestamp,x", lambda row: 1741082400 + (row + 11) // 30, 30),
        ("timestamp,x", spelled("{:%Y%m%d%H%M%S}", 1), 1),
        ("Date,x", lambda row: 45720 + row, 1 / 86_400),
        ("Timestamp,x", lambda row: 45720.5 + row / 1440, 1 / 60),
        ("Date,Time,x", lambda row: f"{45720 + row // 24},{row % 24 / 24}", 1 / 3600),
        ("created_at,entry_id,x", lambda row: f"{moment(row, 20):%Y-%m-%d %H:%M:%S} UTC,{row + 7}", 0.05),
        ("year,month,day,hour,minute,x", lambda row: f"2025,3,4,{row // 60},{row % 60}", 1 / 60),
        ("Datum,Uhrzeit,x", spelled("{0:%d.%m.%Y},{0:%H.%M.%S}", 1), 1),
        ("time,x", spelled("{:%a %b %d %Y %H:%M:%S} GMT+0100 (Central European Time)", 1), 1),
        ("start_time,time_ms,x", lambda row: f"1741082400,{10 * row}", 100),
        ("PacketCounter,x", lambda row: (row + 200) % 256, None),
    ],
)
def test_clocks_and_counters_are_no_channels(read, header, before, rate):
    assert_only_x(read(log(header, before)), rate)


@pytest.mark.parametrize("name", ["reaction_time", "people_count", "echo (us)", "time_to_failure"])
def test_a_measurement_with_a_name_like_theirs_is_a_channel(read, name):
    values = np.arange(ROWS)[::-1] if name == "time_to_failure" else np.random.default_rng(0).integers(0, 9, ROWS)
    assert_array_equal(read(log(f"{name},x", lambda row: values[row])).values[:, 0], values)


@pytest.mark.parametrize("name", ["T1", "T_amb", "temps", "skin (µS)", "s"])
def test_a_measurement_that_happens_to_rise_is_a_channel(read, name):
    assert read(log(f"{name},x", lambda row: 20 + row)).values[:, 0].tolist() == list(range(20, 20 + ROWS))


def test_months_are_dates(read):
    assert np.diff(read("date,x\n2025-01,1\n2025-02,2\n").about["t"]).tolist() == [31 * 86_400]


@pytest.mark.parametrize(("header", "name"), [("SampleTimeFine,x", "SampleTimeFine"), (None, "ch1")])
def test_a_clock_of_unknown_unit_is_left_out_until_an_option_or_a_rate_tells(read, header, name):
    content = log(header, lambda row: 2_000_000_000 + 20_000 * row)
    assert_only_x(recordings := read(content), None)
    assert f"--time {name} with --time-unit" in recordings.notes[0]
    assert_only_x(read(content, time=name, time_unit="us"), 50)
    assert_only_x(read(content, rate=50), 50)
    assert_only_x(read(content, known_rate=50), 50)
    assert read(content, channels=name).names == [name]
    with pytest.raises(InputError, match="--time-unit"):
        read(content, time=name)


@pytest.mark.parametrize("name", ["t", "ms", "millis", "tick"])
def test_a_devices_clock_is_better_than_stamps_in_bursts(read, name):
    stamp = spelled("{:%H:%M:%S}.{ms:03}")
    recordings = read(log(f"time,{name},x", lambda row: f"{stamp(row // 3 * 3)},{20 * row}"))
    assert_only_x(recordings, 50)
    assert_allclose(np.diff(recordings.about["t"]), 0.02)


@pytest.mark.parametrize("rows", [60, ROWS])
@pytest.mark.parametrize("within", [0, 0.001])
def test_stamps_in_bursts_give_the_exact_rate(read, rows, within):
    recordings = read(log("t,x", lambda row: row // 5 / 10 + row % 5 * within, rows))
    assert (recordings.rate_hz, len(recordings.stretches)) == (50, 2)


def test_a_word_in_place_of_a_time_costs_only_its_row(read):
    recordings = read(log("time,x", lambda row: "Time" if row in (20, 70) else moment(row).isoformat()))
    assert_array_equal(recordings.values[:, 0], np.delete(np.float32(X), [20, 70]))
    assert recordings.rate_hz == 50


def test_a_far_slower_sensor_is_left_out_with_a_note_or_filled(read):
    content = log("t,lux,x", lambda row: f"{row},{'' if row % 7 else 5}")
    assert_only_x(recordings := read(content), 1)
    assert "--missing fill" in recordings.notes[0]
    assert read(content, missing="fill").values[:, 0].tolist() == [5] * ROWS


def test_a_model_reads_later_files_with_the_same_options(tmp_path):
    rows = [
        f"{who},{label},{50_000_000 * row},{size * X[row]}\n"
        for who in (7, 8, 9)
        for label, size in (("calm", 1), ("shake", 9))
        for row in range(ROWS)
    ]
    (path := tmp_path / "log.txt").write_text("".join(rows))
    options = {"subject": "ch1", "label": "ch2", "time": "ch3", "time_unit": "ns"}
    recordings = read_recordings(path, reading=Reading(**options))
    assert (recordings.names, recordings.rate_hz, recordings.about["subject"].nunique()) == (["ch4"], 20, 3)
    model = edge_ml.train(path, model="tree", window=16, **options)
    assert edge_ml.evaluate(model, path, **options)["accuracy"] == 1


@pytest.mark.parametrize("option", ["time", "subject"])
def test_a_mistyped_column_is_refused(read, option):
    with pytest.raises(InputError, match='no column "who"'):
        read("t,x\n0,1\n", **{option: "who"})


def test_influxdb_has_a_channel_for_each_series(read):
    lines = [",result,table,_start,_stop,_time,_value,_field,_measurement,floor"]
    for table, (field, floor) in enumerate([("heat", 1), ("heat", 2), ("damp", 1)]):
        for row in range(3):
            stamps = f"2025-03-04T09:00:00Z,2025-03-05T09:00:00Z,2025-03-04T10:00:{row}0Z"
            lines.append(f",,{table},{stamps},{10 * table + row},{field},room,{floor}")
    recordings = read("\n".join(lines))
    assert (recordings.names, recordings.rate_hz) == (["damp", "heat.1", "heat.2"], 0.1)
    assert recordings.values.tolist() == [[20, 0, 10], [21, 1, 11], [22, 2, 12]]


def test_an_influxdb_export_without_fields_is_refused_by_cause(read):
    with pytest.raises(InputError, match='"_field" is empty'):
        read("table,_time,_value,_field,host\n0,2025-03-04T10:00:00Z,1,,a\n0,2025-03-04T10:00:10Z,2,,a\n")


def test_an_empty_column_is_left_out_with_a_note(read):
    recordings = read(log("timestamp,spare,x", lambda row: f"{1741082400 + row // 30},"))
    assert_only_x(recordings, 30)
    assert recordings.notes == ['"spare" is empty, so it is no channel.']


def test_unavailable_is_missing_and_needs_no_option(read):
    long = "t,entity,state\n0,a,1\n0,b,2\n1,b,unavailable\n1,a,3\n2,a,5\n2,b,6\n"
    assert read(long).values.tolist() == read("t,a,b\n0,1,2\n1,3,unavailable\n2,5,6\n").values.tolist()
    assert read(long).values.tolist() == [[1, 2], [5, 6]]
    assert read(long, missing="fill").values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_sensors_that_take_turns_in_one_file_are_not_stacked(read):
    rows = [f"{20 * row},acc,{row % 3},1\n{20 * row + 3},gyro,{-row % 4},2\n" for row in range(9)]
    recordings = read("time_ms,sensor,x,y\n" + "".join(rows))
    assert (recordings.names, recordings.rate_hz) == (["acc.x", "acc.y", "gyro.x", "gyro.y"], 50)
    assert recordings.values.tolist() == [[row % 3, 1, -row % 4, 2] for row in range(9)]


WINDOWS = np.round(np.random.default_rng(0).normal(size=(6, 24)), 2)


def window_rows(values, labels=None):
    frame = pd.DataFrame(values)
    if labels:
        frame.insert(0, "label", labels)
    return frame.to_csv(header=False, index=False)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_row_is_a_recording_by_the_option_that_a_note_names(read, channels):
    assert "--rows-are-windows" in read(window_rows(WINDOWS)).notes[0]
    recordings = read(window_rows(WINDOWS), rows_are_windows=True, interleaved=channels)
    assert_array_equal(recordings.values, np.float32(WINDOWS).reshape(-1, channels))
    assert recordings.stretches.tolist() == list(range(0, 144 // channels + 1, 24 // channels))


@pytest.mark.parametrize(
    ("values", "labels", "label"),
    [(WINDOWS, [1, 2] * 3, None), (WINDOWS, ["a", "b"] * 3, None), (np.round(WINDOWS * 100), [1, 2] * 3, "ch1")],
)
def test_the_first_column_of_a_row_may_be_its_label(read, values, labels, label):
    recordings = read(window_rows(values, labels), rows_are_windows=True, label=label)
    assert_array_equal(recordings.values[:, 0], np.float32(values).ravel())
    codes, found = cut(recordings, 24, 24).labels()
    assert [found[code] for code in codes] == labels


def test_a_padded_row_is_shorter_and_a_faulty_one_is_named(read):
    assert read("1.5,2,3\n4,5,NaN\n", rows_are_windows=True).stretches.tolist() == [0, 3, 5]
    with pytest.raises(InputError, match=r"line 1: 3 values .* --interleaved"):
        read("1.5,2,3\n4,5,6\n", rows_are_windows=True, interleaved=2)
    with pytest.raises(InputError, match='line 2: "ch1" is empty'):
        read("1.5,2,3\n4,,6\n", rows_are_windows=True)


@pytest.mark.parametrize(("step", "rate", "unit"), [(20, 50, "ms"), (16_667, 60, "us"), (1, 1, "s"), (1, 500, None)])
def test_a_known_rate_tells_a_clocks_unit(step, rate, unit):
    assert clocks.unit_by_rate(step, [None, rate]) == unit
