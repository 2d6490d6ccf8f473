"""From text to named columns: serial captures, numbers with something attached, and a table's layout."""

import re

import numpy as np
import pytest

from edge_ml import InputError
from edge_ml.data import Reading
from edge_ml.data.readers.files import File, NoSamplesError
from edge_ml.data.readers.forms import read_frame

VALUES = np.round(np.random.default_rng(0).normal(0, 3, (40, 3)), 2)
CELLS = [[f"{value:.2f}" for value in row] for row in VALUES]
STAMPS = [f"10:15:00.{20 * row:03}" for row in range(len(VALUES))]
NAMELESS = ["ch1", "ch2", "ch3"]
XYZ = ["x", "y", "z"]
BOOT = (
    "ets Jun  8 2016 00:22:57\n\nrst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\nconfigsip: 0, SPIWP:0xee\n"
    "mode:DIO, clock div:1\nload:0x3fff0018,len:4\nload:0x3fff001c,len:1044\nentry 0x400806a8\nMPU6050 Found!\n"
)
PUTTY = "=~=~=~=~=~=~=~=~=~=~=~= PuTTY log 2025.03.04 10:15:00 =~=~=~=~=~=~=~=~=~=~=~=\n"


def printed(form="{},{},{}", rows=slice(None)):
    return "".join(form.format(*cells, t=t) + "\n" for t, cells in zip(STAMPS[rows], CELLS[rows], strict=True))


@pytest.fixture
def frame(tmp_path):
    def reader(text, name="log.txt", **reading):
        """Reads the text, and checks that it gives the same under another ending."""
        frames = []
        for path in (tmp_path / name, tmp_path / "log.dat"):
            path.write_text(text, encoding="utf-8")
            frames.append(read_frame(File.on_disk(path), Reading(**reading)))
        assert frames[0].equals(frames[1])
        return frames[0]

    return reader


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (printed("{},{},{};"), NAMELESS),
        ("x,y,z\n" + printed("{},{},{};"), XYZ),
        (printed("({}, {}, {})"), NAMELESS),
        (printed("\a{},{},{}"), NAMELESS),
        ("\0\0" + printed("\x1b[0;32m{}\t{}\t{}\x1b[0m") + "\0" * 500, NAMELESS),
        (printed("{}g {}g {}g"), ["ch1 [g]", "ch2 [g]", "ch3 [g]"]),
        ("x,y,z\n" + printed("{} °C,{}%,{} µg/m³"), ["x [°C]", "y [%]", "z [µg/m³]"]),
        ("x;y;z\n" + printed("{} °C;{} %;{} V").replace(".", ","), ["x [°C]", "y [%]", "z [V]"]),
        ("10Hz,20Hz,30Hz\n" + printed(), ["10Hz", "20Hz", "30Hz"]),
        ("# x y z\n" + printed("{} {} {}"), XYZ),
        ("sep=,\nDeviceTag:,a\nRate:,60\n\nx,y,z\n" + printed(), XYZ),
        ("// Firmware: 1.2, build 3, x\nx\ty\tz\n" + printed("{}\t{}\t{}"), XYZ),
        (printed("x:{} y:{} z:{}"), XYZ),
        (printed("x:{},y:{},z:{}"), XYZ),
        (printed("x = {} | y = {} | z = {}"), XYZ),
        (printed("x={}; y={}; z={};").replace(".", ","), XYZ),
        (printed("x: {}\ny: {}\nz: {}\n"), XYZ),
        (printed("acc: {}, {}, {}"), ["acc1", "acc2", "acc3"]),
        (printed("Heat: {}C Damp: {} %\tAir pressure = {} hPa"), ["Heat [C]", "Damp [%]", "Air pressure [hPa]"]),
        (printed("V: {} A: {} W: {}"), ["V", "A", "W"]),
        (printed("Acc X: {}, Y: {} m/s^2\nTurn Y: {} rad/s\n"), ["Acc X", "Acc Y [m/s^2]", "Turn Y [rad/s]"]),
        (printed("Acc:\n X1 = {}\n Y1 = {}\nGyro:\n X1 = {}"), ["Acc X1", "Acc Y1", "Gyro X1"]),
        (printed("X {} Y {} Z {}"), ["X", "Y", "Z"]),
        (printed("X {} Y {} Z {}").replace("-", "- "), ["X", "Y", "Z"]),
        (printed("x: {} y: {} z: {}").replace("-", "- "), XYZ),
        (printed("x: {} y: {} z: {}").replace("-", "\N{MINUS SIGN}"), XYZ),
        (printed("0:1x: {} y: {} z: {}"), XYZ),
        (printed("2025/3/4 0:1 x: {} y: {} z: {}"), XYZ),
        (printed("> {},{},{}"), NAMELESS),
        (printed("acc: {} {} {}").replace(".", ","), ["acc1", "acc2", "acc3"]),
        (printed("X {} Y {} Z {}").replace(".", ","), ["X", "Y", "Z"]),
        ("ets Jan  8 2013,rst cause:2, boot mode:(3,6)\n" + printed("x:{} y:{} z:{}").replace(".", ","), XYZ),
        (printed("Probe 1: {} Probe 2: {} Probe 3 = {}"), ["Probe 1", "Probe 2", "Probe 3"]),
        (printed("x:{} y:{} z:{}") + "x:0.10 y:0.20 z:9.", XYZ),
        ("x,y,z\n" + printed().replace("-", "- "), XYZ),
        ("x,y,z\n" + printed(rows=slice(9)) + "0.10,0.20,0.300.40,0.50,0.60\n" + printed(rows=slice(9, None)), XYZ),
        (printed("{{'x': {}, 'y': {}, 'z': {}}}"), XYZ),
        (printed("ACC,{},{}\nGYR,{}"), ["ACC1", "ACC2", "GYR"]),
        (BOOT + printed(), NAMELESS),
        (BOOT + printed("{} {} {}"), NAMELESS),
        (BOOT + printed("x:{} y:{} z:{}"), XYZ),
        (BOOT + "x,y,z\n" + printed(), XYZ),
        (PUTTY + "7,9.81\n" + printed() + "0.1,", NAMELESS),
        ("7,1.00,9.81\n" + printed() + "0.10,0.20,9.", NAMELESS),
        ("1.00,2.00,3.00\n1.00,2.00,3.00\nx,y,z\n" + printed(), XYZ),
        (".2 z:3.00\n" + printed("x:{} y:{} z:{}") + "x:1.00 y:", XYZ),
        ("z: 1\n\n" + printed("x: {}\ny: {}\nz: {}\n") + "x: 1\n", XYZ),
        (printed("{},{},{}\nsent"), NAMELESS),
        (printed("{} {} {}\nsent in 3 ms"), NAMELESS),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_capture_gives_its_numbers_under_their_names(frame, text, names):
    read = frame(text).dropna(how="all")
    assert list(read.columns) == names
    np.testing.assert_array_equal(read.to_numpy(float), VALUES)


