"""Finds the columns of a table that are clocks, and reads the time from the best of them."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.options import Reading
from edge_ml.data.readers import counters
from edge_ml.data.readers.columns import Column, NamedColumns
from edge_ml.data.readers.times import from_written
from edge_ml.data.schema import Schema
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model.names import folded
from edge_ml.time import clocks
from edge_ml.time.clocks import Rank
from edge_ml.time.pace import pace_of
from edge_ml.time.parsing import Written

WORD = re.compile(r"\s*[^\W\d]")
TIME_OF_DAY_NAME = re.compile(r"(?<!date)(?<!date.)(time|zeit)$")
CALENDAR = ("year", "month", "day", "hour", "minute", "second")
COARSEST_TICK = 60
"""Rows that share a stamp for more seconds than this carry the date of their recording, not their own time."""
MIN_CHANGING_SHARE = 0.02
SAMPLING_PERIODS = (0.0005, 0.2)
"""These are the periods from 2 kHz to 5 Hz, in seconds."""
PHONE_STEPS = (1.9e6, 2.1e8)
"""These are the periods from 500 Hz to 5 Hz in nanoseconds, with some room for jitter."""
COMPACT_1900 = 1900_01_01_00_00_00


@dataclass(frozen=True)
class Time:
    """Holds the time by one clock, or by a date and its time of day."""

    rank: Rank
    columns: list[Column]
    seconds: Floats
    dates: str | None = None
    """This is the order of day, month and year that was used, if the order could matter."""
    dates_proved: bool = False
    """This says that no other order can read the column."""
    unit: str | None = None
    """This is the clock's unit as `--time-unit` takes it. Written times and a spreadsheet's dates have none."""
    how: str = ""
    """This ends a note's sentence, if the unit had to be worked out."""

    @property
    def schema(self) -> Schema:
        return Schema(time=[column.name for column in self.columns], time_unit=self.unit, dates=self.dates)


def is_written(column: Column) -> bool:
    """Says whether a column holds dates or times of day. Digits alone, as in 20250304, need a name that fits."""
    if column.is_text:
        return bool(column.written_time)
    if "date" in folded(column.name):
        return bool(column.written_time)
    return clocks.may_be_clock(column.name) and column.numbers[0] > COMPACT_1900 and bool(column.written_time)


def step_of(column: Column) -> float:
    """Returns the usual ticks from one row to the next, or 0 if the clock stands still."""
    steps = counters.steps_of(column)
    pace = pace_of(steps) or pace_of(-steps)
    return pace.period if pace else 0


