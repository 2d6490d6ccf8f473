"""Holds one column of a table, and reads its cells as numbers."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers import times
from edge_ml.errors import InputError
from edge_ml.ir import Floats, Ints
from edge_ml.model.contract import MAX_CHANNELS
from edge_ml.model.names import NO_VALUE, UNAVAILABLE, folded, name_and_unit
from edge_ml.time.parsing import Written

FLOAT32_LIMIT = 2.0**127
MAX_COLUMNS = 2 * MAX_CHANNELS
MAX_COLUMNS_OF_A_WINDOW = 2**20 + 1
"""A row that is a window may hold the values of the largest window, and a label."""
MAX_CELLS_PER_BYTE = 16
MAX_UNFILLED_CELLS = 2**26
"""A short row takes few bytes in the file, but a cell in each column. Up to this many cells, that does no harm."""
MAX_QUOTED = 40
"""A message shows this many characters of a cell."""
NAMELESS = re.compile(r"ch\d+")
"""Matches the names that columns get in a file with no header."""
UNNAMED = re.compile(r"(Unnamed: \d+)?")

Mask = NDArray[np.bool_]


def nameless(count: int) -> list[str]:
    return [f"ch{at + 1}" for at in range(count)]


def keys_of(headers: Iterable[object]) -> set[str]:
    """Returns the keys by which an option may name these columns: with their units, or without."""
    return {folded(name) for header in map(str, headers) for name in (header, name_and_unit(header)[0])}


def check_width(source: str, columns: int, reading: Reading) -> None:
    holds_windows = reading.rows_are_windows or reading.kept.rows_are_windows
    if columns > (MAX_COLUMNS_OF_A_WINDOW if holds_windows else MAX_COLUMNS):
        raise InputError(
            f"{source} has {columns:,} columns; the limit is {MAX_CHANNELS:,} channels. "
            "If each row is a window, pass --rows-are-windows."
        )


def check_cells(source: str, rows: int, columns: int, size: int) -> None:
    if rows * columns > max(MAX_UNFILLED_CELLS, MAX_CELLS_PER_BYTE * size):
        raise InputError(
            f"{source} has {rows:,} lines of {columns:,} columns, but most are empty or short. Take those out."
        )


def frame_of(columns: Mapping[Any, NDArray[Any]]) -> pd.DataFrame:
    """Makes a frame of columns without copying them. Text stays as objects, so equal cells share one string."""
    series = {
        name: pd.Series(cells, dtype=object if cells.dtype == object else None, copy=False)
        for name, cells in columns.items()
    }
    return pd.DataFrame(series, copy=False)


def finite(numbers: Floats) -> Floats:
    """Replaces what a float32 cannot hold by NaN. If there is nothing to replace, it returns the same array."""
    if not ((numbers >= FLOAT32_LIMIT).any() or (numbers <= -FLOAT32_LIMIT).any()):
        return numbers
    return np.where(np.abs(numbers) < FLOAT32_LIMIT, numbers, np.nan)


def number_in(cell: object, decimal: str) -> float:
    """Returns a cell's number, or NaN if it has none. Where the decimal mark is a comma, text with a dot has none."""
    text = str(cell).replace("\N{MINUS SIGN}", "-")
    if "_" in text or (decimal == "," and isinstance(cell, str) and "." in text):
        return np.nan
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return np.nan


