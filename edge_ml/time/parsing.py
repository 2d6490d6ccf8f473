"""Parses dates and times of day, however they are written, into seconds: one for a message, or a whole column."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.errors import AmbiguousDatesError
from edge_ml.ir import Floats, Ints
from edge_ml.time.clocks import DAY

HOUR = 3600
FIRST_DAY = date(1970, 1, 1)
SOME_LEAP_YEAR = "1972"
ORDERS = ("dmy", "mdy", "ymd")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
ZONES = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
"""Maps a zone's name to its hours ahead of UTC. Any other name, such as IST with its three meanings, states no zone."""

_MONTH = rf"({'|'.join(MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d?)\.?")
COMPACT_DATE = re.compile(r"(19\d\d|20\d\d)(0[1-9]|1[0-2])([0-3]\d)")
WORDED_DATE = re.compile(
    rf"([a-z]+,? )?({_DAY}[-/. ]*{_MONTH}(\d\d|\d{{4}})?|{_MONTH}[-/ ]+{_DAY})([-/., ]+\d{{2,4}})?"
    rf"|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
    re.I | re.A,
)
DAY_COUNT = re.compile(r"(\d{1,6}) days?")
ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?\d\d)?)?)?)?)?")
"""Matches the spellings that the fast parsers of Python and pandas read as we do."""
COMPACT_TIME = re.compile(r"(?<=^\d{8})[T_ -]?([0-2]\d)(\d\d)(\d\d)(?!\d)")
DOTTED_TIME = re.compile(r"(?<=\d[T_ ])(\d\d?)[.-](\d\d)[.-](\d\d)(?!\d)")
TIME_OF_DAY = re.compile(
    r"(?<!\d)(?P<first>\d{1,3}):(?P<second>[0-5]?\d)(:(?P<third>[0-5]?\d|60))?((?P<mark>[.,:])(?P<fraction>\d{1,9}))?"
    r"(?!\d)\s*((?P<half>[AaPp])\.?[Mm]\.?)?\s*(?P<zone>[A-Z]{3,4}|UT|utc|[Zz])?"
    r"\s*((?P<sign>[-+])(?P<hours>\d\d|(?<=[A-Z].)\d):?(?P<minutes>\d\d)?( [A-Z]{3,4}$)?)?"
)
JOINT = re.compile(r"((?<![A-Za-z])[Tt]|_|,|-|:|@| at)$")
"""Matches what stands between a date and its time."""

PARTS = np.dtype(
    [
        ("day", np.int32),
        ("seconds", np.float64),  # whole ones since midnight; NaN with no time of day
        ("seconds_if_no_hours", np.float64),  # where 15:10 is minutes and seconds
        ("lacks_hours", bool),
        ("fraction", np.int32),
        ("fraction_digits", np.int8),
        ("after_colon", bool),
    ]
)


class Written(Enum):
    DATE = "date"
    TIME = "time of day"
    BOTH = "date and time"


class Parsed(NamedTuple):
    seconds: Floats
    dates: str | None = None
    """This is the order of day, month and year that was used, if the order could matter."""
    dates_proved: bool = False
    """This says that no other order can read the column."""


@lru_cache(maxsize=1024)
def date_around(before: str, after: str) -> str:
    return f"{JOINT.sub('', before.rstrip()).rstrip()} {after.strip()}".strip()


def split(text: str) -> tuple[str, re.Match[str] | None]:
    """Returns the text without its time of day, and that time."""
    text = text.strip("[] ").partition(" (")[0]  # JavaScript adds the zone's name in brackets
    if ":" not in text[:20]:
        text = COMPACT_TIME.sub(r" \1:\2:\3", DOTTED_TIME.sub(r"\1:\2:\3", text))
    time = TIME_OF_DAY.search(text)
    return date_around(text[: time.start()], text[time.end() :]) if time else text, time


def kind_of_text(text: str) -> Written | None:
    day, time = split(text)
    numeric = NUMERIC_DATE.fullmatch(day) or COMPACT_DATE.fullmatch(day)
    has_year = numeric and len(numeric[1] + numeric[3]) > 2  # unlike the version 1.2.3
    if has_year or WORDED_DATE.fullmatch(day) or DAY_COUNT.fullmatch(day):
        return Written.BOTH if time else Written.DATE
    return Written.TIME if time and not day else None


def needs_order(day: str) -> bool:
    """Says whether a date is three numbers that do not start with a year of four digits."""
    return bool((numeric := NUMERIC_DATE.fullmatch(day)) and len(numeric[1]) < 4)


@lru_cache(maxsize=1024)
def start_of_day(text: str, order: str | None) -> float:
    """Returns a date's midnight in seconds since 1970, or NaN if it is no date, or needs an order and has none."""
    if days := DAY_COUNT.fullmatch(text):
        return int(days[1]) * DAY
    order = order if needs_order(text) else "ymd"
    if order and (numeric := NUMERIC_DATE.fullmatch(text) or COMPACT_DATE.fullmatch(text)):
        year, month, day = (int(numeric[1 + order.index(part)]) for part in "ymd")
    elif WORDED_DATE.fullmatch(text):
        month = 1 + MONTHS.index(re.findall(_MONTH, text, re.I | re.A)[-1].lower())
        first, second, *_ = *re.findall(r"\d+", text), SOME_LEAP_YEAR
        year, day = map(int, (first, second) if len(first) == 4 else (second, first))
    else:
        return math.nan
    if year < 100:
        year += 2000 if year < 70 else 1900
    try:
        return (date(year, month, day) - FIRST_DAY).days * DAY
    except ValueError:
        return math.nan


