"""Reads the lines that a board prints, as they come, with the readers of a capture in a file.

The first lines show the form. Later ones are read as a small file: those first lines, the last row that was taken, and
what has come since.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.loading import numbered
from edge_ml.data.options import Reading
from edge_ml.data.readers.columns import NAMELESS
from edge_ml.data.readers.counters import is_even
from edge_ml.data.readers.files import File
from edge_ml.data.readers.forms import from_text
from edge_ml.data.readers.serial import BOOT
from edge_ml.data.readers.table import Table, interpret
from edge_ml.data.readers.text import HEAD_LINES
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model import Channel
from edge_ml.model.contract import GAP_PERIODS
from edge_ml.ports import Chunk
from edge_ml.time.pace import CLOSE, usual_step

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 2**14
MAX_WAITING_LINES = 2000
MAX_WAITING_BYTES = 2**19
"""Lines that give no row are forgotten beyond either limit."""
NO_TEXT = re.compile(rb"[^\t\r\n\x1b -~]")
GARBLED_SHARE = 0.3
BREAK = b"---"
"""This line stands in for garbage. As in a file, it parts two recordings."""
FORM_ROWS, FORM_SECONDS = 10, 1
"""The form is told from at least this many rows and seconds."""
PATIENT_SECONDS = 10
"""A slow sensor's form is told after this long, from the rows that it has by then."""
HALVINGS = 5
"""Lines that cannot be read together are halved this often, to save the good ones among them."""


class Line(NamedTuple):
    text: bytes
    arrived: float
    silence: float
    shows_reset: bool


class Rows(NamedTuple):
    """Holds complete rows. Each array has an element for each."""

    channels: tuple[Channel, ...]
    values: NDArray[np.float32]
    labels: NDArray[Any] | None
    clock: Floats | None
    """These are the seconds that the board printed."""
    arrived: Floats
    silences: Floats
    """The port was silent for at most so long since the row before."""
    parted: NDArray[np.bool_]
    """This marks the rows before which the lines or the clock show a reset or a gap."""


def is_garbled(content: bytes) -> bool:
    return len(NO_TEXT.findall(content)) > GARBLED_SHARE * len(content)


def channels_to_keep(plain: Table, guessed: Table, reading: Reading) -> list[str]:
    """Returns the channels, unless the guess stands. `plain` is the same table, read as if it had no clock.

    A model names its own. And in so short a time, a signal with no name may rise as steadily as a clock.
    """
    if reading.known_states and reading.known_states.keys() <= plain.column_keys:
        return list(reading.known_states)
    steps = {name: np.diff(cells) for name, cells in plain.channels.items() if NAMELESS.fullmatch(name)}
    signals = {name for name, each in steps.items() if (each % 1).any() and not is_even(each, CLOSE)}
    if signals <= guessed.channels.keys():
        return []
    return [name for name in plain.channels if name in guessed.channels or name in signals]


class LineCutter:
    def __init__(self) -> None:
        self.rest = b""
        self.silence = 0.0
        self.ended_in_return = False

    def lines(self, chunk: Chunk) -> list[Line]:
        """Returns the lines that a chunk completes."""
        content = chunk.content.removeprefix(b"\n") if self.ended_in_return else chunk.content
        self.ended_in_return = content.endswith(b"\r")
        self.silence = max(self.silence, chunk.silence)
        *whole, rest = re.split(rb"\r\n?|\n", self.rest + content.replace(b"\0", b"\1"))
        self.rest = rest[: MAX_LINE_BYTES + 1]
        lines = []
        for text in whole:
            is_text = len(text) <= MAX_LINE_BYTES and not is_garbled(text)
            shows_reset = not is_text or bool(BOOT.search(text.decode(errors="replace")))
            lines.append(Line(text if is_text else BREAK, chunk.arrived, self.silence, shows_reset))
            self.silence = 0
        return lines


