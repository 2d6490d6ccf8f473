"""Reads numbers as people print them: with a unit, a percent sign or thousands separators."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.errors import InputError
from edge_ml.model.names import folded, name_and_unit

PREFIXES = {"": 1.0, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2}
PREFIXES |= {"k": 1e3, "M": 1e6, "G": 1e9}
BASE_UNITS = ("s", "g", "m", "V", "A", "W", "Wh", "Ah", "VA", "var", "J", "N", "Pa", "Hz", "bar", "T", "L", "Ω", "B")
SCALED = {prefix + base: (base, scale) for base in BASE_UNITS for prefix, scale in PREFIXES.items()}
SCALED |= {f"{prefix}iB": ("B", 1024.0**power) for power, prefix in enumerate("KMGT", 1)}
"""Maps a unit such as kW to its base unit, and to the factor between them."""
KNOWN_UNIT = (
    rf"(?:[{''.join(PREFIXES)}]?(?:{'|'.join(BASE_UNITS)})|% ?RH|%H?|[°º*] ?[CF]?|\^[CF]|[CFKG℃℉]"
    r"|deg(?:rees)?(?: ?[CF])?"
    r"|[^\W\d]{1,4}/[^\W\d]{1,3}(?:\^?[23])?|°/s|sec|min|rad|dps|rpm|RPM|bpm|BPM|pp[mb]|lux|lx|dB[mA]?|[KMGT]iB|psi|[Vv]olts)"
)
ANY_UNIT = r"(?:[^\W\d_]|[°%*℃℉])[^\s\d,;:=]{0,11}[23]?"
PART_OF_A_DATE = re.compile(r"(?i)[ap]m|st|nd|rd|th|z|utc|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*")
OTHER_MARK = {".": ",", ",": "."}
SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
CELLS_TO_PEEK = 32
MIN_WHOLE_NUMBERS = 3
"""Fewer different whole numbers among fractions may be a logger's codes."""


def plain(decimal: str) -> str:
    """Returns the pattern of a number with this decimal mark."""
    return rf"[-+]?(?:\d++[{decimal}]?\d*+|[{decimal}]\d++)(?:[eE][-+]?\d++)?"


def grouped(decimal: str) -> str:
    """Returns the pattern of a number with thousands separators."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{OTHER_MARK[decimal]}{SPACERS}]\d{{3}})+(?:[{decimal}]\d+)?"


def either_way(mark: str) -> str:
    """Returns the pattern of a number such as 1,234, whose mark may separate thousands or decimals."""
    return rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


QUANTITY = {
    mark: re.compile(rf"\s*({grouped(mark)}|{plain(mark)})(?!(?<=\.)\w)\s*({KNOWN_UNIT}|{ANY_UNIT}|)\s*")
    for mark in OTHER_MARK
}
"""Matches a number with its unit, but no name such as 12.wav."""
ODD_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-|- +(\d.*)")
EITHER_WAY = {mark: re.compile(either_way(mark)) for mark in OTHER_MARK}
TO_PLAIN = {mark: str.maketrans(mark, ".", OTHER_MARK[mark] + SPACERS) for mark in OTHER_MARK}


class Quantity(NamedTuple):
    digits: str
    unit: str


def quantity(cell: object, decimal: str) -> Quantity | None:
    if not isinstance(cell, str):
        return None
    if negative := ODD_NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1] or negative[2] or negative[3]}"
    found = QUANTITY[decimal].fullmatch(cell)
    return Quantity(*found.groups()) if found else None


def decimal_of(cells: NDArray[Any], decimal: str, is_stated: bool) -> str | None:
    """Returns the decimal mark with which most of a sample of the cells are numbers, if there is one.

    It is the file's, unless that was guessed and only the other reads them all. In a long file, pandas has made
    numbers of some already.
    """
    peeked = cells[:: len(cells) // CELLS_TO_PEEK + 1]
    if all(isinstance(cell, str) and cell.startswith("(") for cell in peeked):  # these are no negatives
        return None
    numbers = sum(not isinstance(cell, str) or bool(quantity(cell, decimal)) for cell in peeked)
    if not is_stated and numbers < len(peeked) and all(quantity(cell, OTHER_MARK[decimal]) for cell in peeked):
        return OTHER_MARK[decimal]
    return decimal if numbers > len(peeked) / 2 else None


def doubtful(found: dict[int, Quantity], decimal: str, is_settled: Callable[[], bool]) -> list[int]:
    """Returns the rows of ambiguous numbers such as 1,234, unless the column or file shows that they are thousands."""
    other = OTHER_MARK[decimal]
    marked = [row for row, each in found.items() if other in each.digits]
    if not marked or not all(EITHER_WAY[other].fullmatch(found[row].digits) for row in marked):
        return []
    has_fractions = any(decimal in each.digits for each in found.values())
    return marked if has_fractions or not is_settled() else []


def common_unit(counts: Counter[str]) -> tuple[str, dict[str, float]]:
    """Returns the column's unit, and the factor to it from each spelling that can be converted."""
    usual = max(counts, key=counts.__getitem__, default="")
    if usual in SCALED:
        base = SCALED[usual][0]
        factors = {unit: SCALED[unit][1] for unit in counts if unit in SCALED and SCALED[unit][0] == base}
        if len(factors) > 1:
            return base, factors
    is_unit = counts[usual] > counts.total() / 2 and not PART_OF_A_DATE.fullmatch(usual)
    if is_unit or not usual or re.fullmatch(KNOWN_UNIT, usual):
        return usual, {usual: 1.0}
    return "", {}


