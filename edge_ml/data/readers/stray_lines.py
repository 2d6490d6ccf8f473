"""Filters delimited text into a plain table, by taking out messages, repeated headers and lines that were cut."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.delimited import PlainTable
from edge_ml.data.readers.files import BLOCK_BYTES
from edge_ml.data.readers.layout import MESSAGE, NAME, REMARK, TableLayout, filled_cells, find_layout
from edge_ml.data.readers.marks import STAMP, split_rows
from edge_ml.data.readers.serial import BOOT, RULE, Skipped, lacks_decimals, was_cut
from edge_ml.data.readers.text import HEAD_LINES, MAX_HEAD_CHARACTERS, head_of
from edge_ml.errors import InputError
from edge_ml.model.names import folded

STARTS_AS_NUMBER = r'[ \t"]*+[-+]?[.,]?\d'
MAX_SHARE_RUN_TOGETHER = 0.01
FILLED = re.compile(r"\S")


class Stray(NamedTuple):
    """Marks a stray line by its offsets in the text."""

    start: int
    end: int
    parts_recordings: bool = False


def starts_with_number(layout: TableLayout) -> bool:
    return bool(re.match(STARTS_AS_NUMBER, layout.typical[0]))


def suspects(text: str, start: int, layout: TableLayout) -> Iterator[re.Match[str]]:
    """Finds the lines that lack a number where rows have one. Only these few are looked at closely."""
    separator = re.escape(layout.marks.separator)
    number = rf"[0-9]|{STARTS_AS_NUMBER}"  # the first way is the usual one, and quicker
    if not starts_with_number(layout):
        marks = ".,".replace(layout.marks.separator, "")
        number = rf"(?:[^\n{separator}]*+{separator})+?{STARTS_AS_NUMBER}[\d{marks}]*+(?![a-z])"
    return re.compile(rf"\n(?!{number})([^\n]+)").finditer(text, max(start - 1, 0))


def second_header(source: str) -> InputError:
    return InputError(f"{source}: a second header has other columns. Save each table as a file of its own.")


def repeats_header(source: str, cells: list[str], layout: TableLayout) -> bool:
    """Says whether a line repeats the header, whole or cut. Refuses another header, whose rows would be misread."""
    if layout.header is None:
        return False
    header = [folded(cell) for cell in layout.rows[layout.header] if cell]
    names = [folded(cell) for cell in cells if cell]
    if len(set(names) & set(header)) > 1 and names != header[: len(names)] and not layout.marks.numbers_in(cells):
        raise second_header(source)
    return names == header or (names[:1] == header[:1] and starts_with_number(layout))


def check_no_table_above(source: str, layout: TableLayout) -> None:
    """Refuses a narrower table above the header that shares names with it, and would be skipped as a title."""
    above = layout.rows[: layout.header or 0]
    for cells, *below in zip(above, above[1:], above[2:], strict=False):
        if all(map(layout.marks.numbers_in, below)) and len(set(filter(None, cells)) & set(layout.names)) > 1:
            raise second_header(source)


def is_message(line: str, cells: list[str], layout: TableLayout) -> bool:
    """Says whether a line is a message. Words that fill a row's cells are no message, but a row with faults."""
    numbers = layout.marks.numbers_in(cells)
    is_mostly_words = sum(bool(NAME.fullmatch(cell)) for cell in cells) > max(numbers, len(cells) / 2)
    if layout.marks.separator == " " and starts_with_number(layout) and is_mostly_words:
        return True
    if numbers or not filled_cells(cells):
        return False
    if REMARK.match(line) or MESSAGE.search(line):
        return True
    if len(layout.typical) == 1:
        return bool(NAME.fullmatch(line.strip())) and (layout.header is None or len(line.split()) > 1)
    is_short_row = len(cells) > 1 and any(map(STAMP.search, cells)) and not starts_with_number(layout)
    return len(cells) < len(layout.typical) and not is_short_row


def is_short(line: str, layout: TableLayout) -> bool:
    """Says whether a line ends before the last number of a row."""
    return layout.marks.numbers_in(layout.typical[len(layout.marks.cells(line)) :]) > 0


def line_before(text: str, offset: int) -> Stray:
    """Returns the last filled line that ends at or before the offset."""
    end = offset
    while end and text[end - 1] in " \n":
        end -= 1
    return Stray(text.rfind("\n", 0, end) + 1, end)


def cut_ends(text: str, start: int, layout: TableLayout) -> Iterator[Stray]:
    """Yields the last line, and the first of a file with no header, if the recording ended or began within it."""
    width, marks = len(layout.typical), layout.marks
    if layout.header is None:
        first, *below = layout.rows[layout.first_row :]
        others = [row[0] for row in below[:-1] if len(row) == width]
        if len(first) < width or lacks_decimals(first[0], others, marks.decimal):
            yield Stray(start, start + len(head_of(text)[layout.first_row]))
    last = line_before(text, len(text))
    line = text[last.start : last.end]
    if last.start <= start or line.count('"') % 2:
        return
    above = text[max(start, last.start - BLOCK_BYTES) : last.start].rsplit("\n", HEAD_LINES)[1:]
    if is_short(line, layout):
        if last.end == len(text) or len(above) < 2 or not is_short(above[-2], layout):  # else rows are that short
            yield last
    elif last.end == len(text) and len(cells := marks.cells(line)) == width:
        others = [row[-1] for row in split_rows(above, marks.separator) if len(row) == width]
        if was_cut(cells[-1], others, marks.decimal):
            yield last


