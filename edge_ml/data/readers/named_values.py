"""Reads lines that name their values, such as `x:1.0 y:2.0` or `Depth = 80 cm`, into named columns."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.json_text import MAX_CELLS_PER_CHARACTER
from edge_ml.data.readers.numbers import ANY_UNIT, KNOWN_UNIT, plain
from edge_ml.data.readers.serial import BOOT, CLOCK, Skipped
from edge_ml.data.readers.text import HEAD_LINES, head_of, sample_of
from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS

PAIR = re.compile(r"(?<![\w:.-])[^\W\d]\w*+(?: ?[(\[][^()\[\]]{0,12}[)\]])?'? *+[:=]\s*+[(\[]?[-+]?\.?\d++(?![:\dx])")
SPACED_PAIRS = re.compile(rf"\s*+(?:(?:[^\W\d]\S*+ ++|- )++{plain('.')}\S*+ *+)++[^\d]*+")
"""Matches a line whose names have no `:` or `=` after them, as in `X 1.0 Y 2.0`."""
TAGGED = re.compile(r"\$?([^\W\d]\w*)[,;\t ]+[-+.\d][-+.\d,;\t ]*")
"""Matches a word and then numbers, as in `ACC,1.0,2.0`."""
CELL = re.compile(r"[^,;\s]+")
TABLE_ROW = re.compile(r"^\s*[-+]?\.?\d|[,;\t|] *[-+]?\.?\d")
WORD = r"(?:(?<=[:=])|(?<=[:=] ))-?[^\W\d][\w-]*+(?=\s*(?:$|[,;|\t])|\s+\w+ ?[:=])"
NO_NUMBER = r"\b(?:nan|NaN|inf|ovf)\b"
VALUE = re.compile(
    rf"((?<![\w.^])(?:{CLOCK}Z?|\d{{4}}-\d\d-\d\d|0x\w+|\d+(?:\.\d+){{2,}}|{plain('.')})|{NO_NUMBER}|{WORD})"
)
DECIMAL_COMMA = re.compile(r"([:=]\s*[-+]?\d+),(\d+)(?![\d.:=]|,[-+\d])")
LEADING_UNIT = re.compile(
    rf" ?({KNOWN_UNIT})(?=$|[,;|)]|\s++(?![:=]))|({ANY_UNIT})(?=\s++[^\s:=])| ?({ANY_UNIT})(?=$|[,;|])"
)
PUNCTUATION = "$ \t,;|:=.>-*/{}\"'"
ESP_LOG = re.compile(r"[IWEDV] \(")
"""ESP-IDF begins each line with a level, and the milliseconds since boot in brackets."""
MIN_LINES = 2
MIN_RUN = 3
MIN_DIGITS_OF_A_COUNT = 3
"""This many digits after a comma, never with a leading zero, are a value of their own, as in `adc: 512,498`."""
MIN_SHARE_OF_TURNS = 0.9
MIN_UNSIGNED_LINES = 8
MIN_SHARE = 0.2
"""A kind of line is a message if it has less than this share of the commonest kind's count."""

LineNames = tuple[str, ...]


class Line(NamedTuple):
    number: int
    text: str
    names: LineNames
    cells: list[str]


def has_spaced_pairs(head: list[str]) -> bool:
    """Says whether all lines have the same words between their numbers."""
    sample = sample_of(head)[:-1]
    if len(sample) < MIN_UNSIGNED_LINES or not all(SPACED_PAIRS.fullmatch(line) for line in sample):
        return False
    return len({split_line(0, line).names for line in sample}) == 1


def has_tags_in_turn(head: list[str]) -> bool:
    """Says whether sensors take turns, each with a word of its own before its numbers."""
    tags = [found[1] for line in head[:-1] if (found := TAGGED.fullmatch(line))]
    period = len(set(tags))
    if period < 2 or len(tags) < max(MIN_UNSIGNED_LINES * period, len(head) / 2):
        return False
    whole_turns = sum(len(set(tags[at : at + period])) == period for at in range(len(tags) - period))
    return whole_turns > MIN_SHARE_OF_TURNS * (len(tags) - period)


