"""Moves a model's operating point on new recordings. Only its decision changes."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from edge_ml.data import Examples, Reading, Source
from edge_ml.data.histories import alarms_over_time
from edge_ml.errors import InputError
from edge_ml.ir import Floats
from edge_ml.model import Model, Task
from edge_ml.model.alarm import LEAST_SENSITIVITY, MOST_SENSITIVITY, USUAL_SENSITIVITY, Level
from edge_ml.model.metadata import Facts, OperatingPoint
from edge_ml.model.normal import Normal
from edge_ml.scoring import alarms, metrics, rejection
from edge_ml.scoring.events import Performance, background_notes, brevity_notes, event_counts, performance_of
from edge_ml.scoring.operating_points import Point, chosen, grid_of, operating_facts, rate_notes, rules_near, trade_off

log = logging.getLogger(__name__)

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
"""The table of a threshold has a row for each of these wanted shares."""
USUAL_FALSE_ALARMS = 0.01
MANY_FALSE_ALARMS = 0.1
SENSITIVITIES = (0.5, 0.7, 1.0, 1.4, 2.0)


class LimitPoint(TypedDict):
    wanted: float | None
    """The limit was set for this share of false ones. It is None for the limit that the model had."""
    false: float
    """This share of the normal or known examples lies above the limit."""
    missed: float | None
    """This share of the anomalies, or of the examples of other classes, does not. It is None if there are none."""
    chosen: bool


class Tuning(NamedTuple):
    model: Model
    tables: dict[str, Any]
    """Maps the name of each keyword that was tuned to its misses against false alarms."""
    notes: list[str]


def limit_table(usual: Floats, odd: Floats, stored: int, share: float) -> list[LimitPoint]:
    """Tries limits on the scores of usual examples and of odd ones. Too few usual ones cannot show a small share."""
    shares = sorted({share, *(each for each in SHARES if each * len(usual) >= 1)})
    limits = {None: stored} | {each: rejection.limit_for(usual, each) for each in shares}
    return [
        LimitPoint(
            wanted=wanted,
            false=float((usual > limit).mean()),
            missed=float((odd <= limit).mean()) if len(odd) else None,
            chosen=wanted == share,
        )
        for wanted, limit in limits.items()
    ]


def scarcity_notes(count: int, share: float, kind: str) -> list[str]:
    if count >= (needed := math.ceil(1 / share) - 1):
        return []
    return [f"{count:,} {kind} examples are too few to show a share of {share:g}, which takes {needed:,}. Expect more."]


def tuned_alarms(model: Model, examples: Examples, share: float, normal: Normal) -> Tuning:
    source = examples.recordings.source
    stored = alarms.Alarm.of(model).limit
    is_normal = metrics.truth_of(model, examples, normal).y == 1
    if not is_normal.any():
        raise InputError(f"{source} has no normal example to set a threshold on. Name their label with --normal.")
    scores = alarms.anomaly_scores(model, examples)
    usual = scores[is_normal]
    if (always := np.isinf(usual).mean()) > share:
        raise InputError(
            f"{source}: {always:.1%} of the normal examples raise an alarm at any threshold, as they lie far outside "
            "the training data. Check the units, train with them, or raise --false-alarms."
        )
    notes = scarcity_notes(len(usual), share, "normal")
    if model.learning:
        notes.append("This moves the trained threshold. A device that has learned its own normal keeps its own.")
    moved = alarms.with_limit(model, rejection.limit_for(usual, share))
    table = limit_table(usual, scores[~is_normal], stored, share)
    return Tuning(replace(moved, facts=moved.facts | {"false_alarms": share}), {"false_alarms": table}, notes)


def tuned_sensitivity(model: Model, examples: Examples, sensitivity: float, normal: Normal) -> Tuning:
    def with_sensitivity(factor: float) -> Model:
        return replace(model, alarm=replace(model.alarm, sensitivity=round(factor * USUAL_SENSITIVITY)))

    notes, outputs = [], examples.outputs(model)
    try:
        y, given, _ = metrics.truth_of(model, examples, normal)
        is_fault = given & (y == 0)
    except InputError as error:  # the labels go only into the table
        is_fault = np.zeros(len(examples), bool)
        notes.append(f"The table takes all of the data for normal. {error}")
    table = []
    for wanted in (None, *sorted({sensitivity, *SENSITIVITIES})):
        tried = model if wanted is None else with_sensitivity(wanted)
        raised = alarms_over_time(tried, examples, outputs)["level"][:, 0] == Level.ALARM
        false = float(raised[~is_fault].sum() / max(1, (~is_fault).sum()))
        missed = float(1 - raised[is_fault].mean()) if is_fault.any() else None
        table.append(LimitPoint(wanted=wanted, false=false, missed=missed, chosen=wanted == sensitivity))
    if (false := next(point["false"] for point in table if point["chosen"])) > MANY_FALSE_ALARMS:
        notes.append(f"At this sensitivity, {false:.0%} of the examples that count as normal are at the level alarm.")
    if model.learning and "learned" not in model.facts:
        notes.append("The table is for the trained normal. The sensitivity also holds where a device learns its own.")
    return Tuning(with_sensitivity(sensitivity), {"sensitivity": table}, notes)


def tuned_rejections(model: Model, examples: Examples, share: float) -> Tuning:
    moved = rejection.with_false_rejections(model, examples, share)
    distances, is_known = rejection.distances(model, examples), rejection.of_known_classes(model, examples)
    is_other = ~is_known if is_known.all() else ~is_known & (examples.labels()[0] >= 0)
    table = limit_table(distances[is_known], distances[is_other], rejection.stored_limit(model), share)
    return Tuning(moved, {"false_rejections": table}, scarcity_notes(int(is_known.sum()), share, "known"))


def on_events(model: Model, performance: Performance, rate: float | None) -> tuple[Point, OperatingPoint]:
    points = trade_off(rules_near(model), [performance.play], len(model.labels))
    point = chosen(points, performance.hours, rate)
    facts = operating_facts(points, point, performance.hours, has_real_background=True)
    return point, facts | {"tuned_on": "events"}


def tightened(model: Model, performance: Performance, rate: float) -> tuple[Point, OperatingPoint]:
    """Where nothing tells of misses, returns the rule within the rate that is the fewest steps stricter."""
    own = model.event_rule
    rules = [rule for rule in rules_near(model) if rule.confidence >= own.confidence and rule.streak >= own.streak]
    counted = trade_off(rules, [performance.play], len(model.labels))
    points = [point._replace(missed=int(steps)) for point, steps in zip(counted, grid_of(rules).sum(1), strict=True)]
    point = chosen(points, performance.hours, rate)
    curve = operating_facts(points, point, performance.hours, has_real_background=True)["curve"]
    counts = event_counts(0, 0, point.false, performance.hours)
    return point, {**counts, "curve": [each | {"missed": 0} for each in curve], "misses": [], "tuned_on": "background"}


def on_background(model: Model, performance: Performance, rate: float | None) -> tuple[Point, OperatingPoint]:
    """Counts each rule's false events in background alone, and takes its misses from the model's facts."""
    if rate is None:
        raise InputError(
            f"{performance.stream.source} has no take of this model's events, so no F1 can be scored. "
            "Give --false-per-hour, or add labelled takes."
        )
    stored = model.facts.get("events")
    if not stored or not stored["misses"]:
        return tightened(model, performance, rate)
    misses = {(confidence, streak): missed for confidence, streak, missed in stored["misses"]}
    rules = [model.event_rule.with_threshold(*setting) for setting in misses]
    points = [
        point._replace(caught=stored["expected"] - missed, missed=missed)
        for point, missed in zip(trade_off(rules, [performance.play], len(model.labels)), misses.values(), strict=True)
    ]
    point = chosen(points, performance.hours, rate)
    facts = operating_facts(points, point, performance.hours, has_real_background=True)
    return point, facts | {"precision": None, "f1": None, "tuned_on": "background"}


def tuned_events(model: Model, examples: Examples, rate: float | None) -> Tuning:
    performance = performance_of(model, examples)
    point, facts = (on_events if performance.play.truth else on_background)(model, performance, rate)
    if facts["expected"] and not point.caught:
        within = "" if rate is None else f" within {rate:g} false events an hour"
        raise InputError(
            f"{examples.recordings.source}: no rule catches any event{within}. "
            "Check the labels, allow more false events, or train with such recordings."
        )
    notes = background_notes(model, examples.recordings) + brevity_notes(model, performance) + rate_notes(facts, rate)
    if not facts["expected"]:
        notes.append("The model holds no count of its misses, so this rule may lose many. Add labelled takes.")
    return Tuning(replace(model, events=point.rule, facts=model.facts | {"events": facts}), {"events": facts}, notes)


def checked_options(model: Model, given: dict[str, float | None]) -> dict[str, float | None]:
    """Returns the keywords that the user gave, or else the one that suits the model, with its default."""
    facts = model.facts
    offers = {
        "false_per_hour": (bool(model.events), "a model that was trained with --events", None),
        "false_alarms": (model.task is Task.ANOMALY, "a detector", facts.get("false_alarms", USUAL_FALSE_ALARMS)),
        "sensitivity": (model.task is Task.ANOMALY, "a detector", None),
        "false_rejections": (
            "false_rejections" in facts,
            "a model that was trained with --unknown",
            facts.get("false_rejections"),
        ),
    }
    usual = next(({name: default} for name, (suits, _, default) in offers.items() if suits), None)
    if usual is None:
        raise InputError("This model has no operating point. tune is for detectors, --events and --unknown.")
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        suits, whose, _ = offers[name]
        if not suits:
            raise InputError(f"{flag} is only for {whose}. This one takes --{next(iter(usual)).replace('_', '-')}.")
        if name == "false_per_hour" and not 0 <= value < math.inf:
            raise InputError(f"{flag} is a number of 0 or more, not {value:g}.")
        if name == "sensitivity" and not LEAST_SENSITIVITY <= value * USUAL_SENSITIVITY <= MOST_SENSITIVITY:
            least, most = LEAST_SENSITIVITY / USUAL_SENSITIVITY, MOST_SENSITIVITY / USUAL_SENSITIVITY
            raise InputError(f"{flag} is a number from {least:g} to {most:g}, where 1 is the usual, not {value:g}.")
        if name in ("false_alarms", "false_rejections") and not 0 < value < 1:
            raise InputError(f"{flag} is a share between 0 and 1, such as 0.01, not {value:g}.")
    return {**options} or usual


def tuning_of(
    model: Model, data: Source, y: ArrayLike | None, given: dict[str, float | None], normal: Normal, reading: Reading
) -> Tuning:
    """Does the work of `tune`. The limit for "unknown" moves before the event rule, which depends on it."""
    options = checked_options(model, given)
    examples = metrics.examples_with_any_labels(model, data, y, normal, reading)
    steps: dict[str, Callable[[Model, Examples, Any], Tuning]] = {
        "false_alarms": lambda model, examples, share: tuned_alarms(model, examples, share, normal),
        "sensitivity": lambda model, examples, factor: tuned_sensitivity(model, examples, factor, normal),
        "false_rejections": tuned_rejections,
        "false_per_hour": tuned_events,
    }
    tuned, notes = model, list(examples.notes)
    tables: dict[str, Any] = {}
    for name, step in steps.items():
        if name in options:
            tuned, table, more = step(tuned, examples, options[name])
            tables |= table
            notes += more
    return Tuning(replace(tuned, facts=tuned.facts | Facts(tuned_from=model.id)), tables, notes)


def tune(
    model: Model,
    data: Source,
    y: ArrayLike | None = None,
    *,
    false_per_hour: float | None = None,
    false_alarms: float | None = None,
    false_rejections: float | None = None,
    sensitivity: float | None = None,
    normal: Normal = None,
    **reading: Any,
) -> Model:
    """Returns the model with its operating point set on these recordings, with no retraining.

    A model of events gets the rule with the fewest misses within `false_per_hour`, or else with the best F1. A detector
    gets the threshold for a share of `false_alarms`, and a model with "unknown" the limit for `false_rejections`.
    Those two default to the model's own share. `sensitivity` multiplies the errors that a detector's level goes by.
    """
    given = {"false_per_hour": false_per_hour, "false_alarms": false_alarms, "false_rejections": false_rejections}
    tuning = tuning_of(model, data, y, given | {"sensitivity": sensitivity}, normal, Reading(**reading))
    for note in tuning.notes:
        log.warning(note)
    return tuning.model