def offset_of(time: re.Match[str]) -> int | None:
    """Returns the seconds by which the time's zone is ahead of UTC, if it states a zone."""
    if time["sign"]:
        offset = HOUR * int(time["hours"]) + 60 * int(time["minutes"] or 0)
        return -offset if time["sign"] == "-" else offset
    return HOUR * ZONES[name] if time["zone"] and (name := time["zone"].upper()) in ZONES else None


def parts_of(time: re.Match[str] | None) -> tuple[float, float, bool, int, int, bool]:
    """Returns the `PARTS` that follow the day. `15:10` is hours and minutes, but `15:10.5` and `25:10` lack hours."""
    if not time:
        return math.nan, math.nan, False, 0, 0, False
    first, second, third, mark, digits = time.group("first", "second", "third", "mark", "fraction")
    hours = int(first)
    if time["half"]:
        hours = hours % 12 + (12 if time["half"] in "Pp" else 0)
    seconds = HOUR * hours + 60 * int(second) + int(third or 0) - (offset_of(time) or 0)
    lacks_hours = not third and (bool(digits) or hours > 24)
    as_minutes = seconds if third else 60 * int(first) + int(second)
    seconds = as_minutes if lacks_hours else seconds
    return seconds, as_minutes, lacks_hours, int(digits or 0), len(digits or ""), mark == ":"


def from_text(text: str, order: str | None = None, zone: tzinfo = UTC) -> tuple[float, int] | None:
    """Returns seconds since 1970 and 0, or, with no date, the seconds into the day or the hour and that span's length.

    A date that states no zone is in `zone`. None means that the text is no time.
    """
    if ISO.fullmatch(text):  # many times faster
        try:
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp(), 0
        except ValueError:
            pass
    day, time = split(text.strip())
    seconds, _, lacks_hours, fraction, digits, after_colon = parts_of(time)
    seconds += fraction / 10 ** (max(digits, 3) if after_colon else digits)
    if not day:
        return (seconds, HOUR if lacks_hours else DAY) if time else None
    seconds = start_of_day(day, order) + (seconds if time else 0)
    try:
        local = datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        return None
    return seconds if time and offset_of(time) is not None else local.timestamp(), 0


def turns(seconds: Floats) -> int:
    """Counts how often time runs against its trend."""
    steps = np.diff(seconds)
    return int(min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)))


def with_fractions(whole: Floats, parts: NDArray[Any]) -> Floats:
    """Adds the fractions of a second, read in the way that best keeps time in order.

    A sketch that prints no leading zeros writes 20 ms as `.20`.
    """
    decimal: Floats = whole + parts["fraction"] / 10.0 ** parts["fraction_digits"]
    counted: Floats = whole + parts["fraction"] / 10.0 ** int(parts["fraction_digits"].max())
    return min((counted, decimal) if parts["after_colon"].any() else (decimal, counted), key=turns)


def past_midnight(seconds: Floats, cycle: int) -> Floats:
    """Lets a clock run on where it starts again from zero."""
    known = ~np.isnan(seconds)
    steps = np.diff(seconds[known], prepend=seconds[known][:1])
    direction = -1 if np.count_nonzero(steps < 0) > max(1, int(np.count_nonzero(steps > 0))) else 1
    running = seconds.copy()
    running[known] += direction * cycle * np.cumsum(direction * steps < -cycle / 2)
    return running


def likeliest(readable: dict[str, Floats], place: str, example: str) -> str:
    """Chooses among the orders of day, month and year, or refuses if the choice matters and nothing tells."""
    steps = {order: np.abs(np.diff(seconds[~np.isnan(seconds)])) for order, seconds in readable.items()}
    best = min(steps, key=lambda order: round(float(steps[order].sum())))
    runs_through_midnight = (steps[best] < DAY).all()
    contested = best != "ymd" and {"dmy", "mdy"} <= steps.keys()
    if contested and not runs_through_midnight and not np.allclose(steps["dmy"], steps["mdy"], rtol=0, atol=1):
        raise AmbiguousDatesError(f'{place}: in "{example}", either number may be the day. Pass --dates dmy or mdy.')
    return best


def from_texts(texts: Iterable[str], codes: Ints, order: str | None, place: str) -> Parsed:
    """Reads a column, given as its distinct texts and each row's index among them, which is -1 for an empty cell.

    Its dates have one format. One in another is no time, since a spreadsheet may have swapped its day and month.
    """
    days = {"": 0}
    each = ((days.setdefault(day, len(days)), *parts_of(time)) for day, time in map(split, [*texts, ""]))
    parts = np.fromiter(each, PARTS)[codes]
    timed = ~np.isnan(parts["seconds"])
    if 2 * np.count_nonzero(timed & (parts["day"] == 0)) > np.count_nonzero(timed):  # times of day with no date
        if parts["lacks_hours"].any():
            return Parsed(past_midnight(with_fractions(parts["seconds_if_no_hours"], parts), HOUR))
        return Parsed(past_midnight(with_fractions(parts["seconds"], parts), DAY))

    seconds = with_fractions(np.nan_to_num(parts["seconds"]), parts)

    def read_in(order: str | None) -> Floats:
        starts = [start_of_day(day, order) if needs_order(day) == bool(order) else np.nan for day in days]
        return seconds + np.array(starts, np.float64).take(parts["day"])

    readings = {tried: read_in(tried) for tried in (None, *ORDERS)}
    unread = {tried: np.isnan(seconds).sum() for tried, seconds in readings.items()}
    if unread[None] == min(unread.values()):
        return Parsed(readings[None])
    readable = {tried: readings[tried] for tried in ORDERS if unread[tried] == min(unread.values())}
    order = order or likeliest(readable, place, next(filter(needs_order, days)))
    return Parsed(readings[order], order, list(readable) == [order])
