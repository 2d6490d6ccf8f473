"""One schema says how a whole data set is read. The user may correct it, and a model keeps it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edge_ml
from edge_ml import InputError
from edge_ml.data import Reading, examples_for, read_recordings
from edge_ml.data.schema import Schema
from gateway.storage.intake import Message
from tests.support.streams import classify

FIXTURE = Path(__file__).parents[1] / "fixtures" / "schema-v1.toml"


def pumps(rate=50, seconds=24):
    """No column has a name that tells its role."""
    n = np.arange(rate * seconds)
    is_loud = n >= len(n) // 2
    ax = (np.sin(n / rate * 9) * np.where(is_loud, 3, 1)).round(3)
    columns = {"uhr": n * 1000 // rate, "ax": ax, "gang": n // rate % 2, "zustand": np.where(is_loud, "laut", "leise")}
    return pd.concat([pd.DataFrame(columns).assign(pumpe=name) for name in "pq"], ignore_index=True)


def saved(frame, path, **dialect):
    frame.to_csv(path, index=False, **dialect)
    return path


def trained(tmp_path, **reading):
    said = {"time": "uhr", "time_unit": "ms", "label": "zustand", "subject": "pumpe", "channels": "ax"}
    return edge_ml.train(saved(pumps(), tmp_path / "a.csv"), model="tree", window=32, **said | reading)


def test_a_schema_of_the_first_version_is_followed(tmp_path):
    frame = pumps()
    frame.loc[5, "ax"] = -200
    found = read_recordings(saved(frame, tmp_path / "a.csv", sep=";", decimal=","), reading=Reading(schema=FIXTURE))
    assert [(each.name, each.unit, len(each.states)) for each in found.channels] == [("ax", "g", 0), ("gang", "", 2)]
    assert (found.rate_hz, found.count, list(found.answers)) == (25, 2, ["zustand"]) and found.values.min() > -4


def test_a_unit_for_no_channel_is_noted():
    found = read_recordings(pumps(), reading=Reading(channels="ax", units={"AX": "g", "xa": "g"}))
    assert found.channels[0].unit == "g" and found.decisions == [
        'The schema gives a unit to "xa", which is none of the channels.'
    ]


def test_an_option_comes_before_the_schemas_key():
    reading = Reading(schema=FIXTURE, rate=10, missing="refuse")
    assert (reading.rate, reading.missing, reading.time_unit) == (10, "refuse", "ms")


def test_an_option_overrules_the_key_that_answers_the_same_question(tmp_path):
    (file := tmp_path / "s.toml").write_text("label_from = 'folder'\nsubject = 'pumpe'\n")
    reading = Reading(schema=file, label="zustand", subject_pattern="p(.)")
    assert (reading.label, reading.label_from, reading.subject) == ("zustand", None, None)
    file.write_text("label = 'zustand'\n")
    assert [Reading(schema=file, label_from=each).label for each in ("file", "column")] == [None, "zustand"]


def test_a_model_keeps_only_the_missing_codes_that_are_finite(tmp_path):
    trained(tmp_path, missing_value="NaN,-200,inf").save(tmp_path / "m.edgeml")
    assert list(edge_ml.load(tmp_path / "m.edgeml").missing_codes) == [-200]


def test_a_model_that_resamples_refuses_a_file_with_no_time_until_its_rate_is_stated(tmp_path):
    model, file = trained(tmp_path, rate=25), saved(pumps(rate=25).drop(columns="uhr"), tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"has no time, so it cannot be resampled to 25 Hz .* pass --rate 25"):
        edge_ml.evaluate(model, file)
    assert edge_ml.evaluate(model, file, rate=25)["accuracy"] > 0.9


def test_a_model_that_never_resampled_says_that_it_takes_a_files_rate_on_trust(tmp_path, caplog):
    edge_ml.evaluate(trained(tmp_path), saved(pumps().drop(columns="uhr"), tmp_path / "b.csv"))
    assert "has no time, so it is taken to be at the model's 50 Hz" in caplog.text


def test_one_file_proves_the_decimal_mark_for_all(read):
    assert read("heat;co2\n20,5;950\n20,25;960\n", "heat;co2\n20;1.051\n21;1.062\n").values[-1].tolist() == [21, 1062]


@pytest.mark.parametrize(("mark", "other", "rare", "unit"), [(*".,", 9, ""), (*",.", 9, ""), (*",.", 1, " ppm")])
def test_three_digits_after_one_mark_are_no_decimals_beside_fractions_with_the_other(mark, other, rare, unit, read):
    rows = (f"20{f'{mark}5' * (n % rare == 0)}{unit};1{other}0{51 + n % 9}{unit}\n" for n in range(90))
    text = "heat;co2\n" + "".join(rows)
    with pytest.raises(InputError, match=f'line 2: in "1{other}051".*--decimal'):
        read(text)
    assert read(text, decimal=mark).values[0].tolist() == [20.5, 1051]


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2026-01-05", periods=100, freq="20ms", tz="CET", name="when"),
        pd.timedelta_range("0s", periods=100, freq="20ms"),
        pd.period_range("2026-01-05", periods=100, freq="20ms"),
        pd.Index(range(0, 2000, 20), name="t [ms]"),
    ],
)
def test_the_index_of_a_frame_may_be_its_time(index):
    found = read_recordings(pd.DataFrame({"x": np.sin(np.arange(100))}, index))
    assert (found.names, found.rate_hz) == (["x"], 50)


def test_a_written_schema_gives_the_same_recordings_whatever_its_names_hold(tmp_path):
    frame = pumps().rename(columns={"uhr": "time_ms", "ax": 'a "x" \\ ü (m/s²)', "zustand": "label"})
    file = saved(frame.rename(columns={"pumpe": "device"}), tmp_path / "a.csv", sep="\t")
    inferred = read_recordings(file)
    (tmp_path / "s.toml").write_text(inferred.schema.as_toml(), encoding="utf-8")
    assert Schema.load(tmp_path / "s.toml") == inferred.schema
    assert (inferred.schema.separator, inferred.schema.time, inferred.schema.time_unit) == ("tab", ["time_ms"], "ms")
    followed = read_recordings(file, reading=Reading(schema=tmp_path / "s.toml"))
    assert followed.channels == inferred.channels and followed.about.equals(inferred.about)
    assert np.array_equal(followed.values, inferred.values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chanels = []", 'has no key "chanels". Its keys are'),
        ("rate = 'fast'", "rate takes a number .*, not 'fast'"),
        ("channels = [1]", "channels takes a text in quotes or a list"),
        ("dates = 'myd'", "--dates is one of"),
        ("version = 2", "Upgrade edge-ml"),
        ("time = uhr", "Cannot read the schema .* line 1"),
    ],
)
def test_a_wrong_schema_is_refused(text, message, tmp_path):
    (tmp_path / "s.toml").write_text(f"{text}\n")
    with pytest.raises(InputError, match=message):
        Reading(schema=tmp_path / "s.toml")


@pytest.mark.parametrize("first_days", [["04/03"], ["04/03", "05/06", "05/07"]])
def test_one_file_proves_the_order_of_dates_for_all(first_days, tmp_path):
    for name, days in {"a": first_days, "b": ["04/14"]}.items():
        stamps = [f"{day}/2025 {hour:02}:00" for day in days for hour in range(9)]
        saved(pd.DataFrame({"time": stamps, "x": np.sin(np.arange(len(stamps)))}), tmp_path / f"{name}.csv")
    assert pd.Timestamp(read_recordings(tmp_path).about["t"].iloc[0], unit="s") == pd.Timestamp("2025-04-03")


@pytest.mark.parametrize(("rising", "channels"), [(1, 2), (3, 1)])
def test_a_column_that_rises_is_a_clock_only_if_it_does_so_in_most_files(rising, channels, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(4):
        first = 20 + 0.05 * np.arange(100) if number < rising else rng.normal(20, 1, 100)
        np.savetxt(tmp_path / f"{number}.csv", np.column_stack([first, rng.normal(50, 1, 100)]), "%.2f", ",")
    assert len(read_recordings(tmp_path).channels) == channels


def test_a_model_reads_later_files_as_it_was_taught_to(tmp_path):
    trained(tmp_path).save(tmp_path / "m.edgeml")
    model = edge_ml.load(tmp_path / "m.edgeml")
    with pytest.raises(InputError, match=r"sampled at 10 Hz, but the model's rate is 50"):
        examples_for(model, saved(pumps(rate=10), tmp_path / "slow.csv"))
    with_a_gap = saved(pumps().drop(index=range(100, 200)), tmp_path / "gap.csv", sep=";", decimal=",")
    assert len(examples_for(model, with_a_gap).recordings.stretches) - 1 == 3


@pytest.mark.parametrize("spelling", ["seconds", "Unix microseconds", "ISO", "another column"])
def test_a_later_file_may_write_its_time_in_another_way(spelling, tmp_path):
    frame = pumps()
    unix = 1_772_409_600_000 + frame["uhr"]
    times = {"seconds": frame["uhr"] / 1000, "Unix microseconds": unix * 1000, "ISO": pd.to_datetime(unix, unit="ms")}
    later = frame.assign(uhr=times[spelling]) if spelling in times else frame.rename(columns={"uhr": "millis"})
    assert examples_for(trained(tmp_path), saved(later, tmp_path / "b.csv")).recordings.rate_hz == 50


def test_a_model_resamples_as_its_training_did_but_nothing_far_slower(tmp_path):
    model = trained(tmp_path, rate=25, missing="drop")
    faster = pumps(rate=100).astype({"ax": object})
    faster.loc[7, "ax"] = None
    assert edge_ml.evaluate(model, saved(faster, tmp_path / "b.csv"))["accuracy"] > 0.9
    with pytest.raises(InputError, match="is empty"):
        edge_ml.evaluate(model, tmp_path / "b.csv", missing="refuse")
    with pytest.raises(InputError, match=r"at 5 Hz, but the model was trained on 25 Hz or more. Pass --rate 25"):
        edge_ml.evaluate(model, saved(pumps(rate=5), tmp_path / "c.csv"))


@pytest.mark.parametrize("key", ["uhr", "time_ms"])
def test_the_gateway_takes_the_time_as_the_model_was_taught_or_as_usual(key, tmp_path):
    model, later = trained(tmp_path), pumps()[:400].drop(index=range(100, 200))
    bodies = later[["uhr", "ax"]].rename(columns={"uhr": key}).to_dict("records")
    results, _ = classify([Message("sensors/p/data", json.dumps(body).encode()) for body in bodies], model)
    assert [result["t"] for result in results] == examples_for(model, later).about["t"].tolist()


def test_a_model_remembers_that_rows_are_windows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 24)) * np.repeat([1, 9], 20)[:, None]
    file = saved(pd.DataFrame(rows).add_prefix("v").assign(label=np.repeat(["low", "high"], 20)), tmp_path / "a.csv")
    model = edge_ml.train(file, model="lda", rows_are_windows=True, interleaved=2)
    assert edge_ml.evaluate(model, file)["examples"] == 40


@pytest.mark.slow
def test_a_user_corrects_the_schema_once_and_repeats_no_option(command, tmp_path):
    saved(pumps(), tmp_path / "a.csv")
    assert "time = []" in command("inspect", "a.csv", "--write-schema", "s.toml", "--label", "zustand").stdout
    lines = [line for line in (tmp_path / "s.toml").read_text().splitlines() if not line.startswith(("time", "chan"))]
    lines += ['time = "uhr"', 'time_unit = "ms"', 'channels = ["ax"]', 'subject = "pumpe"']
    (tmp_path / "s.toml").write_text("\n".join(line for line in lines if not line.startswith("states")))
    command("train", "a.csv", "--schema", "s.toml", "--model", "tree", "-o", "m.edgeml")
    assert json.loads(command("evaluate", "m.edgeml", "a.csv", "--json").stdout)["accuracy"] > 0.9
    saved(pumps().rename(columns={"ax": "accel"}), tmp_path / "b.csv")
    rows = pd.read_csv(io.StringIO(command("predict", "m.edgeml", "b.csv", "--channels", "accel").stdout))
    assert set(rows["subject"]) == {"p", "q"} and rows["t"].max() < 24


@pytest.mark.slow
def test_learn_finds_the_labels_where_training_found_them(command, tmp_path):
    saved(pumps(), tmp_path / "a.csv")
    said = {"time": "uhr", "time_unit": "ms", "label": "zustand", "channels": "ax"}
    edge_ml.train(tmp_path / "a.csv", model="ridge", adaptive=True, window=32, **said).save(tmp_path / "m.edgeml")
    saved(pumps().eval("ax = ax + 20").assign(zustand="schief"), tmp_path / "b.csv")
    command("learn", "m.edgeml", "b.csv", "-o", "taught.edgeml")
    assert list(edge_ml.load(tmp_path / "taught.edgeml").labels) == ["laut", "leise", "schief"]
