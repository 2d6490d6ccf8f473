"""Forms that SD-card loggers and vendors' programs save."""

import numpy as np
import pytest

from edge_ml import InputError
from edge_ml.data import Reading, read_recordings

VALUES = np.float32(np.round(np.random.default_rng(0).normal(0, 3, (40, 2)), 2))


def printed(form):
    """One row a second. `n` counts them."""
    return "".join(form.format(f"{x:.2f}", f"{y:.2f}", n=n) + "\n" for n, (x, y) in enumerate(VALUES))


@pytest.mark.parametrize(
    "text",
    [
        '"Title: shed"\n"#","Date Time, GMT+01:00","x","y"\n' + printed("{n},03/24/25 10:15:{n:02} AM,{},{}"),
        "time,device,x,y\n" + printed("10:15:{n:02},imu(ab:12),{},{},"),
        printed("03/24/2025 10:15:{n:02} {}C, {}C"),
        printed("03/24/2025 10:15:{n:02} {};{}"),
        printed("03/24/2025 10:15:{n:02} {}\t{}"),
        printed("03/24/2025 10:15:{n:02} {} {}"),
        "date time x y\n" + printed("2025-03-24 10:15:{n:02} {} {}"),
        printed("24.Mar.2025,10:15:{n},{},{}"),
        printed("x: {}^C y: {} clock: 0:5:{n}"),
    ],
    ids=lambda text: repr(text[:40]),
)
def test_the_clock_gives_the_rate_and_every_other_number_is_a_channel(read, text):
    recordings = read(text, name="log.txt")
    assert recordings.rate_hz == 1
    np.testing.assert_array_equal(recordings.values, VALUES)
    assert not any("holds no numbers" in note and "device" not in note for note in recordings.notes)


def test_a_nameless_clock_that_ticks_every_few_rows_is_no_channel(read):
    text = "".join(f"{500 + row // 4},{x:.2f},{y:.2f}\n" for row, (x, y) in enumerate(VALUES))
    np.testing.assert_array_equal(read(text).values, VALUES)


def test_a_nameless_signal_that_climbs_unevenly_is_a_channel(read):
    text = "".join(f"{int(row**0.5)},{row % 3}\n" for row in range(400))
    assert read(text).values.shape == (400, 2)


@pytest.mark.parametrize(("form", "joined"), [("{},{};", "1,2;3,4;\n"), ("{} {}", "1.00 2.003.00 4.00\n")])
def test_two_rows_on_one_line_of_a_capture_are_skipped_and_counted(read, form, joined):
    recordings = read(printed(form) + joined + printed(form), name="log.txt")
    np.testing.assert_array_equal(recordings.values, [*VALUES, *VALUES])
    assert any("Skipped 1 line" in note and "line 41" in note for note in recordings.notes)


def test_many_wider_rows_are_not_skipped(read):
    recordings = read(printed("{},{}") + printed("{},{},7") + printed("{},{}"), name="log.txt")
    np.testing.assert_array_equal(recordings.values, [*VALUES] * 3)


def test_a_name_loses_its_commas_so_that_an_option_can_list_it(read):
    text = '"Heat, °C (probe 7)","Damp, % (probe 7)"\n' + printed("{},{}")
    np.testing.assert_array_equal(read(text, channels="Damp %,Heat °C").values, VALUES[:, ::-1])


def test_a_column_of_words_may_be_the_label(read):
    text = "x,y,output\n" + printed("{},{},open") + printed("{},{},shut")
    assert any('"output"' in note and "--label" in note for note in read(text).notes)
    assert not any('"output"' in note for note in read(text, label="output").notes)


def test_a_header_with_too_few_names_is_not_taken_for_a_message(read):
    with pytest.raises(InputError, match="column 4 has no name in the header"):
        read("hour,minute,all probes\n" + printed("10,{n},{},{}"), name="log.txt")


def test_counts_with_equally_many_digits_are_a_list_if_the_user_says_so(read):
    recordings = read("adc:512,498\nadc:530,471\nadc:508,502\n", name="log.txt", separator=",")
    assert recordings.values.tolist() == [[512, 498], [530, 471], [508, 502]]


def test_a_log_of_st_ble_sensor_has_its_labels_in_a_column_with_no_name(read):
    header = "Feature,Accelerometer\nDate,HostTimestamp (ms),NodeName,NodeTimestamp,RawData,X (mg),Y (mg),\n"
    rows = printed("25/03/2025 10:15:{n:02}.000,{n}000,BOX @01,{n},{n:08},{},{},,walk").replace("walk", "", 10)
    recordings = read(header + rows)
    assert (recordings.names, recordings.rate_hz, recordings.answers["label"].count()) == (["X", "Y"], 1, 30)
    assert read(header + rows, channels="RawData").names == ["RawData"]
    assert read(header + rows.replace(",walk", "") * 6 + rows).answers["label"].count() == 30


def test_any_other_column_with_no_name_is_the_label_by_option(read):
    text = "x,y\n" + printed("{},{},open") + printed("{},{},shut")
    with pytest.raises(InputError, match="pass --label ch3"):
        read(text)
    assert read(text, label="ch3").answers["ch3"].nunique() == 2


def test_grafanas_panels_are_named_without_the_time_of_their_export(tmp_path):
    for day in (24, 25):
        (folder := tmp_path / str(day)).mkdir()
        for second, (panel, series) in enumerate([("Load-data", "amps"), ("Oil-data-as-joinbyfield", "celsius")]):
            text = f'"Time","{series}"\n' + printed(f"2025-03-{day} 10:15:{{n:02}},{{}}")
            (folder / f"{panel}-2025-03-{day} 11_00_0{second}.csv").write_text(text)
    names = read_recordings(tmp_path / "24").names
    assert names == ["Load.amps", "Oil.celsius"]
    assert read_recordings(tmp_path / "25", reading=Reading(channels=names)).values.shape == (40, 2)


def test_sensors_are_joined_by_clocks_that_are_named_after_them(tmp_path):
    for sensor, late in (("accel", 0), ("gyro", 0.02), ("vertical_accel", 0)):
        rows = "".join(f"{late + row / 50:.2f},{x}\n" for row, x in enumerate(VALUES[:, 0]))
        (tmp_path / f"walk_{sensor}.csv").write_text(f"{sensor}_time,x\n{rows}")
    recordings = read_recordings(tmp_path)
    assert (recordings.values.shape, recordings.rate_hz) == ((39, 3), 50)
    assert '"gyro_time" is the time, in seconds. If it is not, pass --time-unit.' in recordings.notes
