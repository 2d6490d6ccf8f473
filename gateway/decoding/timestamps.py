"""Finds when a message's samples were taken. Keys and units are those of a file: see `edge_ml.time.clocks`."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from edge_ml.model.names import folded, name_and_unit
from edge_ml.time import clocks, parsing
from edge_ml.time.clocks import Rank
from gateway.decoding.envelope import find
from gateway.decoding.payloads import Rejected, is_number
from gateway.decoding.settings import Decoding

DECIMAL = re.compile(r"-?\d{1,20}(\.\d+)?")
MAX_KEY = 40
MAX_TEXT = 100
MAX_TICKS = 2**63


class Stamp(NamedTuple):
    """Holds a time as the fields `t`, `ticks` and `cycle` of `Samples` do."""

    t: float | None = None
    ticks: float | None = None
    cycle: int = 0


class ClockKey(NamedTuple):
    is_clock: bool
    """The name says that the key is a clock. Any other is one only if its values rise at the model's rate."""
    name: str
    unit: str | None


@lru_cache(maxsize=1024)
def clock_key(key: str) -> ClockKey | None:
    """Returns what a key such as `time_us` or `Time (ms)` says, or None if it can be no clock."""
    name, unit = name_and_unit(key)
    if not clocks.is_clock(name) and not clocks.may_be_clock(name):
        return None
    is_clock = clocks.is_clock(name) and key != "T"  # which is more often a temperature
    return ClockKey(is_clock, name, clocks.unit_spelled(unit) or clocks.unit_in_name(name))


def as_number(stamp: Any) -> float | None:
    """Reads a stamp as a number, or returns None. A whole number stays an int."""
    if isinstance(stamp, str) and DECIMAL.fullmatch(stamp):
        stamp = float(stamp) if "." in stamp else int(stamp)
    if isinstance(stamp, bool) or not is_number(stamp):
        return None
    number: float = stamp
    return number if abs(number) < MAX_TICKS else float(number)


def from_number(number: float, name: str, unit: str | None, otherwise: str | None = None) -> Stamp:
    """Reads a number as a time. With no `unit`, the stream may yet correct the one that its size or name suggests."""
    if unit:
        return Stamp(number / clocks.TICKS_PER_SECOND[unit])
    unit = clocks.unit_by_size(number) or clocks.unit_by_custom(name, isinstance(number, int)) or otherwise
    return Stamp(number / clocks.UNITS[unit] if unit else None, number)


def from_text(text: Any, settings: Decoding) -> Stamp | None:
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        return None
    read = parsing.from_text(text, settings.dates, ZoneInfo(settings.time_zone) if settings.time_zone else UTC)
    return Stamp(read[0], None, read[1]) if read else None


def has_time_of_day(text: Any) -> bool:
    return isinstance(text, str) and (":" in text or bool(parsing.split(text[:MAX_TEXT])[1]))


def required(stamp: Any, path: str, settings: Decoding) -> Stamp:
    """Reads a value that must be a time. A number is in seconds unless something says otherwise."""
    if (number := as_number(stamp)) is not None:
        name = path.rpartition(".")[2]
        key = clock_key(name)
        return from_number(number, name, settings.time_unit or (key.unit if key else None), otherwise="s")
    if not (written := from_text(stamp, settings)):
        way_out = 'If its date does not start with the year, set dates = "dmy" or "mdy"'
        raise Rejected("bad_time", f"the time {stamp!a:.40} is no number, date or time of day. {way_out}")
    return written


def time_at_path(message: Any, settings: Decoding) -> Stamp:
    """Returns the time at the route's `time`, if it has that setting."""
    if not settings.time:
        return Stamp()
    if (stamp := find(message, settings.time)) is None:
        raise Rejected("bad_time", f'the payload has no "{settings.time}"')
    return required(stamp, settings.time, settings)


class TimeFinder:
    """Finds the time under any usual key, except one that holds a channel."""

    def __init__(self, settings: Decoding, places: Iterable[str]) -> None:
        self.settings = settings
        self.places = {*places, *(part for part in (settings.seq, *settings.device_parts) if isinstance(part, str))}
        self.folded_places = set(map(folded, self.places))

    def keys_in(self, node: Mapping[str, Any]) -> dict[str, ClockKey]:
        others = (key for key in node if key not in self.places and len(key) <= MAX_KEY)
        return {key: found for key in others if (found := clock_key(key)) and folded(key) not in self.folded_places}

    def has_time(self, node: Any) -> bool:
        if self.settings.time:
            return find(node, self.settings.time) is not None
        return self.time_in(node) != Stamp()

    def time_in(self, node: Any) -> Stamp:
        if self.settings.time is not None or not isinstance(node, dict):
            return time_at_path(node, self.settings)
        if node.get("t") is not None and "t" not in self.places:
            return required(node["t"], "t", self.settings)
        return self.best([(key, node[name]) for name, key in self.keys_in(node).items()])

    def rank(self, candidate: tuple[ClockKey, Any]) -> Rank:
        """One message cannot show that a number under an odd key keeps rising, so there its unit does not count."""
        key, value = candidate
        if (number := as_number(value)) is None:
            return Rank.WRITTEN
        is_told = key.is_clock and bool(self.settings.time_unit or key.unit or clocks.unit_by_size(number))
        is_customary = bool(clocks.unit_by_custom(key.name, isinstance(number, int)))
        return clocks.rank_of_number(key.is_clock, is_told, is_customary)

    def best(self, found: list[tuple[ClockKey, Any]]) -> Stamp:
        """Returns the time by the best clock that can be read."""
        for key, value in sorted(found, key=self.rank) if len(found) > 1 else found:
            if (number := as_number(value)) is not None:
                if key.is_clock:
                    return from_number(number, key.name, self.settings.time_unit or key.unit)
                if key.name != "T" or isinstance(number, int):
                    return Stamp(None, number)
            elif key.is_clock and has_time_of_day(value):
                dated = [f"{day} {value}" for other, day in found if other != key and folded(other.name) == "date"]
                for text in (*dated, value):
                    if written := from_text(text, self.settings):
                        return written
        return Stamp()
