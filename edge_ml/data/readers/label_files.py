"""Finds the recordings and the rows that label files mean, and reads Edge Impulse's .labels."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers import times
from edge_ml.data.readers.files import File
from edge_ml.data.readers.label_exports import ON_THE_CLOCK
from edge_ml.data.readers.label_tables import BY_NUMBERS, NAME, ROLES, LabelTable, own_names
from edge_ml.data.readers.paths import PathIndex, absolute, numbers_in
from edge_ml.data.readers.table import Table
from edge_ml.data.readers.text import read_text
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.contract import GAP_PERIODS
from edge_ml.model.names import identity
from edge_ml.time import clocks

ROW_UNITS = ("row", "index", "idx", "sample", "frame")
MAX_OVERRUN = 1.5
"""Ranges that last this many times as long as their recording are in another unit than they seem."""
SAME_LENGTH = 0.05
"""A clip's only range is the whole clip if their lengths differ by less than this share."""
ROUGHLY_SAME_LENGTH = 0.5
"""This share holds for a range that starts after the clip's end, and so cannot be a part of it."""
SLACK = 1e-6


class Ranges(NamedTuple):
    """Holds labelled ranges, which include both ends. Where they meet or overlap, the one that starts later counts."""

    source: str
    starts: Floats
    ends: Floats
    labels: list[Any]
    unit: str
    """This is `row` (counted from 0), a unit of time, or empty where the file does not say."""
    subject: Any = None
    overrules: bool = False
    """The studio's table holds corrections, so it overrules a file's own column."""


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


def ranges_in(table: LabelTable, reading: Reading) -> Ranges:
    """Reads all the rows of a table. One with no start and no end labels a whole file, as an endless range."""
    source, columns, rows = table.file.source, table.columns, table.frame
    labels = [None if pd.isna(label) or label == "" else label for label in rows[columns["label"]].tolist()]
    starts, ends = np.zeros(len(rows)), np.full(len(rows), np.inf)
    if "start" not in columns:
        return Ranges(source, starts, ends, labels, "row")
    timed = rows[[columns["start"], columns["end"]]].notna().any(axis=1).to_numpy() | ("file" not in columns)
    starts[timed], written = edges(source, rows[columns["start"]][timed], reading)
    ends[timed], _ = edges(source, rows[columns["end"]][timed], reading)
    if (backwards := ends < starts).any():
        raise InputError(f"{source}, line {rows.index[backwards][0]}: the range ends before it starts. Mend it.")
    header = ROLES["start"].fullmatch(columns["start"].strip().lower())
    unit = "s" if written else table.unit or (header and header[1]) or ""
    return Ranges(source, starts, ends, labels, "row" if unit in ROW_UNITS else unit)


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


def labels_whole(table: Table, ranges: Ranges) -> bool:
    """Says whether there is one label for all rows: an endless range, or the place that a clip was cut from."""
    if len(ranges.labels) != 1 or np.isinf(ranges.ends[0]):
        return not np.isfinite(ranges.ends).any()
    if not table.rate or ranges.unit == "row":
        return False
    start, end = np.array([ranges.starts[0], ranges.ends[0]]) * table.rate / len(table)
    return bool(abs(end - start - 1) < (SAME_LENGTH if start < 1 else ROUGHLY_SAME_LENGTH))


def unit_that_fits(ranges: Ranges, t: Floats | None, own_unit: str | None) -> str:
    """Returns the clock's own unit if the ranges end on its stamps, else the coarsest that keeps them within it."""
    if t is not None and own_unit:
        stamps = np.round(t * clocks.TICKS_PER_SECOND[own_unit], 3)
        if np.isin([ranges.starts, ranges.ends], stamps).all():
            return own_unit
    end = ranges.ends.max()
    last = -np.inf if t is None else np.nanmin(t) + MAX_OVERRUN * (np.nanmax(t) - np.nanmin(t))
    if end > last and not (ranges.ends % 1).any() and (t is None or end <= len(t)):
        return "row"
    return next((unit for unit in ("s", "ms", "us", "ns") if end / clocks.TICKS_PER_SECOND[unit] <= last), "")


def row_labels(table: Table, ranges: Ranges, reading: Reading) -> tuple[NDArray[Any], str]:
    """Returns each row's label or None, and words that say what the ranges were taken to count, if anything."""
    if labels_whole(table, ranges):
        return table.throughout(ranges.labels[0] if ranges.labels else None), ""
    numbers, counted = row_ranges(table, ranges, reading)
    return np.array([*ranges.labels, None], object)[numbers], counted


