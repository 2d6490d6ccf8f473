"""What each column of one table is: time, a label, a group, a channel, or none of these."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.labels import encode
from edge_ml.data.options import GROUPS, LABELS, Reading
from edge_ml.data.readers.columns import Column, find_clocks, named_columns, seconds
from edge_ml.data.readers.long_form import long_form, widened
from edge_ml.data.readers.text import NoSamplesError
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

FOOTERS = ("total", "totals", "sum", "average", "mean")
"""How a spreadsheet's last row begins when it sums up the others."""
COUNTER = re.compile(r"#|id|index|idx|n|no\.?|nr\.?|row|sample|seq|sequence|count(er)?|packet")

Part = dict[str, NDArray[Any]]
"""Columns by name. They are plain arrays, since a DataFrame for each of many small files is slow."""


@dataclass(frozen=True)
class Table:
    source: str
    channels: Part
    """Numbers as float32, and states as typed; NaN where one is missing."""
    units: dict[str, str]
    texts: Part
    """The other columns."""
    answers: Part
    """The columns of labels or targets."""
    about: Part
    """Each row's `line`, and its `t`, `recording` and `subject`, if there are any."""
    notes: list[str]
    held: bool
    """Whether a value stands until the next, as in a log of changes."""

    def __len__(self) -> int:
        return len(self.about["line"])


def blank_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    empty = frame.isna().to_numpy(bool)
    blank = np.asarray(empty.all(axis=1))
    for last in np.flatnonzero(~blank)[-1:]:
        blank[last] = empty[last].any() and folded(str(frame.iloc[last, 0])) in FOOTERS
    return blank


def typed(column: Column) -> "pd.Series[Any]":
    """Labels, groups and states, with numbers in one spelling."""
    if column.decimal == "," and pd.api.types.is_string_dtype(column.cells.dropna()):
        return column.cells.str.replace(r"^(\s*[-+]?\d*),(\d+([eE][-+]?\d+)?\s*)$", r"\1.\2", regex=True)
    return column.cells


def answers_of(column: Column, reading: Reading) -> NDArray[Any]:
    cells = typed(column)
    return (cells.mask(column.coded(reading)) if reading.missing_codes else cells).to_numpy()


def states_of(column: Column, reading: Reading) -> NDArray[Any]:
    """Empty where a cell is, or holds a state that the model does not know."""
    known = reading.known_states.get(folded(column.name), ())
    codes = encode(cells := typed(column), known)[0]
    faulty = (codes < 0) | ((codes >= len(known)) & bool(known))
    column.refuse(faulty & (reading.missing == "refuse"), f"is none of the model's states ({', '.join(known)})")
    return cells.astype(object).mask(faulty).to_numpy()


def interpret(source: str, frame: pd.DataFrame, reading: Reading) -> Table:
    blank, named = blank_rows(frame), [*listed(reading.label), *listed(reading.channels), *listed(reading.states)]
    columns = named_columns(source, frame[~blank] if blank.any() else frame, list(map(folded, named)))
    if blank.all() or not columns:
        raise NoSamplesError(f"{source} has no rows of data.")
    notes: list[str] = []
    if long := long_form(columns, meant := {*map(folded, named), *reading.text_columns}):
        columns, notes = widened(columns, long, meant, reading)
    lines = next(iter(columns.values())).cells.index.to_numpy()
    present = ", ".join(column.name for column in columns.values())
    for name in named:
        if folded(name) not in columns:
            raise InputError(f'{source} has no column "{name}". Its columns are: {present}.')
    asked, label_keys = [folded(name) for name in listed(reading.channels)], list(map(folded, listed(reading.label)))
    label_keys = label_keys or [key for key in LABELS if key in columns][:1]
    if taken := [key for key in asked if key in label_keys]:
        raise InputError(f'{source}: "{taken[0]}" holds the answers, so it cannot be a channel.')
    in_columns = label_keys if reading.label_from in (None, "column") else []
    answers = {columns[key].name: answers_of(columns[key], reading) for key in in_columns}
    rest = {key: column for key, column in columns.items() if key not in (*label_keys, *LABELS, *asked)}
    rest = {key: column for key, column in rest.items() if key not in reading.state_columns}

    about: Part = {"line": lines}
    for key in (key for key in GROUPS if key in rest):
        cells = typed(rest.pop(key)).to_numpy()
        about[GROUPS[key] if GROUPS[key] not in about else "device"] = cells
    if clocks := find_clocks(rest):
        about["t"] = seconds(clocks, reading)
    elif "recording" not in about and blank.sum() * 8 < len(lines) and np.ptp(parts := blank.cumsum()[~blank]):
        about["recording"] = parts  # serial loggers part recordings by an empty line
    rest = {key: column for key, column in rest.items() if key not in clocks}

    counters = [key for key, column in rest.items() if COUNTER.fullmatch(key) and column.rises and len(rest) > 1]
    numeric = [key for key, column in rest.items() if column.holds_numbers and key not in counters]
    chosen = asked or [key for key in columns if key in numeric or key in reading.state_columns]
    channels = {
        columns[key].name: states_of(columns[key], reading)
        if key in reading.state_columns or (key in asked and not (columns[key].holds_numbers or reading.known_states))
        else columns[key].samples(reading)
        for key in chosen
    }
    others = [column for key, column in rest.items() if key not in (*chosen, *counters) and not asked]
    texts = {column.name: column.cells.to_numpy() for column in others}

    if not asked:
        notes += [f'"{columns[key].name}" counts the rows, so it is no channel.' for key in counters]
        rising = [columns[key].name for key in numeric if len(lines) > 100 and len(chosen) > 1 and columns[key].rises]
        notes += [
            f'"{name}" rises in every row. If it is a time or a count, leave it out with --channels.' for name in rising
        ]
    if clocks and ((steps := np.diff(about["t"])) < 0).sum() > 10 * (steps > 0).sum():  # the newest row came first
        for part in (channels, texts, answers, about):
            part.update({name: cells[::-1] for name, cells in part.items()})
    units = {columns[key].name: columns[key].unit for key in chosen}
    return Table(source, channels, units, texts, answers, about, notes, bool(long))
