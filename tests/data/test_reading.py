import gzip
import json
import re

import numpy as np
import pytest

from edge_ml import InputError
from edge_ml.data import Reading, cut, read_recordings
from tests.support.families import motors

CLEAN = "t,ax,ay,label\n0,9.81,1,idle\n0.5,9.79,-2.5,idle\n1,10,3,run\n"
ROWS = [
    {"t": 0, "ax": 9.81, "ay": 1, "label": "idle"},
    {"label": "idle", "ay": -2.5, "ax": "9.79", "t": 0.5},
    {"t": 1, "ax": 10, "ay": 3, "label": "run"},
]


def stamped(*stamps, name="t"):
    return f"{name},ax,ay,label\n{stamps[0]},9.81,1,idle\n{stamps[1]},9.79,-2.5,idle\n{stamps[2]},10,3,run\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "  "),
        CLEAN.replace("label\n", "label\ns,m/s²,[g],-\n"),
        "\n".join(map(json.dumps, ROWS)),
        json.dumps(ROWS, indent=2).encode("utf-16"),
        "t,sensor,value,label\n" + "".join(f"{r['t']},{c},{r[c]},{r['label']}\n" for c in ("ax", "ay") for r in ROWS),
        CLEAN.replace(",", ", ").replace("\n", "\r"),
        CLEAN.replace("\n", ",,\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        "Pump test, 3 May\nOperator;7\n\n" + CLEAN,
        "Pump test,,,\n" + CLEAN,
        CLEAN.replace("-", "\N{MINUS SIGN}") + "Total,29.6,1.5,\n",
        CLEAN.replace("t,ax,ay,label", '"T","ax [m/s²]","ay (g)", Label ').encode("cp1252"),
        CLEAN.replace("-2.5,idle", "-2.5,Idle "),
        ",t,ax,note,ay,label\n0,0,9.81,a,1,idle\n1,0.5,9.79,,-2.5,idle\n2,1,10,c,3,run\n",
        't,ax,ay,label\n0,"9,81",1,idle\n"0,5","9,79","-2,5",idle\n1,10,3,run\n',
        stamped(0, 500, 1000, name="timestamp"),
        stamped(0, 500, 1000, name="timeMs"),
        stamped(0, 0.5, 1, name="Time(s)"),
        "# rate,2,Hz,at,most\n" + CLEAN,
        "\n".join(["t,ax,ay,label", *CLEAN.splitlines()[:0:-1]]),
        "id,t,ax,ay,label\n1,0,9.81,1,idle\n2,0.5,9.79,-2.5,idle\n3,1,10,3,run\n",
        stamped(0, 500_000, 1_000_000, name="time_us"),
        stamped(1700000000000, 1700000000500, 1700000001000, name="time"),
        stamped("2024-02-01T10:00:00Z", "2024-02-01T11:00:00.5+01:00", "2024-02-01T10:00:01Z"),
        stamped("01/02/2024 10:00:00.0", "01/02/2024 10:00:00.5", "01/02/2024 10:00:01.0"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    recordings = read(content)
    assert recordings.names == ["ax", "ay"]
    np.testing.assert_array_equal(recordings.values, np.float32([[9.81, 1], [9.79, -2.5], [10, 3]]))
    assert recordings.rate_hz == 2
    codes, labels = cut(recordings, 1, 1).labels()
    assert (codes.tolist(), labels) == ([0, 0, 1], ("idle", "run"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_survive_any_usual_encoding(read, encoding):
    recordings = read("x [°C],label\n1,lager-ü\n2,LAGER-Ü\n".encode(encoding))
    assert ([channel.unit for channel in recordings.channels], cut(recordings, 1, 1).labels()[1]) == (
        ["°C"],
        ("lager-ü",),
    )


def test_gzip(read):
    assert len(read(gzip.compress(CLEAN.encode()), name="log.csv.gz").values) == 3
    with pytest.raises(InputError, match="Cannot read"):
        read(gzip.compress(CLEAN.encode())[:-9], name="log.csv.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("9.79", "oops"), 'line 3: "ax" is "oops", which is no number'),
        (CLEAN.replace("9.79", "inf"), 'line 3: "ax" is "inf"'),
        ("title\n\n" + CLEAN.replace("\n1,10", "\n\n1,"), 'line 7: "ax" is empty'),
        ("t;ax [m/s²];label\r\n0;9,81;idle\r\n20;9,79;Idle \r\n40;;idle\r\n".encode("cp1252"), 'line 4: "ax" is empty'),
        ("t;ax;label\n0;9,81;a\n1;9,7;a\n2;1.234;a\n", 'line 4: "ax" is "1.234"'),
        (CLEAN.replace("run", "run,4"), "line 4: column 5 has no name"),
        (CLEAN.replace("ay", "AX"), 'two columns named "AX"'),
        (stamped(0, 20, 40, name="time"), "--time-unit"),
        (stamped("01/02/2024", "02/02/2024", "03/02/2024"), "--dates"),
        ("t,ax,label\n", "no rows"),
        ("", "is empty"),
        ('{"values": [[1, 2], [3, 4]]}', 'needs "interval_ms"'),
        ('{"t": 0, "x": 1}\n\n{"t": 1, "x": null}\n', 'line 3: "x" is empty'),
        ('{"t": 0, "x": 1}\n{"t": 1, "x":\n', "line 2: the JSON is broken"),
        ('// pump\n{"t": 0, "x": 1}\n', "line 1: the JSON is broken"),
        ("Entity ID,state,t\na,n/a,2024-01-01\na,2,2024-01-02\na,3,2024-01-03\n", 'line 2: "a" is "n/a"'),
        ('[{"x": 1}, {"x": [1, 2]}]', 'row 2: "x" is a list'),
        pytest.param('{"a":' * 100_000, "nests over 8 deep", id="nested"),
        ("t,entity,state\n0,a,1\n0,b,2\n1,b,error\n1,a,3\n", 'line 4: "b" is "error"'),
        ("t,sensor,value\n" + "".join(f"{t},{'ab'[t > 8]},1\n" for t in range(11)), '"b" has no value for most'),
        ('x,label\n1,"a\n3,b\n5,"a\n7,b\n', 'line 2: "label" has a quote that is not closed'),
        ("t,node,x\n0,a,1\n0,b,2\n1,a,3\n1,b,4\n", 'told apart by "node"'),
        (b"PK\x03\x04\x00\x00\xff\x81\x00", "not a text file"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(InputError, match="log.csv.*" + re.escape(message)):
        read(content)


def test_rows_with_missing_cells_are_dropped_on_request_and_no_window_spans_them(read):
    recordings = read("ax,ay\n1,1\n2,2\n,3\n4,4\n5,5\n", missing="drop")
    assert recordings.values[cut(recordings, 2, 1).starts, 0].tolist() == [1, 4]


def test_files_are_joined_by_column_name(read):
    assert read("ax,ay\n1,2\n", "AY,ax\n4,3\n").values.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match=r'blog.csv has no column "ay"'):
        read("ax,ay\n1,2\n", "ax\n3\n")


def test_labels_that_look_missing_or_numeric_stay_as_typed(read):
    assert cut(read("x,label\n1,NA\n2,None\n3,007\n"), 1, 1).labels()[1] == ("007", "NA", "None")
    assert cut(read("x,label\n1,42\n2,7.0\n3,7\n"), 1, 1).labels()[1] == (7, 42)


def test_windows_span_no_gap_and_no_two_recordings_and_take_the_commonest_label(read):
    rows = [("a", t, "xyy"[t % 3]) for t in (0, 1, 2, 3, 4, 5, 30, 31, 32, 33)] + [("b", 34, "x"), ("b", 35, "x")]
    examples = cut(read("recording,t,label,v\n" + "".join(f"{r},{t},{label},0\n" for r, t, label in rows)), 3, 3)
    assert examples.about["t"].tolist() == [2, 5, 32]
    assert examples.labels()[0].tolist() == [1, 1, 1]
    assert examples.notes == ["Skipped 1 of 3 recordings: shorter than the window of 3 samples."]


def test_interleaved_recordings_are_parted_and_keep_the_files_order(read):
    recordings = read("recording,t,v\n" + "".join(f"{r},{t},{10 * r + t}\n" for t in range(3) for r in (1, 2)))
    assert recordings.values[cut(recordings, 2, 1).starts, 0].tolist() == [10, 20, 11, 21]


def test_a_capital_t_that_goes_up_and_down_is_a_temperature(read):
    assert read("T,RH,label\n21,40,a\n20.5,41,a\n22,40,b\n21,39,b\n").names == ["T", "RH"]


def test_samples_stamped_in_bursts_have_their_true_rate():
    recordings = read_recordings(motors()[:400].assign(t=np.arange(400) // 5 / 10 + np.arange(400) % 5 / 5000))
    assert (recordings.rate_hz, len(recordings.stretches)) == (pytest.approx(50, rel=0.02), 2)


def test_text_is_a_channel_of_states_unless_it_is_a_remark_or_gives_the_label_away(read):
    rows = ["1,Eco,ok,off,0", "2,boost,ok,on,1", "3,eco ,new,on,1", "4,boost,new,off,0"] * 2
    recordings = read("\n".join(["x,mode,note,status,label", *rows]))
    assert [(channel.name, channel.states) for channel in recordings.channels] == [
        ("x", ()),
        ("mode", ("Eco", "boost")),
    ]
    assert recordings.values[:4, 1].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("name", "rows", "recordings", "channels", "rate"),
    [
        ("arduino_serial_punch.csv", 1190, 10, 6, None),
        ("arduino_headerless_fan.csv", 200, 1, 3, None),
        ("phyphox_semicolon.csv", 312, 1, 3, 100.8),
        ("sensor_logger_Accelerometer.csv", 763, 1, 3, 100),
        ("edge_impulse_circle.json", 1040, 1, 3, 104),
        ("air_quality.csv", 600, 1, 13, 1 / 3600),
    ],
)
def test_real_logger_files(shared_data, name, rows, recordings, channels, rate):
    read = read_recordings(shared_data / "logs" / name)
    assert (len(read.values), read.count, len(read.channels)) == (rows, recordings, channels)
    assert read.rate_hz == (rate and pytest.approx(rate, rel=1e-3))


def test_a_windows_file_with_a_blank_keeps_its_other_rows_and_has_one_class(read):
    content = "t;ax [m/s²];label\r\n0;9,81;idle\r\n20;9,79;Idle \r\n40;;idle\r\n".encode("cp1252")
    recordings = read(content, missing="drop")
    np.testing.assert_array_equal(recordings.values, np.float32([[9.81], [9.79]]))
    assert (recordings.channels[0].unit, cut(recordings, 1, 1).labels()[1]) == ("m/s²", ("idle",))


def test_edge_impulse_json_and_nested_keys(read):
    sensors = [{"name": "accX", "units": "m/s2"}, {"name": "mic", "units": "N/A"}]
    recordings = read(json.dumps({"payload": {"interval_ms": 20, "sensors": sensors, "values": [[1, 2], [3, 4]]}}))
    assert [(channel.name, channel.unit) for channel in recordings.channels] == [("accX", "m/s2"), ("mic", "")]
    assert (recordings.values.tolist(), recordings.rate_hz) == ([[1, 2], [3, 4]], 50)
    nested = read('{"acc": {"x": 1}, "on": true}\n{"acc": {"x": 2}, "on": false}\n')
    assert (nested.names, nested.values.tolist()) == (["acc.x", "on"], [[1, 1], [2, 0]])


def test_entities_share_rows_and_keep_their_values_within_a_device(read):
    rows = ["0,a,power,1,W", "0.01,a,heat,20,°C", "1,a,power,2,W", "2,a,power,3,W", "2.01,a,heat,21,°C"]
    rows += ["0,b,power,7,W", "1,b,power,8,W", "1,b,heat,30,°C"]
    recordings = read("\n".join(["t,device,entity,value,unit", *rows]))
    assert [(channel.name, channel.unit) for channel in recordings.channels] == [("heat", "°C"), ("power", "W")]
    assert recordings.values.tolist() == [[20, 1], [20, 2], [21, 3], [30, 8]]


def test_a_code_for_missing_is_refused_dropped_or_filled(read):
    content = "t,x,target\n0,1,5\n1,-200,6\n2,-999.9,7\n3,4,-200\n"
    with pytest.raises(InputError, match=r'line 3: "x" is "-200.0", which means missing'):
        read(content, missing_value=-200)
    assert read(content, missing_value="-200,-999.9", missing="drop").values.tolist() == [[1], [4]]
    recordings = read(content, missing_value=[-200, -999.9], missing="fill")
    assert recordings.values.tolist() == [[1], [2], [3], [4]]
    assert recordings.answers["target"].isna().tolist() == [False, False, False, True]


def test_filling_stops_at_gaps_at_the_ends_and_at_long_outages(read):
    cells = {0: "", 1: 1, 2: "", 3: 3, 4: "", 50: 50, **dict.fromkeys(range(51, 62), ""), 62: 62}
    recordings = read("t,x,y\n" + "".join(f"{t},{x},0\n" for t, x in cells.items()), missing="fill")
    assert recordings.values[:, 0].tolist() == [1, 2, 3, 50, 62]
    assert recordings.notes[-1] == 'Dropped 13 of 18 rows as incomplete; "x" is missing in 13.'


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="holds over 1,073,741,824 bytes"):
        read_recordings(tmp_path)


def test_real_logs_of_changes_and_with_codes(shared_data):
    history = read_recordings(path := shared_data / "logs" / "home_assistant_history.csv")
    assert (len(history.values), history.names, history.irregular) == (1184, ["sensor.washing_machine_power"], True)
    even = read_recordings(path, reading=Reading(rate=0.2))
    assert (even.rate_hz, len(even.stretches), even.irregular) == (0.2, 2, False)
    assert even.values[:48, 0].tolist() == [np.float32(0.321)] * 48
    air = read_recordings(shared_data / "logs" / "air_quality.csv", reading=Reading(missing_value=-200, missing="fill"))
    assert air.values.min() > 0


def test_a_unit_may_stand_in_full_width_brackets(read):
    (channel,) = read("heat\uff08K\uff09\n1.5\n0.5\n").channels
    assert (channel.name, channel.unit) == ("heat", "K")


def test_a_clock_is_known_by_its_name_in_any_letter_case(read):
    rows = "".join(f"{16667 * row},{row % 7}\n" for row in range(40))
    assert read(f"sampletimefine,ax\n{rows}").names == ["ax"]


@pytest.mark.parametrize("separator", ";\t|")
def test_a_lone_channel_with_decimal_commas_is_not_split_at_them(read, separator):
    rows = [f"2025-03-13 22:{minute:02}:00{separator}0,{minute + 10}" for minute in range(30)]
    recordings = read("\n".join([f"time{separator}x", *rows, ""]))
    assert (recordings.names, recordings.values[1, 0]) == (["x"], np.float32(0.11))
    assert recordings.rate_hz == pytest.approx(1 / 60, rel=1e-4)
