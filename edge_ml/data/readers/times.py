"""Time columns, however they are spelled, as seconds."""

import re
import warnings

import numpy as np
import pandas as pd

from edge_ml.errors import InputError
from edge_ml.ir import Floats

UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
SPELLINGS = {"sec": "s", "seconds": "s", "millis": "ms", "micros": "us", "μs": "us"}
_UNIT = "|".join([*UNITS, *SPELLINGS])
TIME_NAME = re.compile(
    rf"(ts|t(?=$|[ _])|time|time[ _]?stamp|date|date[ _]?time|epoch|elapsed|uptime)([ _]?({_UNIT}))?"
    r"|(seconds|millis|micros)(_elapsed)?|last[ _](?:changed|updated)"
)
UNIX_SECONDS = (9e8, 5e9)
"""The years 1998 to 2128. A time stamp that lies between them in one of the units is taken for Unix time."""


def per_second(name: str, unit: str, ticks: Floats, stated: str | None) -> float | None:
    """How many ticks make a second, if the header, the user or the numbers' size tells."""
    match = TIME_NAME.fullmatch(name)
    spelled = unit.casefold() or (match and (match[3] or match[4])) or stated or ""
    if told := UNITS.get(SPELLINGS.get(spelled, spelled)):
        return told
    typical = float(np.nanmedian(ticks))
    earliest, latest = UNIX_SECONDS
    for scale in UNITS.values():
        if earliest < typical / scale < latest:
            return scale
    if name == "t" and not unit:
        return UNITS["s"]
    whole_numbers = (np.nan_to_num(ticks) % 1 == 0).all()
    return UNITS["ms"] if name == "timestamp" and whole_numbers else None


def from_dates(dates: "pd.Series[str]", day_first: bool | None, place: str) -> Floats:
    """Seconds since 1970, or NaN where a cell is no date. Dates without a zone count as UTC."""

    def read(day_first: bool = False, form: str | None = None) -> Floats:
        with warnings.catch_warnings(action="ignore"):
            stamps = pd.to_datetime(dates, errors="coerce", utc=True, dayfirst=day_first, format=form)
        return np.asarray((stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), np.float64)

    iso = read(form="ISO8601")
    if not np.isnan(iso)[dates.notna()].all():
        return iso
    if day_first is not None:
        return read(day_first)
    best, other = sorted((read(True), read(False)), key=lambda seconds: int(np.isnan(seconds).sum()))
    both_readable = np.isnan(best).sum() == np.isnan(other).sum()
    if both_readable and not np.allclose(np.diff(best), np.diff(other), equal_nan=True):
        raise InputError(f'{place}: in "{dates.iloc[0]}", either number may be the day. Pass --dates dmy or mdy.')
    return best
