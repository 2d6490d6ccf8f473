"""Filters lines that name their values, such as `x:1.0 y:2.0` or `Depth = 80 cm`, into a plain table."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from typing import IO, NamedTuple

import pandas as pd

from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import MAX_CELLS_PER_BYTE
from edge_ml.data.readers.delimited import PlainTable
from edge_ml.data.readers.numbers import ANY_UNIT, KNOWN_UNIT, grouped, plain
from edge_ml.data.readers.serial import BOOT, CLOCK, DATE, RULE, Skipped, was_cut
from edge_ml.data.readers.text import HEAD_LINES, head_of, sample_of
from edge_ml.errors import InputError
from edge_ml.model.contract import MAX_CHANNELS

PAIR = re.compile(
    r"(?:^\d+:\d+|(?<![\w:.-]))[^\W\d]\w*+(?: \d+)?(?: ?[(\[][^()\[\]]{0,12}[)\]])?'? *+[:=]\s*+"
    r"[(\[]?[-+]? *+\.?\d++(?![:\dx])"
)
NAME_FIRST = re.compile(r"\s*\$?[^\W\d]")
TABLE_ROW = re.compile(r"^\s*[-+]?\.?\d|[,;\t|] *[-+]?\.?\d")
WORD = r"(?:(?<=[:=])|(?<=[:=] ))-?[^\W\d][\w-]*+(?=\s*(?:$|[,;|\t])|\s+\w+ ?[:=])"
NO_NUMBER = r"(?<!<)\b(?:nan|NaN|inf|ovf)\b"
NO_NAME = r"(?!(?<=[^\W\d] )\d++(?: *=|: ))"
"""Passes over a number that ends a name, as in `Probe 2: 21.5`."""
VALUE = re.compile(
    rf"((?<![\w.^])(?:{CLOCK}Z?|\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{{4}}|0x\w+|\d+(?:\.\d+){{2,}}"
    rf"|{NO_NAME}{plain('.')})|{NO_NUMBER}|{WORD})"
)
SPACED_SIGN = re.compile(r"([:=,;(\t] *+[-+]) ++(?=\.?\d)")
SHORT_CLOCK = re.compile(rf"^(?:{DATE} )?\d+:\d\d?(?= *[^\W\d])", re.MULTILINE)
"""Matches a clock of two parts before the first name. Nothing tells whether it counts hours or minutes."""
COMMA_NUMBER = re.compile(
    r"(?P<name>(?<!\w)[^\W\d]\w*+[ :=]++)?(?<![\w,.+-])(?<!\d:|:\()(?P<whole>[-+]?\d++),(?P<rest>\d++(?:\.\d++)?+)"
    rf"(?![.:=]|,[-+]?\d)(?=(?P<unit> ?{KNOWN_UNIT}(?![\w(]| *+[:=\d-]))?)"
)
"""Matches a value such as `2,844`, which may be one number or two."""
LEADING_UNIT = re.compile(
    rf" ?({KNOWN_UNIT})(?=$|[,;|)]|\s++(?![:=]))|({ANY_UNIT})(?=\s++[^\s:=])| ?({ANY_UNIT})(?=$|[,;|])|%"
)
PUNCTUATION = "$ \t,;|:=.>-*/{}\"'"
ESP_LOG = re.compile(r"[IWEDV] \(")
"""ESP-IDF begins each line with a level, and the milliseconds since boot in brackets."""
MIN_LINES = 2
MIN_RUN = 3
MIN_SHARE_OF_TURNS = 0.9
MIN_TURNS = 8
MAX_TITLE_LINES = 8
MIN_SHARE = 0.2
"""A kind of line is a message if it has less than this share of the commonest kind's count."""

LineNames = tuple[str, ...]


class Line(NamedTuple):
    number: int
    text: str
    names: LineNames
    cells: list[str]


def has_signs(head: list[str]) -> bool:
    """Says whether lines with a `:` or `=` after a name outnumber a table's rows, and some of them are alike."""
    sample = sample_of(head)
    named = [line for line in sample if (":" in line or "=" in line) and PAIR.search(line)]
    if len(named) <= sum(bool(TABLE_ROW.search(line)) for line in sample if line not in named):
        return False
    return max(Counter(split_line(0, line).names for line in head if PAIR.search(line)).values()) >= MIN_LINES


def words_take_turns(head: list[str]) -> bool:
    """Says whether the same words stand before the numbers turn after turn, as in `X 1.0 Y 2.0` or `ACC,1.0,2.0`."""
    lines = [COMMA_NUMBER.sub(r"\g<name>0", line) for line in head[:-1] if NAME_FIRST.match(line) and ":" not in line]
    kinds = [split_line(0, line).names for line in lines] if 2 * len(lines) >= len(head) else []
    kinds = [names for names in kinds if names and kinds.count(names) >= MIN_LINES]
    period = len(set(kinds))
    if not kinds or len(kinds) < MIN_TURNS * period or (period == 1 and not (all(kinds[0]) and " " in lines[-1])):
        return False
    whole_turns = sum(len(set(kinds[at : at + period])) == period for at in range(len(kinds) - period))
    return whole_turns > MIN_SHARE_OF_TURNS * (len(kinds) - period)