@pytest.mark.parametrize(
    "stamp",
    [
        "{t} -> ",
        "[{t}] ",
        "{t} > ",
        "{t}\t",
        " COM3  {t}\xa0->\xa0",
        "[/dev/ttyUSB0] [{t}] ",
        "{t} COM3 → ",
        "[Tue Mar 04 {t} 2025] ",
    ],
)
@pytest.mark.parametrize(("row", "names"), [("{},{},{}", NAMELESS), ("x={} y={} z={}", XYZ)])
def test_the_monitors_stamp_is_the_time(frame, stamp, row, names):
    read = frame(stamp.format(t="10:14:59.000") + "ready\n" + printed(stamp + row))
    assert (list(read.columns), read["time"].tolist()) == (["time", *names], STAMPS)
    np.testing.assert_array_equal(read[names], VALUES)


def test_a_header_and_the_boards_own_clock_stand_beside_the_stamp(frame):
    read = frame("10:14:59.980 -> time\ty\tz\n" + printed("{t} -> {}\t{}\t{}"))
    assert (list(read.columns), read["timestamp"].tolist()) == (["timestamp", "time", "y", "z"], STAMPS)
    logged = frame("".join(f"\x1b[0;32mI ({ms}) imu: x=1.5 y=2\x1b[0m\n" for ms in (310, 330, 350)))
    assert logged.to_dict("list") == {"millis": [310, 330, 350], "x": [1.5] * 3, "y": [2] * 3}


def test_a_word_may_be_a_named_value(frame):
    read = frame("x: 1 label: idle\nx: 2 label: idle\nx: 3 label: run\n")
    assert read.to_dict("list") == {"x": [1, 2, 3], "label": ["idle", "idle", "run"]}


def test_skipped_lines_are_counted_and_rows_keep_their_line_numbers(frame):
    read = frame("sensor ready\n1,2\nbattery low\n3,4\n5,6\n7")
    assert read.index.tolist() == [2, 4, 5]
    assert read.attrs["notes"] == ['Skipped 3 lines that are no whole rows of data, such as line 1, "sensor ready".']