def middles_of_holds(t: Floats) -> Floats:
    """Moves each reading that a silence follows to its middle. Else one at a range's end would label hours of rest."""
    steps = np.diff(t, append=t[-1])
    usual = np.quantile(steps[steps > 0], 0.25) if (steps > 0).any() else np.inf
    return np.where(steps > GAP_PERIODS * usual, t + steps / 2, t)


def row_ranges(table: Table, ranges: Ranges, reading: Reading) -> tuple[NDArray[np.int32], str]:
    rate = table.rate or reading.rate
    t = table.about.get("t")
    if t is None and rate:
        t = np.arange(len(table)) / rate
    if ranges.unit == ON_THE_CLOCK:
        ranges = ranges._replace(unit=reading.time_unit or unit_that_fits(ranges, t, table.schema.time_unit))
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
    if table.held or reading.hold:
        t = middles_of_holds(t)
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


def by_file(table: LabelTable, reading: Reading) -> Iterator[tuple[str, Ranges]]:
    """Yields each file's name in a table, with its ranges and its subject."""
    ranges = ranges_in(table, reading)
    subjects = table.frame[table.columns["subject"]].tolist() if "subject" in table.columns else None
    for name, rows in table.frame.groupby(table.columns["file"]).indices.items():
        labels = [ranges.labels[at] for at in rows]
        if np.isinf(ranges.ends[rows]).all() and len(set(map(identity, map(str, labels)))) > 1:
            raise InputError(f"{ranges.source} gives {name} several labels. Keep one.")
        own = ranges._replace(starts=ranges.starts[rows], ends=ranges.ends[rows], labels=labels)
        yield (
            str(name),
            own._replace(subject=subjects[rows[0]] if subjects else None, overrules=table.is_from_studio),
        )


def meant_by(table: LabelTable, recorded: PathIndex, files: list[Path], reading: Reading) -> list[tuple[Path, Ranges]]:
    """Finds the recordings that a table labels: by its `file` column, by its own name, or as the only one beside it.

    Ranges that are dates may label all the recordings beside it.
    """
    folder = absolute(table.file.path).parent
    table = table._replace(frame=table.frame.dropna(how="all"))
    if table.frame.empty or "label" not in table.columns:
        return []
    if table.unit == BY_NUMBERS:
        named = by_file(table._replace(unit="row"), reading)
        return [(path, own) for name, own in named for path in recorded.by_numbers.get(numbers_in(name), ())]
    if "file" in table.columns:
        return [(path, own) for name, own in by_file(table, reading) for path in recorded.named(name, folder)]
    ranges = ranges_in(table, reading)
    root = folder.parent if NAME.fullmatch(folder.name) else folder  # labels/walk.csv for data/walk.csv
    meant = next(filter(None, (recorded.named(name, root, table.unit == "s") for name in own_names(table.file))), [])
    if not meant:
        beside = [path for path in files if absolute(path.parent) == folder]
        meant = beside if len(beside) == 1 or ranges.starts.min() > clocks.UNIX_SECONDS[0] else []
    if not meant:
        raise InputError(
            f"{table.file.source} holds ranges of labels, but of which recording cannot be told. "
            'Name it after that one, as in walk.labels.csv, or give it a column "file".'
        )
    return [(path, ranges) for path in meant]


def find_ranges(
    paths: list[tuple[Path, Path]], lists: list[File], tables: list[LabelTable], reading: Reading
) -> dict[int, Ranges]:
    """Returns the ranges of each recording that has some, by its index in `paths`.

    Each recording has its file's path, and the same without a sensor's name. Ranges overrule a whole file's label.
    """
    files = [file for file, _ in paths]
    numbers = {path: at for at, own in enumerate(paths) for path in own}
    recorded = PathIndex(list(numbers))
    found: dict[int, Ranges] = {}
    for file in lists:
        for name, ranges in edge_impulse_labels(file).items():
            for at in map(numbers.__getitem__, recorded.named(name, file.path.parent, anywhere=False)):
                if at not in found or (ranges.labels and np.isfinite(ranges.ends).all()):
                    found[at] = ranges
    tabled: dict[int, Ranges] = {}
    for table in tables:
        for at, ranges in {numbers[path]: own for path, own in meant_by(table, recorded, files, reading)}.items():
            if at in tabled and (tabled[at].labels != ranges.labels or np.isfinite(ranges.ends).any()):
                raise InputError(f"{tabled[at].source} and {ranges.source} label the same recording. Remove one.")
            tabled[at] = ranges
    return found | tabled
