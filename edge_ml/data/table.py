"""What each column of one table is: time, a label, a group, a channel, or none of these."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from edge_ml.data.columns import Column, find_clocks, named_columns, seconds
from edge_ml.data.labels import encode
from edge_ml.data.reading import GROUPS, LABELS, Reading, listed
from edge_ml.errors import InputError
from edge_ml.model.names import folded

FOOTERS = ("total", "totals", "sum", "average", "mean")
"""How a spreadsheet's last row begins when it sums up the others."""
COUNTER = re.compile(r"#|id|index|idx|n|no\.?|nr\.?|row|sample|seq|sequence|count(er)?|packet")


@dataclass(frozen=True)
class Table:
    source: str
    channels: pd.DataFrame
    """Numbers as float32, and states as typed."""
    units: dict[str, str]
    texts: pd.DataFrame
    """The other columns."""
    answers: pd.DataFrame
    """The columns of labels or targets."""
    about: pd.DataFrame
    """Each row's `line`; its `t`, `recording` and `subject`, if there are any; and `parted` where rows were lost."""
    notes: list[str]


def blank_rows(frame: pd.DataFrame) -> "pd.Series[bool]":
    blank = frame.isna().all(axis=1)
    if (last := frame[~blank].tail(1)).size and folded(str(last.iloc[0, 0])) in FOOTERS and last.isna().any(axis=None):
        blank[last.index] = True
    return blank


def typed(column: Column) -> "pd.Series[Any]":
    """Labels, groups and states, with numbers in one spelling."""
    if column.decimal == "," and pd.api.types.is_string_dtype(column.cells.dropna()):
        return column.cells.str.replace(r"^(\s*[-+]?\d*),(\d+([eE][-+]?\d+)?\s*)$", r"\1.\2", regex=True)
    return column.cells


def states_of(column: Column, reading: Reading) -> "pd.Series[Any]":
    """Empty where a cell is, or holds a state that the model does not know."""
    known = reading.known_states.get(folded(column.name), ())
    codes = encode(cells := typed(column), known)[0]
    faulty = (codes < 0) | ((codes >= len(known)) & bool(known))
    column.refuse(faulty & (reading.missing == "refuse"), f"is none of the model's states ({', '.join(known)})")
    return cells.astype(object).mask(faulty)


def interpret(source: str, frame: pd.DataFrame, reading: Reading) -> Table:
    blank, named = blank_rows(frame), [*listed(reading.label), *listed(reading.channels), *listed(reading.states)]
    columns = named_columns(source, frame := frame[~blank], list(map(folded, named)))
    if frame.empty:
        raise InputError(f"{source} has no rows of data.")
    present = ", ".join(column.name for column in columns.values())
    for name in named:
        if folded(name) not in columns:
            raise InputError(f'{source} has no column "{name}". Its columns are: {present}.')
    asked, label_keys = [folded(name) for name in listed(reading.channels)], list(map(folded, listed(reading.label)))
    label_keys = label_keys or [key for key in LABELS if key in columns][:1]
    if taken := [key for key in asked if key in label_keys]:
        raise InputError(f'{source}: "{taken[0]}" holds the answers, so it cannot be a channel.')
    answers = pd.DataFrame({columns[key].name: typed(columns[key]) for key in label_keys}, index=frame.index)
    rest = {key: column for key, column in columns.items() if key not in (*label_keys, *LABELS, *asked)}
    rest = {key: column for key, column in rest.items() if key not in reading.state_columns}

    about = pd.DataFrame({"line": frame.index}, index=frame.index)
    for key in (key for key in GROUPS if key in rest):
        cells = typed(rest.pop(key))
        about[GROUPS[key] if GROUPS[key] not in about else "device"] = cells
    if clocks := find_clocks(rest):
        about["t"] = seconds(clocks, reading)
    elif "recording" not in about and blank.sum() * 8 < len(frame) and blank[frame.index[0] : frame.index[-1]].any():
        about["recording"] = blank.cumsum()[~blank]  # serial loggers part recordings by an empty line
    rest = {key: column for key, column in rest.items() if key not in clocks}

    counters = [key for key, column in rest.items() if COUNTER.fullmatch(key) and column.rises and len(rest) > 1]
    numeric = [key for key, column in rest.items() if column.holds_numbers and key not in counters]
    chosen = asked or [key for key in columns if key in numeric or key in reading.state_columns]
    values = {
        columns[key].name: states_of(columns[key], reading)
        if key in reading.state_columns or (key in asked and not (columns[key].holds_numbers or reading.known_states))
        else columns[key].checked(columns[key].numbers, reading).astype(np.float32)
        for key in chosen
    }
    channels = pd.DataFrame(values, index=frame.index)
    others = [column for key, column in rest.items() if key not in (*chosen, *counters) and not asked]
    texts = pd.DataFrame({column.name: column.cells for column in others}, index=frame.index)

    whole = channels.notna().all(axis=1) & (about["t"].notna() if clocks else True)
    if not whole.any():
        raise InputError(f"{source} has no complete row.")
    about["parted"] = ~whole.shift(fill_value=True) & (not clocks)
    notes = [f"{source}: {(~whole).sum():,} incomplete rows dropped."] * (not whole.all())
    if not asked:
        notes += [f'"{columns[key].name}" counts the rows, so it is no channel.' for key in counters]
        rising = [columns[key].name for key in numeric if len(frame) > 100 and len(chosen) > 1 and columns[key].rises]
        notes += [
            f'"{name}" rises in every row. If it is a time or a count, leave it out with --channels.' for name in rising
        ]
    rows = frame.index[whole]
    if clocks and (steps := about["t"].diff()).lt(0).sum() > 10 * steps.gt(0).sum():
        rows = rows[::-1]  # the newest row came first
    units = {columns[key].name: columns[key].unit for key in chosen}
    return Table(source, channels.loc[rows], units, texts.loc[rows], answers.loc[rows], about.loc[rows], notes)
