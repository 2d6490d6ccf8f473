"""Reads files that label other files: Edge Impulse's .labels, and tables of start, end and label."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers import times
from edge_ml.data.readers.files import File
from edge_ml.data.readers.paths import stem
from edge_ml.data.readers.table import Table
from edge_ml.data.readers.text import read_text
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.names import folded
from edge_ml.time import clocks

NAME = re.compile(r"[-_ .]*(label|annotation|segment|interval|range|event)s?[-_ .]*", re.IGNORECASE)
UNIT = r"[ _]?(?:time(?:stamp)?)?[ _]?[(\[]?(s|sec|seconds|ms|us|ns|row|index|idx|sample|frame)?s?[)\]]?"
ROLES = {
    "start": re.compile(rf"(?:label[ _]|time[ _]|t[ _]?)?(?:start|begin|onset|from){UNIT}"),
    "end": re.compile(rf"(?:label[ _]|time[ _]|t[ _]?)?(?:end|stop|offset|to){UNIT}"),
    "label": re.compile(r"label|target|class|activity|gesture|category|event|annotation|state|fault|name"),
    "file": re.compile(r"file([ _]?name)?|path"),
}
REMARK = re.compile(r"|id|index|duration.*|length|notes?|comments?|description|unnamed: 0")
ROW_UNITS = ("row", "index", "idx", "sample", "frame")
MAX_OVERRUN = 1.5
"""Ranges that last this many times as long as their recording are in another unit than they seem."""
SLACK = 1e-6


class Ranges(NamedTuple):
    """Holds labelled ranges, which include both ends. Where they meet or overlap, the one that starts later counts."""

    source: str
    starts: Floats
    ends: Floats
    labels: list[Any]
    unit: str
    """This is `row` (counted from 0), a unit of time, or empty where the file does not say."""


class RangeTable(NamedTuple):
    file: File
    frame: pd.DataFrame
    columns: dict[str, str]
    """Maps each of the `ROLES` that the table has to its header."""


def range_table(file: File, frame: pd.DataFrame) -> RangeTable | None:
    """Recognises a table with a start, an end and a label. With more columns, its name must say that it labels."""
    headers = list(map(str, frame.columns))
    named_so = bool(NAME.search(file.path.name))
    if named_so and headers == ["ch1", "ch2", "ch3"] and not pd.api.types.is_numeric_dtype(frame["ch3"]):
        return RangeTable(file, frame, {"start": "ch1", "end": "ch2", "label": "ch3"})  # as Audacity saves them
    columns = {}
    for role, pattern in ROLES.items():
        if found := [header for header in headers if pattern.fullmatch(header.strip().lower())]:
            columns[role] = min(found, key=lambda header: folded(header) != role)
        elif role != "file":
            return None
    has_more = any(header not in columns.values() and not REMARK.fullmatch(folded(header)) for header in headers)
    return RangeTable(file, frame, columns) if named_so or not has_more else None


def edges(source: str, cells: "pd.Series[Any]", reading: Reading) -> tuple[Floats, bool]:
    """Returns the starts or the ends, and whether they were written as dates or clock times, and so are seconds."""
    text = cells.astype("string").str.strip()
    written = bool(text.str.contains(r":|\d[-/]\d").any())
    if not written:
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    elif text.str.fullmatch(r"\d+(:\d+){1,2}(\.\d+)?").all():  # [hours:]minutes:seconds
        values = np.array([np.polyval(list(map(float, cell.split(":"))), 60) for cell in text])
    else:
        values = times.from_written(text.to_numpy(object), reading.dates, source).seconds
    if (faulty := ~np.isfinite(values)).any():
        raise InputError(f'{source}, line {cells.index[faulty][0]}: "{cells.name}" is no time. Mend it.')
    return values, written


def ranges_in(table: RangeTable, rows: pd.DataFrame, reading: Reading) -> Ranges:
    source = table.file.source
    starts, written = edges(source, rows[table.columns["start"]], reading)
    ends, _ = edges(source, rows[table.columns["end"]], reading)
    if (backwards := ends < starts).any():
        raise InputError(f"{source}, line {rows.index[backwards][0]}: the range ends before it starts. Mend it.")
    header = ROLES["start"].fullmatch(table.columns["start"].strip().lower())
    unit = "s" if written else (header and header[1]) or ""
    return Ranges(source, starts, ends, rows[table.columns["label"]].tolist(), "row" if unit in ROW_UNITS else unit)


def ranges_at(places: Floats, ranges: Ranges, scale: float = 1) -> NDArray[np.int32]:
    """Returns, for each place, the number of the range that holds it and starts last, or -1."""
    order = None if (places[1:] >= places[:-1]).all() else np.argsort(places, kind="stable")
    firsts = np.searchsorted(places, ranges.starts / scale - SLACK, sorter=order)
    ends = np.searchsorted(places, ranges.ends / scale + SLACK, "right", sorter=order)
    numbers = np.full(len(places), -1, np.int32)
    for at in np.argsort(ranges.starts, kind="stable"):
        inside = slice(firsts[at], ends[at])
        numbers[inside if order is None else order[inside]] = at
    return numbers


def row_labels(table: Table, ranges: Ranges, reading: Reading) -> tuple[NDArray[Any], str]:
    """Returns each row's label or None, and words that say what the ranges were taken to count."""
    numbers, counted = row_ranges(table, ranges, reading)
    return np.array([*ranges.labels, None], object)[numbers], counted