def is_named(head: list[str], is_capture: bool) -> bool:
    """Says whether the lines name their values.

    Names without `:` or `=` count only in a capture with no header, since elsewhere such words are a column of text.
    """
    if has_pairs(head):
        return True
    if not is_capture or names_columns(head):
        return False
    return has_spaced_pairs(head) or has_tags_in_turn(head)


def names_columns(head: list[str]) -> bool:
    """Says whether the first line is a header: words, in as many cells as the rows have."""
    cells = CELL.findall(head[0])
    return not any(map(TABLE_ROW.match, cells)) and len(cells) == len(CELL.findall(head[len(head) // 2]))


def has_pairs(head: list[str]) -> bool:
    """Says whether lines of named values outnumber a table's rows, and no header names their cells."""
    sample = sample_of(head)
    named = [line for line in sample if (":" in line or "=" in line) and PAIR.search(line)]
    if len(named) <= sum(bool(TABLE_ROW.search(line)) for line in sample if line not in named):
        return False
    for separator in ",;\t":
        parts = named[-1].rstrip(f"{separator} ").count(separator)
        has_header = (
            parts and head[0].rstrip(f"{separator} ").count(separator) == parts and not re.search("[:=]", head[0])
        )
        if has_header and len(PAIR.findall(named[-1])) <= parts:
            return False
    return max(Counter(split_line(0, line).names for line in head if PAIR.search(line)).values()) >= MIN_LINES


def name_in(gap: str) -> str:
    """Returns the words before a value, without the log's tag and the punctuation around them."""
    words = re.sub(r"^\s*[)\]]\s*(\w+: (?=.*\w))?|[(\[]\s*$", "", gap).strip(PUNCTUATION)
    return " ".join(re.sub(r"[:=,;|]|->", " ", words).split())


@lru_cache(maxsize=256)
def names_and_units(gaps: tuple[str, ...]) -> tuple[LineNames, tuple[str, ...]]:
    """Reads the text around a line's values. Each gap may hold the last value's unit, and the next one's name."""
    names: list[str] = []
    units: list[str] = []
    sensor = ""
    for at, gap in enumerate(gaps):
        found = LEADING_UNIT.match(gap) if at else None
        units.append(found[0].strip() if found else "")
        name = name_in(gap[found.end() :] if found else gap)
        before, _, last = name.rpartition(" ")
        if len(last) != 1:
            sensor = ""
        elif before:
            sensor = before
        names.append(f"{sensor} {last}" if sensor else name)
    if ESP_LOG.fullmatch(gaps[0]):
        names[0] = "millis"
    return tuple(names[:-1]), tuple(units[1:])


def split_line(number: int, text: str) -> Line:
    parts = VALUE.split(text)
    names, units = names_and_units(tuple(parts[::2]))
    cells = [f"{value} {unit}".rstrip() for value, unit in zip(parts[1::2], units, strict=True)]
    return Line(number, text, names, cells)


def with_decimal_points(text: str, reading: Reading) -> str:
    """Turns decimal commas into points, if each has equally many digits after it. Otherwise `x: 1,5` is a list."""
    if reading.decimal or reading.separator == ",":
        return DECIMAL_COMMA.sub(r"\1.\2", text) if reading.decimal == "," else text
    head = "\n".join(sample_of(head_of(text), HEAD_LINES))
    fractions = [digits for _, digits in DECIMAL_COMMA.findall(head)]
    are_counts = all(len(digits) >= MIN_DIGITS_OF_A_COUNT and digits[0] != "0" for digits in fractions)
    if are_counts or len(set(map(len, fractions))) != 1 or re.search(r"[:=]\s*[-+]?\d+(\.\d|,-\d)", head):
        return text
    return DECIMAL_COMMA.sub(r"\1.\2", text)


def split_lines(text: str) -> Iterator[Line]:
    """Splits each line into names and cells. Recurring headings, such as `Gyroscope:`, join the names below them."""
    texts = [line.strip() for line in text.split("\n")]
    counts = Counter(line for line in texts if line.endswith(":") and not VALUE.search(line))
    headings = {line for line, count in counts.items() if count >= max(MIN_LINES, MIN_SHARE * counts.total() / 2)}
    has_signs = has_pairs(head_of(text))
    heading = ""
    for number, each in enumerate(texts, 1):
        line = split_line(number, each)
        is_sentence = has_signs and len(line.cells) == 1 and line.names != ("",) and not re.search("[:=]", each)
        if each in headings and len(headings) > 1:
            heading = name_in(each)
        elif BOOT.search(each) or is_sentence:
            line = line._replace(names=())
        elif heading:
            line = line._replace(names=tuple(f"{heading} {name}".strip() for name in line.names))
        yield line


def row_kinds(lines: list[Line]) -> list[LineNames]:
    """Returns the kinds of line that make up a row, starting with the one that follows the empty lines."""
    counts = Counter(line.names for line in lines if line.names)
    commonest = max(counts.values(), default=0)
    kinds = [names for names, count in counts.items() if count >= max(MIN_LINES, MIN_SHARE * commonest)]
    widths = {len(names) for names in kinds}
    for names, run in groupby(line.names for line in lines if line.names):
        if len(names) in widths and len(list(run)) >= MIN_RUN and len(kinds) <= MAX_CHANNELS and names not in kinds:
            kinds.append(names)  # rows whose words changed are no messages
    after_pause = Counter(line.names for above, line in pairwise(lines) if not above.text)
    leader = next((names for names in kinds if after_pause[names] > commonest / 2), None)
    at = kinds.index(leader) if leader else 0
    return kinds[at:] + kinds[:at]


def column_names(kinds: list[LineNames]) -> list[str]:
    """Names the columns. A value with no name takes that of the value before, and names that recur are numbered."""
    stems: list[str] = []
    for names in kinds:
        stem = "ch"
        for name in names:
            stem = name or stem
            stems.append(stem)
    totals = Counter(stems)
    seen: Counter[str] = Counter()
    columns = []
    for stem in stems:
        seen[stem] += 1
        is_numbered = stem == "ch" or (totals[stem] > 1 and (stem != "millis" or seen[stem] > 1))
        columns.append(f"{stem}{seen[stem]}" if is_numbered else stem)
    return columns


def gather_rows(lines: list[Line], kinds: list[LineNames], skipped: Skipped) -> dict[int, dict[LineNames, Line]]:
    """Returns each row's lines, by the number of its first. An empty line or a reboot gives an empty row."""
    rows: dict[int, dict[LineNames, Line]] = {}
    row: dict[LineNames, Line] = {}
    opening: set[str] = set()
    wanted = set(kinds)
    pause = 0
    for line in lines:
        if line.names not in wanted:
            skipped.add(line.number, line.text)
            if not rows:
                opening.add(line.text)
            elif not line.text or line.text in opening or BOOT.search(line.text):
                pause = line.number
            continue
        if not row or line.names in row or line.names == kinds[0]:
            if pause:
                rows[pause] = {}
            row = rows[line.number] = {}
        row[line.names] = line
        pause = 0
    return rows


def read_named(source: str, text: str, reading: Reading, skipped: Skipped) -> pd.DataFrame:
    """Returns the rows as text, indexed by line number. A row may run over several lines, one for each sensor."""
    lines = list(split_lines(with_decimal_points(text, reading)))
    kinds = row_kinds(lines)
    columns = column_names(kinds)
    if len(columns) > MAX_CHANNELS:
        raise InputError(f"{source} has {len(columns):,} different names; the limit is {MAX_CHANNELS:,} channels.")
    rows = gather_rows(lines, kinds, skipped)
    if len(rows) * len(columns) > MAX_CELLS_PER_CHARACTER * len(text):
        raise InputError(f"{source} has {len(columns):,} different names. Give all rows the same.")
    sizes = Counter(len(row) for row in rows.values() if row)
    for end in {min(rows), max(rows)} if rows else ():
        if len(rows[end]) < max(sizes, key=lambda size: (sizes[size], size)):
            for line in rows.pop(end).values():
                skipped.add(line.number, line.text)
    cells = [
        [cell for names in kinds for cell in (row[names].cells if names in row else [None] * len(names))]
        for row in rows.values()
    ]
    return pd.DataFrame(cells, index=list(rows), columns=columns, dtype=object)
