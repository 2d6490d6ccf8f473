"""From the bytes of a CSV file, as someone saved it, to named columns."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from bs4 import UnicodeDammit

from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS
from edge_ml.model.names import folded, name_and_unit

MAX_FILE_BYTES = 2**30
HEAD_LINES = 200
NUMBER = {mark: re.compile(rf"\s*[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?\s*") for mark in ".,"}
THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


class Layout(NamedTuple):
    separator: str
    decimal: str
    names: list[str]
    first_row: int


def read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} holds over {MAX_FILE_BYTES:,} bytes. Split it into several files.")
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV.")
    return text


def find_layout(lines: list[str], known: Collection[str]) -> Layout:
    """The separator and decimal mark that yield the most numbers, and the header row above those numbers."""
    tables = {separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=True)) for separator in ";\t|,"}

    def fit(marks: tuple[str, str]) -> tuple[int, float, int]:
        cells = [cell for row in tables[marks[0]] for cell in row if cell.strip()]
        grouped = THOUSANDS.fullmatch if marks == (",", ",") else lambda _: False
        numbers = sum(bool(NUMBER[marks[1]].fullmatch(cell)) and not grouped(cell) for cell in cells)
        return numbers, numbers / (len(cells) or 1), len(cells)

    separator, decimal = max(((separator, decimal) for separator in tables for decimal in ".,"), key=fit)
    rows = tables[separator]
    remark = re.compile(r"#.*([:=]|\s\d)")  # and not a header behind a #
    filled = [0 if remark.match(" ".join(row)) else sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = sorted(count for count in filled if count)[sum(map(bool, filled)) // 2]
    wide = [at for at, count in enumerate(filled) if count > usual / 2]
    numeric = [at for at in wide if any(NUMBER[decimal].fullmatch(cell) for cell in rows[at])]
    first = next((at for at in numeric if filled[at] >= usual), numeric[0] if numeric else wide[0] + 1)
    named = [at for at in wide if at <= first and any(folded(cell) in known for cell in rows[at])]
    above = [at for at in wide if at < first and at not in numeric]
    width = max(map(len, rows[first:]), default=0)
    if not named and not above:
        return Layout(separator, decimal, [f"ch{column + 1}" for column in range(width)], numeric[0])
    header = max(named or above, key=lambda at: (filled[at], at))
    names = [name.removeprefix("# ").strip() for name in rows[header]]
    return Layout(separator, decimal, names + [""] * (width - len(names)), header + 1)


def read_delimited(path: Path, text_columns: Collection[str]) -> pd.DataFrame:
    """The rows, indexed by line number, empty ones too. Columns named in `text_columns` are kept as typed."""
    text = read_text(path)
    if not re.search(r"\w", text[:100_000]):
        raise InputError(f"{path} is empty.")
    if re.match(r'\s*\[?\s*\{\s*"', text):
        raise InputError(f"{path} is JSON. Save it as CSV.")
    lines = io.StringIO(text, newline=None)
    del text
    try:
        layout = find_layout(list(islice(lines, HEAD_LINES)), text_columns)
        if len(layout.names) > 2 * MAX_CHANNELS:
            raise InputError(f"{path} has {len(layout.names):,} columns; the limit is {MAX_CHANNELS:,} channels.")
        as_typed = [at for at, name in enumerate(layout.names) if folded(name_and_unit(name)[0]) in text_columns]
        lines.seek(0)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                lines,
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
        if (runs_on := frame[at].str.contains("\n", na=False)).any():
            raise InputError(f'{path}, line {runs_on.idxmax()}: "{layout.names[at]}" has a quote that is not closed.')
    frame.columns = pd.Index(layout.names)
    frame.attrs["decimal"] = layout.decimal
    return frame
