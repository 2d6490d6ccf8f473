"""Finds a table's separator and decimal mark."""

import csv
import re
from itertools import chain
from typing import NamedTuple

from edge_ml.data.options import Reading
from edge_ml.data.readers.numbers import KNOWN_UNIT, OTHER_MARK, either_way, grouped, plain
from edge_ml.data.readers.text import sample_of

CellRows = list[list[str]]


def cell_pattern(number: str) -> re.Pattern[str]:
    """Compiles a pattern that matches one cell, or finds such cells in a text with a cell on each line."""
    return re.compile(rf"^[^\S\n]*(?:{number})[^\S\n]*$", re.MULTILINE)


def number_pattern(decimal: str, unit: str) -> re.Pattern[str]:
    surely_grouped = rf"(?!{either_way(OTHER_MARK[decimal])}(?![\d.,]))(?![-+\d]+ \d){grouped(decimal)}"
    return cell_pattern(rf"(?:{plain(decimal)}|{surely_grouped}){unit}")


STAMP = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d:\d\d")
NUMBER = {mark: number_pattern(mark, "") for mark in ".,"}
NUMBER_WITH_UNIT = {mark: number_pattern(mark, rf"(?: ?{KNOWN_UNIT})?") for mark in ".,"}
ANY_NUMBER = re.compile("|".join(pattern.pattern for pattern in NUMBER_WITH_UNIT.values()))
NO_PART_OF_A_NUMBER = re.compile(r"[^-0-9.,;\t ]")
ENDS_IN_UNIT = re.compile(rf"\d ?{KNOWN_UNIT}(?:$|[,;|\t\" ])")
EITHER_WAY = {mark: cell_pattern(either_way(mark)) for mark in ".,"}
FRACTION = {
    mark: cell_pattern(rf"(?!{either_way(mark)}(?!\d))[-+]?[\d{OTHER_MARK[mark]}]*[{mark}]\d+(?: ?{KNOWN_UNIT})?")
    for mark in ".,"
}
"""Matches a number whose mark cannot be a thousands separator."""
ONE_COMMA = re.compile(r"-?(0|[1-9]\d*),\d+")
SURE_FRACTION = re.compile(r"-0,\d+|-?\d+,0\d+")
"""Matches a line that no program prints for two whole numbers."""
MIN_SHARE_OF_FRACTIONS = 0.25
"""The decimal mark is settled if there is such a number for this share of the rows."""


class Marks(NamedTuple):
    separator: str
    decimal: str
    number: re.Pattern[str]
    """Matches a cell that holds a number."""

    def cells(self, line: str) -> list[str]:
        return split_rows([line], self.separator)[0]

    def numbers_in(self, cells: list[str]) -> int:
        return sum(bool(self.number.fullmatch(cell)) for cell in cells)


def split_rows(lines: list[str], separator: str) -> CellRows:
    text = "".join(lines)
    # The csv module is slower, and refuses a very long cell.
    if '"' not in text and not (separator in text and " " in text):
        return [line.lstrip(" ").split(separator) if line else [] for line in lines]
    return list(csv.reader([f"{line}\n" for line in lines], delimiter=separator, skipinitialspace=True))


def is_settled(rows: CellRows, decimal: str) -> bool:
    fractions = FRACTION[decimal].findall("\n".join(chain.from_iterable(rows)))
    return len(fractions) > MIN_SHARE_OF_FRACTIONS * len(rows)


def needs_no_comma(rows: CellRows) -> bool:
    """Says whether another separator has split most rows so that all their commas lie in numbers, as in 12:00;0,84."""
    filled = (list(filter(str.strip, row)) for row in rows)
    with_commas = ([cell for cell in cells if "," in cell] for cells in filled if len(cells) > 1)
    return 2 * sum(all(map(ANY_NUMBER.fullmatch, cells)) for cells in with_commas) > len(rows)


def fit_of(rows: CellRows, marks: Marks, is_stated: bool = False) -> tuple[int, float, int]:
    """Rates how well the marks read the rows: by the numbers, by their share of the cells, and by the cells."""
    cells = list(filter(str.strip, chain.from_iterable(rows)))
    column = "\n".join(cells)
    numbers = len(marks.number.findall(column))
    other = OTHER_MARK[marks.decimal]
    if other in column and (is_stated or is_settled(rows, marks.decimal)):
        numbers += len(EITHER_WAY[other].findall(column))
    if marks.separator == marks.decimal == "," and not (is_stated or is_settled(rows, ",")):
        numbers -= len(EITHER_WAY[","].findall(column))  # a quoted "1,234" is more likely to be in thousands
    return numbers, numbers / (len(cells) or 1), len(cells)


def find_marks(lines: list[str], reading: Reading) -> tuple[Marks, CellRows]:
    """Returns the separator and the decimal mark that yield the most numbers, and the rows that they give.

    A mark that `reading` states is the only one that is tried.
    """
    head = "".join(lines)
    sample = sample_of(lines)
    worded = filter(NO_PART_OF_A_NUMBER.search, sample)  # far faster than the search for a unit
    has_units = sum(bool(ENDS_IN_UNIT.search(line)) for line in worded) > len(sample) / 2
    number = NUMBER_WITH_UNIT if has_units else NUMBER  # otherwise 10Hz or 400nm is a column's name
    separators = reading.delimiter or "".join(mark for mark in ";\t|" if mark in head) + ","
    is_one_column = all(map(ONE_COMMA.fullmatch, sample[:-1])) and any(map(SURE_FRACTION.fullmatch, sample))
    has_decimal_commas = reading.decimal == "," or (is_one_column and not re.search(r', ?"?[^\W\d]', head))
    if has_decimal_commas and not reading.separator and '"' not in head:  # no bare comma separates cells then
        separators = separators.removesuffix(",") or ";"
    decimals = reading.decimal or ".,"
    if any(needs_no_comma(split_rows(sample, mark)) for mark in separators.removesuffix(",")):
        separators = separators.removesuffix(",")
    tables = {mark: split_rows(lines, mark) for mark in separators}
    is_plain = separators == "," and "." in decimals and '"' not in head
    if is_plain and any(map(number["."].fullmatch, tables[","][len(lines) // 2][1:])):
        return Marks(",", ".", number["."]), tables[","]
    tried = [Marks(separator, decimal, number[decimal]) for separator in tables for decimal in decimals]
    fits = {each: fit_of(tables[each.separator], each, bool(reading.decimal)) for each in tried}
    marks, (numbers, *_) = max(fits.items(), key=lambda pair: pair[1])
    if not reading.separator and numbers < len(sample) / 2:  # spaces come last, as they also separate words
        rows = split_rows(lines, " ")
        lower = [[cell for cell in row if not STAMP.search(cell)] for row in split_rows(sample, " ")]
        spaced = max((Marks(" ", mark, number[mark]) for mark in decimals), key=lambda each: fit_of(rows, each))
        spaced_numbers, share, _ = fit_of(rows, spaced)
        if spaced_numbers > numbers and max(share, fit_of(lower, spaced)[1]) > 0.5:
            return spaced, rows
    return marks, tables[marks.separator]