def size_of(column: Column) -> float:
    known = column.numbers[~np.isnan(column.numbers)]
    known.partition(len(known) // 2)
    return float(known[len(known) // 2])


def has_fractions(column: Column) -> bool:
    return bool((column.numbers % 1 > 0).any())


def unix_unit(column: Column) -> str | None:
    unit = clocks.unit_by_size(size_of(column))
    if unit and not clocks.is_clock(column.name) and not clocks.is_logging_period(step_of(column) / clocks.UNITS[unit]):
        return None
    return unit


def is_temperature(column: Column, has_rival: bool) -> bool:
    """Says whether a column `T` is a temperature. It is if there is another clock, or if it does not run one way."""
    if column.name != "T" or not column.holds_numbers:
        return False
    steps = counters.steps_of(column)
    return has_rival or (bool(steps.any()) and not counters.runs_one_way(steps))


def acts_as_clock(column: Column) -> bool:
    """Says whether a column of numbers is a clock, though its name alone does not say so."""
    if not column.holds_numbers:
        return False
    in_seconds = column.unit.islower() and clocks.unit_spelled(column.unit) in clocks.UNITS  # mS is a conductance
    is_named = in_seconds or clocks.may_be_clock(column.name)
    could_be_unix = column.numbers[0] > clocks.UNIX_SECONDS[0] and (is_named or column.nameless)
    if could_be_unix and unix_unit(column):
        steps = counters.steps_of(column)
        if counters.runs_one_way(steps) or (is_named and not steps.any()):
            return True
    if column.nameless:
        return counters.rises_steadily(column)
    if not is_named or not counters.keeps_rising(column):
        return False
    return not (counters.is_counter(column) and step_of(column) == 1)


def find_clocks(columns: NamedColumns, reading: Reading) -> NamedColumns:
    """Returns the columns that hold a time. Those that the user names come first, then `t`, then the usual names."""
    named = {key: columns[key] for key in reading.time_columns if key in columns}
    usual = {key: column for key, column in columns.items() if clocks.is_clock(key)}
    others = {key: column for key, column in columns.items() if key not in usual and key not in named}
    written = {key: column for key, column in others.items() if is_written(column)}
    rising = {key: column for key, column in others.items() if key not in written and acts_as_clock(column)}
    if not reading.channels and not any(column.holds_numbers for key, column in others.items() if key not in rising):
        rising = {key: column for key, column in rising.items() if not column.nameless}  # the signal itself is a ramp
    if "t" in usual and "t" not in named and is_temperature(usual["t"], len(named | usual | written) > 1):
        del usual["t"]
    first = {"t": usual["t"]} if "t" in usual else {}
    return named | first | usual | written | rising


def advances(seconds: Floats) -> bool:
    steps = np.diff(seconds[~np.isnan(seconds)])
    if not counters.runs_one_way(steps):
        return False
    return counters.share(steps != 0) > MIN_CHANGING_SHARE or np.median(np.abs(steps[steps != 0])) <= COARSEST_TICK


def by_cells(columns: list[Column], cells: NDArray[Any], reading: Reading) -> Time:
    rank = Rank.WRITTEN if columns[0].written_time in (Written.TIME, Written.BOTH) else Rank.DATE_ALONE
    return Time(rank, columns, *from_written(cells, reading.dates, columns[0].source))


def by_date_and_time(day: Column, time: Column, reading: Reading) -> Time:
    """Joins a column of dates and one of times. It drops the midnight that a spreadsheet adds to a date."""
    days = pd.Series(day.cells).astype("string").str.replace(r"[T ]00:00:00$", "", regex=True)
    cells = (days.str.strip() + " " + pd.Series(time.cells).astype("string").str.strip()).to_numpy(object)
    return by_cells([time, day], cells, reading)


def is_time_of_day(column: Column) -> bool:
    """Says whether a column holds times of day. Its name may decide, since 10.15.20 looks like a date."""
    return column.written_time == Written.TIME or bool(TIME_OF_DAY_NAME.search(folded(column.name)))


def by_writing(written: list[Column], reading: Reading) -> Time | None:
    """Reads the time from dates and times of day. Under an unusual name they count only if they advance."""
    days = [column for column in written if column.written_time == Written.DATE or folded(column.name) == "date"]
    times = [column for column in written if is_time_of_day(column)]
    pairs = [(day, time) for day in days for time in times if day is not time and time.written_time != Written.BOTH]
    alone = sorted(written, key=lambda column: column.written_time in (Written.DATE, None))

    def counts(told: Time) -> bool:
        is_meant = reading.time or all(clocks.is_clock(column.name) for column in told.columns)
        return bool(is_meant) or advances(told.seconds)

    if pairs:
        told = by_date_and_time(*pairs[0], reading)
        if not np.isnan(told.seconds).all() and counts(told):
            return told
    for column in alone:
        if counts(told := by_cells([column], column.cells, reading)):
            return told
    return None


def in_unit(rank: Rank, column: Column, unit: str | None, how: str = "") -> Time:
    ticks = clocks.TICKS_PER_SECOND[unit or "s"]
    return Time(rank, [column], column.numbers if ticks == 1 else column.numbers / ticks, unit=unit, how=how)


def is_serial_date(column: Column) -> bool:
    size = 0 if folded(column.name) == "t" else size_of(column)
    return size >= clocks.SERIAL_DAYS[0] and clocks.is_serial_date(column.name, size, step_of(column))


def by_serial_date(rank: Rank, column: Column, others: list[Column]) -> Time:
    """Reads the time from a spreadsheet's count of days. Whole days take their time of day from another clock."""
    how = ", in days as a spreadsheet counts them. If it is not, pass --time-unit"
    seconds = (column.numbers - clocks.SERIAL_1970) * clocks.DAY
    if not has_fractions(column):
        for other in others:
            if other.written_time == Written.TIME:
                of_day = from_written(other.cells, None, other.source).seconds % clocks.DAY
                return Time(rank, [column, other], seconds + of_day, how=how)
            if other.holds_numbers and np.nanmax(other.numbers) < 1:
                return Time(rank, [column, other], np.round(seconds + other.numbers * clocks.DAY, 3), how=how)
    return Time(rank, [column], np.round(seconds, 3), how=how)


def steps_like_seconds(column: Column, is_usual: bool) -> bool:
    """Says whether a `time`, or a clock such as `accel_time`, has the steps of a fast sensor if it is in seconds."""
    shortest, longest = SAMPLING_PERIODS
    if is_usual:
        return folded(column.name) == "time" and 0 < step_of(column) <= longest
    return not column.nameless and shortest <= step_of(column) <= longest


def steps_like_nanoseconds(column: Column) -> bool:
    """Says whether a clock steps as a phone's does since its boot: in milliseconds, the steps would be odd hours."""
    step = step_of(column)
    return PHONE_STEPS[0] <= step <= PHONE_STEPS[1] and not clocks.is_logging_period(step / clocks.UNITS["ms"])


def unit_beside_seconds(column: Column, others: list[Column]) -> str | None:
    """Returns the unit of an uptime that is as large as a Unix time, if a clock in seconds shows it to be finer."""
    rivals = [other for other in others if other is not column and other.holds_numbers]
    rates = [1 / step_of(other) for other in rivals if steps_like_seconds(other, is_usual=False)]
    if not rates or not (unit := unix_unit(column)) or step_of(column) / clocks.UNITS[unit] < COARSEST_TICK:
        return None
    return clocks.unit_by_rate(step_of(column), rates)


def by_number(column: Column, is_usual: bool, others: list[Column], reading: Reading) -> Time:
    """Reads a clock in the unit that its header, the user or its size tells, or else in the customary one."""
    unit = clocks.unit_spelled(column.unit) or clocks.unit_in_name(column.name) or reading.time_unit
    unit = unit or unit_beside_seconds(column, others) or unix_unit(column)
    is_serial = not unit and is_serial_date(column)
    custom = None if unit or column.unit else clocks.unit_by_custom(column.name, not has_fractions(column))
    if not (unit or custom or column.unit) and steps_like_seconds(column, is_usual):
        custom = "s"
    rank = clocks.rank_of_number(is_usual, bool(unit) or is_serial, bool(custom))
    how = ", in seconds. If it is not, pass --time-unit" if rank == Rank.ODD_NAME else ""
    if custom == "ms" and steps_like_nanoseconds(column):
        custom, how = "ns", ", in nanoseconds. If it is not, pass --time-unit"
    return by_serial_date(rank, column, others) if is_serial else in_unit(rank, column, unit or custom, how)


def by_known_rate(told: Time, stamps: Time | None, reading: Reading) -> Time:
    """Raises a clock's rank if its unit follows from the written stamps beside it, from --rate or from a model."""
    pace = pace_of(np.diff(stamps.seconds[~np.isnan(stamps.seconds)])) if stamps else None
    rates = [1 / pace.period] if pace else [reading.rate, reading.known_rate]
    unit = clocks.unit_by_rate(step_of(told.columns[0]), rates) if any(rates) else None
    if told.rank == Rank.ODD_NAME_TOLD:
        return replace(told, rank=Rank.FITS_RATE) if unit and unit == told.unit else told
    return in_unit(Rank.FITS_RATE, told.columns[0], unit, f", in {unit}, which fits the rate") if unit else told


def tells_time(column: Column) -> bool:
    """Says whether a clock advances, and is more than a nameless row number."""
    step = step_of(column)
    return step > 0 and not (column.nameless and step == 1 and not unix_unit(column))


def best_time(found: list[Column], reading: Reading) -> Time | None:
    """Picks the clock of the best `Rank`. Written times, which are slow to read, are read only if they may be it."""
    numeric = [column for column in found if not is_written(column) and column.holds_numbers]
    usual = {column.name for column in numeric if reading.time or clocks.is_clock(column.name)}
    numbers = []
    for column in sorted(numeric, key=lambda column: column.name not in usual):
        if column.name in usual or tells_time(column):
            numbers.append(by_number(column, column.name in usual, found, reading))
            if numbers[-1].rank == Rank.TOLD:
                return numbers[-1]
    stamps = by_writing([column for column in found if is_written(column) or not column.holds_numbers], reading)
    candidates = [stamps, *(by_known_rate(told, stamps, reading) for told in numbers)]
    best = min(filter(None, candidates), key=lambda told: told.rank, default=None)
    if best and best.rank == Rank.UNTOLD:
        column = best.columns[0]
        raise InputError(
            f'{column.source}: the unit of "{column.name}" cannot be told. Pass --time-unit s, ms, us or ns.'
        )
    return best if best and (best.unit or best.rank != Rank.ODD_NAME) else None


def by_calendar(columns: NamedColumns) -> Time | None:
    """Reads the time from a column each for the year, the month, the day and so on, if the rows are in order."""
    parts = {key: columns[key] for key in CALENDAR if key in columns and columns[key].holds_numbers}
    if not parts.keys() >= set(CALENDAR[:3]):
        return None
    numbers = {key: column.numbers for key, column in parts.items()}
    numbers["year"] = np.where(numbers["year"] < 100, numbers["year"] + 2000, numbers["year"])
    stamps = pd.to_datetime(pd.DataFrame(numbers), errors="coerce")
    seconds = from_written(stamps.to_numpy(), None, parts["year"].source).seconds
    return Time(Rank.DATE_ALONE, list(parts.values()), seconds) if advances(seconds) else None


def check_stamps(told: Time, reading: Reading) -> list[str]:
    """Refuses a time that is empty or garbled. A word in its place is a logger's message, and only gives a note."""
    faulty = np.isnan(told.seconds)
    if not faulty.any() or reading.missing != "refuse":
        return []
    clock = told.columns[0]
    if counters.share(faulty) < 0.5:
        faulty[faulty] = [not (isinstance(cell, str) and WORD.match(cell)) for cell in clock.cells[faulty]]
    for column in told.columns:
        column.refuse(faulty & pd.isna(column.cells), "is no time")
    clock.refuse(faulty, "is no number" if clock.holds_numbers else "is no time")
    return [f'Rows with a word in place of "{clock.name}" are left out.']


def note_on_unused(column: Column, has_time: bool) -> str:
    if has_time:
        return f'"{column.name}" is another clock or a counter, so it is no channel.'
    if not column.holds_numbers:
        return f'"{column.name}" holds dates that do not advance with the rows. If it is the time, name it in --time.'
    return (
        f'"{column.name}" rises like a clock or a counter, so it is no channel. If it is the time, pass '
        f"--time {column.name} with --time-unit s, ms, us or ns. If it is a signal, name it in --channels."
    )


def shows_unit(column: Column, reading: Reading) -> bool:
    """Says whether a clock's size or pace shows its unit, which may then differ from that of a model's training."""
    return column.holds_numbers and bool(
        unix_unit(column) or clocks.unit_by_rate(step_of(column), [reading.known_rate])
    )


def read_time(columns: NamedColumns, reading: Reading) -> tuple[Time | None, list[str], list[str]]:
    """Returns the time, the keys of all clocks, whether they gave it or not, and notes."""
    if reading.time is not None and not reading.time_columns:
        return None, [], []
    found = find_clocks(columns, reading)
    if reading.kept.time_unit and not any(shows_unit(column, reading) for column in found.values()):
        reading = reading.over(Schema(time_unit=reading.kept.time_unit))
    candidates = [found[key] for key in reading.time_columns] or list(found.values())
    calendar = by_calendar(columns)
    names_calendar = calendar and reading.time and set(reading.time_columns) <= set(CALENDAR)
    told = None if names_calendar else best_time(candidates, reading)
    if calendar:
        found |= {folded(column.name): column for column in calendar.columns}
        told = told or calendar
    used = [column.name for column in told.columns] if told else []
    notes = []
    if told:
        names = " + ".join(f'"{name}"' for name in used)
        if told.how or not (reading.time or all(map(clocks.is_clock, used))):
            notes.append(f"{names} is the time{told.how}.")
        notes += check_stamps(told, reading)
    if not reading.channels:
        notes += [note_on_unused(column, bool(told)) for column in found.values() if column.name not in used]
    return told, list(found), notes
