"""Scores the results that came back against the devices' true labels."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from edge_ml.data.takes import TakeRows
from edge_ml.ir import Floats
from edge_ml.model import Contract, Model
from edge_ml.model.names import identity
from edge_ml.model.normal import normal_for_scoring, spelled_out, trained_normal
from edge_ml.model.tasks import Task
from gateway.streams.alarm_state import ALARM
from gateway.streams.learning import LEARNING
from sensors_sim.fleet.timeline import Timeline

TIME_TOLERANCE_PERIODS = 2
"""A result's time may be this far from that of its window's last sample."""

Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0)]


class ReceivedResult(Struct):
    id: str
    device: str
    t: float
    prediction: Any
    model: str
    level: str | None = None

    @property
    def verdict(self) -> Any:
        """A detector is judged by its level, where the result has one: only an alarm counts as an anomaly."""
        if self.level is None:
            return self.prediction
        return "anomaly" if self.level == ALARM else "normal"


class ScoreLimits(Struct, kw_only=True):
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
    """This is the median over all events, so it is None if half of them went undetected."""
    slowest_detect_seconds: float | None
    false_alarm_share: float | None
    """This share of the wholly normal windows alarmed. An endless alarm is only one false alarm, but it shows here."""
    learning: int
    """This many results say that the device is still learning. They are not judged."""
    learned_faults: int
    """This many devices learned a window with a fault in it."""
    failures: list[str] = field(default_factory=list)

    def beyond(self, limits: ScoreLimits) -> Iterator[str]:
        """Yields a sentence for each limit that this score does not meet."""
        for name, figure, limit, bad_side in [
            ("accuracy", self.accuracy, limits.min_accuracy, "under"),
            ("rate of false alarms", self.false_alarms_per_hour, limits.max_false_alarms, "over"),
            ("time to detect", self.detect_seconds, limits.max_detect_seconds, "over"),
            ("share of missing results", self.missing / self.expected, limits.max_missing, "over"),
        ]:
            if limit is None:
                continue
            if figure is None:
                yield f"The {name} has a limit, but this run gave no figure for it."
                continue
            fails = figure > limit if bad_side == "over" else figure < limit
            if fails:
                yield f"The {name} is {figure:.4g}, which is {bad_side} {limit:g}."


def located(timeline: Timeline, results: Iterable[ReceivedResult], sent_at: Floats | None) -> dict[int, Any]:
    """Returns the predictions by the index of their window's last sample.

    `sent_at` is each sample's time of sending, for results that carry a time of arrival. After a reboot one time fits
    several samples; of those that have no result yet, the one nearest to the last result's is taken.
    """
    found: dict[int, Any] = {}
    last = 0
    clock = timeline.t + timeline.origin
    tolerance = TIME_TOLERANCE_PERIODS / (timeline.rate_hz or 1)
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
                neighbours = max(after - 1, first), min(after, end - 1)
                at = min(neighbours, key=lambda at: abs(clock[at] - result.t))
                if abs(clock[at] - result.t) <= tolerance:
                    while at in found and at + 1 < end and clock[at + 1] == clock[at]:  # a coarse clock
                        at += 1
                    fitting.append(at)
        if free := [at for at in fitting if at >= 0 and at not in found]:
            last = min(free, key=lambda at: abs(at - last))
            found[last] = result.verdict
    return dict(sorted(found.items()))


def takes_in(timeline: Timeline, model: Model) -> dict[TakeRows, str]:
    """Finds the runs of one label that should each give an event, and returns each with its label."""
    background = model.event_rule.background
    wanted = {identity(label) for index, label in enumerate(model.labels) if index != background}
    names = [*map(identity, timeline.labels), ""]
    edges = np.union1d(timeline.edges, np.flatnonzero(np.diff(timeline.truth)) + 1).tolist()
    takes = {TakeRows(first, end): names[timeline.truth[first]] for first, end in pairwise(edges)}
    return {take: name for take, name in takes.items() if name in wanted}


class AnswerKey(NamedTuple):
    answers: list[Any]
    """Each of a timeline's labels has its right prediction here."""
    normal: set[Any]
    """These predictions are no alarm."""


