"""Explains a window that is out of range: which channel, how far, and which wrong unit would account for it."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.ir import Floats
from edge_ml.model.contract import Channel, Contract
from edge_ml.model.guard.fitting import LENGTH_FACTOR, lengths
from edge_ml.model.guard.limits import WIDEST_SWING
from edge_ml.model.interface import Interface
from edge_ml.model.ranges import FACTOR, Measure, measured, measures, stored_ranges

GRAVITY = 9.80665
RADIAN = math.degrees(1)
NAMES_SHOWN = 4
MOST_GROUPS = 32
"""With more sensors and single channels, a mistake is only sought in all of them together."""


class Mistake(NamedTuple):
    """Describes a wrong unit: what was sent is the right value × factor + offset."""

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
"""Each entry holds a quantity's usual mistakes, and patterns for its units and for its channels' names."""


class Correction(NamedTuple):
    """Undoes a mistake in some channels."""

    mistake: Mistake
    channels: list[int]
    tested: list[int]
    """The correction fits a window if it brings the measures at these indices into their ranges."""

    def applied_to(self, window: NDArray[Any]) -> Floats:
        corrected = window.astype(np.float64)
        corrected[:, self.channels] = (corrected[:, self.channels] - self.mistake.offset) / self.mistake.factor
        return corrected


class Finding(NamedTuple):
    reason: str
    corrections: list[Correction]
    """These correct a known pair of units. A power of ten is only a guess, and is not among them."""


def usual_mistakes(channel: Channel) -> tuple[Mistake, ...]:
    for mistakes, units, names in QUANTITIES:
        if re.fullmatch(units if channel.unit else names, channel.unit or channel.name, re.IGNORECASE):
            return mistakes
    return ()


def names_of(contract: Contract, channels: Sequence[int]) -> str:
    names = [contract.names[at] for at in channels[:NAMES_SHOWN]]
    return ", ".join(names + ["..."] * (len(channels) > NAMES_SHOWN))


def of_channels(contract: Contract, *names: str) -> list[Measure]:
    return [Measure(channel.name, name, channel.unit) for name in names for channel in contract.channels]


class Explainer:
    """Compares a window with the tightest ranges that a model has. Only the guard decides what is out of range."""

    def __init__(self, model: Interface) -> None:
        contract, guard = model.contract, model.guard
        self.contract = contract
        self.vectors = [list(axes) for axes in guard.sensors]
        bottom, top = contract.limits
        if len(stored := stored_ranges(contract, model.facts)):
            self.measures, self.of_channels = measures(contract), self.levels_and_spreads
            ranges = [stored.T]
        elif guard.rows:
            self.measures, self.of_channels = of_channels(contract, "level", "peak-to-peak"), self.levels_and_swings
            least, greatest = np.divide(guard.rows[:2], contract.window)
            levels = np.array([np.where(least > bottom, least, -np.inf), np.where(greatest < top, greatest, np.inf)])
            swings = np.array(guard.rows[2:] or np.outer([0, WIDEST_SWING], np.ones_like(least)))
            swings = np.where(swings < WIDEST_SWING, swings, np.inf)
            ranges = [levels * contract.steps + contract.origins, swings * contract.steps]
        else:
            self.measures, self.of_channels = of_channels(contract, "least value", "greatest value"), self.extremes
            ranges = [contract.reals([[bottom - 1], [top + 1]]).astype(np.float64)] * 2
        self.measures += [Measure(names_of(contract, axes), "length", "") for axes in self.vectors]
        shortest = np.multiply(guard.least_lengths, LENGTH_FACTOR / FACTOR)
        self.ranges = np.hstack([*ranges, [shortest, np.full_like(shortest, np.inf)]])
        """This has a row of lows and a row of highs, with a column for each measure."""

    def levels_and_spreads(self, window: Floats) -> Floats:
        return np.asarray(measured(self.contract, window[None])[0])

    def levels_and_swings(self, window: Floats) -> Floats:
        return np.hstack([window.mean(axis=0), np.ptp(window, axis=0)])

    def extremes(self, window: Floats) -> Floats:
        return np.hstack([window.min(axis=0), window.max(axis=0)])

    def measure(self, window: NDArray[Any]) -> Floats:
        window = window.astype(np.float64)
        levels, swings = window.mean(axis=0), np.ptp(window, axis=0)
        return np.append(self.of_channels(window), [lengths(levels[axes], swings[axes]) for axes in self.vectors])

    def distances(self, window: NDArray[Any]) -> Floats:
        """Returns how far out each measure is: in widths of its range, or as a ratio. It is above 0 only outside."""
        values = self.measure(window)
        low, high = self.ranges
        with np.errstate(all="ignore"):
            widths = np.maximum(low - values, values - high) / (high - low)
            too_small = np.where((low > 0) & (values < low), low / np.abs(values) - 1, 0)
        is_out = (values < low) | (values > high)
        return np.where(is_out, np.fmax(np.fmax(widths, too_small), np.finfo(float).tiny), 0)

    def first_fit(self, window: NDArray[Any], channels: list[int], tested: list[int]) -> Correction | None:
        """Returns the likeliest correction of these channels that brings the tested measures into their ranges."""
        mistakes = (*usual_mistakes(self.contract.channels[channels[0]]), *POWERS_OF_TEN)
        candidates = (Correction(mistake, channels, tested) for mistake in mistakes)
        return next((each for each in candidates if not self.distances(each.applied_to(window))[tested].any()), None)

    def corrections(self, window: NDArray[Any]) -> Iterator[Correction]:
        """Yields a correction for each sensor that is far out, or one that accounts for the whole window."""
        contract = self.contract
        distances = self.distances(window)
        everything = list(range(len(distances)))
        in_sensors = {at for axes in contract.sensors for at in axes}
        groups = [*map(list, contract.sensors), *([at] for at in contract.numeric if at not in in_sensors)]
        if len(groups) > MOST_GROUPS:
            groups = [contract.numeric]
        for channels in groups:
            names = {contract.names[at] for at in channels} | {names_of(contract, channels)}
            own = [at for at, measure in enumerate(self.measures) if measure.channel in names]
            if distances.any() and (whole := self.first_fit(window, channels, everything)):
                yield whole
                return
            if distances[own].max() > 1 and (part := self.first_fit(window, channels, own)):
                yield part

    def advice(self, window: NDArray[Any]) -> tuple[str, list[Correction]]:
        """Returns what is likely wrong, in words, and the corrections that they name."""
        if self.contract.bits == 8 and np.array_equal(window, np.rint(window).clip(-128, 255)):
            return "If these are the input tensor's own integers, give real values, not bytes", []
        found = list(self.corrections(window))
        guesses = [f"{each.mistake} in {names_of(self.contract, each.channels)}" for each in found[:NAMES_SHOWN]]
        if guesses:
            return f"Likely {'; '.join(guesses)}", found
        at = self.furthest_out(window)
        if self.measures[at].name in ("spread", "peak-to-peak") and self.measure(window)[at] == 0:
            return "The sensor may be stuck", found
        if self.contract.bits == 8:
            return "If the network was trained on scaled input, give `import` its --input-mean and --input-std", found
        return "Check the unit, the gain and the mounting", found

    def furthest_out(self, window: NDArray[Any]) -> int:
        """Returns the index of the measure that is furthest out. The magnitude is chosen only if no other is out."""
        distances = self.distances(window)
        ranks = [(far > 0, each.name != "magnitude", far) for each, far in zip(self.measures, distances, strict=True)]
        return ranks.index(max(ranks))

    def explain(self, window: NDArray[Any]) -> Finding:
        at = self.furthest_out(window)
        channel, name, unit = self.measures[at]
        low, high = self.ranges[:, at]
        whose = channel if name in ("magnitude", "length") else f'"{channel}"'
        trained = f"{low:.4g} or more" if name == "length" else f"{low:.4g} to {high:.4g} {unit}".strip()
        fact = f"the {name} of {whose} is {self.measure(window)[at]:.3g}, and the model's range is {trained}"
        if not self.distances(window).any():
            fact = "too many of its values are at the end of the model's range"
        advice, found = self.advice(window)
        return Finding(f"{fact}. {advice}", [each for each in found if each.mistake.units])
