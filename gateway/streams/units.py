"""Explains a window that is out of range: which channel, how far, and which wrong unit would account for it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model import Channel
from gateway.streams.limits import Limits, beyond

GRAVITY = 9.80665
RADIAN = math.degrees(1)
NAMES_SHOWN = 4


class Mistake(NamedTuple):
    """What was sent is the right value × factor + offset."""

    factor: float
    units: str = ""
    offset: float = 0.0

    def __str__(self) -> str:
        if self.offset:
            return self.units
        size = "large" if self.factor > 1 else "small"
        times = float(f"{max(self.factor, 1 / self.factor):.3g}")
        return f"values {times:,g} times too {size}" + (f" ({self.units})" if self.units else "")


ACCELERATION = (
    Mistake(GRAVITY, "m/s² for g"),
    Mistake(1 / GRAVITY, "g for m/s²"),
    Mistake(1000, "mg for g"),
    Mistake(1 / 1000, "g for mg"),
    Mistake(1000 / GRAVITY, "mg for m/s²"),
    Mistake(GRAVITY / 1000, "m/s² for mg"),
)
ROTATION = (Mistake(1 / RADIAN, "rad/s for °/s"), Mistake(RADIAN, "°/s for rad/s"))
TEMPERATURE = (
    Mistake(1.8, "°F for °C", 32),
    Mistake(1 / 1.8, "°C for °F", -32 / 1.8),
    Mistake(1, "kelvins for °C", 273.15),
)
POWERS_OF_TEN = tuple(Mistake(10.0**power) for power in (1, -1, 2, -2, 3, -3, 6, -6))
QUANTITIES = (
    (ACCELERATION, r"m?g|m/s(²|\^?2|/s)", r"a[xyz]|.*acc.*"),
    (ROTATION, r"(rad|deg|°)/s|dps", r"g[xyz]|.*gyr.*"),
    (TEMPERATURE, r"°?[cf]|deg[cf]|cel", r".*temp.*"),
)
"""The usual mistakes for a quantity, and patterns for its units and for its channels' names."""


class Correction(NamedTuple):
    """Undoes a mistake in some channels."""

    mistake: Mistake
    channels: list[int]
    tested: list[int]
    """The measures that tell whether it fits a window."""

    def fits(self, window: NDArray[np.float32], limits: Limits, bounds: Floats) -> bool:
        corrected = window.astype(np.float64)
        corrected[:, self.channels] = (corrected[:, self.channels] - self.mistake.offset) / self.mistake.factor
        return not beyond(limits.measure(corrected[None])[0], bounds)[self.tested].any()


class Finding(NamedTuple):
    reason: str
    corrections: list[Correction]
    """Those for a known pair of units. A power of ten is only a guess, and is not among them."""


def usual_mistakes(channel: Channel) -> tuple[Mistake, ...]:
    for mistakes, units, names in QUANTITIES:
        if re.fullmatch(units if channel.unit else names, channel.unit or channel.name, re.IGNORECASE):
            return mistakes
    return ()


def sensors(channels: tuple[Channel, ...]) -> list[list[int]]:
    """Groups the channels whose names differ only in an axis, as they share a unit."""
    groups: dict[tuple[str, str], list[int]] = {}
    for at, channel in enumerate(channels):
        if not channel.states:
            stem = re.sub(r"[xyz]$|^[xyz](?=[\W_])", "", channel.name.lower())
            groups.setdefault((stem, channel.unit), []).append(at)
    return list(groups.values())


def corrections(window: NDArray[np.float32], channels: tuple[Channel, ...], limits: Limits) -> Iterator[Correction]:
    """Yields, for each sensor that is out of range, the likeliest correction that brings it back, if there is one."""
    values = limits.measure(window[None])[0]
    out = beyond(values, limits.trained)
    suspects = {measure.channel for measure, is_out in zip(limits.measures, out, strict=True) if is_out}
    only_the_magnitude = suspects.isdisjoint(channel.name for channel in channels)
    everything = list(range(len(values)))
    for sensor in sensors(channels):
        names = {channels[at].name for at in sensor}
        if names.isdisjoint(suspects) and not only_the_magnitude:
            continue
        own = [at for at, measure in enumerate(limits.measures) if measure.channel in names]
        mistakes = (*usual_mistakes(channels[sensor[0]]), *POWERS_OF_TEN)
        if whole := first_fit(window, limits, [Correction(each, sensor, everything) for each in mistakes]):
            yield whole
            return
        is_far_out = beyond(values, limits.allowed)[own].any()
        if is_far_out and (part := first_fit(window, limits, [Correction(each, sensor, own) for each in mistakes])):
            yield part


def first_fit(window: NDArray[np.float32], limits: Limits, candidates: list[Correction]) -> Correction | None:
    return next((each for each in candidates if each.fits(window, limits, limits.trained)), None)


def furthest_out(values: Floats, limits: Limits) -> int:
    """Returns the index of the measure that is furthest out. One of a single channel goes before the magnitude."""
    low, high = limits.trained
    with np.errstate(all="ignore"):
        widths = np.maximum(low - values, values - high) / (high - low)
        too_still = np.where((low > 0) & (values < low), low / np.abs(values) - 1, 0)
    distance = np.fmax(widths, too_still)
    out = beyond(values, limits.trained)
    return max(range(len(values)), key=lambda at: (out[at], limits.measures[at].name != "magnitude", distance[at]))


def explain(window: NDArray[np.float32], channels: tuple[Channel, ...], limits: Limits) -> Finding:
    values = limits.measure(window[None])[0]
    at = furthest_out(values, limits)
    channel, name, unit = limits.measures[at]
    low, high = limits.trained[:, at]
    whose = channel if name == "magnitude" else f'"{channel}"'
    trained = f"{low:.4g} to {high:.4g} {unit}".strip()
    fact = f"the {name} of {whose} is {values[at]:.3g}, and the model's range is {trained}"
    found = list(corrections(window, channels, limits))
    guesses = [
        f"{each.mistake} in {', '.join(channels[at].name for at in each.channels[:NAMES_SHOWN])}"
        for each in found[:NAMES_SHOWN]
    ]
    if guesses:
        advice = f"Likely {'; '.join(guesses)}"
    elif name != "level" and values[at] == 0:
        advice = "The sensor may be stuck"
    else:
        advice = "Check the unit, the gain and the mounting"
    return Finding(f"{fact}. {advice}", [each for each in found if each.mistake.units])
