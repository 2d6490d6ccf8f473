"""Trades missed events against false ones: it tries many event rules on the same answers, and chooses one."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from edge_ml.data.events import Answers, Event, events_at, events_in
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Model
from edge_ml.model.events import MOST_WINDOWS, EventRule, argument, event_machine
from edge_ml.model.hosting import fastest
from edge_ml.model.metadata import CurvePoint, OperatingPoint
from edge_ml.scoring.events import Play, duration, event_counts, f1_of, play_of, poisson_interval, span_of

__all__ = ["Play", "Point", "chosen", "events_by", "operating_facts", "play_of", "rules_near", "trade_off"]

CONFIDENCES = (30, 40, 50, 60, 70, 80, 85, 90, 93, 95, 97, 98, 99, 100)
MOST_STREAKS = 16
BATCH_STEPS = 2**19
"""The machine takes this many steps in one call, over all rules, which bounds the memory."""
LUCK = 0.5
"""The best rule may have caught events by luck: this many standard deviations of its count of mistakes."""


class Point(NamedTuple):
    rule: EventRule
    caught: int
    missed: int
    false: int

    @property
    def f1(self) -> float:
        return f1_of(self.caught, self.missed, self.false)


def rules_near(model: Model) -> list[EventRule]:
    """Returns the rules worth trying, with the model's own."""
    own = model.event_rule
    hops = min(math.ceil(span_of(model) / model.contract.hop), MOST_WINDOWS)
    streaks = np.geomspace(1, max(1, hops - 2), MOST_STREAKS).round().astype(int).tolist()
    # A network for words need only find a take once, and in noise does so briefly.
    if model.facts.get("placed_by_end") or own.cutoff is not None:
        streaks = []
    return [
        own.with_threshold(confidence, streak)
        for streak in sorted({*streaks, own.streak})
        for confidence in sorted({*CONFIDENCES, own.confidence})
    ]


