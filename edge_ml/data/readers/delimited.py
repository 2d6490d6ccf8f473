"""Reads the text of a CSV file, as someone saved it, into named columns."""

import csv
import re
import warnings
from collections.abc import Iterable
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import SEPARATORS, Reading
from edge_ml.data.readers.columns import check_width, frame_of
from edge_ml.data.readers.files import BLOCK_BYTES, File, NoSamplesError
from edge_ml.data.readers.json_text import MAX_CELLS_PER_CHARACTER
from edge_ml.data.readers.layout import TableLayout, find_layout
from edge_ml.data.readers.marks import is_settled, split_rows
from edge_ml.data.readers.numbers import typed_columns, with_numbers
from edge_ml.data.readers.serial import CAPTURE_FORMS, Skipped
from edge_ml.data.readers.stray_lines import find_strays
from edge_ml.data.readers.text import MAX_HEAD_CHARACTERS, head_of
from edge_ml.errors import InputError

SMALL_FILE_BYTES = 2**20
"""Up to this size a file is parsed in one piece, which is faster."""
LONG_TABLE_ROWS = 2**20
CHUNK_ROWS = 2**16
"""A table of over `LONG_TABLE_ROWS` is parsed in chunks of `CHUNK_ROWS`, straight into its columns."""
MAX_UNFILLED_CELLS = 2**26
"""An empty line takes a byte in the file, but a cell in each column. Up to this many cells, that does no harm."""
FILLED = re.compile(r"\S")


class TableBody(NamedTuple):
    """Holds a table's rows, without the other lines above and among them."""

    content: IO[bytes]
    size: int
    most_rows: int
    removed: list[int]
    """These lines were taken out. They are counted from the first row."""


class Delimited(NamedTuple):
    """Holds a table that is ready to be parsed."""

    layout: TableLayout
    body: TableBody
    names: list[str]
    has_quotes: bool


def copy_text(text: str, start: int, end: int, content: IO[bytes]) -> None:
    for at in range(start, end, BLOCK_BYTES):
        content.write(text[at : min(at + BLOCK_BYTES, end)].encode())


def find_body(
    source: str, text: str, layout: TableLayout, is_capture: bool, skipped: Skipped, content: IO[bytes]
) -> TableBody:
    """Writes the rows to `content`. An empty line stands in for each reboot, so that it separates recordings."""
    head = head_of(text)
    for at, line in enumerate(head[: layout.first_row if layout.header is None else layout.header]):
        skipped.add(at + 1, line)
    start = sum(len(line) + 1 for line in head[: layout.first_row])
    removed = []
    row = 0
    is_parted = True
    for stray in find_strays(source, text, start, layout, is_capture):
        copy_text(text, start, stray.start, content)
        row += text.count("\n", start, stray.start)
        skipped.add(layout.first_row + row + 1, text[stray.start : stray.end])
        if FILLED.search(text, start, stray.start):
            is_parted = False
        if stray.is_reboot and not is_parted:
            content.write(b"\n")
            is_parted = True
        else:
            removed.append(row)
        row += 1
        start = stray.end + 1
    copy_text(text, start, len(text), content)
    return TableBody(content, content.tell(), row + text.count("\n", start) + 1, removed)


def column_names(body: TableBody, layout: TableLayout) -> list[str]:
    """Returns a name for each cell of the widest row. A name is empty where the header has none."""
    rows = layout.rows[layout.first_row :]
    if body.removed or layout.header is None:
        body.content.seek(0)
        head = head_of(body.content.read(MAX_HEAD_CHARACTERS).decode(errors="ignore"))
        rows = split_rows(head, layout.marks.separator)
    width = max(map(len, rows), default=0)
    if layout.header is not None:
        return layout.names + [""] * (width - len(layout.names))
    if not any(row[width - 1 :] != [""] for row in rows if len(row) == width):  # each row ends in a separator
        return [f"ch{column + 1}" for column in range(width - 1)] + [""]
    return [f"ch{column + 1}" for column in range(width)]