class Tally:
    """Adds up the devices' results. `normal` names the labels that are no alarm; a run of any other is an event."""

    def __init__(self, normal: str | None) -> None:
        self.normal = normal
        self.normal_seconds = 0.0
        self.counts: Counter[str] = Counter()
        self.delays: list[float] = []

    def add(self, timeline: Timeline, model: Model, predictions: dict[int, Any]) -> None:
        expected = len(timeline.window_ends(model.contract))
        self.counts.update(expected=expected, results=len(predictions), missing=max(0, expected - len(predictions)))
        if model.task not in (Task.CLASSIFY, Task.ANOMALY):
            return
        key = self.answer_key(timeline, model)
        said = {at: identity(prediction) for at, prediction in predictions.items()}
        self.time_events(timeline, model.contract.window, key, said)
        self.count_alarmed(timeline, model.contract, key, said)
        if model.task is Task.ANOMALY:
            self.note_learning(timeline, model.contract, key, said)
            said = {at: prediction for at, prediction in said.items() if prediction != LEARNING}
        self.judge_windows(timeline, model.contract.window, key, said)

    def count_alarmed(self, timeline: Timeline, contract: Contract, key: AnswerKey, said: dict[int, Any]) -> None:
        """Counts the wholly normal windows, and those of them that alarm.

        An answer stands until the next, since a route with on_change repeats none.
        """
        is_normal = np.array([*(answer in key.normal for answer in key.answers), False])[timeline.truth]
        ends = timeline.window_ends(contract)
        predictions = [LEARNING, *said.values()]  # before the first, there is none to judge either
        for end, latest in zip(ends, np.searchsorted(list(said), ends, side="right"), strict=True):
            if predictions[latest] != LEARNING and is_normal[end + 1 - contract.window : end + 1].all():
                self.counts.update(normal_windows=1, alarmed_windows=int(predictions[latest] not in key.normal))

    def note_learning(self, timeline: Timeline, contract: Contract, key: AnswerKey, said: dict[int, Any]) -> None:
        """Notes whether a device learned a fault. No false alarm can come while it learns, so that time is left out.

        It learns until the window before its next result, since a route with on_change says so only once.
        """
        learned = np.zeros(len(timeline.truth), bool)
        for at, following in pairwise([*said, len(learned)]):
            if said[at] == LEARNING:
                learned[max(0, at + 1 - contract.window) : max(at, following - contract.hop) + 1] = True
        truth = timeline.truth[learned & (timeline.truth >= 0)]
        is_normal = np.array([answer in key.normal for answer in key.answers], bool)[truth]
        self.counts.update(learning=list(said.values()).count(LEARNING), learned_faults=int(not is_normal.all()))
        self.normal_seconds -= np.count_nonzero(is_normal) / (timeline.rate_hz or 1)

    def add_events(self, timeline: Timeline, model: Model, predictions: dict[int, Any]) -> None:
        """Scores events. One is due for each take, from its start to a window after its end. All others are false."""
        takes = takes_in(timeline, model)
        left = {at: identity(prediction) for at, prediction in predictions.items()}
        for take, name in takes.items():
            right = [at for at in left if take.first <= at < take.end + model.contract.window and left[at] == name]
            if right:
                del left[right[0]]
            self.delays.append(timeline.due.item(right[0]) - timeline.due.item(take.first) if right else math.inf)
        caught = len(predictions) - len(left)
        self.counts.update(expected=len(takes), results=len(predictions), missing=len(takes) - caught)
        self.counts.update(judged=len(takes), right=caught, false_alarms=len(left))
        self.normal_seconds += timeline.due[-1] - timeline.due[0]

    def answer_key(self, timeline: Timeline, model: Model) -> AnswerKey:
        if model.task is Task.ANOMALY:
            meant = normal_for_scoring(timeline.labels, self.normal, model.facts, typed=True)
            return AnswerKey(["normal" if label in meant else "anomaly" for label in timeline.labels], {"normal"})
        normal = spelled_out(self.normal, timeline.labels) or trained_normal(model.facts) or ["normal"]
        return AnswerKey([identity(label) for label in timeline.labels], set(map(identity, normal)))

    def judge_windows(self, timeline: Timeline, window: int, key: AnswerKey, said: dict[int, Any]) -> None:
        """Compares each prediction with its window's commonest label. A run of false alarms counts as one."""
        alarmed = False
        for at, prediction in said.items():
            seen = np.bincount(timeline.truth[max(0, at + 1 - window) : at + 1] + 1)  # bin 0 is for no label
            if commonest := int(seen.argmax()):
                right_answer = key.answers[commonest - 1]
                self.counts.update(judged=1, right=right_answer == prediction)
                wholly_normal = right_answer in key.normal and np.count_nonzero(seen) == 1
                if wholly_normal and prediction not in key.normal and not alarmed:
                    self.counts["false_alarms"] += 1
            alarmed = prediction not in key.normal

    def time_events(self, timeline: Timeline, window: int, key: AnswerKey, said: dict[int, Any]) -> None:
        """Adds up the normal time, and notes how long each event of a window or more took to be detected."""
        truth = timeline.truth
        ends = np.array(list(said), int)
        changes = np.flatnonzero(np.diff(truth)) + 1
        for first, end in pairwise([0, *changes.tolist(), len(truth)]):
            name = key.answers[truth[first]] if truth[first] >= 0 else None
            if name in key.normal:
                self.normal_seconds += timeline.due[end - 1] - timeline.due[first] + 1 / (timeline.rate_hz or 1)
            elif name and end - first >= window:
                during = ends[slice(*np.searchsorted(ends, [first, end + window // 2]))].tolist()
                hits = (timeline.due.item(at) - timeline.due.item(first) for at in during if said[at] == name)
                self.delays.append(next(hits, math.inf))

    def score(self) -> Score:
        counts = self.counts
        hours = float(self.normal_seconds) / 3600
        normal_windows = counts["normal_windows"]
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
            false_alarm_share=counts["alarmed_windows"] / normal_windows if normal_windows else None,
            learning=counts["learning"],
            learned_faults=counts["learned_faults"],
        )
