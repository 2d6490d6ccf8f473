"""From the text of a CSV file, as someone saved it, to named columns."""

import csv
import io
import re
import warnings
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.files import File, NoSamplesError
from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS
from edge_ml.model.names import folded, name_and_unit

HEAD_LINES = 200
HEAD_CHARACTERS = 2**20
NUMBER = {
    mark: re.compile(rf"^[^\S\n]*[-+]?(?:\d++[{mark}]?\d*+|[{mark}]\d++)(?:[eE][-+]?\d++)?[^\S\n]*$", re.MULTILINE)
    for mark in ".,"
}
THOUSANDS = re.compile(r"^ *[-+]?[1-9]\d{0,2},\d{3} *$", re.MULTILINE)
STAMP = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d:\d\d")
UNIT = re.compile(
    r"|-|%|\[.*\]|\(.*\)|°.?|\w+/\w+(\^2)?|[kmnuµh]?(s|g|m|V|A|W|Pa|Hz|bar)|[uµm]T|sec|deg|dps|rpm|ppm|lux"
)
REMARK = re.compile(r"#.*([:=]|\s\d)")
"""A comment line, as opposed to a header behind a #."""

Rows = list[list[str]]


class Layout(NamedTuple):
    separator: str
    decimal: str
    names: list[str]
    first_row: int
    has_numbers: bool


class Fit(NamedTuple):
    """How well a separator and a decimal mark read the text. The greater fit is the better one."""

    numbers: int
    share_of_numbers: float
    cells: int


def split_rows(lines: list[str], separator: str) -> Rows:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def fit_of(rows: Rows, separator: str, decimal: str) -> Fit:
    cells = list(filter(str.strip, chain.from_iterable(rows)))
    column = "\n".join(cells)
    if decimal == "," and "," not in column:
        return Fit(0, 0, 0)
    numbers = len(NUMBER[decimal].findall(column))
    if separator == decimal == ",":  # a quoted "1,234" is more likely to have a thousands separator
        numbers -= len(THOUSANDS.findall(column))
    return Fit(numbers, numbers / (len(cells) or 1), len(cells))


def find_marks(lines: list[str]) -> tuple[str, str, Rows]:
    """Returns the separator and the decimal mark that yield the most numbers, and the rows that they give."""
    head = "".join(lines)
    tables = {mark: split_rows(lines, mark) for mark in ";\t|," if mark in head or mark == ","}
    tried = [(fit_of(rows, mark, decimal), mark, decimal) for mark, rows in tables.items() for decimal in ".,"]
    best, separator, decimal = max(tried, key=lambda each: each[0])
    if not best.numbers:  # spaces come last, since they also part the words of any text
        rows = split_rows(lines, " ")
        spaced, spaced_decimal = max((fit_of(rows, " ", mark), mark) for mark in ".,")
        if spaced.share_of_numbers > 0.5:
            return " ", spaced_decimal, rows
    return separator, decimal, tables[separator]


def looks_like_data(rows: Rows, at: int, first: int) -> bool:
    """Whether a row of text is data that lacks its number: it holds a time, or text that recurs from row `first` on."""
    recurs = at > 0 and any(
        cell and row[column : column + 1] == [cell] for row in rows[first:] for column, cell in enumerate(rows[at])
    )
    return recurs or any(map(STAMP.search, rows[at]))


def with_units(names: list[str], unit_row: list[str]) -> list[str]:
    units = [unit.strip("[]()- ") for unit in unit_row] + [""] * len(names)
    return [f"{name} [{unit}]" if unit else name for name, unit in zip(names, units, strict=False)]


def find_layout(lines: list[str], known: Collection[str]) -> Layout:
    """Finds the first row of numbers, and the header above it. A row with a `known` column name is preferred."""
    separator, decimal, rows = find_marks(lines)
    filled = [0 if REMARK.match(" ".join(row)) else len(list(filter(str.strip, row))) for row in rows]
    counts = sorted(count for count in filled if count)
    usual = counts[len(counts) // 2]
    wide = [at for at, count in enumerate(filled) if count > usual / 2]
    numeric = [at for at in wide if any(NUMBER[decimal].fullmatch(cell) for cell in rows[at])]
    first = next((at for at in numeric if filled[at] >= usual), numeric[0] if numeric else wide[0] + 1)
    named = [at for at in wide if at <= first and any(folded(cell) in known for cell in rows[at])]
    above = [at for at in wide if at < first and at not in numeric]
    width = max(map(len, rows[first:]), default=0)
    if not named and not above:
        names = [f"ch{column + 1}" for column in range(width)]
        return Layout(separator, decimal, names, first_row=numeric[0], has_numbers=True)
    unit_rows = {at for at in above if at - 1 in above and all(UNIT.fullmatch(cell.strip()) for cell in rows[at])}

    def likeness_to_header(at: int) -> tuple[bool, int, bool, int]:
        return at not in unit_rows, filled[at], not looks_like_data(rows, at, first), at

    header = max(named or above, key=likeness_to_header)
    names = [name.removeprefix("# ").strip() for name in rows[header]]
    if header + 1 in unit_rows:
        header += 1
        names = with_units(names, rows[header])
    names += [""] * (width - len(names))
    return Layout(separator, decimal, names, first_row=header + 1, has_numbers=bool(numeric))


def read_delimited(file: File, text: str, reading: Reading) -> pd.DataFrame:
    """The rows, indexed by line number, empty ones too. Labels, groups and states are kept as typed."""
    text_columns = reading.text_columns
    head = text[:HEAD_CHARACTERS].split("\n", HEAD_LINES)[:HEAD_LINES]
    try:
        layout = find_layout([f"{line}\n" for line in head], text_columns)
        if not layout.has_numbers and file.form in (".txt", ".log"):
            raise NoSamplesError(f"{file.source} holds no table of numbers.")
        if len(layout.names) > 2 * MAX_CHANNELS:
            raise InputError(
                f"{file.source} has {len(layout.names):,} columns; the limit is {MAX_CHANNELS:,} channels."
            )
        as_typed = [at for at, name in enumerate(layout.names) if folded(name_and_unit(name)[0]) in text_columns]
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=layout.separator,
                decimal=layout.decimal,
                skiprows=layout.first_row,
                names=list(range(len(layout.names))),
                dtype=dict.fromkeys(as_typed, str),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (csv.Error, pd.errors.ParserError, IndexError) as error:
        raise InputError(f"{file.source} is not a table: {str(error).rpartition('error: ')[2].strip()}.") from None
    frame.index = pd.RangeIndex(len(frame)) + layout.first_row + 1
    for at in as_typed:
        if '"' in text and (runs_on := frame[at].str.contains("\n", na=False)).any():
            raise InputError(
                f'{file.source}, line {runs_on.idxmax()}: "{layout.names[at]}" has a quote that is not closed.'
            )
    frame.columns = pd.Index(layout.names)
    frame.attrs["decimal"] = layout.decimal
    return frame
