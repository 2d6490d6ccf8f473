"""Decides which names are clocks, and what unit a clock counts in. Files and messages follow the same rules."""

import re
from collections.abc import Iterable
from enum import IntEnum, auto
from functools import lru_cache

from edge_ml.model.contract import RATE_TOLERANCE
from edge_ml.model.names import folded

DAY = 86_400
UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""Maps each of the usual units to its ticks in a second."""
TICKS_PER_SECOND = UNITS | {"min": 1 / 60, "h": 1 / 3600, "d": 1 / DAY}
SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|millisec(ond)?s?",
    "us": "[uμ]s|[uμ]secs?|micros|microsec(ond)?s?",
    "ns": "ns|nsecs?|nanos|nanosec(ond)?s?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_SHORT_UNIT = "|".join(SPELLINGS[unit] for unit in UNITS)
CLOCK_NAME = re.compile(
    r"(ts|t(?=$|[ _])|_?time|time[ _]?stamp|date|date[ _]?time|epoch?|elapsed|uptime)"
    rf"([ _]?(?P<unit>{_SHORT_UNIT}))?"
    r"|(?P<alone>seconds|millis|micros)(_elapsed)?|last[ _](changed|updated)"
)
CLOCK_WORD = re.compile(
    r"\w*time\w*|ts|stamp|date|epoch?|unix|utc|elapsed|ticks?|clock|millis|micros|nanos"
    r"|\w*zeit\w*|tiempo|tempo|tijd|czas|время|时间戳?|時間"
)
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|#")

UNIX_SECONDS = (9e8, 5e9)
"""These are the years 1998 to 2128. A time stamp between them, in one of the units, is taken for Unix time."""
SERIAL_DAYS = (32_874, 73_051)
"""These are the years 1990 to 2099, as a spreadsheet counts days."""
SERIAL_1970 = 25_569
ROUND_PERIODS = (1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600)
"""People usually set a slow logger to one of these periods, in seconds."""
SLOW_SECONDS = 300
SLOW_JITTER = 15
WRONG_RATE_FACTOR = 8
"""A device may be this many times too fast or too slow, and still show its unit: the units are 1,000 times apart."""


class Rank(IntEnum):
    """Orders the clocks of a table or a message, the best first. Among equals, the first one counts."""

    TOLD = auto()  # a number under a usual name, whose unit is stated or shows in its size
    FITS_RATE = auto()  # a device's own count beats stamps that were written on arrival, but takes many rows to judge
    WRITTEN = auto()
    CUSTOMARY = auto()
    ODD_NAME_TOLD = auto()
    DATE_ALONE = auto()
    UNTOLD = auto()
    ODD_NAME = auto()


def rank_of_number(has_usual_name: bool, is_told: bool, is_customary: bool) -> Rank:
    if not has_usual_name:
        return Rank.ODD_NAME_TOLD if is_told else Rank.ODD_NAME
    if is_told:
        return Rank.TOLD
    return Rank.CUSTOMARY if is_customary else Rank.UNTOLD


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words. `SampleTimeFine` and `sample_time_fine` have the same three."""
    return tuple(map(folded, WORD.findall(name)))


def is_clock(name: str) -> bool:
    """Says whether the name alone shows that a column or a field is the time."""
    return bool(CLOCK_NAME.fullmatch(folded(name)))


@lru_cache(maxsize=1024)
def may_be_clock(name: str) -> bool:
    """Says whether the name may be a clock's, if its values keep rising: `SampleTimeFine`, but also `reaction_time`."""
    return any(map(CLOCK_WORD.fullmatch, words(name))) or (len(name) > 1 and unit_spelled(name) in UNITS)


@lru_cache(maxsize=1024)
def unit_spelled(text: str) -> str | None:
    return next((unit for unit, spelling in SPELLINGS.items() if re.fullmatch(spelling, folded(text))), None)


def unit_in_name(name: str) -> str | None:
    """Returns the unit that a name states, as `time_us`, `timeMs` and `millis` do."""
    if match := CLOCK_NAME.fullmatch(folded(name)):
        return unit_spelled(match["unit"] or match["alone"] or "")
    parts = words(name)
    if parts and may_be_clock(name):
        return unit_spelled(parts[-1]) or next((unit_spelled(part) for part in parts if len(part) > 1), None)
    return None


def unit_by_size(stamp: float) -> str | None:
    """Returns the unit in which the stamp is a Unix time within `UNIX_SECONDS`, if there is one."""
    earliest, latest = UNIX_SECONDS
    for unit, scale in UNITS.items():
        if stamp < latest * scale:
            return unit if stamp > earliest * scale else None
    return None


def is_logging_period(seconds: float) -> bool:
    """Says whether someone would set a logger to this period.

    A 32-bit count of microseconds can have the size of a Unix time, but its steps would then be odd hours.
    """
    return seconds <= SLOW_SECONDS or abs(seconds - SLOW_SECONDS * round(seconds / SLOW_SECONDS)) <= SLOW_JITTER


def is_serial_date(name: str, stamp: float, step: float) -> bool:
    """Says whether a clock counts a spreadsheet's days: its name says "date", or its step in days is a round time."""
    earliest, latest = SERIAL_DAYS
    if not earliest <= stamp < latest:
        return False
    seconds = step * DAY
    is_round = 0 < seconds < 1 or any(abs(seconds / period - 1) < 0.01 for period in ROUND_PERIODS)
    return is_round or "date" in folded(name)


def unit_by_rate(step: float, rates: Iterable[float | None]) -> str | None:
    """Returns the unit in which a clock that advances by `step` for each sample runs at one of the known rates."""
    for rate in filter(None, rates):
        for unit, scale in UNITS.items():
            if abs(step * rate / scale - 1) <= RATE_TOLERANCE:
                return unit
    return None


def unit_near_rate(step: float, rate: float) -> str | None:
    """Returns the unit in which the clock runs within `WRONG_RATE_FACTOR` of the rate, as a device set wrongly may."""
    near = (unit for unit, scale in UNITS.items() if 1 / WRONG_RATE_FACTOR <= step * rate / scale <= WRONG_RATE_FACTOR)
    return next(near, None)


@lru_cache(maxsize=1024)
def unit_by_custom(name: str, whole_numbers: bool) -> str | None:
    """Guesses a unit by convention, as a last resort: `t` is in seconds, and a whole `timestamp` in milliseconds."""
    if folded(name) == "t":
        return "s"
    return "ms" if folded(name) == "timestamp" and whole_numbers else None
