"""What each column of one table is: time, a label, a group, a channel, or none of these."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from edge_ml.data import times
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.contract import folded

GROUPS = ("recording", "subject")
LABELS = ("label", "target")
FOOTERS = ("total", "totals", "sum", "average", "mean")
"""How a spreadsheet's last row begins when it sums up the others."""
HEADER = re.compile(r"(.+?)\s+\((.*)\)|(.+?)\s*\[(.*)\]", re.DOTALL)


@dataclass(frozen=True)
class Reading:
    """What the user says about the files, where they cannot say it themselves."""

    label: str | None = None
    channels: tuple[str, ...] | None = None
    rate: float | None = None
    time_unit: str | None = None
    dates: str | None = None
    missing: str = "refuse"

    def __post_init__(self) -> None:
        for option, choices in {
            "time_unit": times.UNITS,
            "dates": ("dmy", "mdy"),
            "missing": ("refuse", "drop"),
        }.items():
            if (chosen := getattr(self, option)) and chosen not in choices:
                raise InputError(f"--{option.replace('_', '-')} is one of {', '.join(choices)}, not {chosen}.")
        if self.rate is not None and not 0 < self.rate < np.inf:
            raise InputError(f"--rate is a number of Hz above 0, not {self.rate}.")

    @property
    def text_columns(self) -> set[str]:
        return {*GROUPS, *LABELS, folded(self.label or LABELS[0])}


@dataclass(frozen=True)
class Table:
    source: str
    channels: pd.DataFrame
    units: list[str]
    about: pd.DataFrame
    """For each row, those of `t`, `recording`, `subject` and `label` that there are; `parted` where rows were lost."""
    label_column: str | None
    notes: list[str]


@dataclass(frozen=True)
class Column:
    source: str
    name: str
    unit: str
    cells: "pd.Series[Any]"
    decimal: str

    def numbers(self) -> Floats:
        """NaN where a cell is empty or no finite number."""
        cells = self.cells
        if not pd.api.types.is_numeric_dtype(cells):
            cells = cells.astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
            if self.decimal == ",":  # cells that were read as numbers already have no comma, and typed dots are faults
                typed = self.cells.map(lambda cell: isinstance(cell, str)) & cells.str.contains(".", regex=False)
                cells = cells.mask(typed).str.replace(",", ".")
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return np.where(np.abs(numbers) < 2.0**127, numbers, np.nan)

    def holds_numbers(self) -> bool:
        return not pd.api.types.is_datetime64_any_dtype(self.cells) and bool(np.isfinite(self.numbers()).any())

    def checked(self, values: Floats, reading: Reading, what: str = "number") -> Floats:
        if reading.missing == "refuse" and np.isnan(values).any():
            at = int(np.isnan(values).argmax())
            cell = self.cells.iloc[at]
            fault = "is empty. Fill it in" if pd.isna(cell) else f'is "{str(cell)[:40]}", which is no {what}. Mend it'
            raise InputError(
                f'{self.source}, line {self.cells.index[at]}: "{self.name}" {fault}, or pass --missing drop.'
            )
        return values


def named_columns(source: str, frame: pd.DataFrame) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for at, header in enumerate(map(str, frame.columns)):
        cells = frame.iloc[:, at]
        if not header or re.fullmatch(r"Unnamed: \d+", header):
            if at and cells.notna().any():  # a nameless first column is a row index
                raise InputError(
                    f"{source}, line {cells.dropna().index[0]}: column {at + 1} has no name in the header."
                )
            continue
        name, unit = (
            [part for part in m.groups() if part is not None] if (m := HEADER.fullmatch(header)) else (header, "")
        )
        name = header if folded(name) in columns else name
        if folded(name) in columns:
            raise InputError(f'{source} has two columns named "{name}". Rename one.')
        columns[folded(name)] = Column(source, name, unit, cells, frame.attrs.get("decimal", "."))
    return columns


