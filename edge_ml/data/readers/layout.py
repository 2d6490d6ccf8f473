"""Finds a table's header and its first row."""

import re
from typing import NamedTuple

from edge_ml.data.options import Reading
from edge_ml.data.readers.files import NoSamplesError
from edge_ml.data.readers.marks import STAMP, CellRows, Marks, find_marks
from edge_ml.data.readers.numbers import KNOWN_UNIT
from edge_ml.data.readers.serial import BOOT, RULE
from edge_ml.model.names import folded

DATE_FORM = r"(?i:[ymdhs]{2,4}(?:[-/.: ][ymdhsf]{1,4})+)"
UNIT = re.compile(rf"|-|\[.*\]|\(.*\)|°.?|\w+/\w+(\^2)?|{KNOWN_UNIT}|{DATE_FORM}")
REMARK = re.compile(r"(#(?![,;\t])|//).*([:=]|\s\d)|#(group|datatype|default)\b|\"?sep=")
"""Matches a comment line, but no header that begins with #. InfluxDB's annotations and Excel's `sep=` match too."""
MESSAGE = re.compile(rf"{BOOT.pattern}|\b0x[\da-fA-F]+\b|(\.\.\.|!)\s*$")
NAME = re.compile(r"(?!(?i:nan|inf|ovf|null|none|n/?a|err(or)?)$)[^\W\d].*")
ROWS_TO_PEEK = 24
MIN_SHARE_OF_ROWS = 0.2
MAX_WORDS_OF_A_NAME = 3
MAX_STALE_ROWS = 20
"""A port's buffer may hold this many rows from before the reset at which the board prints its header."""


class TableLayout(NamedTuple):
    marks: Marks
    names: list[str]
    header: int | None
    first_row: int
    typical: list[str]
    """This is a whole row of data. It is empty if the table has no numbers."""
    rows: CellRows
    """These are the cells of the file's first lines."""


class Top(NamedTuple):
    """Sorts the lines down to the first whole row, if they are wide enough for a row or a header, by their content."""

    numeric: list[int]
    worded: list[int]
    above: list[int]
    """These lines of words could be the header."""
    first: int
    usual: int
    """A whole row has this many filled cells."""


def looks_like_data(rows: CellRows, at: int, first: int) -> bool:
    """Says whether a row with no number is still data: it holds a time, or text that recurs from row `first` on."""
    recurs = at > 0 and any(
        cell and row[column : column + 1] == [cell] for row in rows[first:] for column, cell in enumerate(rows[at])
    )
    return recurs or any(map(STAMP.search, rows[at]))


def is_unit_row(row: list[str], typical: list[str]) -> bool:
    """Recognises a row of units by their spelling, or by its cell above the dates: empty, or a Campbell logger's TS."""
    if not any(row) or any(re.match(r"[-+.]?\d", cell) for cell in row):
        return False
    if all(UNIT.fullmatch(cell.strip()) for cell in row):
        return True
    return any(STAMP.search(below) and cell in ("", "TS") for cell, below in zip(row, typical, strict=False))


def with_units(names: list[str], unit_row: list[str]) -> list[str]:
    units = [unit.strip("[]()- ") for unit in unit_row] + [""] * len(names)
    units = ["" if re.fullmatch(DATE_FORM, unit) else unit for unit in units]
    return [f"{name} [{unit}]" if unit else name for name, unit in zip(names, units, strict=False)]


def filled_cells(row: list[str]) -> int:
    return len(row) - row.count("")


def is_preamble(line: str, row: list[str], marks: Marks) -> bool:
    """Says whether a line is a comment, a rule, a board's message or a setting such as `Rate:,60`."""
    if REMARK.match(marks.separator.join(row)) or BOOT.search(line) or RULE.fullmatch(line):
        return True
    is_setting = filled_cells(row) == 2 and row[0].endswith(":")
    return is_setting or bool(MESSAGE.search(line) and not marks.numbers_in(row))


def header_cells(row: list[str], marks: Marks) -> list[str]:
    if marks.separator == " " and row[0] in ("#", "//"):
        return row[1:]
    return [name.removeprefix("# ").strip() for name in row]


def is_sentence(cells: list[str], marks: Marks, width: int) -> bool:
    """Says whether words above the rows are a message: they do not fit the columns, and are mostly phrases."""
    if marks.separator == " ":
        return filled_cells(cells) != width or marks.numbers_in(cells) > 0
    return len(cells) < width and 2 * sum(" " in cell for cell in cells) >= len(cells)