def convert(cells: NDArray[Any], found: dict[int, Quantity], decimal: str) -> str:
    """Writes the numbers that can be given in the column's unit into their cells, and returns that unit."""
    unit, factors = common_unit(Counter(each.unit for each in found.values()))
    for row, each in found.items():
        number = float(each.digits.translate(TO_PLAIN[decimal]))
        if each.unit in factors:
            cells[row] = number * factors[each.unit]
        elif factors and not number and not each.unit:
            cells[row] = 0.0
    return unit


def may_be_thousands(marked: NDArray[Any]) -> bool:
    """Says whether all these fractions look like 1.042, so that their mark may have been no decimal one after all."""
    sizes = np.abs(marked)
    has_three_decimals = (sizes.round(3) == sizes).all() and (sizes.round(2) != sizes).any()
    return bool(has_three_decimals and 1 <= sizes.min() <= sizes.max() < 1000)


def has_whole_hundreds(numbers: NDArray[Any], marked: NDArray[Any]) -> bool:
    """Says whether the fractions stand among larger whole numbers, as in 640, 957, 1.042."""
    larger = np.unique(numbers[np.abs(numbers) > max(100, np.abs(marked).max())])
    return len(larger) >= MIN_WHOLE_NUMBERS and bool((np.abs(larger) < 1000).all())


def padded_thousand(cells: Sequence[str], mark: str) -> int | None:
    """Finds a cell such as 2.000 among bare whole numbers. With decimals, both would be padded, or neither."""
    marked = {at: cell for at, cell in enumerate(cells) if mark in cell and quantity(cell, mark)}
    if not any(map(str.isdecimal, cells)) or not all(map(EITHER_WAY[mark].fullmatch, marked.values())):
        return None
    return next((at for at, cell in marked.items() if cell.endswith("0")), None)


def proved_marks(source: str, frame: pd.DataFrame, marks: list[str]) -> set[str]:
    """Returns the decimal marks that some number shows beyond doubt. `marks` has the one that read each column.

    It refuses a column such as 1.042 if the other columns, or its own whole numbers, speak for thousands.
    """
    proved = set()
    doubted = []
    for mark, (_, column) in zip(marks, frame.items(), strict=True):
        if column.dtype.kind == "f" and len(marked := column[column % 1 > 0]):
            if may_be_thousands(marked.to_numpy()):
                doubted.append((mark, column, marked))
            else:
                proved.add(mark)
    for mark, column, marked in doubted:
        if mark not in proved and (proved or has_whole_hundreds(column.to_numpy(), marked.to_numpy())):
            refuse_mark(source, marked.index[0], f"{marked.iloc[0]:.3f}".replace(".", mark))
    return proved


def refuse_mark(source: str, line: int, cell: object) -> NoReturn:
    raise InputError(
        f'{source}, line {line}: in "{cell}", the mark may part thousands or decimals. '
        "Name the decimal mark with --decimal, or pick other columns with --channels."
    )


def typed_columns(names: list[str], reading: Reading) -> list[int]:
    """Returns the indices of the columns of labels, groups and states, which are kept as typed."""
    return [at for at, name in enumerate(names) if folded(name_and_unit(name)[0]) in reading.text_columns]


def convert_columns(
    source: str, frame: pd.DataFrame, reading: Reading, usual: str, is_settled: Callable[[], bool]
) -> list[str]:
    """Turns columns of numbers with units or separators into plain ones, and moves their unit to the header.

    A cell that does not fit stays as it is, to be refused by its line. `usual` is the file's decimal mark, and
    `is_settled` tells whether the file shows it beyond doubt. Returns the mark with which each column was read.
    """
    names = list(frame.columns)
    marks = [usual] * len(names)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind != "O" or typed_columns([names[at]], reading):
            continue
        cells = np.array(frame.iloc[:, at], dtype=object)
        filled = cells[pd.notna(cells)]
        decimal = decimal_of(filled, usual, bool(reading.decimal))
        if not decimal:
            continue
        found = {row: each for row, cell in enumerate(cells) if (each := quantity(cell, decimal))}
        unsure = [] if reading.decimal else doubtful(found, decimal, is_settled)
        are_strays = 2 * len(unsure) <= len(filled) and any(decimal in each.digits for each in found.values())
        if unsure and not are_strays and not reading.channels:
            refuse_mark(source, frame.index[unsure[0]], cells[unsure[0]])
        if not found:
            continue
        for row in unsure:
            del found[row]
        marks[at] = decimal
        unit = convert(cells, found, decimal)
        frame.isetitem(at, cells if any(isinstance(cell, str) for cell in cells) else cells.astype(np.float64))
        if unit and names[at]:
            names[at] = f"{name_and_unit(names[at])[0]} [{unit}]"
            frame.columns = pd.Index(names)
    return marks
