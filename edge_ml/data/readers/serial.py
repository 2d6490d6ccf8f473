"""Handles what a serial monitor and a booting board add to the rows: stamps, brackets, messages and cuts."""

import math
import re
from dataclasses import dataclass, field

import pandas as pd

from edge_ml.data.readers.columns import MAX_QUOTED, number_in
from edge_ml.data.readers.numbers import KNOWN_UNIT
from edge_ml.data.readers.text import sample_of
from edge_ml.model.names import folded, name_and_unit

DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
CLOCK = rf"(?:{DATE}[ T])?\d\d?:\d\d?:\d\d?(?:[.:,]\d+)?(?: [AP]M\b)?"
PORT = r"(?:\[?(?P<port>[A-Za-z/][\w/.-]*+)\]?:?[ \xa0]+)?"
MARKED_STAMP = re.compile(
    rf'"?\s*+{PORT}\[?(?:\w\w\w \w\w\w +\d\d? )?(?P<clock>{CLOCK})(?: \d{{4}}| (?P<late_port>COM\d+|/dev/\S+))?'
    r"(?:\s*(?:-?>|→)[ \xa0]*|(?:,\d+)?\] ?)|[\d:.]* -> "
)
"""Matches a stamp as the Arduino IDE, PlatformIO, Tera Term and minicom write it. A cut stamp has no clock."""
BARE_STAMP = re.compile(rf"{PORT}(?P<clock>{CLOCK})(?::?[ \t]+|$)")
"""Matches a stamp as CoolTerm writes it. It is the monitor's only if `OTHER_FORM` follows."""
OTHER_FORM = re.compile(
    r":?\s*(?:(?:-?[\d.]+, ?){2}|-?\d+\.\d+, ?-?\d|-?\d+, ?-?\d+\.\d|[^\W\d][\w ]*[:=]\s*-?\d)"
    rf"|:? +-?\d[\d.,]*+ ?(?:{KNOWN_UNIT},|(?:{KNOWN_UNIT})? ?[;|\t]|(?<=, ))\s*-?\d"
)
"""Matches what follows a bare stamp: named values, or numbers with another separator than that after the stamp."""
BOOT = re.compile(
    r"ets [A-Z][a-z]{2} |\brst(?: cause)?:|=~=~=|^(?:ESP-ROM|Build|configsip|SPIWP|clk_drv|Saved PC):|^mode:[DQ]"
    r"|^(?:load|entry|chksum|csum)[: ]0x|^(?:tail|ho) \d|^~ld$"
)
"""Matches what the ROM of an ESP32 or ESP8266 prints, and the line with which PuTTY opens a log."""
RULE = re.compile(r'[\s,;|"]*+(?:[-=*_~#][\s,;|"]*+){2,}+|[-=*]{3,} ?[^\W\d].*')
"""Matches a line such as `-----`, `-,-,-` or `=== take 2 ===`, with which loggers part their takes."""
LEAD = re.compile(r"^\[? *+([\d.]*+) *+(?:[\]:→]|-?>) +(?=[-+]?\.?\d)(.*)", re.MULTILINE)
"""Matches a row that opens with a prompt or the board's uptime, as in `[1020] 1.5,2.5`."""
BRACKETED = re.compile(r"^ *[(\[<{] *([-+.\d][^()\[\]<>{}\n]*)[)\]>}],? *$", re.MULTILINE)
QUOTED = re.compile(r'^"(?!-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")([^",\n]*+(?:,[^",\n]*+){2,})"$', re.MULTILINE)
"""Matches a row that a spreadsheet took for one cell."""
PRINTED_BYTES = re.compile(r"^b'(.*?)(?:\\[rn])*'$", re.MULTILINE)
"""Matches a line as Python prints what it has read from a port."""
CLOSED = re.compile(r"[^;]+; *")
CLOSING = re.compile(r",?; *$", re.MULTILINE)
ONE_NUMBER = re.compile(r"-?\d+(,\d+)?; *")
MIN_ROWS_OF_ONE_FORMAT = 20
"""It takes this many rows to show that a value in the first or last line was cut."""
FAR_SMALLER = 5
"""A whole number that lost a digit is at least this many times smaller than all before it."""

Stamps = list[tuple[str | None, str | None]]
"""Holds each line's port and clock."""


@dataclass
class Skipped:
    """Collects the lines that hold no row, by their number."""

    lines: dict[int, str] = field(default_factory=dict)

    def add(self, number: int, line: str) -> None:
        if line.strip(' \t,;|"'):
            self.lines[number] = " ".join(line[: 2 * MAX_QUOTED].split())[:MAX_QUOTED]

    @property
    def notes(self) -> list[str]:
        if not self.lines:
            return []
        first = min(self.lines)
        example = f'line {first}, "{self.lines[first]}"'
        if len(self.lines) == 1:
            return [f"Skipped 1 line that is no whole row of data: {example}."]
        return [f"Skipped {len(self.lines):,} lines that are no whole rows of data, such as {example}."]


