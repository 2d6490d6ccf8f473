"""Random recordings, saved in random forms, read back the same."""

import gzip
import io
import json
import zipfile
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from edge_ml.data import read_recordings

START = datetime(2026, 3, 17, 9, 4, 58)
NAMES = ["ax", "ay", "az", "Gyro_X", "heat", "level"]
BOOT_LINES = ["ets Jul 29 2019 12:21:46", "rst:0x1 (POWERON_RESET),boot:0x13", "Sensor found!"]


@dataclass
class Recording:
    names: list[str]
    values: np.ndarray
    rate: int

    @property
    def moments(self):
        return [START + timedelta(seconds=row / self.rate) for row in range(len(self.values))]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_recording(random):
    names = [str(name) for name in random.choice(NAMES, random.integers(2, 6), replace=False)]
    values = random.normal(0, pick(random, 1, 30), (random.integers(40, 120), len(names))).round(2)
    return Recording(names, values, pick(random, 10, 25, 50, 100))


def clock(moment):
    return f"{moment:%H:%M:%S}.{moment.microsecond // 1000:03}"


def time_column(random, recording, mark):
    """A name, and a cell for each row."""
    name, spell = pick(
        random,
        ("t", lambda moment: f"{(moment - START).total_seconds():.2f}".replace(".", mark)),
        ("Time (ms)", lambda moment: str((moment - START) // timedelta(milliseconds=1) + 5000)),
        ("timestamp", lambda moment: str(round(moment.timestamp() * 1000))),
        ("logged", lambda moment: moment.isoformat(timespec="milliseconds")),
        ("Date", lambda moment: f"{moment:%d.%m.%Y} {clock(moment)}"),
        ("time", clock),
        ("Time", lambda moment: f"{moment.hour}:{moment.minute}:{moment.second}:{moment.microsecond // 1000:03}"),
    )
    return name, [spell(moment) for moment in recording.moments]


def table_lines(random, recording):
    separator = pick(random, ",", ", ", ";", "\t", "|")
    mark = "." if "," in separator else pick(random, ".", ",")
    unit = pick(random, "", "", " V", "%", " °C")
    closing = ";" if separator in ",;" and pick(random, False, True) else ""
    time_name, times = time_column(random, recording, mark)
    lines = [separator.join([time_name, *recording.names])]
    for time, row in zip(times, recording.values, strict=True):
        cells = [f"{value:.2f}{unit}".replace(".", mark) for value in row]
        lines.append(separator.join([time, *cells]) + closing)
    if pick(random, False, True):
        lines.insert(random.integers(2, len(lines)), "")
    return pick(random, [], ["Pump trial"], BOOT_LINES) + lines


def serial_lines(random, recording):
    sign, separator = pick(random, (":", " "), (":", ","), (": ", "\t"), (" = ", ", "), ("=", " "))
    before, after = pick(random, ("", ""), ("\x1b[0;32m", "\x1b[0m"))
    lines = [f"{clock(START)} -> {line}" for line in pick(random, [], BOOT_LINES)]
    for moment, row in zip(recording.moments, recording.values, strict=True):
        cells = [f"{name}{sign}{value:.2f}" for name, value in zip(recording.names, row, strict=True)]
        lines.append(f"{clock(moment)} -> {before}{separator.join(cells)}{after}")
    return lines


def text_file(random, recording):
    lines = pick(random, table_lines, table_lines, serial_lines)(random, recording)
    ending = pick(random, "\n", "\r\n")
    encoding = pick(random, "utf-8", "utf-8-sig", "utf-16", "cp1252")
    return pick(random, ".csv", ".txt", ".CSV"), (ending.join(lines) + ending).encode(encoding)


def frame_of(recording):
    return pd.DataFrame(recording.values, columns=recording.names).assign(when=recording.moments)


def json_lines_file(random, recording):
    rows = frame_of(recording).assign(when=[moment.isoformat() for moment in recording.moments]).to_dict("records")
    return ".jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode()


def workbook_file(random, recording):
    frame_of(recording).to_excel(content := io.BytesIO(), index=False, startrow=pick(random, 0, 2))
    return ".xlsx", content.getvalue()


def parquet_file(random, recording):
    return ".parquet", frame_of(recording).to_parquet()


def save(random, recording, folder):
    form = pick(random, *[text_file] * 7, json_lines_file, workbook_file, parquet_file)
    suffix, content = form(random, recording)
    packing = pick(random, None, None, "gz", "zip")
    if packing == "zip":
        with zipfile.ZipFile(folder / "take.zip", "w") as archive:
            archive.writestr(f"take{suffix}", content)
    elif packing == "gz" and form is text_file:
        (folder / f"take{suffix}.gz").write_bytes(gzip.compress(content))
    else:
        (folder / f"take{suffix}").write_bytes(content)


@pytest.mark.parametrize("seed", range(200))
def test_a_recording_reads_the_same_in_any_form(tmp_path, seed):
    random = np.random.default_rng(seed)
    recording = random_recording(random)
    save(random, recording, tmp_path)
    read = read_recordings(tmp_path)
    assert read.names == recording.names
    np.testing.assert_array_equal(read.values, recording.values.astype(np.float32))
    assert read.rate_hz == pytest.approx(recording.rate, rel=0.002)
    assert list(read.stretches) == [0, len(recording.values)]
