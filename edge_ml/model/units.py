"""Decides whether two spellings mean one unit. Nothing is converted."""

import unicodedata

SPELLINGS = {
    "c": ("cel", "°c", "degc", "celsius"),
    "f": ("°f", "degf", "fahrenheit"),
    "m/s2": ("m/s/s", "ms-2"),
    "deg/s": ("°/s", "dps"),
    "deg": ("°",),
    "%": ("percent",),
    "lx": ("lux",),
    "hpa": ("mbar",),
    "ohm": ("ω",),
    "": ("n/a",),
}
UNITS = {spelling: unit for unit, spellings in SPELLINGS.items() for spelling in spellings}
PERCENTAGES = ("%rh", "%el")
"""These are percent of relative humidity and of a battery's energy. A plain % may be either."""


def tidied(unit: str) -> str:
    """Normalises a unit's spelling: `µg/m³` and `ug / m^3` both become `ug/m3`."""
    plain = unicodedata.normalize("NFKC", unit).replace("\N{GREEK SMALL LETTER MU}", "u")
    return "".join(plain.replace("^", "").split())


def milli_against_mega(one: str, other: str) -> bool:
    return {one[:1], other[:1]} == {"m", "M"} and one[1:] == other[1:] and one[1:2].isupper()


def units_agree(one: str, other: str) -> bool:
    """Says whether two units may be the same. Case counts only to tell `mW` from `MW`. An empty unit fits any."""
    one, other = tidied(one), tidied(other)
    if milli_against_mega(one, other):
        return False
    meant = {UNITS.get(unit.casefold(), unit.casefold()) for unit in (one, other)}
    return len(meant) == 1 or "" in meant or ("%" in meant and not meant.isdisjoint(PERCENTAGES))