@dataclass(frozen=True)
class Column:
    """Holds a column's cells in a plain array, since a Series for each column of many small files is slow."""

    source: str
    name: str
    unit: str
    cells: NDArray[Any]
    lines: NDArray[Any]
    counted: str
    """Messages call the numbers in `lines` by this word: "line" or "row"."""
    decimal: str

    def of_rows(self, rows: Ints | Mask) -> "Column":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind not in "biuf"

    @property
    def nameless(self) -> bool:
        return bool(NAMELESS.fullmatch(self.name))

    @cached_property
    def distinct(self) -> tuple[Ints, list[Any]]:
        """Returns each cell's code (-1 if it is empty) and the distinct cells, so that a text is judged only once."""
        codes, cells = pd.factorize(self.cells)
        return codes, list(cells)

    @cached_property
    def numbers(self) -> Floats:
        """Returns the cells as numbers, with NaN where one is empty or no finite number."""
        if not self.is_text:
            return finite(self.cells.astype(np.float64, copy=False))
        codes, cells = self.distinct
        return finite(np.array([*(number_in(cell, self.decimal) for cell in cells), np.nan]))[codes]

    @cached_property
    def number_count(self) -> int:
        return len(self.cells) - int(np.count_nonzero(np.isnan(self.numbers)))

    def among(self, words: Collection[str]) -> Mask:
        if not self.is_text:
            return np.zeros(len(self.cells), bool)
        codes, cells = self.distinct
        return np.array([*(str(cell).strip().lower() in words for cell in cells), False])[codes]

    @property
    def vacant(self) -> Mask:
        """Marks the cells that are empty, or say that they have no value."""
        return np.asarray(pd.isna(self.cells) | self.among(NO_VALUE))

    @cached_property
    def holds_numbers(self) -> bool:
        """Says whether at least half of the cells that have a value are numbers."""
        count = self.number_count
        return count > 0 and (2 * count >= len(self.cells) or 2 * count >= int(np.count_nonzero(~self.vacant)))

    @cached_property
    def written_time(self) -> Written | None:
        return times.kind_of(self.cells)

    def refuse(self, faulty: Mask, problem: str) -> None:
        """Raises an error that names the first cell where the mask `faulty` is set, if there is one."""
        if faulty.any():
            at = int(np.argmax(faulty))
            cell = self.cells[at]
            fault = "is empty. Fill it in" if pd.isna(cell) else f"is {quoted(cell)}, which {problem}. Mend it"
            place = f"{self.source}, {self.counted} {self.lines[at]}"
            raise InputError(f'{place}: "{self.name}" {fault}, or pass --missing drop or --missing fill.')

    def coded(self, reading: Reading) -> Mask:
        """Marks the cells that hold a code for a missing value."""
        return np.isin(self.numbers.astype(np.float32), reading.missing_codes)

    def samples(self, reading: Reading) -> NDArray[Any]:
        """Returns the samples, with NaN for missing ones unless it refuses those.

        The array may be that of the cells.
        """
        values = self.numbers
        if reading.missing == "refuse" and self.number_count < len(values):
            self.refuse(np.isnan(values) & ~self.among(UNAVAILABLE), "is no number")
        if reading.missing_codes:
            coded = self.coded(reading)
            if reading.missing == "refuse":
                self.refuse(coded, "means missing")
            values = np.where(coded, np.nan, values).astype(np.float32)
        return values


NamedColumns = dict[str, Column]
"""Maps folded names to a table's columns."""


def without(columns: NamedColumns, keys: Collection[str]) -> NamedColumns:
    return {key: column for key, column in columns.items() if key not in keys}


def quoted(cell: object) -> str:
    return f'"{" ".join(str(cell).split())[:MAX_QUOTED]}"'


def columns_of(source: str, frame: pd.DataFrame) -> list[Column]:
    """Returns every column of a frame, named by its whole header."""
    index = frame.index
    if isinstance(index, pd.RangeIndex):
        lines: NDArray[Any] = np.arange(index.start, index.stop, index.step, dtype=np.int32)
    else:
        lines = index.to_numpy()
    counted = str(frame.index.name or "line")
    decimal = frame.attrs.get("decimal", ".")
    bare = pd.DataFrame(frame)  # without `attrs`, which pandas would copy for each column
    return [Column(source, str(title), "", cells.to_numpy(), lines, counted, decimal) for title, cells in bare.items()]


def by_name(columns: list[Column], asked: Collection[str], unnamed: str = "") -> NamedColumns:
    """Returns the columns by folded name. A unit is split off the name, unless `asked` has the whole header.

    `unnamed` is the name for a column that has values, but no header.
    """
    named: NamedColumns = {}
    for at, column in enumerate(columns):
        header = column.name
        if UNNAMED.fullmatch(header):
            filled = column.lines[~pd.isna(column.cells)]
            if len(filled) and (column.written_time or f"ch{at + 1}" in asked):
                header = f"ch{at + 1}"
            elif len(filled) and unnamed and unnamed not in named:
                header = unnamed
            elif len(filled) and at:
                place = f"{column.source}, line {filled[0]}"
                raise InputError(
                    f"{place}: column {at + 1} has no name in the header. Give each column one. "
                    f"If it holds the labels, pass --label ch{at + 1}."
                )
            else:  # it is empty, or a row index
                continue
        name, unit = name_and_unit(header)
        if folded(name) not in asked:
            name = name.replace(", ", " ")  # commas separate the names in options
        if folded(name) in named or folded(header) in asked:
            name = header
        if folded(name) in named:
            raise InputError(f'{column.source} has two columns named "{name}". Rename one.')
        named[folded(name)] = column if name == column.name and not unit else replace(column, name=name, unit=unit)
    return named


def check_present(columns: NamedColumns, names: list[str]) -> None:
    for name in names:
        if folded(name) not in columns:
            source = next(iter(columns.values())).source
            present = ", ".join(column.name for column in columns.values())
            raise InputError(f'{source} has no column "{name}". Its columns are: {present}.')