def most(pattern: re.Pattern[str], lines: list[str]) -> bool:
    return sum(map(bool, map(pattern.fullmatch, lines))) > len(lines) / 2


def stamp_pattern(head: list[str]) -> re.Pattern[str] | None:
    """Returns the pattern of the monitor's stamp, if the lines have one."""
    sample = sample_of(head)
    if sum(bool(found and found["clock"]) for found in map(MARKED_STAMP.match, sample)) > len(sample) / 2:
        return MARKED_STAMP
    rests = [line[found.end("clock") :] for line in sample if (found := BARE_STAMP.match(line))]
    if len(rests) > len(sample) / 2 and sum(bool(OTHER_FORM.match(rest)) for rest in rests) > len(rests) / 4:
        return BARE_STAMP
    return None


def split_stamps(text: str, pattern: re.Pattern[str]) -> tuple[str, Stamps]:
    """Returns the text as the board sent it, line for line, and the stamps."""
    lines = text.split("\n")
    stamps: Stamps = [(None, None)] * len(lines)
    for at, line in enumerate(lines):
        if found := pattern.match(line):
            stamps[at] = found["port"] or found.groupdict().get("late_port"), found["clock"]
            quote = '"' if line.startswith('"') else ""  # a spreadsheet quotes the stamp with the first value
            lines[at] = quote + line[found.end() :]
    return "\n".join(lines), stamps


def with_stamps(frame: pd.DataFrame, stamps: Stamps, skipped: Skipped) -> pd.DataFrame:
    """Adds the column `time`, or `timestamp` if the board prints a `time`. A first row with no stamp was cut.

    If the rows came from several ports, each is a `device`.
    """
    filled = frame.notna().any(axis=1)
    found = pd.DataFrame([stamps[line - 1] for line in frame.index], frame.index, ["port", "clock"], dtype=object)
    ports, times = found["port"].where(filled), found["clock"].where(filled)
    if (ports.value_counts() > 1).sum() > 1:  # a name that was cut occurs once
        frame.insert(frame.shape[1], "device", ports, allow_duplicates=True)
    taken = {folded(name_and_unit(name)[0]) for name in frame.columns}
    name = next((name for name in ("time", "timestamp") if name not in taken), "datetime")
    frame.insert(0, name, times, allow_duplicates=True)
    if filled.any() and pd.isna(times[filled].iloc[0]):
        first = int(frame.index[filled][0])
        skipped.add(first, ",".join(map(str, frame.iloc[frame.index == first, 1:].to_numpy()[0])))
        return frame.drop(index=first)
    return frame


def without_row_marks(text: str, head: list[str]) -> str:
    """Takes off the marks around each row, or the semicolon that closes it. An uptime before it becomes a cell."""
    sample = sample_of(head)
    if most(LEAD, sample):
        separator = next((mark for mark in ";\t|," if mark in sample[0]), " ")
        return LEAD.sub(lambda row: separator.join(filter(None, row.groups())), text)
    for wrapped in (BRACKETED, QUOTED, PRINTED_BYTES):
        if most(wrapped, sample):
            return wrapped.sub(r"\1", text)
    parts_columns = most(ONE_NUMBER, sample) and ";" in head[0] and not re.search(r"[^\W\d],", head[0])
    if most(CLOSED, sample) and not parts_columns:
        return CLOSING.sub("", text)
    return text


def lacks_decimals(cell: str, others: list[str], decimal: str) -> bool:
    """Says whether a cell has fewer decimals than the fixed number in the other cells of its column."""
    lengths = {len(other.partition(decimal)[2]) for other in others}
    is_fixed = len(others) >= MIN_ROWS_OF_ONE_FORMAT and len(lengths) == 1
    return is_fixed and len(cell.partition(decimal)[2]) < min(lengths)


def was_cut(cell: str, above: list[str], decimal: str) -> bool:
    """Says whether a file's last cell, which no line end follows, is only the start of a value like those above."""
    if len(above) < MIN_ROWS_OF_ONE_FORMAT or cell in above:
        return False
    if lacks_decimals(cell, above, decimal):
        return True
    if not re.fullmatch(r"-?\d+", cell):
        return math.isnan(number_in(cell, decimal)) and above[-1].startswith(cell)
    return all(0 < FAR_SMALLER * abs(float(cell)) <= abs(number_in(other, decimal)) for other in above)
