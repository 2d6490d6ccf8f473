"""Finds the lines among a table's rows that are no rows: messages, a repeated header, and lines that were cut."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from edge_ml.data.readers.layout import MESSAGE, NAME, REMARK, TableLayout, filled_cells
from edge_ml.data.readers.marks import STAMP, split_rows
from edge_ml.data.readers.serial import BOOT
from edge_ml.errors import InputError
from edge_ml.model.names import folded

STARTS_AS_NUMBER = r'[ \t"]*+[-+\N{MINUS SIGN}]?[.,]?\d'
MAX_SHARE_RUN_TOGETHER = 0.01
MIN_ROWS_OF_ONE_FORMAT = 20
"""If this many rows have equally many decimals, a first or last line with fewer was cut."""


class Stray(NamedTuple):
    """Marks a stray line by its offsets in the text."""

    start: int
    end: int
    is_reboot: bool = False


def cells_of(line: str, layout: TableLayout) -> list[str]:
    return split_rows([line], layout.marks.separator)[0]


def count_numbers(cells: list[str], layout: TableLayout) -> int:
    return sum(bool(layout.marks.number.fullmatch(cell)) for cell in cells)


def starts_with_number(layout: TableLayout) -> bool:
    return bool(re.match(STARTS_AS_NUMBER, layout.typical[0]))


def suspects(text: str, start: int, layout: TableLayout) -> Iterator[re.Match[str]]:
    """Finds the lines that lack a number where rows have one. Only these few are looked at closely."""
    separator = re.escape(layout.marks.separator)
    number = STARTS_AS_NUMBER
    if not starts_with_number(layout):
        marks = ".,".replace(layout.marks.separator, "")
        number = rf"(?:[^\n{separator}]*+{separator})+?{STARTS_AS_NUMBER}[\d{marks}]*+(?![a-z])"
    return re.compile(rf"\n(?!{number})([^\n]+)").finditer(text, max(start - 1, 0))


def repeats_header(source: str, cells: list[str], layout: TableLayout) -> bool:
    """Says whether a line repeats the header, whole or cut. Refuses another header, whose rows would be misread."""
    if layout.header is None:
        return False
    header = [folded(cell) for cell in layout.rows[layout.header] if cell]
    names = [folded(cell) for cell in cells if cell]
    if names == header:
        return True
    if len(set(names) & set(header)) > 1 and names != header[: len(names)] and not count_numbers(cells, layout):
        raise InputError(f"{source}: a second header has other columns. Save each table as a file of its own.")
    return names[:1] == header[:1] and starts_with_number(layout)


def is_message(line: str, cells: list[str], layout: TableLayout, is_capture: bool) -> bool:
    """Says whether a line is a message. Words that fill a row's cells are no message, but a row with faults."""
    numbers = count_numbers(cells, layout)
    if BOOT.search(line) or (REMARK.match(line) and not numbers):
        return True
    if layout.marks.separator == " " and is_capture and starts_with_number(layout):
        return sum(bool(NAME.fullmatch(cell)) for cell in cells) > max(numbers, len(cells) / 2)
    if numbers or not filled_cells(cells):
        return False
    if MESSAGE.search(line):
        return True
    if len(layout.typical) == 1:
        return is_capture and bool(NAME.fullmatch(line.strip()))
    is_short_row = len(cells) > 1 and any(map(STAMP.search, cells)) and not starts_with_number(layout)
    return len(cells) < len(layout.typical) and not is_short_row


def is_short(cells: list[str], layout: TableLayout) -> bool:
    """Says whether a line ends before the last number of a row."""
    return count_numbers(layout.typical[len(cells) :], layout) > 0


def lacks_decimals(cell: str, column: int, layout: TableLayout) -> bool:
    """Says whether a cell has fewer decimals than the fixed number in the rest of its column."""
    decimal = layout.marks.decimal
    rows = [row for row in layout.rows[layout.first_row + 1 : -1] if len(row) == len(layout.typical)]
    lengths = {len(row[column].partition(decimal)[2]) for row in rows}
    return len(rows) >= MIN_ROWS_OF_ONE_FORMAT and len(lengths) == 1 and len(cell.partition(decimal)[2]) < min(lengths)


def line_before(text: str, offset: int) -> Stray:
    """Returns the last filled line that ends at or before the offset."""
    end = offset
    while end and text[end - 1] in " \n":
        end -= 1
    return Stray(text.rfind("\n", 0, end) + 1, end)


def cut_ends(text: str, start: int, layout: TableLayout, is_capture: bool) -> Iterator[Stray]:
    """Yields the last line, and the first of a file with no header, if the recording ended or began within it."""
    if layout.header is None:
        cells = layout.rows[layout.first_row]
        is_damaged = is_capture and lacks_decimals(cells[0], 0, layout)
        if is_damaged or len(cells) < len(layout.typical):
            yield Stray(start, start + len(text[start:].partition("\n")[0]))
    last = line_before(text, len(text))
    line = text[last.start : last.end]
    if last.start <= start or line.count('"') % 2:
        return
    cells = cells_of(line, layout)
    is_unfinished = last.end == len(text) and len(cells) == len(layout.typical)
    if is_short(cells, layout) or (is_unfinished and lacks_decimals(cells[-1], len(cells) - 1, layout)):
        yield last


def run_together(text: str, start: int, layout: TableLayout) -> list[Stray]:
    """Finds a capture's lines with too many cells, as when a line end was lost.

    If there are many, it returns none, as they are a fault.
    """
    widths = sorted(len(row) for row in layout.rows[layout.first_row :] if row) or [0]
    width = max(widths[len(widths) // 2], len(layout.names), 1)
    separator = re.escape(layout.marks.separator)
    wider = re.compile(rf"\n((?: *+[^\n{separator}]*+{separator}){{{width}}}[^\n]+)")
    strays = [
        Stray(found.start(), found.end() - 1)
        for found in wider.finditer(f"\n{text}", start)
        if '"' not in found[1] and any(cells_of(found[1], layout)[width:])
    ]
    return strays if len(strays) <= 1 + MAX_SHARE_RUN_TOGETHER * text.count("\n") else []


def find_strays(source: str, text: str, start: int, layout: TableLayout, is_capture: bool) -> list[Stray]:
    """Returns the stray lines from the offset `start` on, in order. One that also opened the file marks a reboot."""
    if not layout.typical:
        return []
    strays = {stray.start: stray for stray in cut_ends(text, start, layout, is_capture)}
    if is_capture:
        strays |= {stray.start: stray for stray in run_together(text, start, layout)}
    opening = {line.strip() for line in text[:start].split("\n")}
    quotes = 0
    counted = start
    for found in suspects(text, start, layout):
        line = found[1]
        quotes += text.count('"', counted, found.start(1))
        counted = found.start(1)
        if quotes % 2 and not is_capture:  # within a quoted cell of several lines
            continue
        cells = cells_of(line, layout)
        is_repeat = line.strip() in opening and filled_cells(cells) > 0 and not count_numbers(cells, layout)
        if not (is_repeat or repeats_header(source, cells, layout) or is_message(line, cells, layout, is_capture)):
            continue
        counted = found.end(1)
        is_reboot = is_repeat or bool(BOOT.search(line))
        strays[found.start(1)] = Stray(*found.span(1), is_reboot)
        above = line_before(text, found.start(1))
        if is_reboot and above.start >= start and above.start not in strays:
            cut = text[above.start : above.end]
            if BOOT.search(cut) or is_short(cells_of(cut, layout), layout):
                strays[above.start] = above
    return sorted(strays.values())
