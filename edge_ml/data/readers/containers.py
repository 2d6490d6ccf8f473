"""Opens files that hold other files: a zip, and a workbook with its sheets. Nothing is unpacked to disk."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice, repeat
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import ZipFile

from edge_ml.data.readers.files import MAX_FILE_BYTES, File, too_large
from edge_ml.errors import InputError

FEWEST_ROWS = 2
NUMBER_FIRST = re.compile(r"\s*[-+]?[.,]?\d")
ROWS_IN_A_SHEET = 2**20
ROWS_TO_PEEK = 200
"""This many of a sheet's first rows decide whether it holds samples."""


@contextmanager
def explaining(file: File) -> Iterator[None]:
    """Turns the errors that each library has for a damaged file into an `InputError`."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"{file.source} is damaged, or no {file.form} file: {cause}.") from None


def opened_zip(file: File, content: bytes) -> ZipFile:
    """Opens a zip, and refuses one that lists too many bytes. No member unpacks to more than its listing states."""
    with explaining(file):
        archive = ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise too_large(file.source)
    return archive


def zip_members(file: File) -> list[File]:
    archive, members = opened_zip(file, file.read()), []
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        parts = [part for part in PurePosixPath(member.filename.replace("\\", "/")).parts if part not in ("/", "..")]
        if not member.is_dir():
            path = Path(file.path.with_suffix(""), *parts)
            members.append(File(f"{file.source}/{member.filename}", path, partial(archive.open, member)))
    return members


def without_empty_end(row: Sequence[Any]) -> Sequence[Any]:
    """Cuts the empty cells off a row's end. A sheet gives every cell that has a format, however far from the data."""
    unseen = len(row) - row.count(None)
    end = 0
    while unseen:
        unseen -= row[end] is not None
        end += 1
    return row[:end]


def filled_rows(sheet: Any) -> Iterator[Sequence[Any]]:
    """Yields a sheet's rows, up to the last that holds a value."""
    waiting = 0
    for row in map(without_empty_end, sheet.iter_rows(values_only=True)):
        if row:
            yield from repeat((), waiting)
            yield row
        waiting = 0 if row else waiting + 1
        if waiting > ROWS_IN_A_SHEET:
            raise ValueError("a row lies beyond the last that a sheet can have")


def sheet_as_csv(file: File, sheet: Any) -> IO[bytes]:
    """Writes a sheet as CSV, so that a title, a row of units and empty rows are read as in any other table."""
    content = io.BytesIO()
    writer = csv.writer(codecs.getwriter("utf-8")(content), lineterminator="\n")
    one_line = cache(lambda text: " ".join(text.split()))  # a workbook stores a repeated text once
    with explaining(file):
        for row in filled_rows(sheet):
            writer.writerow(one_line(cell) if isinstance(cell, str) else cell for cell in row)
            if content.tell() > MAX_FILE_BYTES:
                raise too_large(file.source)
    content.seek(0)
    return content


def holds_samples(sheet: Any) -> bool:
    """Says whether a sheet has rows of numbers, unlike one of remarks with a date or a version among them."""
    rows = islice(filled_rows(sheet), ROWS_TO_PEEK)
    return sum(any(NUMBER_FIRST.match(str(cell)) for cell in row) for row in rows) >= FEWEST_ROWS


def workbook_sheets(file: File) -> list[File]:
    """Returns the sheets that hold data as files: one alone as the workbook itself, and several as a folder."""
    from openpyxl import load_workbook

    opened_zip(file, content := file.read())  # a workbook is a zip, and so has its limit
    with explaining(file), warnings.catch_warnings(action="ignore"):  # about styles and other parts that it skips
        sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state them wrongly
        filled = [sheet for sheet in sheets if sheet.sheet_state == "visible" and holds_samples(sheet)] or sheets[:1]
    folder = file.path.with_suffix("")
    if len(filled) == 1:
        return [File(file.source, Path(f"{folder}.csv"), partial(sheet_as_csv, file, filled[0]))]
    return [
        File(f"{file.source}/{sheet.title}", folder / f"{sheet.title}.csv", partial(sheet_as_csv, file, sheet))
        for sheet in filled
    ]