def row_ranges(table: Table, ranges: Ranges, reading: Reading) -> tuple[NDArray[np.int32], str]:
    rate = table.rate or reading.rate
    t = table.about.get("t")
    if t is None and rate:
        t = np.arange(len(table)) / rate
    if ranges.unit == "row" or (t is None and not ranges.unit and not (ranges.ends % 1).any()):
        return ranges_at(np.arange(len(table), dtype=np.float64), ranges), "rows"
    if t is None:
        raise InputError(f"{ranges.source} gives times, but {table.source} has none. Pass --time or --rate.")
    unit = clocks.unit_spelled(ranges.unit) or reading.time_unit or clocks.unit_by_size(float(np.median(ranges.starts)))
    scale = clocks.TICKS_PER_SECOND[unit or "s"]
    first = np.nanmin(t)
    is_unix_time = ranges.starts.min() / scale > clocks.UNIX_SECONDS[0]
    span = (ranges.ends.max() - ranges.starts.min()) / scale
    if not ranges.unit and not is_unix_time and span > MAX_OVERRUN * (np.nanmax(t) - first):
        raise InputError(
            f"{ranges.source} spans {span:g} s, but {table.source} only {np.nanmax(t) - first:g} s. "
            'State the unit in its header: "start_s", "start_ms" or "start_row".'
        )
    on_clock = ranges_at(t, ranges, scale)
    from_start = ranges_at(t - first, ranges, scale) if first else on_clock
    if not (on_clock >= 0).any() or (from_start >= 0).mean() > 2 * (on_clock >= 0).mean():
        return from_start, "time since the recording's start"
    return on_clock, "the recording's own time"


def from_indices(source: str, ranges: list[dict[str, Any]]) -> Ranges:
    starts, ends = (np.array([float(each[key]) for each in ranges]) for key in ("startIndex", "endIndex"))
    return Ranges(source, starts, ends, [str(each["label"]) for each in ranges], "row")


def edge_impulse_labels(file: File) -> dict[str, Ranges]:
    """Returns the ranges by the path that the file states. One label for a whole recording is an endless range."""
    try:
        document = json.loads(read_text(file))
        found = {name: from_indices(file.source, each) for name, each in document.get("structuredLabels", {}).items()}
        for entry in document.get("files", ()):
            label = entry.get("label") or {}
            whole = [{"startIndex": 0, "endIndex": np.inf, "label": label["label"]}] if "label" in label else []
            found[str(entry["path"])] = from_indices(file.source, label.get("labels") or whole)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        raise InputError(
            f"{file.source} is not in Edge Impulse's form for labels. Mend it, or pass --label-from folder or file."
        ) from None
    return found


class Recorded:
    """Indexes the recordings' paths, for looking up the ones that a label file means."""

    def __init__(self, paths: list[set[Path]]) -> None:
        """Takes a set of paths for each recording, since one that is joined from sensors' files has several."""
        self.by_place = defaultdict(set)
        self.by_name = defaultdict(list)
        self.by_folder = defaultdict(set)
        for at, own in enumerate(paths):
            for path in map(absolute, own):
                self.by_place[path.parent, folded(stem(path))].add(at)
                self.by_name[folded(stem(path))].append((at, path))
                self.by_folder[path.parent].add(at)

    def named(self, name: str, folder: Path) -> set[int]:
        """Finds the recordings at that path from the folder, with any ending, or the only one so named below it."""
        path = absolute(folder / name.replace("\\", "/"))
        key = folded(stem(path))
        if exact := self.by_place.get((path.parent, key)):
            return exact
        below = {at for at, other in self.by_name.get(key, ()) if other.is_relative_to(folder)}
        return below if len(below) == 1 else set()


def meant_by(table: RangeTable, recorded: Recorded, reading: Reading) -> list[tuple[int, Ranges]]:
    """Finds the recordings that a table labels: by its `file` column, by its own name, or as the only one beside it.

    Ranges that are dates may label all the recordings beside it.
    """
    folder = absolute(table.file.path).parent
    rows = table.frame.dropna(how="all")
    if "file" in table.columns:
        groups = rows.groupby(table.columns["file"])
        return [
            (at, ranges_in(table, own, reading)) for name, own in groups for at in recorded.named(str(name), folder)
        ]
    if rows.empty:
        return []
    ranges = ranges_in(table, rows, reading)
    name = NAME.sub("", stem(table.file.path))
    meant = recorded.named(name, folder) if name else set()
    if not meant and NAME.fullmatch(folder.name):  # labels/walk.csv for data/walk.csv
        meant = recorded.named(name, folder.parent)
    beside = recorded.by_folder.get(folder, set())
    if not meant and (len(beside) == 1 or ranges.starts.min() > clocks.UNIX_SECONDS[0]):
        meant = beside
    if not meant:
        raise InputError(
            f"{table.file.source} holds ranges of labels, but of which recording cannot be told. "
            'Name it after that one, as in walk.labels.csv, or give it a column "file".'
        )
    return [(at, ranges) for at in meant]


def absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def find_ranges(
    paths: list[set[Path]], lists: list[File], tables: list[RangeTable], reading: Reading
) -> dict[int, Ranges]:
    """Returns the ranges of each recording that has some, by its index in `paths`.

    They overrule a whole file's label.
    """
    recorded = Recorded(paths)
    found: dict[int, Ranges] = {}
    for file in lists:
        folder = absolute(file.path).parent
        for name, ranges in edge_impulse_labels(file).items():
            for at in recorded.named(name, folder):
                if at not in found or (ranges.labels and np.isfinite(ranges.ends).all()):
                    found[at] = ranges
    tabled: dict[int, Ranges] = {}
    for table in tables:
        for at, ranges in meant_by(table, recorded, reading):
            if at in tabled:
                raise InputError(f"{tabled[at].source} and {ranges.source} label the same recording. Remove one.")
            tabled[at] = ranges
    return found | tabled