def is_named(head: list[str]) -> bool:
    """Says whether the lines name their values. Below a header of as many cells, such words are a column of text."""
    sample = sample_of(head)
    if not any(":" in line or "=" in line or NAME_FIRST.match(line) for line in sample):
        return False
    row = max(sample, key=lambda line: (bool(PAIR.search(line)), len(line)))
    separator = next((mark for mark in ";\t," if mark in row), None)
    width = len(row.rstrip(",; \t").split(separator))
    if len(PAIR.findall(row)) < (width if separator else 1):
        for line in head[: MAX_TITLE_LINES if separator else 1]:
            cells = line.rstrip(",; \t").split(separator)
            if len(cells) == width and not re.search("[:=]", line) and not any(map(TABLE_ROW.match, cells)):
                return False
    return has_signs(head) or words_take_turns(head)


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


def comma_stands_for(source: str, text: str, reading: Reading) -> str:
    """Says what the comma in `x: 2,844` is: "." for a decimal mark, "" between thousands, or "," between two values.

    It refuses a text that allows several of these, unless the options choose.
    """
    if reading.decimal == ",":
        return "."
    end = text.rfind("\n") if re.search(r",\d", text) else 0  # the last line may have been cut
    found = list(COMMA_NUMBER.finditer(text, 0, end))
    if reading.separator == "," or not found:
        return ","
    are_thousands = all(re.fullmatch(grouped("."), f"{each['whole']},{each['rest']}") for each in found)
    if reading.decimal:
        return "" if are_thousands else ","
    is_one_number = any(each["unit"] or re.match(r"0\d", each["rest"]) for each in found)
    is_fixed = len({(each["name"], len(each["rest"])) for each in found}) == len({each["name"] for each in found})
    has_points = re.search(r"[:=] *[-+]?\d+(\.\d|,-\d|,\d+\.\d)", "\n".join(sample_of(head_of(text), HEAD_LINES)))
    are_decimals = not has_points and (is_fixed or is_one_number)
    if is_one_number and are_thousands != are_decimals:
        return "" if are_thousands else "."
    if not are_thousands and (not are_decimals or any(each["whole"] in ("0", "-0") for each in found)):
        return "." if are_decimals else ","
    whole, rest = found[0]["whole"], found[0]["rest"]
    ways = [f"--decimal , for {whole}.{rest}"] * are_decimals + [f"--decimal . for {whole}{rest}"] * are_thousands
    ways += ["--separator , for two numbers"] * (not is_one_number)
    line = text.count("\n", 0, found[0].end()) + 1
    raise InputError(f'{source}, line {line}: "{whole},{rest}" can be read in several ways. Pass {", or ".join(ways)}.')


def with_plain_numbers(source: str, text: str, reading: Reading) -> str:
    """Joins a sign to its digits, and resolves the commas among digits."""
    text = SPACED_SIGN.sub(r"\1", SHORT_CLOCK.sub("", text))
    if len({line.count("- ") for line in sample_of(head_of(text))[:-1] if not re.search(r"[:=]|^\D*$", line)}) > 1:
        text = text.replace("- ", "-")  # a dash that comes and goes is a sign, and no punctuation
    comma = comma_stands_for(source, text, reading)
    return text if comma == "," else COMMA_NUMBER.sub(rf"\g<name>\g<whole>{comma}\g<rest>", text)


def split_lines(text: str) -> Iterator[Line]:
    """Splits each line into names and cells. Recurring headings, such as `Gyroscope:`, join the names below them."""
    texts = [line.strip() for line in text.split("\n")]
    counts = Counter(line for line in texts if line.endswith(":") and not VALUE.search(line))
    headings = {line for line, count in counts.items() if count >= max(MIN_LINES, MIN_SHARE * counts.total() / 2)}
    is_signed = has_signs(head_of(text))
    heading = ""
    for number, each in enumerate(texts, 1):
        line = split_line(number, each)
        is_sentence = is_signed and len(line.cells) == 1 and line.names != ("",) and not re.search("[:=]", each)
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
            elif not line.text or line.text in opening or BOOT.search(line.text) or RULE.fullmatch(line.text):
                pause = line.number
            continue
        if not row or line.names in row or line.names == kinds[0]:
            if pause:
                rows[pause] = {}
            row = rows[line.number] = {}
        row[line.names] = line
        pause = 0
    return rows


def filter_named(source: str, text: str, reading: Reading, skipped: Skipped, out: IO[bytes]) -> PlainTable:
    """Writes the rows to `out`. A row may run over several lines, one for each sensor."""
    lines = list(split_lines(with_plain_numbers(source, text, reading)))
    kinds = row_kinds(lines)
    columns = column_names(kinds)
    if len(columns) > MAX_CHANNELS:
        raise InputError(f"{source} has {len(columns):,} different names; the limit is {MAX_CHANNELS:,} channels.")
    last = lines[-1]
    above = [line.cells[-1] for line in lines[-HEAD_LINES * len(kinds) : -1] if last.names and line.names == last.names]
    if above and was_cut(last.cells[-1], above, "."):
        lines[-1] = last._replace(names=())
    rows = gather_rows(lines, kinds, skipped)
    if len(rows) * len(columns) > MAX_CELLS_PER_BYTE * len(text):
        raise InputError(f"{source} has {len(columns):,} different names. Give all rows the same.")
    sizes = Counter(len(row) for row in rows.values() if row)
    for end in {min(rows), max(rows)} if rows else ():
        if len(rows[end]) < max(sizes, key=lambda size: (sizes[size], size)):
            for line in rows.pop(end).values():
                skipped.add(line.number, line.text)
    for row in rows.values():
        cells = [cell for names in kinds for cell in (row[names].cells if names in row else [""] * len(names))]
        out.write("\t".join(cells).encode() + b"\n")
    return PlainTable(columns, pd.Index(list(rows)), "\t", ".", [])