def events_by(rules: Sequence[EventRule], answers: Answers, labels: int) -> list[list[Event]]:
    """Returns the events of each rule. The rules' numbers are arguments of one machine, so all run at once."""
    if rules[0].cutoff is not None:
        return [events_in(answers, rule.function(labels, has_confidence=True)) for rule in rules]
    numbers = {"least_confidence": [rule.confidence for rule in rules]}
    numbers |= {"needed_streak": [rule.streak for rule in rules], "first_pause": [rule.pause for rule in rules]}
    machine = event_machine(labels, rules[0].background, *(argument(name, 0, MOST_WINDOWS) for name in numbers))
    engine = fastest(machine)
    states = machine.layout.start((answers.stretches.max(initial=0) + 1) * len(rules))
    found: list[list[Event]] = [[] for _ in rules]
    batch = max(1, BATCH_STEPS // len(rules))
    for start in range(0, len(answers.ends), batch):
        some = slice(start, start + batch)
        columns = {name: column[some] for name, column in answers.values.items()}
        part = Answers(answers.ends[some], answers.stretches[some], columns)
        values = {name: np.repeat(column, len(rules)) for name, column in columns.items()}
        values |= {name: np.tile(column, len(part.ends)) for name, column in numbers.items()}
        owners = (part.stretches[:, None] * len(rules) + np.arange(len(rules))).ravel()
        fired = engine(*machine.arguments(values), states=states, owners=owners)["event"]
        for events, column in zip(found, fired.reshape(-1, len(rules)).T, strict=True):
            events += events_at(part, column)
    return found


def trade_off(rules: Sequence[EventRule], plays: Sequence[Play], labels: int) -> list[Point]:
    """Returns a point for each rule, with its counts summed over the plays."""
    counts = np.zeros((len(rules), 3), np.int64)
    for play in plays:
        for at, events in enumerate(events_by(rules, play.answers, labels)):
            delays, false = play.matched(events)
            counts[at] += len(delays), len(play.truth) - len(delays), len(false)
    return [Point(rule, *row) for rule, row in zip(rules, counts.tolist(), strict=True)]


def grid_of(rules: Sequence[EventRule]) -> Ints:
    """Returns a row for each rule, with the ranks of its confidence and of its streak among those of all."""
    settings = np.array([(rule.confidence, rule.streak) for rule in rules])
    return np.column_stack([np.unique(column, return_inverse=True)[1] for column in settings.T])


def middle(plateau: Sequence[Point], points: Sequence[Point]) -> Point:
    """Returns the point of a plateau whose neighbours among all points do best, and of those the most central.

    A streak of one is the last resort, since any stray window would be an event.
    """
    plateau = [point for point in plateau if point.rule.streak > 1] or plateau
    grid = grid_of([point.rule for point in points])
    places = dict(zip(points, grid, strict=True))
    centre = np.mean([places[point] for point in plateau], axis=0)
    scores = np.array([point.f1 for point in points])

    def rank(point: Point) -> tuple[float, float]:
        around = np.abs(grid - places[point]).max(axis=1) <= 1
        return -round(scores[around].mean(), 9), float(np.linalg.norm(places[point] - centre))

    return min(plateau, key=rank)


def chosen(points: Sequence[Point], hours: float | None, false_per_hour: float | None) -> Point:
    """Returns the point with the fewest misses within a rate of false events or, with no rate, the best F1.

    If no point is within the rate, it is one with the fewest false events.
    """
    if false_per_hour is None:
        best = max(points, key=lambda point: (point.f1, -point.false))
        lucky = int(LUCK * math.sqrt(min(best.missed + best.false, best.caught)))
        least = f1_of(best.caught - lucky, best.missed + lucky, best.false)
        return middle([point for point in points if point.f1 >= least], points)
    if not hours:
        raise InputError(
            "--false-per-hour needs recorded background with a known rate. "
            "Record what the device will meet when no event happens, and add it to the data."
        )
    allowed = max(false_per_hour * hours, min(point.false for point in points))
    fewest = min((point.missed, point.false) for point in points if point.false <= allowed)
    return middle([point for point in points if (point.missed, point.false) == fewest], points)


def curve_of(points: Sequence[Point], taken: Point) -> list[Point]:
    """Returns the Pareto front of misses against false events, with the point that was taken, by rising false ones."""
    front: list[Point] = []
    for false, missed in sorted({(point.false, point.missed) for point in points}):
        if not front or missed < front[-1].missed:
            front.append(middle([point for point in points if (point.false, point.missed) == (false, missed)], points))
    others = [point for point in front if (point.false, point.missed) != (taken.false, taken.missed)]
    return sorted([*others, taken], key=lambda point: (point.false, -point.missed))


def described(point: Point, taken: Point) -> CurvePoint:
    return {
        "confidence": point.rule.confidence,
        "streak": point.rule.streak,
        "missed": point.missed,
        "false": point.false,
        "chosen": point == taken,
    }


def operating_facts(
    points: Sequence[Point], chosen: Point, hours: float | None, has_real_background: bool
) -> OperatingPoint:
    """Returns `facts["events"]`. `hours` leaves out made-up rest, and with no real background it gives no rate."""
    counts = event_counts(chosen.caught, chosen.missed, chosen.false, hours if has_real_background else None)
    curve = [described(point, chosen) for point in curve_of(points, chosen)]
    misses = [[point.rule.confidence, point.rule.streak, point.missed] for point in points]
    return cast(OperatingPoint, {**counts, "curve": curve, "misses": misses})


def rate_notes(facts: OperatingPoint, false_per_hour: float | None) -> list[str]:
    """Returns a warning if the chosen point misses the wanted rate, or the background is too short to show it."""
    hours, interval = facts["hours"], facts["false_per_hour_interval"]
    if false_per_hour is None or not hours or not interval:
        return []
    if facts["false"] > false_per_hour * hours:
        return [
            f"No rule keeps within {false_per_hour:g} false events an hour; the strictest gives "
            f"{facts['false'] / hours:,.1f}. Train with more such background."
        ]
    needed = poisson_interval(0)[1] / false_per_hour if false_per_hour else math.inf
    if hours >= needed:
        return []
    more = f" Showing it takes at least {duration(needed)}." if false_per_hour else ""
    return [
        f"The background is too short to show {false_per_hour:g} false events an hour: "
        f"after {duration(hours)}, the true rate may be up to {interval[1]:,.1f}.{more}"
    ]
