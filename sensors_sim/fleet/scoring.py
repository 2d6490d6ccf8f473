"""Holds the results that came back against what the devices really went through."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from edge_ml.ir import Floats
from edge_ml.model import Model
from edge_ml.model.names import identity
from edge_ml.model.normal import normal_for_scoring, spelled_out, trained_normal
from sensors_sim.fleet.timeline import Timeline

Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0)]


class ReceivedResult(Struct):
    id: str
    device: str
    t: float
    prediction: Any
    model: str


class Limits(Struct, kw_only=True):
    min_accuracy: Share | None = None
    max_false_alarms: Amount | None = None
    max_detect_seconds: Amount | None = None
    max_missing: Share | None = None


@dataclass(frozen=True)
class Score:
    expected: int
    results: int
    missing: int
    accuracy: float | None
    false_alarms: int | None
    false_alarms_per_hour: float | None
    events: int
    undetected: int
    detect_seconds: float | None
    """The median over all events, so there is none if half of them went undetected."""
    slowest_detect_seconds: float | None
    failures: list[str] = field(default_factory=list)

    def beyond(self, limits: Limits) -> Iterator[str]:
        for name, figure, limit, sign in [
            ("accuracy", self.accuracy, limits.min_accuracy, -1),
            ("rate of false alarms", self.false_alarms_per_hour, limits.max_false_alarms, 1),
            ("time to detect", self.detect_seconds, limits.max_detect_seconds, 1),
            ("share of missing results", self.missing / self.expected, limits.max_missing, 1),
        ]:
            if limit is not None and figure is None:
                yield f"The {name} has a limit, but this run gave no figure for it."
            elif limit is not None and figure is not None and sign * figure > sign * limit:
                yield f"The {name} is {figure:.4g}, which is {'over' if sign > 0 else 'under'} {limit:g}."


def located(timeline: Timeline, results: Iterable[ReceivedResult], sent_at: Floats | None) -> dict[int, Any]:
    """Each prediction by the last sample of its window. `sent_at` is for results that have the time of arrival.

    After a reboot one time fits several samples: it is then the free one that is nearest to the last result's.
    """
    found: dict[int, Any] = {}
    last, clock = 0, timeline.t + timeline.origin
    boots = list(pairwise([0, *(np.flatnonzero(np.diff(clock) < 0) + 1).tolist(), len(clock)]))
    for result in results:
        if sent_at is not None:
            at = int(np.searchsorted(sent_at, result.t)) - 1
            while at in found:  # those of a backlog arrive together
                at -= 1
            fitting = [at]
        else:
            fitting = []
            for first, end in boots:
                after = first + int(np.searchsorted(clock[first:end], result.t))
                at = min(max(after - 1, first), min(after, end - 1), key=lambda at: abs(clock[at] - result.t))
                if abs(clock[at] - result.t) <= 2 / (timeline.rate_hz or 1):
                    while at in found and at + 1 < end and clock[at + 1] == clock[at]:  # a coarse clock
                        at += 1
                    fitting.append(at)
        if free := [at for at in fitting if at >= 0 and at not in found]:
            last = min(free, key=lambda at: abs(at - last))
            found[last] = result.prediction
    return dict(sorted(found.items()))


class Tally:
    """`normal` names the labels that are no alarm. Every other state is an event from when it begins."""

    def __init__(self, normal: str | None) -> None:
        self.normal, self.normal_seconds = normal, 0.0
        self.counts: Counter[str] = Counter()
        self.delays: list[float] = []

    def add(self, timeline: Timeline, model: Model, predictions: dict[int, Any]) -> None:
        counts, window, truth = self.counts, model.contract.window, timeline.truth
        expected = len(timeline.window_ends(model.contract))
        counts.update(expected=expected, results=len(predictions), missing=max(0, expected - len(predictions)))
        if model.task not in ("classify", "anomaly"):
            return
        normal = set(
            map(identity, spelled_out(self.normal, timeline.labels) or trained_normal(model.facts) or ["normal"])
        )
        names = [identity(label) for label in timeline.labels]
        if model.task == "anomaly":
            meant = normal_for_scoring(timeline.labels, self.normal, model.facts, typed=True)
            names = ["normal" if label in meant else "anomaly" for label in timeline.labels]
            normal = {"normal"}
        said = {at: identity(prediction) for at, prediction in predictions.items()}
        alarmed = False
        for at, prediction in said.items():
            seen = np.bincount(truth[max(0, at + 1 - window) : at + 1] + 1)
            if commonest := int(seen.argmax()):
                counts.update(judged=1, right=names[commonest - 1] == prediction)
                calm = names[commonest - 1] in normal and np.count_nonzero(seen) == 1
                counts["false_alarms"] += bool(calm and prediction not in normal and not alarmed)
            alarmed = prediction not in normal
        ends, changes = np.array(list(said), int), np.flatnonzero(np.diff(truth)) + 1
        for first, end in pairwise([0, *changes.tolist(), len(truth)]):
            name = names[truth[first]] if truth[first] >= 0 else None
            if name in normal:
                self.normal_seconds += timeline.due[end - 1] - timeline.due[first] + 1 / (timeline.rate_hz or 1)
            elif name and end - first >= window:
                during = ends[slice(*np.searchsorted(ends, [first, end + window // 2]))].tolist()
                hits = (timeline.due.item(at) - timeline.due.item(first) for at in during if said[at] == name)
                self.delays.append(next(hits, math.inf))

    def score(self) -> Score:
        counts, hours = self.counts, float(self.normal_seconds) / 3600
        detected = [delay for delay in self.delays if delay < math.inf]
        median = float(np.median(self.delays)) if self.delays else math.inf
        return Score(
            expected=counts["expected"],
            results=counts["results"],
            missing=counts["missing"],
            accuracy=counts["right"] / counts["judged"] if counts["judged"] else None,
            false_alarms=counts["false_alarms"] if hours else None,
            false_alarms_per_hour=counts["false_alarms"] / hours if hours and counts["judged"] else None,
            events=len(self.delays),
            undetected=len(self.delays) - len(detected),
            detect_seconds=median if median < math.inf else None,
            slowest_detect_seconds=max(detected, default=None),
        )
