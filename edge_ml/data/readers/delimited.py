"""From the text of a CSV file, as someone saved it, to named columns."""

import csv
import io
import re
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.files import File, NoSamplesError
from edge_ml.data.readers.layout import Layout, find_layout
from edge_ml.data.readers.marks import is_settled, split_rows
from edge_ml.data.readers.numbers import typed_columns, with_numbers
from edge_ml.data.readers.serial import CAPTURE_FORMS, Skipped
from edge_ml.data.readers.stray_lines import find_strays
from edge_ml.data.readers.text import MAX_HEAD_CHARACTERS, head_of
from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS

SMALL_FILE_BYTES = 2**20
"""Up to this size a file is parsed in one piece, which is faster."""
MAX_COLUMNS = 2 * MAX_CHANNELS
MAX_COLUMNS_OF_A_WINDOW = 2**20 + 1
"""The values of the largest window, and a label."""


class Body(NamedTuple):
    """A table's rows, without the lines above and among them that are none."""

    content: bytes
    removed: list[int]
    """The lines that were taken out, counted from the first row."""


def find_body(source: str, text: str, head: list[str], layout: Layout, is_capture: bool, skipped: Skipped) -> Body:
    """An empty line stands in for each reboot, so that it parts recordings."""
    for at, line in enumerate(head[: layout.first_row if layout.header is None else layout.header]):
        skipped.add(at + 1, line)
    start = sum(len(line) + 1 for line in head[: layout.first_row])
    pieces = []
    removed = []
    row = 0
    is_parted = True
    for stray in find_strays(source, text, start, layout, is_capture):
        rows_above = text[start : stray.start]
        pieces.append(rows_above)
        row += rows_above.count("\n")
        skipped.add(layout.first_row + row + 1, text[stray.start : stray.end])
        if rows_above.strip():
            is_parted = False
        if stray.is_reboot and not is_parted:
            pieces.append("\n")
            is_parted = True
        else:
            removed.append(row)
        row += 1
        start = stray.end + 1
    return Body("".join([*pieces, text[start:]]).encode(), removed)


def column_names(body: Body, layout: Layout) -> list[str]:
    """A name for each cell of the widest row. It is empty where the header has none."""
    rows = layout.rows[layout.first_row :]
    if body.removed or layout.header is None:
        head = head_of(body.content[:MAX_HEAD_CHARACTERS].decode(errors="ignore"))
        rows = split_rows(head, layout.marks.separator)
    width = max(map(len, rows), default=0)
    if layout.header is not None:
        return layout.names + [""] * (width - len(layout.names))
    if not any(row[width - 1 :] != [""] for row in rows if len(row) == width):  # each row ends in a separator
        return [f"ch{column + 1}" for column in range(width - 1)] + [""]
    return [f"ch{column + 1}" for column in range(width)]


def parse(body: Body, layout: Layout, width: int, as_typed: list[int]) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            io.BytesIO(body.content),
            sep=layout.marks.separator,
            decimal=layout.marks.decimal,
            names=range(width),
            dtype=dict.fromkeys(as_typed, object) or None,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=len(body.content) > SMALL_FILE_BYTES,
        )
    first_line = layout.first_row + 1
    frame.index = pd.RangeIndex(first_line, first_line + len(frame))
    if body.removed:
        lines = np.arange(len(frame) + len(body.removed))
        frame.index = pd.Index(lines[~np.isin(lines, body.removed)][: len(frame)] + first_line)
    return frame


def parser_fault(error: Exception, body: Body, layout: Layout) -> str:
    """What the parser says, with the line's number as it is in the file."""

    def in_file(found: re.Match[str]) -> str:
        row = int(found[0]) - 1
        for removed in body.removed:
            if removed <= row:
                row += 1
        return str(layout.first_row + row + 1)

    return re.sub(r"(?<=line )\d+", in_file, str(error).rpartition("error: ")[2].strip())


def read_delimited(file: File, text: str, reading: Reading, skipped: Skipped, is_capture: bool) -> pd.DataFrame:
    """The rows, indexed by line number, empty ones too. Labels, groups and states are kept as typed."""
    head = head_of(text)
    try:
        layout = find_layout(head, reading.text_columns, is_capture)
        if not layout.typical and file.form in CAPTURE_FORMS:
            raise NoSamplesError(f"{file.source} holds no table of numbers.")
        body = find_body(file.source, text, head, layout, is_capture, skipped)
        names = column_names(body, layout)
    except (csv.Error, IndexError) as error:
        if isinstance(error, IndexError) and file.form in CAPTURE_FORMS:
            raise NoSamplesError(f"{file.source} holds no table of numbers.") from None
        raise InputError(f"{file.source} is not a table: {error}.") from None
    if len(names) > (MAX_COLUMNS_OF_A_WINDOW if reading.rows_are_windows else MAX_COLUMNS):
        raise InputError(
            f"{file.source} has {len(names):,} columns; the limit is {MAX_CHANNELS:,} channels. "
            "If each row is a window, pass --rows-are-windows."
        )
    as_typed = typed_columns(names, reading)
    try:
        frame = parse(body, layout, len(names), as_typed)
    except pd.errors.ParserError as error:
        raise InputError(f"{file.source} is not a table: {parser_fault(error, body, layout)}.") from None
    for at in as_typed:
        if '"' in text and (runs_on := frame[at].str.contains("\n", na=False)).any():
            raise InputError(f'{file.source}, line {runs_on.idxmax()}: "{names[at]}" has a quote that is not closed.')
    frame.columns = pd.Index(names, dtype=object)
    frame.attrs["decimal"] = layout.marks.decimal
    return with_numbers(file.source, frame, reading, partial(is_settled, layout.rows, layout.marks.decimal))
