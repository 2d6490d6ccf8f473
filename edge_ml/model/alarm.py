"""Builds a detector's alarm: the decision with state that gives a level and its reason. Every back end runs it."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from edge_ml.ir import Function, Ints, Node, Update, build
from edge_ml.ir.flags import above, equal, negated, select
from edge_ml.ir.node import require
from edge_ml.ir.ops.elementwise import LOG_BITS, LOG_ONE, Abs, Log2, Max
from edge_ml.ir.ops.layout import Input
from edge_ml.ir.ops.reductions import Argmax, Greatest, Sum
from edge_ml.ir.state import state
from edge_ml.model.contract import Contract
from edge_ml.model.events import MOST_WINDOWS, argument

DEVIATIONS = "deviations"
"""A detector that watches its channels has this output. It is a row of three parts, as `Deviations` lists them."""
LIMIT = 64
"""In that output, an error of this size is at its limit."""
MOST_ERROR = 64 * LIMIT
MOST_OCTAVES = 8
USUAL_SENSITIVITY, LEAST_SENSITIVITY, MOST_SENSITIVITY = 100, 25, 400
"""Every error is multiplied by the sensitivity, in percent."""
ONE = LIMIT * USUAL_SENSITIVITY
NO_FEATURE = -1
LEAST_REASON = 0.2
"""A smoothed error under this share of its limit explains nothing."""
MOST_SCORE = 2**29
THRESHOLD_BITS = 19
"""A score and its threshold are shifted until the threshold has so many bits, so that their products fit."""
RATIO_STEP_BITS = 4
RATIO_LOGS = np.arange(-MOST_OCTAVES * LOG_ONE, MOST_OCTAVES * LOG_ONE + 1, 2**RATIO_STEP_BITS)
MOST_RATIO = 100 * 2**MOST_OCTAVES
STUCK_PERCENT = 3
"""A channel is stuck if its swings are at most this share of their normal."""


class Level(IntEnum):
    NORMAL = 0
    WARNING = 1
    ALARM = 2


LEVELS = tuple(level.name.lower() for level in Level)
ON, OFF = (0.75, 1.0), (0.56, 0.75)
"""A warning and an alarm come on where the greatest smoothed error reaches these, and go off below those."""


class Smoothing(NamedTuple):
    clip: float
    weight_bits: int


OF_SCORES, OF_VALUES = Smoothing(2, 2), Smoothing(4, 3)
LEAST_SECONDS = 0.16
"""An amplitude is smoothed over two windows, and at least so long, so that one brief burst cannot raise an alarm."""


def of_amplitudes(contract: Contract) -> Smoothing:
    hops = LEAST_SECONDS * (contract.rate_hz or 0) / contract.hop
    return Smoothing(1.5, round(math.log2(np.clip(hops, 2, 16))))


class Deviations(NamedTuple):
    decides: Node
    """This flag is 1 if the errors set the level. Otherwise the score does, and they only give the reason."""
    errors: Node
    """Each feature has its signed distance from its normal, over its limit."""
    octaves: Node | None
    """Each amplitude has the logarithm of its ratio to its normal."""

    @property
    def row(self) -> Node:
        return build.concat([part for part in self if part], axis=1).named(DEVIATIONS)


def columns(row: Node, first: int, count: int) -> Node:
    return build.take(row, first + np.arange(count), axis=1)


def picked(row: Node, index: Node) -> Node:
    element = Sum(1)(build.mul(row, equal(index, np.arange(row.size))))
    return build.clamp(element, row.bounds.lo.min(), row.bounds.hi.max())


@dataclass(frozen=True)
class Alarm:
    """Says what a detector's level is made of. One that watches no channel goes by its score alone.

    The features are numbered in rounds, with one for each watched channel in each round: its mean or its value, then
    on windows the size of its swings, and then each band of its spectrum.
    """

    channels: tuple[int, ...] = ()
    edges: tuple[float, ...] = ()
    """The bands lie between these shares of the rate."""
    sensitivity: int = USUAL_SENSITIVITY

    @staticmethod
    def described(about: dict[str, Any]) -> "Alarm":
        return Alarm(tuple(about["channels"]), tuple(about["edges"]), about["sensitivity"])

    def check(self, contract: Contract) -> None:
        is_whole = all(type(number) is int for number in (self.sensitivity, *self.channels))
        has_channels = is_whole and all(0 <= at < len(contract.channels) for at in self.channels)
        has_bands = len(self.edges) != 1 and all(0 <= edge <= 1 for edge in self.edges)
        fits = has_channels and has_bands and LEAST_SENSITIVITY <= self.sensitivity <= MOST_SENSITIVITY
        require(fits, "its alarm is wrong")

    @property
    def bands(self) -> int:
        return max(0, len(self.edges) - 1)

    def amplitudes(self, contract: Contract) -> int:
        return len(self.channels) * (1 + self.bands) if contract.window > 1 else 0

    def width(self, contract: Contract) -> int:
        """Returns the size of the output `DEVIATIONS`, or 0 if there is none."""
        return 1 + len(self.channels) + 2 * self.amplitudes(contract) if self.channels else 0

    def reason(self, smoothed: Node, errors: Node, octaves: Node | None) -> tuple[Node, Node]:
        """Returns the feature that best explains the level, and its ratio in percent.

        It is the worst channel's. An amplitude goes before the mean, since a stuck axis or another gain moves both.
        """
        count = len(self.channels)
        lasting = build.minimum(Abs()(smoothed), ONE)
        keys = build.add(build.mul(build.shift(lasting, 8), MOST_ERROR), Abs()(errors))
        worst = Argmax(1)(keys).named("worst_feature")
        channel = build.lookup(np.arange(errors.size) % count, worst)
        of_limit = build.shift(build.mul(picked(errors, channel), 100), LIMIT.bit_length() - 1)
        if not octaves:
            return channel, of_limit

        is_own = equal(channel, np.arange(octaves.size) % count)
        swings = Greatest(1)(build.mul(columns(lasting, count, octaves.size), is_own))
        is_amplitude = Max()(above(worst, count - 1), above(swings, round(OFF[0] * ONE)))
        amplitude = channel
        if self.bands:
            own = Abs()(
                build.mul(columns(octaves, count, octaves.size - count), columns(is_own, count, is_own.size - count))
            )
            strongest = Argmax(1)(build.mul(columns(keys, 2 * count, own.size), columns(is_own, count, own.size)))
            all_moved = above(build.mul(Sum(1)(own), 2), build.mul(picked(own, strongest), self.bands))
            amplitude = select(all_moved, channel, build.add(strongest, count))
        steps = build.shift(build.sub(picked(octaves, amplitude), RATIO_LOGS[0]), RATIO_STEP_BITS)
        of_normal = build.lookup(100 * 2 ** (RATIO_LOGS / LOG_ONE), build.clamp(steps, 0, len(RATIO_LOGS) - 1))
        return select(is_amplitude, build.add(amplitude, count), channel), select(is_amplitude, of_normal, of_limit)

    def function(self, contract: Contract, zero: int) -> Function:
        """Returns the function that takes one result. An integer score of `zero` stands for a real one of 0.

        It gives the `level`, the `worst` since its state began, for how many `windows` the level has stood, and the
        last reason as a `feature` and a `ratio`. For an amplitude that is in percent of its normal. For a mean or a
        value it is in percent of its limit, and below 0 for a fall.
        """
        inputs = {"scores": Node(Input(1, 2, 32), name="scores")}
        sensitivity = argument("sensitivity", LEAST_SENSITIVITY, MOST_SENSITIVITY)
        count, amplitudes = len(self.channels), self.amplitudes(contract)
        updates: dict[Node, Node] = {}

        def smoothed(name: str, errors: Node, smoothings: list[Smoothing]) -> Node:
            clips, bits = np.array(smoothings).T[:, None] * np.array([ONE, 1])[:, None, None]
            last = state(name, errors.shape, -clips.max(), clips.max())
            clipped = Max()(build.minimum(errors, clips), build.constant(-clips))
            moved = build.add(last, build.shift(build.sub(clipped, last), bits))
            updates[last] = build.clamp(moved, -clips.max(), clips.max()).named(f"next_{name}")
            return updates[last]

        is_over = exceeds(inputs["scores"], zero, sensitivity)
        feature, ratio = build.constant(NO_FEATURE), build.constant(0)
        if count:
            inputs[DEVIATIONS] = row = Node(Input(1, self.width(contract), 32), name=DEVIATIONS)
            decides = build.clamp(columns(row, 0, 1), 0, 1)
            is_over = build.mul(is_over, negated(decides))
        strain = smoothed("anomalies", build.mul(is_over, OF_SCORES.clip * ONE), [OF_SCORES])
        if count:
            errors = build.clamp(columns(row, 1, count + amplitudes), -MOST_ERROR, MOST_ERROR)
            reach = MOST_OCTAVES * LOG_ONE
            octaves = build.clamp(columns(row, 1 + errors.size, amplitudes), -reach, reach) if amplitudes else None
            weighted = build.mul(errors, sensitivity)
            lasting = smoothed("errors", weighted, [OF_VALUES] * count + [of_amplitudes(contract)] * amplitudes)
            greatest = Greatest(1)(Abs()(lasting)).named("greatest_error")
            strain = Max()(strain, build.mul(greatest, decides))
            feature, ratio = self.reason(lasting, errors, octaves)
            feature = select(above(greatest, round(LEAST_REASON * ONE)), feature, NO_FEATURE)
            is_over = Max()(is_over, build.mul(decides, above(Greatest(1)(Abs()(weighted)), round(OFF[0] * ONE))))

        last, worst = (state(name, (1, 1), Level.NORMAL, Level.ALARM) for name in ("level", "worst"))
        windows = state("windows", (1, 1), 0, MOST_WINDOWS)
        bars = select(above(last, [[Level.NORMAL, Level.WARNING]]), np.multiply([OFF], ONE), np.multiply([ON], ONE))
        level = Sum(1)(above(build.add(strain, 1), bars)).named("next_level")
        updates |= {last: level, worst: Max()(worst, level)}
        updates[windows] = build.minimum(build.add(build.mul(windows, equal(level, last)), 1), MOST_WINDOWS)
        outputs = {"level": level, "worst": updates[worst], "windows": updates[windows]}
        if count:  # a quiet window in an alarm leaves the reason as it was
            is_news = build.mul(is_over, above(level, Level.NORMAL))
            kept = state("feature", (1, 1), 0, errors.size), state("ratio", (1, 1), -MOST_RATIO, MOST_RATIO)
            updates[kept[0]] = select(is_news, build.add(feature, 1), kept[0])  # so that all zeros is a new state
            updates[kept[1]] = ratio = select(is_news, ratio, kept[1])
            feature = build.sub(updates[kept[0]], 1)
        outputs |= {"feature": feature, "ratio": ratio}
        changes = {each: Update(value) for each, value in updates.items()}
        return Function(inputs | {"sensitivity": sensitivity.inputs[0]}, outputs, list(updates), changes)

    def why(self, contract: Contract, feature: int, ratio: int) -> str:
        """Puts a reason into words."""
        if feature == NO_FEATURE:
            return "the signals are unusual, though no one channel stands out" if self.channels else ""
        kind, at = divmod(feature, len(self.channels))
        name = contract.channels[self.channels[at]].name
        times = f"{abs(ratio) / 100:.2g}" if abs(ratio) < 1000 else f"{abs(ratio) / 100:.0f}"
        if kind == 0:
            what = name if contract.window == 1 else f"the mean of {name}"
            return f"{what} is {'above' if ratio > 0 else 'below'} its normal, by {times} times its limit"
        if kind == 1 and ratio <= STUCK_PERCENT:
            return f"{name} is stuck"
        if kind == 1:
            gain = " at all frequencies: a changed gain, or a broad fault" if self.bands else ""
            return f"{name} is {times} times its normal{gain}"
        return f"{name} is {times} times its normal, at {self.band_name(contract, kind - 2)}"

    def band_name(self, contract: Contract, band: int) -> str:
        low, high = (rounded(edge * (contract.rate_hz or 1)) for edge in self.edges[band : band + 2])
        return f"{low}-{high} {'Hz' if contract.rate_hz else 'of the rate'}"

    def reports(self, contract: Contract, decided: dict[str, Ints]) -> list[dict[str, str]]:
        """Returns `level` and `why` for each of the function's results."""
        rows = zip(*(decided[name][:, 0].tolist() for name in ("level", "feature", "ratio")), strict=True)
        return [{"level": LEVELS[level], "why": self.why(contract, *why) if level else ""} for level, *why in rows]


def exceeds(scores: Node, zero: int, sensitivity: Node) -> Node:
    """Returns the flag that the score, times the sensitivity, reaches the threshold."""
    score, threshold = (build.clamp(columns(scores, at, 1), -MOST_SCORE, MOST_SCORE) for at in (0, 1))
    height = build.clamp(build.sub(threshold, zero), 1, 2 * MOST_SCORE)
    bits = build.clamp(build.sub(build.shift(Log2()(height), LOG_BITS), THRESHOLD_BITS - 1), 0, 30)
    reach = 2**THRESHOLD_BITS
    excess = build.clamp(build.shift(build.sub(score, threshold), bits), -4 * reach, 4 * reach)
    allowed = build.mul(build.clamp(build.shift(height, bits), 0, reach), build.sub(sensitivity, USUAL_SENSITIVITY))
    return above(build.add(build.mul(excess, sensitivity), allowed), -1).named("is_over")


def rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
