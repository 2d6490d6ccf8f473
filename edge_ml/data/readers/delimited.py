"""Parses a plain table, which is what remains of a text file once its other lines are taken out."""

import re
import warnings
from functools import partial
from itertools import zip_longest
from os import SEEK_END
from typing import IO, NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import check_cells, check_width
from edge_ml.data.readers.marks import CellRows, is_settled
from edge_ml.data.readers.numbers import convert_columns, padded_thousand, proved_marks, refuse_mark, typed_columns
from edge_ml.errors import InputError

SMALL_FILE_BYTES = 2**20
"""Up to this size a file is parsed in one piece, which is faster."""


class PlainTable(NamedTuple):
    """Describes rows that were written to a stream, with nothing above or among them."""

    names: list[str]
    lines: "pd.Index[int]"
    """Each row came from this line of the file."""
    separator: str
    decimal: str
    head: CellRows
    """These first rows may show the decimal mark beyond doubt."""


def parse(source: str, table: PlainTable, rows: IO[bytes], reading: Reading) -> pd.DataFrame:
    """Parses the rows, empty ones too, and indexes them by line number. Labels, groups and states stay as typed."""
    size = rows.seek(0, SEEK_END)
    check_width(source, len(table.names), reading)
    check_cells(source, len(table.lines), len(table.names), size)
    as_typed = typed_columns(table.names, reading)
    rows.seek(0)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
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
            )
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