@pytest.mark.parametrize(
    ("opening", "between", "form"),
    [
        ("x,y,z\n", "x,y,z\n", "{},{},{}"),
        ("", "0.10,0.\n" + BOOT, "{},{},{}"),
        ("", "0.10,0.2" + BOOT, "{},{},{}"),
        ("sensor ready\n", "sensor ready\n", "{} {} {}"),
        ("", BOOT, "x:{} y:{} z:{}"),
        ("-,-,-\n", "\n-,-,-\n", "{},{},{}"),
        ("x y z\n", "==========\n", "{} {} {}"),
        ("", "--- take 2 ---\n", "{},{},{}"),
        ("", "------\n", "x:{} y:{} z:{}"),
    ],
)
def test_a_reboot_parts_recordings(read, opening, between, form):
    recordings = read(opening + printed(form) + between + printed(form), name="log.txt")
    assert recordings.count == 2
    np.testing.assert_array_equal(recordings.values, np.float32([*VALUES, *VALUES]))


@pytest.mark.parametrize(
    ("cells", "name", "numbers"),
    [
        (["950 W", "1.2 kW", "0", "500 mW"], "x [W]", [950, 1200, 0, 0.5]),
        (["1.5 kW", "2 kW"], "x [kW]", [1.5, 2]),
        (['"1,234.5"', '"1,200"', "7.5"], "x", [1234.5, 1200, 7.5]),
        (['"1,234"', '"2,345"', "950"], "x", [1234, 2345, 950]),
        (["(0.25)", "0.5-", "3"], "x", [-0.25, -0.5, 3]),
        (["1'234.5", "12 345"], "x", [1234.5, 12345]),
    ],
)
def test_prefixes_are_scaled_and_thousands_separators_removed(frame, cells, name, numbers):
    read = frame("y,x\n" + "".join(f"0.5,{cell}\n" for cell in cells), "log.csv")
    assert read[name].tolist() == numbers


def test_a_decimal_comma_settles_that_dots_part_thousands(frame):
    read = frame("a;b;c\n0,5;1.234;2.000\n1,5;12.345;3.000\n", "log.csv")
    assert read.to_numpy().tolist() == [[0.5, 1234, 2000], [1.5, 12345, 3000]]


