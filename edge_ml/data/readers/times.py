"""Parses dates and times of day, however they are written, into seconds."""

import re
import warnings
from datetime import date
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.errors import AmbiguousDatesError
from edge_ml.ir import Floats
from edge_ml.time.clocks import DAY

HOUR = 3600
JUDGED_CELLS = 9
FIRST_DAY = date(1970, 1, 1)
ORDERS = ("dmy", "mdy", "ymd")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d?)\.?")
WORDED_DATE = re.compile(
    rf"([a-z]+,? )?(\d\d?[-/. ]?{_MONTH}|{_MONTH}[-/ ]+\d\d?)([-/., ]+\d{{2,4}})?|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
    re.I,
)
DAY_COUNT = re.compile(r"(\d+) days?")
COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(?P<time>[T_ -]?[0-2]\d[0-5]\d[0-5]\d(\.\d+)?Z?)?")
COMPACT_JOINT = re.compile(r"^(\d{8})[T_ -]?(?=\d)")
ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)? ?(Z|[-+][\d:]+)?")
DOTTED_TIME = re.compile(r"(?<=\d[T_ ])(\d\d?)[.-](\d\d)[.-](\d\d)(?!\d)")
TIME_OF_DAY = re.compile(
    r"(?<!\d)(?P<first>\d{1,3}):(?P<second>[0-5]?\d)(:(?P<third>[0-5]?\d|60))?((?P<mark>[.,:])(?P<fraction>\d{1,9}))?"
    r"(?!\d)\s*((?P<half>[AaPp])\.?[Mm]\.?)?\s*(Z|[A-Z]{3,4})?\s*((?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
JOINT = re.compile(r"(T|_|,|-|:|@| at)$")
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


def split(text: str) -> tuple[str, re.Match[str] | None]:
    """Returns the text without its time of day, and that time."""
    text = text.strip("[] ").partition(" (")[0]  # JavaScript adds the zone's name in brackets
    if ":" not in text[:20]:
        text = DOTTED_TIME.sub(r"\1:\2:\3", text)
    time = TIME_OF_DAY.search(text)
    if not time:
        return text, None
    before = JOINT.sub("", text[: time.start()].rstrip())
    return f"{before.rstrip()} {text[time.end() :].strip()}".strip(), time


def kind_of_text(text: str) -> Written | None:
    if compact := COMPACT.fullmatch(text):
        return Written.BOTH if compact["time"] else Written.DATE
    day, time = split(text)
    numeric = NUMERIC_DATE.fullmatch(day)
    has_year = numeric and len(numeric[1] + numeric[3]) > 2  # unlike the version 1.2.3
    if has_year or WORDED_DATE.fullmatch(day) or DAY_COUNT.fullmatch(day):
        return Written.BOTH if time else Written.DATE
    return Written.TIME if time and not day else None


def some_texts(cells: NDArray[Any]) -> list[str]:
    """Returns a few cells that are not empty, from all over the column."""
    some = cells[:: max(1, len(cells) // JUDGED_CELLS)]
    return [str(cell).strip() for cell in some[~pd.isna(some)]]


def kind_of(cells: NDArray[Any]) -> Written | None:
    """Says whether most cells hold a date, a time of day or both. Returns None if they hold none of these."""
    if cells.dtype.kind in "mM":
        return Written.BOTH
    if cells.dtype.kind in "bf":
        return None
    texts = some_texts(cells)
    kinds = [kind for kind in map(kind_of_text, texts) if kind]
    if 2 * len(kinds) <= len(texts):
        return None
    return Written.BOTH if Written.BOTH in kinds else max(kinds, key=kinds.count)


def since_1970(texts: Any, form: str | None) -> Floats:
    with warnings.catch_warnings(action="ignore"):
        stamps = pd.to_datetime(texts, errors="coerce", utc=True, format=form).as_unit("us")
    return np.asarray((stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), np.float64)


def start_of_day(text: str, order: str) -> float:
    """Returns a date's midnight in seconds since 1970, or NaN. `order` counts unless a 4-digit year comes first."""
    if days := DAY_COUNT.fullmatch(text):
        return int(days[1]) * DAY
    numeric = NUMERIC_DATE.fullmatch(text)
    if not numeric:
        is_date = WORDED_DATE.fullmatch(text) or COMPACT.fullmatch(text)
        return float(since_1970([text], "mixed")[0]) if is_date else np.nan
    parts = dict(zip("ymd" if len(numeric[1]) == 4 else order, map(int, numeric.groups()), strict=True))
    year = parts["y"]
    if year < 100:
        year += 2000 if year < 70 else 1900
    try:
        return (date(year, parts["m"], parts["d"]) - FIRST_DAY).days * DAY
    except ValueError:
        return np.nan


def parts_of(text: str, days: dict[str, int]) -> tuple[float, ...]:
    """Splits one cell into its `PARTS`. A date that is new is added to `days`, which numbers them."""
    day, time = split(text)
    number = days.setdefault(day, len(days))
    if not time:
        return number, np.nan, np.nan, False, 0, 0, False
    first, second, third, mark, digits = time.group("first", "second", "third", "mark", "fraction")
    hours = int(first)
    if time["half"]:
        hours = hours % 12 + (12 if time["half"] in "Pp" else 0)
    seconds = HOUR * hours + 60 * int(second) + int(third or 0)
    if time["sign"]:
        zone = HOUR * int(time["hours"]) + 60 * int(time["minutes"] or 0)
        seconds += zone if time["sign"] == "-" else -zone
    lacks_hours = not third and (bool(digits) or hours > 24)
    as_minutes = seconds if third else 60 * int(first) + int(second)
    return number, seconds, as_minutes, lacks_hours, int(digits or 0), len(digits or ""), mark == ":"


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


def likeliest(readings: dict[str, Floats], place: str, example: str) -> str:
    """Chooses among the orders of day, month and year, or refuses if the choice matters and nothing tells."""
    fewest = min(np.isnan(seconds).sum() for seconds in readings.values())
    readable = {order: seconds for order, seconds in readings.items() if np.isnan(seconds).sum() == fewest}
    steps = {order: np.abs(np.diff(seconds[~np.isnan(seconds)])) for order, seconds in readable.items()}
    best = min(steps, key=lambda order: round(float(steps[order].sum())))
    runs_through_midnight = (steps[best] < DAY).all()
    contested = best != "ymd" and {"dmy", "mdy"} <= steps.keys()
    if contested and not runs_through_midnight and not np.allclose(steps["dmy"], steps["mdy"], rtol=0, atol=1):
        raise AmbiguousDatesError(f'{place}: in "{example}", either number may be the day. Pass --dates dmy or mdy.')
    return best


def from_local_spelling(cells: NDArray[Any], order: str | None, place: str) -> Parsed:
    codes, texts = pd.factorize(cells)
    days = {"": 0}
    each = (parts_of(str(text), days) for text in [*texts, ""])  # an empty cell's code, -1, finds the last
    parts = np.fromiter(each, PARTS, len(texts) + 1)[codes]
    timed = ~np.isnan(parts["seconds"])
    if 2 * np.count_nonzero(timed & (parts["day"] == 0)) > np.count_nonzero(timed):  # times of day with no date
        if parts["lacks_hours"].any():
            return Parsed(past_midnight(with_fractions(parts["seconds_if_no_hours"], parts), HOUR))
        return Parsed(past_midnight(with_fractions(parts["seconds"], parts), DAY))

    seconds = with_fractions(np.nan_to_num(parts["seconds"]), parts)
    readings = {}
    for tried in ORDERS:
        starts = np.array([start_of_day(day, tried) for day in days], np.float64)
        readings[tried] = starts[parts["day"]] + seconds
    if not any((numeric := NUMERIC_DATE.fullmatch(day)) and len(numeric[1]) < 4 for day in days):
        return Parsed(readings["ymd"])
    order = order or likeliest(readings, place, str(cells[0]))
    unread = {tried: np.isnan(seconds).sum() for tried, seconds in readings.items()}
    return Parsed(readings[order], order, all(unread[other] > unread[order] for other in ORDERS if other != order))


def from_written(cells: NDArray[Any], order: str | None, place: str) -> Parsed:
    """Returns seconds since 1970 (since midnight, with no date), or NaN where a cell is no time. No zone means UTC."""
    if cells.dtype.kind == "m":
        return Parsed(np.asarray(cells / np.timedelta64(1, "s"), np.float64))
    if cells.dtype.kind == "M":
        return Parsed(since_1970(cells, "ISO8601"))
    texts = some_texts(cells)
    if all(map(COMPACT.fullmatch, texts)):
        return Parsed(since_1970([COMPACT_JOINT.sub(r"\1T", str(cell).strip()) for cell in cells], "ISO8601"))
    if all(map(ISO.fullmatch, texts)):  # many times faster
        seconds = since_1970(cells, "ISO8601")
        if np.array_equal(np.isnan(seconds), pd.isna(cells)):
            return Parsed(seconds)
    if not any(map(kind_of_text, texts)):  # such as a month, 2025-03
        return Parsed(since_1970(cells, None))
    return from_local_spelling(cells, order, place)
