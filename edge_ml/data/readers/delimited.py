"""Parses a plain table, which is what remains of a text file once its other lines are taken out."""

import re
import warnings
from collections.abc import Iterable
from functools import partial
from itertools import zip_longest
from os import SEEK_END
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import check_cells, check_width, frame_of
from edge_ml.data.readers.marks import CellRows, is_settled
from edge_ml.data.readers.numbers import convert_columns, padded_thousand, proved_marks, refuse_mark, typed_columns
from edge_ml.errors import InputError

SMALL_FILE_BYTES = 2**20
"""Up to this size a file is parsed in one piece, which is faster."""
LONG_TABLE_ROWS = 2**20
CHUNK_ROWS = 2**16
"""A table with more than `LONG_TABLE_ROWS` is parsed in chunks of this many rows."""


class PlainTable(NamedTuple):
    """Describes rows that were written to a stream, with nothing above or among them."""

    names: list[str]
    lines: "pd.Index[int]"
    """Each row came from this line of the file."""
    separator: str
    decimal: str
    head: CellRows
    """These first rows may show the decimal mark beyond doubt."""


def filled_from(chunks: Iterable[pd.DataFrame], most_rows: int) -> pd.DataFrame:
    """Copies each chunk into the whole columns. Joining them, as pandas does, would hold the table twice."""
    columns: dict[Any, NDArray[Any]] = {}
    end = 0
    for chunk in chunks:
        start, end = end, end + len(chunk)
        for name, series in chunk.items():
            cells = series.to_numpy()
            whole = columns[name] if start else np.zeros(most_rows, cells.dtype)
            is_mixed = (whole.dtype == bool) != (cells.dtype == bool)
            columns[name] = whole.astype(object if is_mixed else np.result_type(whole, cells), copy=False)
            columns[name][start:end] = cells
    return frame_of({name: cells[:end] for name, cells in columns.items()})


def parse(source: str, table: PlainTable, rows: IO[bytes], reading: Reading) -> pd.DataFrame:
    """Parses the rows, empty ones too, and indexes them by line number. Labels, groups and states stay as typed."""
    size = rows.seek(0, SEEK_END)
    check_width(source, len(table.names), reading)
    check_cells(source, len(table.lines), len(table.names), size)
    as_typed = typed_columns(table.names, reading)
    rows.seek(0)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            parsed = pd.read_csv(
                rows,
                sep=table.separator,
                decimal=table.decimal,
                names=range(len(table.names)),
                dtype=dict.fromkeys(as_typed, object) or None,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=size > SMALL_FILE_BYTES,
                chunksize=CHUNK_ROWS if len(table.lines) > LONG_TABLE_ROWS else None,
            )
            frame = parsed if isinstance(parsed, pd.DataFrame) else filled_from(parsed, len(table.lines))
    except pd.errors.ParserError as error:
        fault = str(error).rpartition("error: ")[2].strip()
        fault = re.sub(r"(?<=line )\d+", lambda row: str(table.lines[int(row[0]) - 1]), fault)
        raise InputError(f"{source} is not a table: {fault}.") from None
    frame.index = table.lines[: len(frame)]
    for at in as_typed if len(frame) < len(table.lines) else ():
        if (runs_on := frame[at].str.contains("\n", na=False)).any():
            name = table.names[at]
            raise InputError(f'{source}, line {runs_on.idxmax()}: "{name}" has a quote that is not closed.')
    frame.columns = pd.Index(table.names, dtype=object)
    shows_mark = partial(is_settled, table.head, table.decimal)
    marks = convert_columns(source, frame, reading, table.decimal, shows_mark)
    proved = {table.decimal}
    if not reading.decimal and (set(marks) != proved or not (table.separator == "," or shows_mark())):
        proved = proved_marks(source, frame, marks)
        for cells in zip_longest(*table.head, fillvalue="") if table.decimal not in proved else ():
            if (row := padded_thousand(cells, table.decimal)) is not None:
                refuse_mark(source, row + 1, cells[row])
    decimal = table.decimal if len(proved) != 1 else min(proved)
    frame.attrs = {"decimal": decimal, "guessed": [] if proved else ["decimal"]}
    return frame