def test_a_mark_that_nothing_settles_is_refused_unless_its_column_is_left_out(read):
    content = 'x,y\n1,"1,234"\n2,"2,345"\n'
    with pytest.raises(InputError, match=r'line 2: in "1,234", the mark may part thousands.*--channels'):
        read(content)
    assert read(content, channels="x").values.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,20 °C\n2,70 °F\n3,21 °C\n", 'line 3: "y" is "70 °F"'),
        ("x,y\n1,950\n2,1.2 K\n3,900\n", 'line 3: "y" is "1.2 K"'),
        ("x,y\n1,2\nready\n3,4\noops,oops\n5,6\n", 'line 5: "x" is "oops"'),
        ("x,y\n1,2\n3\n5,6\n", 'line 3: "y" is empty'),
        ("x\n1\noops\n5\n", 'line 3: "x" is "oops"'),
        ("x,y\n1,2\n3,4\a5\n5,6\n", 'line 3: "y" is "4'),
        ("x:1 y:2\nx:3 y:nan\nx:5 y:6\n", 'line 2: "y" is "nan"'),
        ("x,y,z\n1,2,3\n4,5,6\nx,z,y\n1,3,2\n", "a second header has other columns"),
        ("x,y\n" + "1,2\n" * 5 + "x,y,z\n" + "1,2,3\n" * 9, "a second header has other columns"),
        ("x,y\nready\n" + "1,2\n" * 300 + "x,y\nready\n1,2,3\n", "line 305"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_fault_among_the_rows_is_still_refused(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize("units", [",°C", "yyyy-mm-dd,°C"])
def test_a_row_of_units_needs_none_under_the_date(frame, units):
    read = frame(f"date,heat\n{units}\n2025-03-04,20.5\n2025-03-05,21\n", "log.csv")
    assert read.to_dict("list") == {"date": ["2025-03-04", "2025-03-05"], "heat [°C]": [20.5, 21]}


def test_influxdbs_annotations_and_repeated_headers_are_skipped(frame):
    header = "#group,false,false,true\n#datatype,long,double,string\n#default,,,\n,table,_value,_field\n"
    read = frame(f"{header},0,1.5,heat\n,0,2.5,heat\n\n{header},1,50,damp\n", "log.csv").dropna(how="all")
    assert (read["_value"].tolist(), read["_field"].tolist()) == ([1.5, 2.5, 50], ["heat", "heat", "damp"])


def test_labels_and_dates_keep_their_letters(frame):
    read = frame("day,label,x\n3 May,5kg,1\n4 May,10kg,2\n", "log.csv")
    assert read.to_dict("list") == {"day": ["3 May", "4 May"], "label": ["5kg", "10kg"], "x": [1, 2]}


def test_a_row_may_be_as_wide_as_a_window(frame):
    text = (" ".join(["-1.234567890123456"] * 9000) + "\n") * 3
    assert frame(text, rows_are_windows=True).shape == (3, 9000)
    with pytest.raises(InputError, match="--rows-are-windows"):
        frame(text)


def test_a_title_with_a_number_is_no_row(frame):
    read = frame("Rate,50,Hz\nx,y,z\n" + printed(), "log.csv")
    assert (list(read.columns), read.to_numpy().tolist()) == (XYZ, VALUES.tolist())


def test_whole_numbers_with_commas_between_them_are_a_list(frame):
    read = frame("".join(f"acc: {x},{x * x}\n" for x in range(1, 13)))
    assert read.to_dict("list") == {"acc1": [*range(1, 13)], "acc2": [x * x for x in range(1, 13)]}


def test_rows_whose_words_change_are_not_taken_for_messages(frame):
    read = frame(printed("walk x:{} y:{}") + printed("run x:{} y:{}", slice(4)))
    assert read.count().to_dict() == {"walk x": 40, "walk y": 40, "run x": 4, "run y": 4}


def test_a_first_column_of_labels_stays_a_column(frame):
    read = frame(printed("idle {} {} {}") + printed("run {} {} {}"))
    assert read["ch1"].tolist() == ["idle"] * 40 + ["run"] * 40


@pytest.mark.parametrize("form", ['"{t} -> {}","{}","{}"', "{t} -> {};{};{}"])
def test_a_capture_that_a_spreadsheet_saved_again_keeps_its_first_axis(frame, form):
    read = frame(re.sub(r"(;-?\d+)\.", r"\1,", printed(form)), "log.csv")
    assert (read["time"].tolist(), read[NAMELESS].to_numpy().tolist()) == (STAMPS, VALUES.tolist())


def test_a_fault_in_a_captures_first_row_does_not_make_it_a_header(frame):
    read = frame("busy,1.00,2.00\n" + printed())
    assert (list(read.columns), read.to_numpy().tolist()) == (NAMELESS, VALUES.tolist())
    assert 'line 1, "busy,1.00,2.00"' in read.attrs["notes"][0]


@pytest.mark.parametrize(
    ("text", "stated", "rows", "marks"),
    [
        ("1,5\n2,5\n", {}, [[1, 5], [2, 5]], (",", ".")),
        ("1,5\n2,5\n", {"decimal": ","}, [[1.5], [2.5]], (";", ",")),
        ("1,5\n2,5\n", {"separator": "tab"}, [[1.5], [2.5]], ("tab", ",")),
        ("a;b\n1.234;2\n2.345;3\n", {"decimal": ","}, [[1234, 2], [2345, 3]], (";", ",")),
        ("a;b\n1,234;2\n2,345;3\n", {"decimal": "."}, [[1234, 2], [2345, 3]], (";", ".")),
        ("a:b\n1.5:2\n2.5:3\n", {"separator": ":"}, [[1.5, 2], [2.5, 3]], (":", ".")),
        ("1.5  2\n2.5  3\n", {}, [[1.5, 2], [2.5, 3]], ("space", ".")),
    ],
)
def test_stated_marks_are_followed_and_a_frame_says_which_were_used(frame, text, stated, rows, marks):
    read = frame(text, **stated)
    assert (read.to_numpy().tolist(), (read.attrs["separator"], read.attrs["decimal"])) == (rows, marks)
    assert frame(text, separator=marks[0], decimal=marks[1]).equals(read)


@pytest.mark.parametrize("stated", [{"separator": "tabs"}, {"separator": '"'}, {"decimal": ";"}])
def test_a_mark_that_cannot_be_one_is_refused(stated):
    with pytest.raises(InputError, match=f"--{next(iter(stated))} is"):
        Reading(**stated)


def test_each_port_of_a_capture_is_a_subject(read):
    recordings = read(printed("COM3 {t} -> {},{},{}\nCOM4 {t} -> 1.5,2.5,3.5"))
    assert (recordings.about["subject"].unique().tolist(), recordings.rate_hz) == (["COM3", "COM4"], 50)


@pytest.mark.parametrize(
    ("values", "stated", "rows"),
    [
        (["0,107", "1,415"], {}, [[0.107], [1.415]]),
        (["21,5 °C", "22,5 °C"], {}, [[21.5], [22.5]]),
        (["21,05", "22,5"], {}, [[21.05], [22.5]]),
        (["1,044.5", "2,844.0"], {}, [[1044.5], [2844]]),
        (["2,844", "950", "6,222"], {"decimal": "."}, [[2844], [950], [6222]]),
        (["2,844", "6,222"], {"decimal": ","}, [[2.844], [6.222]]),
        (["69,60", "32,38"], {"separator": ","}, [[69, 60], [32, 38]]),
        (["69,60", "32,38"], {"decimal": "."}, [[69, 60], [32, 38]]),
    ],
)
def test_a_comma_in_a_named_value_is_read_as_the_file_or_an_option_settles_it(frame, values, stated, rows):
    assert frame("".join(f"x: {value}\n" for value in values), **stated).to_numpy().tolist() == rows


@pytest.mark.parametrize(
    ("values", "ways"),
    [
        (["69,60", "32,38"], "--decimal , for 69.60, or --separator , for two numbers."),
        (["2,844", "6,022"], "--decimal , for 2.844, or --decimal . for 2844."),
        (["2,844 y: 0.5", "6,222 y: 1.5"], "--decimal . for 2844, or --separator , for two numbers."),
    ],
)
def test_a_comma_that_nothing_settles_is_refused_with_the_options_that_would(frame, values, ways):
    with pytest.raises(InputError, match=f"line 1: .* Pass {re.escape(ways)}"):
        frame("".join(f"x: {value}\n" for value in values))


@pytest.mark.parametrize(
    ("usual", "last", "is_kept"),
    [("1035", "10", False), ("1035", "998", True), ("1035", "0", True), ("shake", "sha", False), ("up", "down", True)],
)
def test_a_last_value_with_no_line_end_is_left_out_if_it_was_cut(frame, usual, last, is_kept):
    text = "x,y\n" + printed("{}," + usual) + f"0.5,{last}"
    assert (len(frame(text)), len(frame(text + "\n"))) == (len(VALUES) + is_kept, len(VALUES) + 1)


@pytest.mark.parametrize("name", ["notes.csv", "notes.txt"])
def test_prose_is_no_recording_but_a_table_of_words_is_read(frame, name):
    with pytest.raises(NoSamplesError):
        frame("Recorded in the lab, with the lid off.\nThe fan was on, at half speed.\n", name)
    assert frame("door,lamp\nopen,on\nshut,off\n", name).shape == (2, 2)


@pytest.mark.parametrize("name", ["one.json", "one.jsonl"])
def test_a_lone_json_object_is_a_row_if_it_has_a_channel_that_is_asked_for(frame, name):
    assert frame('{"acc": {"x": 2}}\n', name, channels="acc.x").to_dict("list") == {"acc.x": [2]}
    with pytest.raises(NoSamplesError):
        frame('{"gain": 2}\n', name)


@pytest.mark.parametrize("lead", ["[1020] ", "1020 -> ", "1020: "])
def test_an_uptime_before_a_row_is_a_column_of_its_own(frame, lead):
    assert frame(printed(lead + "{};{};{}")).to_numpy().tolist() == [[1020, *row] for row in VALUES.tolist()]


def test_one_column_with_decimal_commas_is_no_two_columns(frame):
    assert frame("1,25\n-0,50\n3,05\n2,75\n")["ch1"].tolist() == [1.25, -0.5, 3.05, 2.75]


def test_words_that_take_turns_below_a_title_and_a_header_are_a_column(frame):
    read = frame("Shed\nsensor,value,t\n" + printed("heat,{},1\ndamp,{},1"))
    assert list(read.columns) == ["sensor", "value", "t"]


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_three_decimals_among_whole_hundreds_are_refused_as_they_may_be_thousands(frame, mark, other):
    text = f"x;y\n640;1\n-957;2\n1{mark}042;3\n812;4\n"
    with pytest.raises(InputError, match=f'line 4: in "1{mark}042".*--decimal'):
        frame(text)
    assert [frame(text, decimal=stated)["x"][4] for stated in (mark, other)] == [1.042, 1042]


@pytest.mark.parametrize(("separator", "cell", "decimal"), [(";", "2.000", ","), (",", '"2,000"', ".")])
def test_a_lone_thousand_among_zeros_is_refused_with_its_option(frame, separator, cell, decimal):
    text = "".join(f"{x}{separator}{y}\n" for x, y in [("x", "y"), (0, 1), (0, 2), (cell, 3), (0, 4)])
    with pytest.raises(InputError, match=r'line 4: in "2.000".*--decimal'):
        frame(text)
    assert frame(text, decimal=decimal)["x"][4] == 2000