def run_together(text: str, start: int, layout: TableLayout) -> list[Stray]:
    """Finds the lines with too many cells, as when a line end was lost. If there are many, they are a fault instead.

    Below a header it takes two cells too many among plain numbers, since one may be a value that the header forgot.
    """
    widths = sorted(filter(None, map(len, layout.rows[layout.first_row :]))) or [0]
    width = max(widths[len(widths) // 2], len(layout.names), 1)
    separator = layout.marks.separator
    if layout.header is not None:
        width += 1
        if layout.marks.numbers_in(layout.typical) < filled_cells(layout.typical):
            return []
    skeleton = text.translate(defaultdict(lambda: None, {ord(mark): mark for mark in (separator, "\n")}))
    if separator * width not in skeleton:  # far faster than a search by pattern
        return []
    wider = re.compile(rf"\n((?: *+[^\n{re.escape(separator)}]*+{re.escape(separator)}){{{width}}}[^\n]+)")
    strays = [
        Stray(found.start(), found.end() - 1)
        for found in wider.finditer(f"\n{text}", start)
        if '"' not in found[1] and any(layout.marks.cells(found[1])[width:])
    ]
    return strays if len(strays) <= 1 + MAX_SHARE_RUN_TOGETHER * text.count("\n") else []


def find_strays(source: str, text: str, start: int, layout: TableLayout) -> list[Stray]:
    """Returns the stray lines from the offset `start` on, in order. One that also opened the file marks a reboot."""
    strays = {stray.start: stray for stray in (*cut_ends(text, start, layout), *run_together(text, start, layout))}
    opening = {line.strip() for line in text[:start].split("\n")}
    quotes = 0
    counted = start
    for found in suspects(text, start, layout):
        line = found[1]
        quotes += text.count('"', counted, found.start(1))
        counted = found.start(1)
        if quotes % 2 and layout.header is not None:  # within a quoted cell of several lines
            continue
        cells = layout.marks.cells(line)
        is_repeat = line.strip() in opening and filled_cells(cells) > 0 and not layout.marks.numbers_in(cells)
        parts_recordings = is_repeat or bool(BOOT.search(line) or RULE.fullmatch(line))
        if not (parts_recordings or repeats_header(source, cells, layout) or is_message(line, cells, layout)):
            continue
        counted = found.end(1)
        strays[found.start(1)] = Stray(*found.span(1), parts_recordings)
        above = line_before(text, found.start(1))
        if parts_recordings and above.start >= start and above.start not in strays:
            cut = text[above.start : above.end]
            if BOOT.search(cut) or is_short(cut, layout):
                strays[above.start] = above
    return sorted(strays.values())


def copy_text(text: str, start: int, end: int, rows: IO[bytes]) -> None:
    for at in range(start, end, BLOCK_BYTES):
        rows.write(text[at : min(at + BLOCK_BYTES, end)].encode())


def write_rows(
    source: str, text: str, head: list[str], layout: TableLayout, skipped: Skipped, rows: IO[bytes]
) -> "pd.Index[int]":
    """Writes the rows, and returns their line numbers. An empty row stands wherever a new recording begins."""
    start = 0
    for at, line in enumerate(head[: layout.first_row]):
        start += len(line) + 1
        if layout.header is None or at < layout.header:
            skipped.add(at + 1, line)
    removed = []
    row = 0
    is_parted = True
    for stray in find_strays(source, text, start, layout) if layout.typical else ():
        copy_text(text, start, stray.start, rows)
        row += text.count("\n", start, stray.start)
        skipped.add(layout.first_row + row + 1, text[stray.start : stray.end])
        if FILLED.search(text, start, stray.start):
            is_parted = False
        if stray.parts_recordings and not is_parted:
            rows.write(b"\n")
            is_parted = True
        else:
            removed.append(row)
        row += 1
        start = stray.end + 1
    copy_text(text, start, len(text), rows)
    row += text.count("\n", start) + (start < len(text) and not text.endswith("\n"))
    lines = pd.RangeIndex(layout.first_row + 1, layout.first_row + 1 + row)
    return lines.delete(removed) if removed else lines


def column_names(layout: TableLayout, head: list[list[str]]) -> list[str]:
    """Returns a name for each cell of the widest row. A name is empty where the header has none."""
    width = max(map(len, head), default=0)
    if layout.header is not None:
        spare = layout.names[-1:] == [""]  # a header that ends in a separator leaves room for a logger's annotations
        return layout.names + [""] * max(spare, width - len(layout.names))
    ends_in_separator = all(row[-1:] == [""] for row in head if len(row) == width)
    return [f"ch{column}" for column in range(1, width)] + ["" if ends_in_separator else f"ch{width}"]


def filter_table(source: str, text: str, reading: Reading, skipped: Skipped, rows: IO[bytes]) -> PlainTable:
    """Finds the table in a text, and writes its rows to `rows`."""
    try:
        layout = find_layout(source, opening := head_of(text), reading)
        check_no_table_above(source, layout)
        lines = write_rows(source, text, opening, layout, skipped, rows)
        head = layout.rows[layout.first_row :]
        if skipped.lines:  # the rows that were taken out may have been wider
            rows.seek(0)
            head = split_rows(head_of(rows.read(MAX_HEAD_CHARACTERS).decode(errors="ignore")), layout.marks.separator)
    except csv.Error as error:
        raise InputError(f"{source} is not a table: {error}.") from None
    return PlainTable(column_names(layout, head), lines, layout.marks.separator, layout.marks.decimal, layout.rows)