def gathered(chunks: Iterable[pd.DataFrame], most_rows: int) -> pd.DataFrame:
    """Joins the chunks as pandas would, but without holding them all beside the result."""
    columns: dict[Any, NDArray[Any]] = {}
    rows = 0
    for chunk in chunks:
        for name, series in chunk.items():
            cells = series.to_numpy()
            if name not in columns:
                columns[name] = np.empty(most_rows, cells.dtype)
            elif (dtype := columns[name].dtype) != cells.dtype:
                are_numbers = dtype.kind in "iuf" and cells.dtype.kind in "iuf"
                common = np.result_type(dtype, cells.dtype) if are_numbers else np.dtype(object)
                with np.errstate(invalid="ignore"):  # the rows not yet filled hold anything
                    columns[name] = columns[name].astype(common, copy=False)
            columns[name][rows : rows + len(cells)] = cells
        rows += len(chunk)
    return frame_of({name: cells[:rows] for name, cells in columns.items()})


def parse(body: TableBody, layout: TableLayout, width: int, as_typed: list[int]) -> pd.DataFrame:
    body.content.seek(0)
    with (
        warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        pd.read_csv(
            body.content,
            sep=layout.marks.separator,
            decimal=layout.marks.decimal,
            names=range(width),
            dtype=dict.fromkeys(as_typed, object) or None,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=body.size > SMALL_FILE_BYTES,
            chunksize=CHUNK_ROWS,
        ) as reader,
    ):
        frame = gathered(reader, body.most_rows) if body.most_rows > LONG_TABLE_ROWS else reader.read()
    first_line = layout.first_row + 1
    frame.index = pd.RangeIndex(first_line, first_line + len(frame))
    if body.removed:
        lines = np.arange(len(frame) + len(body.removed))
        frame.index = pd.Index(lines[~np.isin(lines, body.removed)][: len(frame)] + first_line)
    return frame


def parser_fault(error: Exception, body: TableBody, layout: TableLayout) -> str:
    """Returns the parser's message, with the line's number as it is in the file."""

    def in_file(found: re.Match[str]) -> str:
        row = int(found[0]) - 1
        for removed in body.removed:
            if removed <= row:
                row += 1
        return str(layout.first_row + row + 1)

    return re.sub(r"(?<=line )\d+", in_file, str(error).rpartition("error: ")[2].strip())


def find_table(
    file: File, text: str, reading: Reading, skipped: Skipped, is_capture: bool, content: IO[bytes]
) -> Delimited:
    """Finds the table in a text, and writes its rows to `content`, so that the text is no longer needed."""
    try:
        layout = find_layout(head_of(text), reading, is_capture)
        if not layout.typical and file.form in CAPTURE_FORMS:
            raise NoSamplesError(f"{file.source} holds no table of numbers.")
        body = find_body(file.source, text, layout, is_capture, skipped, content)
        names = column_names(body, layout)
    except (csv.Error, IndexError) as error:
        if isinstance(error, IndexError) and file.form in CAPTURE_FORMS:
            raise NoSamplesError(f"{file.source} holds no table of numbers.") from None
        raise InputError(f"{file.source} is not a table: {error}.") from None
    check_width(file.source, len(names), reading)
    if len(names) * body.most_rows > max(MAX_UNFILLED_CELLS, MAX_CELLS_PER_CHARACTER * body.size):
        raise InputError(
            f"{file.source} has {body.most_rows:,} lines of {len(names):,} columns, but most are empty or short. "
            "Take those out."
        )
    return Delimited(layout, body, names, '"' in text)


def read_delimited(file: File, table: Delimited, reading: Reading) -> pd.DataFrame:
    """Parses the rows, empty ones too, and indexes them by line number. Labels, groups and states stay as typed."""
    layout, body, names, has_quotes = table
    as_typed = typed_columns(names, reading)
    try:
        frame = parse(body, layout, len(names), as_typed)
    except pd.errors.ParserError as error:
        raise InputError(f"{file.source} is not a table: {parser_fault(error, body, layout)}.") from None
    for at in as_typed:
        if has_quotes and (runs_on := frame[at].str.contains("\n", na=False)).any():
            raise InputError(f'{file.source}, line {runs_on.idxmax()}: "{names[at]}" has a quote that is not closed.')
    frame.columns = pd.Index(names, dtype=object)
    spellings = {character: name for name, character in SEPARATORS.items()}
    frame.attrs["separator"] = spellings.get(layout.marks.separator, layout.marks.separator)
    frame.attrs["decimal"] = layout.marks.decimal
    return with_numbers(file.source, frame, reading, partial(is_settled, layout.rows, layout.marks.decimal))
