"""What each column of one table is: time, a label, a group, a channel, or none of these."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.labels import encode
from edge_ml.data.options import GROUPS, LABELS, Reading
from edge_ml.data.readers.columns import Column, find_clocks, named_columns, seconds
from edge_ml.data.readers.files import NoSamplesError
from edge_ml.data.readers.long_form import long_form, widened
from edge_ml.errors import InputError
from edge_ml.model.names import folded, listed

FOOTERS = ("total", "totals", "sum", "average", "mean")
"""How a spreadsheet's last row begins when it sums up the others."""
COUNTER = re.compile(r"#|id|index|idx|n|no\.?|nr\.?|row|sample|seq|sequence|count(er)?|packet")
MIN_ROWS_PER_BLANK = 8
"""Empty lines part recordings only if there are more rows than this for each. Otherwise they are just spacing."""
MIN_RISING_ROWS = 100
"""In a shorter table, a real channel may well rise in every row."""
NEWEST_FIRST_RATIO = 10
"""A table is read backwards if its time falls this many times as often as it rises."""

Columns = dict[str, Column]
"""By folded name."""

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
    """Marks the empty rows, and a last row of totals."""
    empty = frame.isna().to_numpy(bool)
    blank = np.asarray(empty.all(axis=1))
    if not blank.all():
        last = np.flatnonzero(~blank)[-1]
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
    """Returns the states as typed, with NaN where a cell is empty or holds a state that the model does not know."""
    known = reading.known_states.get(folded(column.name), ())
    cells = typed(column)
    codes, _ = encode(cells, known)
    faulty = codes < 0
    if known:
        faulty |= codes >= len(known)
    if reading.missing == "refuse":
        column.refuse(faulty, f"is none of the model's states ({', '.join(known)})")
    return cells.astype(object).mask(faulty).to_numpy()


def without(columns: Columns, keys: Collection[str]) -> Columns:
    return {key: column for key, column in columns.items() if key not in keys}


def check_present(source: str, columns: Columns, names: list[str]) -> None:
    for name in names:
        if folded(name) not in columns:
            present = ", ".join(column.name for column in columns.values())
            raise InputError(f'{source} has no column "{name}". Its columns are: {present}.')


def find_labels(source: str, columns: Columns, asked: list[str], reading: Reading) -> list[str]:
    """Returns the keys of the columns that the user named as labels, or else of the first with a usual name."""
    keys = [folded(name) for name in listed(reading.label)] or [key for key in LABELS if key in columns][:1]
    if taken := [key for key in asked if key in keys]:
        raise InputError(f'{source}: "{taken[0]}" holds the answers, so it cannot be a channel.')
    return keys


def find_groups(columns: Columns) -> Part:
    """Returns each row's `recording` and `subject`. A second column that could be the subject becomes `device`."""
    groups: Part = {}
    for key, role in GROUPS.items():
        if key in columns:
            groups["device" if role in groups else role] = typed(columns[key]).to_numpy()
    return groups


def recordings_between_blanks(blank: NDArray[np.bool_], rows: int) -> Part:
    """Returns each row's `recording` if empty lines part several, as serial loggers write them."""
    numbers = blank.cumsum()[~blank]
    if blank.sum() * MIN_ROWS_PER_BLANK < rows and np.ptp(numbers):
        return {"recording": numbers}
    return {}


def guess_channels(columns: Columns, unclaimed: Columns, reading: Reading) -> tuple[list[str], Part, list[str]]:
    """Returns the keys of the channels, the text columns and notes, for a user who did not give --channels."""
    counters = [
        key for key, column in unclaimed.items() if COUNTER.fullmatch(key) and column.rises and len(unclaimed) > 1
    ]
    candidates = without(unclaimed, counters)
    numeric = {key: column for key, column in candidates.items() if column.holds_numbers}
    chosen = [key for key in columns if key in numeric or key in reading.state_columns]
    texts = {column.name: column.cells.to_numpy() for column in without(candidates, chosen).values()}

    notes = [f'"{columns[key].name}" counts the rows, so it is no channel.' for key in counters]
    for column in numeric.values():
        if len(column.cells) > MIN_RISING_ROWS and len(chosen) > 1 and column.rises:
            notes.append(
                f'"{column.name}" rises in every row. If it is a time or a count, leave it out with --channels.'
            )
    return chosen, texts, notes


def channel_values(key: str, column: Column, reading: Reading) -> NDArray[Any]:
    """A column holds states if it is declared to, or if it has no numbers and no model says that it should."""
    if key in reading.state_columns or not (column.holds_numbers or reading.known_states):
        return states_of(column, reading)
    return np.asarray(column.samples(reading))


def put_oldest_first(table: Table) -> None:
    """Reverses the rows of a table that was saved with its newest row first."""
    steps = np.diff(table.about["t"])
    if (steps < 0).sum() > NEWEST_FIRST_RATIO * (steps > 0).sum():
        for part in (table.channels, table.texts, table.answers, table.about):
            part.update({name: cells[::-1] for name, cells in part.items()})


def interpret(source: str, frame: pd.DataFrame, reading: Reading) -> Table:
    """Gives each column its role. Labels claim theirs first, then groups, then time, and channels take the rest."""
    blank = blank_rows(frame)
    named = [*listed(reading.label), *listed(reading.channels), *listed(reading.states)]
    named_keys = {folded(name) for name in named}
    columns = named_columns(source, frame[~blank] if blank.any() else frame, named_keys)
    if blank.all() or not columns:
        raise NoSamplesError(f"{source} has no rows of data.")
    notes: list[str] = list(frame.attrs.get("notes", []))
    meant = named_keys | reading.text_columns
    long_keys = long_form(columns, meant)
    if long_keys:
        columns, remarks = widened(columns, long_keys, meant, reading)
        notes += remarks
    check_present(source, columns, named)

    asked = [folded(name) for name in listed(reading.channels)]
    label_keys = find_labels(source, columns, asked, reading)
    answers: Part = {}
    if reading.label_from in (None, "column"):
        answers = {columns[key].name: answers_of(columns[key], reading) for key in label_keys}
    unclaimed = without(columns, {*label_keys, *LABELS, *asked, *reading.state_columns})

    lines = next(iter(columns.values())).cells.index.to_numpy()
    about: Part = {"line": lines} | find_groups(unclaimed)
    clocks = find_clocks(unclaimed)
    if clocks:
        about["t"] = seconds(clocks, reading)
    elif "recording" not in about:
        about |= recordings_between_blanks(blank, len(lines))
    unclaimed = without(unclaimed, {*GROUPS, *clocks})

    chosen = asked
    texts: Part = {}
    if not asked:
        chosen, texts, remarks = guess_channels(columns, unclaimed, reading)
        notes += remarks
    table = Table(
        source=source,
        channels={columns[key].name: channel_values(key, columns[key], reading) for key in chosen},
        units={columns[key].name: columns[key].unit for key in chosen},
        texts=texts,
        answers=answers,
        about=about,
        notes=notes,
        held=bool(long_keys),
    )
    if clocks:
        put_oldest_first(table)
    return table
