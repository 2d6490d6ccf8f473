import gzip
import re

import numpy as np
import pytest

from edge_ml import InputError
from edge_ml.data import Reading, cut, examples_for, read_recordings
from tests.families import fitted, motors

CLEAN = "t,ax,ay,label\n0,9.81,1,idle\n0.5,9.79,-2.5,idle\n1,10,3,run\n"


@pytest.fixture
def read(tmp_path):
    def reader(*contents, name="log.csv", **reading):
        paths = [tmp_path / f"{'b' * at}{name}" for at in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recordings(paths, reading=Reading(**reading))

    return reader


def stamped(*stamps, name="t"):
    return f"{name},ax,ay,label\n{stamps[0]},9.81,1,idle\n{stamps[1]},9.79,-2.5,idle\n{stamps[2]},10,3,run\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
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
        ('{"values": [[1, 2], [3, 4]]}', "is JSON"),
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


def test_data_at_another_rate_is_refused():
    with pytest.raises(InputError, match="sampled at 1000 Hz, but the model's rate is 2000 Hz"):
        examples_for(fitted("linear-svm"), motors().assign(t=motors()["t"] * 2))


@pytest.mark.parametrize(
    ("name", "rows", "recordings", "channels", "rate"),
    [
        ("arduino_serial_punch.csv", 1190, 10, 6, None),
        ("arduino_headerless_fan.csv", 200, 1, 3, None),
        ("phyphox_semicolon.csv", 312, 1, 3, 100.8),
        ("sensor_logger_Accelerometer.csv", 763, 1, 3, 100),
        ("air_quality.csv", 600, 1, 13, 1 / 3600),
    ],
)
def test_real_logger_files(shared_data, name, rows, recordings, channels, rate):
    read = read_recordings(shared_data / "logs" / name)
    assert (len(read.values), read.count, len(read.channels)) == (rows, recordings, channels)
    assert read.rate_hz == (rate and pytest.approx(rate, rel=1e-3))