def late_header(rows: CellRows, top: Top, marks: Marks) -> int | None:
    """Finds a row of names just below numbers, which are then a capture's stale rows or part of a title."""
    for at, row in enumerate(rows[top.first : top.first + MAX_STALE_ROWS], top.first):
        is_header = len(set(row)) == len(row) == top.usual > 1 and all(map(NAME.fullmatch, row))
        is_new = is_header and all(cell != above for cell, above in zip(row, rows[top.first], strict=False))
        if is_new and marks.separator != " " and at + 1 < len(rows) and not MESSAGE.search(marks.separator.join(row)):
            return at
    return None


def find_top(lines: list[str], rows: CellRows, marks: Marks, start: int = 0) -> Top:
    """Goes down the lines as far as the first that has numbers, and as many cells as usual.

    If enough of the lower lines begin with a number, those are the rows, and the others may be messages.
    """
    lower = [row for row in rows[len(rows) // 2 :][-ROWS_TO_PEEK:] if row]
    leading = [row for row in lower if marks.number.fullmatch(row[0])]
    numbers_lead = len(leading) > MIN_SHARE_OF_ROWS * len(lower)
    counts = sorted(filter(None, map(filled_cells, leading if numbers_lead else rows))) or [0]
    usual = counts[len(counts) // 2]
    lower_start = rows[len(rows) * 3 // 4][:1] if len(rows) > ROWS_TO_PEEK and not numbers_lead else None
    numeric: list[int] = []
    worded: list[int] = []
    for at, row in enumerate(rows[start:], start):
        filled = filled_cells(row)
        if filled <= usual / 2 or (is_preamble(lines[at], row, marks) and row[:1] != lower_start):
            continue
        numbers = marks.numbers_in(row)
        if not numbers or (numbers_lead and NAME.fullmatch(row[0]) and numbers < filled / 2):
            worded.append(at)
            continue
        numeric.append(at)
        if filled >= usual:
            break
    else:
        at = numeric[0] if numeric else min(worded, default=0) + 1
    above = [line for line in worded if line < at]
    if numeric:
        above = [line for line in above if not is_sentence(header_cells(rows[line], marks), marks, usual)]
    return Top(numeric, worded, above, at, usual)


def is_table_of_words(rows: CellRows) -> bool:
    """Says whether rows with no numbers are a table, and no prose: they are equally wide, under short names."""
    widths = {len(row) for row in rows if row}
    return len(widths) == 1 and widths != {1} and all(len(name.split()) <= MAX_WORDS_OF_A_NAME for name in rows[0])


def find_layout(source: str, lines: list[str], reading: Reading) -> TableLayout:
    """Finds the first row of numbers, and the header above it. A row with a known column name is preferred."""
    known = reading.text_columns
    marks, rows = find_marks(lines, reading)
    top = find_top(lines, rows, marks)
    named = [at for at in top.worded + top.numeric if at <= top.first and any(folded(c) in known for c in rows[at])]
    if not (named or top.numeric or (top.above and is_table_of_words(rows[top.above[0] :]))):
        raise NoSamplesError(f"{source} holds no table of numbers.")
    if not named and not top.above and (late := late_header(rows, top, marks)):
        top = find_top(lines, rows, marks, start=late)
    first = top.first
    typical = rows[first] if top.numeric else []
    if not named and not top.above:
        return TableLayout(marks, [], None, first_row=min(top.numeric, default=first), typical=typical, rows=rows)

    def likeness_to_header(at: int) -> tuple[bool, int, bool, int]:
        holds_units = at - 1 in top.above and is_unit_row(rows[at], typical)
        return not holds_units, filled_cells(rows[at]), not looks_like_data(rows, at, first), at

    candidates = named or top.above
    header = max(candidates, key=likeness_to_header) if len(candidates) > 1 else candidates[0]
    names = header_cells(rows[header], marks)
    first_row = header + 1
    while first_row < first and is_unit_row(rows[first_row], typical):
        first_row += 1
    if first_row > header + 1:
        names = with_units(names, rows[header + 1])
    if header == first and header + 1 < len(rows):
        typical = rows[header + 1]
    return TableLayout(marks, names, header, first_row, typical, rows)