class PrintedTable:
    """Reads what a board prints from the opening of its port until that is lost."""

    def __init__(self, source: str, reading: Reading, gap_seconds: float | None = None) -> None:
        self.source = source
        self.reading = replace(reading, missing="drop")
        self.gap_seconds = gap_seconds or 0
        """A step of the clock is no gap unless it is longer than this."""
        self.head: list[Line] = []
        self.last: list[Line] = []
        """These lines begin with the last row that was taken. They are empty until the form is known."""
        self.waiting: list[Line] = []
        self.is_parted = True
        self.problem: str | None = None
        """This says why the last lines gave no row."""
        self.dropped = 0
        """This counts the rows that lacked a number, and the lines that could not be read."""

    def table_of(self, lines: list[Line], reading: Reading) -> Table:
        content = b"".join(line.text + b"\n" for line in lines)
        file = File(self.source, Path("port.txt"), lambda: BytesIO(content))
        return interpret(self.source, from_text(file, reading), reading)

    def rows(self, lines: list[Line], now: float, is_last: bool = False) -> Iterator[Rows]:
        """Takes the next lines, and yields the rows that need wait no longer."""
        self.waiting += lines
        if self.last or self.settle_form(now, is_last):
            lines, self.waiting = self.waiting, []
            yield from self.read(lines, HALVINGS) if lines else ()
        elif is_too_much(self.waiting):
            self.waiting = self.waiting[len(self.waiting) // 2 :]

    def settle_form(self, now: float, is_last: bool) -> bool:
        """Settles which columns are the channels and the clock, if enough has come. Returns whether it has."""
        if not self.waiting or (now - self.waiting[0].arrived < FORM_SECONDS and not is_last):
            return False
        try:
            plain = self.table_of(self.waiting, replace(self.reading, time=[], channels=None))
            arrived = [self.waiting[line - 1].arrived for line in plain.about["line"]]
            lasted = arrived[-1] - arrived[0]
            rate = self.reading.known_rate or ((len(plain) - 1) / lasted if lasted else None)
            reading = replace(self.reading, known_rate=rate)
            table = self.table_of(self.waiting, reading)
            if not reading.channels and (channels := channels_to_keep(plain, table, reading)):
                table = self.table_of(self.waiting, replace(reading, channels=channels))
            if not table.channels:
                raise InputError(f"{self.source} prints no column of numbers.")
        except InputError as error:
            self.problem = str(error)
            return False
        self.problem = None
        is_enough = len(table) >= FORM_ROWS and now - arrived[0] >= FORM_SECONDS
        is_overdue = len(table) > 1 and now - arrived[0] >= PATIENT_SECONDS and self.waiting[-1].arrived == arrived[-1]
        if not (is_enough or is_overdue or is_last or is_too_much(self.waiting)):
            return False
        for note in table.notes:
            log.info(note)
        settled = replace(table.schema, channels=list(table.channels), decimal=None)
        self.reading = reading.over(settled)
        return True

    def read(self, new: list[Line], halvings: int) -> Iterator[Rows]:
        lines = self.head + self.last + new
        try:
            table = self.table_of(lines, self.reading)
        except InputError as error:
            self.problem = str(error)
            if halvings and len(new) > 1:
                yield from self.read(new[: len(new) // 2], halvings - 1)
                yield from self.read(new[len(new) // 2 :], halvings - 1)
            else:
                self.dropped += len(new)
                self.is_parted = True
            return
        starts = table.about["line"] - 1
        first = int(np.searchsorted(starts, len(self.head), "right")) if self.last else 0
        if first == len(table):
            self.last += new
            if is_too_much(self.last):
                self.last = self.last[:HEAD_LINES]
                self.is_parted = True
            return
        rows = self.rows_from(table, first, lines)
        if len(self.head) < HEAD_LINES:
            self.head = lines[: starts[min(int(np.searchsorted(starts, HEAD_LINES)), len(starts) - 1)]]
        self.last = lines[starts[-1] :]
        if len(rows.values):
            self.problem = None
            yield rows

    def rows_from(self, table: Table, first: int, lines: list[Line]) -> Rows:
        """Returns the table's complete rows from `first` on. The row before that is the last one that was taken."""
        columns = [numbered(name, [cells], self.reading) for name, cells in table.channels.items()]
        channels = tuple(replace(channel, unit=table.units[channel.name]) for channel, _ in columns)
        values = np.column_stack([cells for _, (cells,) in columns]).astype(np.float32)
        starts, clock = table.about["line"] - 1, table.about.get("t")
        is_whole = np.isfinite(values).all(axis=1) & np.isfinite(0 if clock is None else clock)
        events = [(line.silence, line.shows_reset) for line in lines[: starts[-1] + 1]]
        silences, resets = np.maximum.reduceat(events, np.append(0, starts[:-1] + 1)).T  # since the row before
        parted = np.zeros(len(table), bool)
        if "recording" in table.about:
            parted[1:] = table.about["recording"][1:] != table.about["recording"][:-1]
        if clock is None:
            parted[1:] |= ~is_whole[:-1] | (resets[1:] > 0)
        elif (steps := np.diff(clock[is_whole])).any():
            gap = max(GAP_PERIODS * usual_step(np.abs(steps)), self.gap_seconds)
            parted[np.flatnonzero(is_whole)[1:]] |= np.abs(steps) > gap
        kept = first + np.flatnonzero(is_whole[first:])
        self.dropped += len(table) - first - len(kept)
        parted[kept[:1]] |= self.is_parted
        self.is_parted &= not len(kept)
        labels = next(iter(table.answers.values()))[kept] if table.answers else None
        arrived = np.array([lines[start].arrived for start in starts[kept]])
        times = None if clock is None else clock[kept]
        return Rows(channels, values[kept], labels, times, arrived, silences[kept], parted[kept])


def is_too_much(lines: list[Line]) -> bool:
    return len(lines) > MAX_WAITING_LINES or sum(len(line.text) for line in lines) > MAX_WAITING_BYTES
