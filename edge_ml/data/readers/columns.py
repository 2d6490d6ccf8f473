"""One column of a table, as numbers or as time."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers import times
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.names import folded, name_and_unit

FLOAT32_LIMIT = 2.0**127
MAX_QUOTED = 40
"""A message shows this many characters of a cell."""


def finite(numbers: Floats) -> Floats:
    return np.where(np.abs(numbers) < FLOAT32_LIMIT, numbers, np.nan)


@dataclass(frozen=True)
class Column:
    source: str
    name: str
    unit: str
    cells: "pd.Series[Any]"
    decimal: str

    @cached_property
    def numbers(self) -> Floats:
        """NaN where a cell is empty or no finite number."""
        cells = self.cells
        if cells.dtype in (np.float64, np.int64):
            return finite(cells.to_numpy(np.float64))
        if not pd.api.types.is_numeric_dtype(cells):
            cells = cells.astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
            if self.decimal == ",":  # cells that were read as numbers already have no comma, and typed dots are faults
                typed = self.cells.map(lambda cell: isinstance(cell, str)) & cells.str.contains(".", regex=False)
                cells = cells.mask(typed).str.replace(",", ".")
        return finite(pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan))

    @property
    def holds_numbers(self) -> bool:
        return bool(np.isfinite(self.numbers).any())

    @property
    def rises(self) -> bool:
        return bool((np.diff(self.numbers) > 0).all())

    def refuse(self, faulty: Any, problem: str) -> None:
        """Raises an error that names the first cell where the mask `faulty` is set, if there is one."""
        if np.any(faulty):
            at = int(np.argmax(faulty))
            cell = self.cells.iloc[at]
            fault = "is empty. Fill it in" if pd.isna(cell) else f"is {quoted(cell)}, which {problem}. Mend it"
            place = f"{self.source}, {self.cells.index.name or 'line'} {self.cells.index[at]}"
            raise InputError(f'{place}: "{self.name}" {fault}, or pass --missing drop or --missing fill.')

    def checked(self, values: Floats, reading: Reading, problem: str = "is no number") -> Floats:
        if reading.missing == "refuse":
            self.refuse(np.isnan(values), problem)
        return values

    def coded(self, reading: Reading) -> Any:
        """Where a cell holds a code for a missing value."""
        return bool(reading.missing_codes) and np.isin(self.numbers.astype(np.float32), reading.missing_codes)

    def samples(self, reading: Reading) -> Any:
        values = np.where(self.coded(reading), np.nan, self.checked(self.numbers, reading))
        return self.checked(values, reading, "means missing").astype(np.float32)


def quoted(cell: object) -> str:
    return f'"{" ".join(str(cell).split())[:MAX_QUOTED]}"'


def named_columns(source: str, frame: pd.DataFrame, asked: Collection[str]) -> dict[str, Column]:
    """Returns the columns by folded name. A unit is split off the name, unless `asked` has the whole header."""
    columns: dict[str, Column] = {}
    for at, (title, cells) in enumerate(frame.items()):
        header = str(title)
        if not header or re.fullmatch(r"Unnamed: \d+", header):
            if at and len(filled := cells.dropna()):  # a nameless first column is a row index
                raise InputError(f"{source}, line {filled.index[0]}: column {at + 1} has no name in the header.")
            continue
        name, unit = name_and_unit(header)
        name = header if folded(name) in columns or folded(header) in asked else name
        if folded(name) in columns:
            raise InputError(f'{source} has two columns named "{name}". Rename one.')
        columns[folded(name)] = Column(source, name, unit, cells, frame.attrs.get("decimal", "."))
    return columns


def find_clocks(columns: dict[str, Column]) -> dict[str, Column]:
    """The time columns, `t` first. A capital T that does not run one way is a temperature."""
    clocks = {key: column for key, column in columns.items() if times.TIME_NAME.fullmatch(key)}
    if "t" in clocks and clocks["t"].name == "T" and clocks["t"].holds_numbers:
        steps = np.diff(clocks["t"].numbers)
        against_trend = min((steps < 0).sum(), (steps > 0).sum())
        if len(clocks) > 1 or against_trend > 0.1 * (steps != 0).sum():
            del clocks["t"]
    return dict(sorted(clocks.items(), key=lambda item: item[0] != "t"))


def seconds(clocks: dict[str, Column], reading: Reading) -> Floats:
    """Time from the first numeric column whose unit can be told, else from the dates and times written out."""
    for key, clock in clocks.items():
        if clock.holds_numbers and (scale := times.per_second(key, clock.unit, clock.numbers, reading.time_unit)):
            return clock.checked(clock.numbers / scale, reading)
    written = [clock for clock in clocks.values() if not clock.holds_numbers]
    if not written:
        clock = next(iter(clocks.values()))
        raise InputError(
            f'{clock.source}: the unit of "{clock.name}" cannot be told. Pass --time-unit s, ms, us or ns.'
        )
    dates = written[0].cells.astype("string")
    if {"date", "time"} <= {folded(clock.name) for clock in written}:
        dates = clocks["date"].cells.astype("string") + " " + clocks["time"].cells.astype("string")
    day_first = reading.dates == "dmy" if reading.dates else None
    return written[0].checked(times.from_dates(dates.str.strip(), day_first, written[0].source), reading, "is no time")
