"""Parses a plain table, which is what remains of a text file once its other lines are taken out."""

import re
import warnings
from functools import partial
from os import SEEK_END
from typing import IO, NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import check_cells, check_width
from edge_ml.data.readers.marks import CellRows, is_settled
from edge_ml.data.readers.numbers import may_be_thousands, refuse_mark, typed_columns, with_numbers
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
    if table.separator != "," and not reading.decimal and not is_settled(table.head, table.decimal):
        for _, column in frame.select_dtypes(float).items():
            if may_be_thousands(column.to_numpy()):
                marked = column[column % 1 > 0]
                refuse_mark(source, marked.index[0], f"{marked.iloc[0]:.3f}".replace(".", table.decimal))
    frame.columns = pd.Index(table.names, dtype=object)
    return with_numbers(source, frame, reading, table.decimal, partial(is_settled, table.head, table.decimal))