def seconds(clocks: dict[str, Column], reading: Reading) -> Floats:
    """Time from the first numeric column whose unit can be told, else from the dates and times written out."""
    for key, clock in clocks.items():
        if clock.holds_numbers() and (scale := times.per_second(key, clock.unit, clock.numbers(), reading.time_unit)):
            return clock.checked(clock.numbers() / scale, reading)
    written = [clock for clock in clocks.values() if not clock.holds_numbers()]
    if not written:
        clock = next(iter(clocks.values()))
        raise InputError(
            f'{clock.source}: the unit of "{clock.name}" cannot be told. Pass --time-unit s, ms, us or ns.'
        )
    dates = written[0].cells.astype("string")
    if {"date", "time"} <= {folded(clock.name) for clock in written}:
        dates = clocks["date"].cells.astype("string") + " " + clocks["time"].cells.astype("string")
    day_first = reading.dates == "dmy" if reading.dates else None
    return written[0].checked(times.from_dates(dates.str.strip(), day_first, written[0].source), reading, "time")


def interpret(source: str, frame: pd.DataFrame, reading: Reading) -> Table:
    blank = frame.isna().all(axis=1)
    if (last := frame[~blank].tail(1)).size and folded(str(last.iloc[0, 0])) in FOOTERS and last.isna().any(axis=None):
        blank[last.index] = True
    columns = named_columns(source, frame := frame[~blank])
    if frame.empty:
        raise InputError(f"{source} has no rows of data.")
    listed = ", ".join(column.name for column in columns.values())
    for name in [reading.label or "", *(reading.channels or ())]:
        if name and folded(name) not in columns:
            raise InputError(f'{source} has no column "{name}". Its columns are: {listed}.')
    label = columns.pop(folded(reading.label), None) if reading.label else None
    for key in LABELS:  # never a channel, which would leak the answer
        spare = columns.pop(key, None)
        label = label or spare
    about = pd.DataFrame({key: columns.pop(key).cells for key in GROUPS if key in columns}, index=frame.index)
    if label:
        about["label"] = label.cells
    chosen = [folded(name) for name in reading.channels or ()]
    clocks = {key: column for key, column in columns.items() if times.TIME_NAME.fullmatch(key) and key not in chosen}
    if "t" in clocks and len(clocks) > 1 and clocks["t"].name == "T":  # beside another clock, T is a temperature
        del clocks["t"]
    if clocks:
        about["t"] = seconds(dict(sorted(clocks.items(), key=lambda item: item[0] != "t")), reading)
    elif "recording" not in about and blank.sum() * 8 < len(frame):  # serial loggers part recordings by an empty line
        about["recording"] = blank.cumsum()[~blank] if blank[frame.index[0] : frame.index[-1]].any() else None
    rest = [key for key in columns if key not in clocks]
    chosen = chosen or [key for key in rest if columns[key].holds_numbers()]
    if taken := [key for key in chosen if key not in columns]:
        raise InputError(f'{source}: "{taken[0]}" is a label or a group, so it cannot be a channel.')
    if not chosen:
        raise InputError(f"{source} has no column of numbers to learn from. Its columns are: {listed}.")
    values = {columns[key].name: columns[key].checked(columns[key].numbers(), reading) for key in chosen}
    channels = pd.DataFrame(values, index=frame.index, dtype=np.float32)
    whole = channels.notna().all(axis=1) & (about["t"].notna() if clocks else True)
    about["parted"] = ~whole.shift(fill_value=True) & (not clocks)
    notes = [f'"{columns[key].name}" holds no numbers, so it is no channel.' for key in rest if key not in chosen]
    notes = notes * (not reading.channels) + [f"{source}: {(~whole).sum():,} incomplete rows dropped."] * (
        not whole.all()
    )
    if not whole.any():
        raise InputError(f"{source} has no complete row.")
    units = [columns[key].unit for key in chosen]
    return Table(source, channels[whole], units, about[whole], label.name if label else None, notes)
