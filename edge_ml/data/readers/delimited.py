"""From the text of a CSV file, as someone saved it, to named columns."""

import csv
import io
import re
import warnings
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from edge_ml.data.readers.text import NoSamplesError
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


class Layout(NamedTuple):
    separator: str
    decimal: str
    names: list[str]
    first_row: int
    has_numbers: bool


def find_layout(lines: list[str], known: Collection[str]) -> Layout:
    """The separator and decimal mark that yield the most numbers, and the header row above those numbers."""
    head = "".join(lines)
    separators = [mark for mark in ";\t|," if mark in head or mark == ","]
    tables = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in separators}

    def fit(marks: tuple[str, str]) -> tuple[int, float, int]:
        column = "\n".join(cells := list(filter(str.strip, chain.from_iterable(tables[marks[0]]))))
        if marks[1] == "," and "," not in column:
            return 0, 0, 0
        numbers = len(NUMBER[marks[1]].findall(column)) - (len(THOUSANDS.findall(column)) if marks == (",", ",") else 0)
        return numbers, numbers / (len(cells) or 1), len(cells)

    best, separator, decimal = max(((fit((s, d)), s, d) for s in tables for d in ".,"), key=lambda tried: tried[0])
    if not best[0]:
        tables[" "] = list(csv.reader(lines, delimiter=" ", skipinitialspace=True))
        if (spaced := max((fit((" ", mark)), mark) for mark in ".,"))[0][1] > 0.5:
            (best, decimal), separator = spaced, " "
    rows = tables[separator]
    remark = re.compile(r"#.*([:=]|\s\d)")  # and not a header behind a #
    filled = [0 if remark.match(" ".join(row)) else len(list(filter(str.strip, row))) for row in rows]
    usual = sorted(count for count in filled if count)[sum(map(bool, filled)) // 2]
    wide = [at for at, count in enumerate(filled) if count > usual / 2]
    numeric = [at for at in wide if any(NUMBER[decimal].fullmatch(cell) for cell in rows[at])]
    first = next((at for at in numeric if filled[at] >= usual), numeric[0] if numeric else wide[0] + 1)
    named = [at for at in wide if at <= first and any(folded(cell) in known for cell in rows[at])]
    above = [at for at in wide if at < first and at not in numeric]
    width = max(map(len, rows[first:]), default=0)
    if not named and not above:
        return Layout(separator, decimal, [f"ch{column + 1}" for column in range(width)], numeric[0], True)
    units = {at for at in above if at - 1 in above and all(UNIT.fullmatch(cell.strip()) for cell in rows[at])}

    def likeness(at: int) -> tuple[bool, int, bool, int]:
        """A row of data whose number is missing has only text too, but that text is a time or recurs below."""
        recurs = at > 0 and any(
            cell and row[n : n + 1] == [cell] for row in rows[first:] for n, cell in enumerate(rows[at])
        )
        return at not in units, filled[at], not (recurs or any(map(STAMP.search, rows[at]))), at

    header = max(named or above, key=likeness)
    names = [name.removeprefix("# ").strip() for name in rows[header]]
    if header + 1 in units:
        header += 1
        below = [unit.strip("[]()- ") for unit in rows[header]] + [""] * len(names)
        names = [f"{name} [{unit}]" if unit else name for name, unit in zip(names, below, strict=False)]
    return Layout(separator, decimal, names + [""] * (width - len(names)), header + 1, bool(numeric))


def read_delimited(path: Path, text: str, text_columns: Collection[str]) -> pd.DataFrame:
    """The rows, indexed by line number, empty ones too. Columns named in `text_columns` are kept as typed."""
    head = text[:HEAD_CHARACTERS].split("\n", HEAD_LINES)[:HEAD_LINES]
    try:
        layout = find_layout([f"{line}\n" for line in head], text_columns)
        if not layout.has_numbers and path.suffix.lower() in (".txt", ".log"):
            raise NoSamplesError(f"{path} holds no table of numbers.")
        if len(layout.names) > 2 * MAX_CHANNELS:
            raise InputError(f"{path} has {len(layout.names):,} columns; the limit is {MAX_CHANNELS:,} channels.")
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
        raise InputError(f"{path} is not a table: {str(error).rpartition('error: ')[2].strip()}.") from None
    frame.index = pd.RangeIndex(len(frame)) + layout.first_row + 1
    for at in as_typed:
        if '"' in text and (runs_on := frame[at].str.contains("\n", na=False)).any():
            raise InputError(f'{path}, line {runs_on.idxmax()}: "{layout.names[at]}" has a quote that is not closed.')
    frame.columns = pd.Index(layout.names)
    frame.attrs["decimal"] = layout.decimal
    return frame
