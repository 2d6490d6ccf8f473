"""Opens a route's model and runs it on windows, by each device's own normal where the route learns."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Declaration, Runner, learning_of, open_runner
from edge_ml.errors import InputError
from edge_ml.ir import Ints
from edge_ml.model import Task
from gateway.config import RouteSettings
from gateway.streams.alarms import Alarms
from gateway.streams.carried import Carrying
from gateway.streams.events import publishes_events
from gateway.streams.faults import FaultBook
from gateway.streams.learning import FleetLearning
from gateway.streams.range_check import WindowAnswers
from gateway.streams.roster import Roster
from gateway.streams.window_queue import QueuedWindow

WindowScores = Iterable[Ints | None]


class Answers(NamedTuple):
    reports: WindowAnswers
    scores: WindowScores
    outside: set[int]
    """The reports at these indices deserve no confidence."""


def runner_for(settings: RouteSettings, path: Path | None = None) -> Runner:
    channels = labels = None
    if settings.labels:  # only for a network that edge-ml did not make do the settings declare the channels
        channels = ",".join(settings.channels) or None
        labels = ",".join(settings.labels) or None
    declared = Declaration(channels, labels, settings.window, settings.hop, settings.layout)
    runner = open_runner(path or Path(settings.model), settings.engine, declared, settings.rate).live()
    model = runner.interface
    if model.task is Task.ANOMALY:
        runner = runner.prepared(model.alarming)
    elif settings.sensitivity:
        raise InputError(f"Only an anomaly detector has a sensitivity, and this model's task is {model.task}.")
    if settings.learn:
        runner = runner.prepared(learning_of(model).step, learning_of(model).answer)
    return runner.prepared(model.trigger, model.decision) if publishes_events(model, settings) else runner


@dataclass
class Inference:
    faults: FaultBook
    roster: Roster
    alarms: Alarms
    learning: FleetLearning | None

    def answer(self, runner: Runner, part: list[QueuedWindow], values: NDArray[np.float32]) -> Answers:
        devices = [device for device, _, _ in part]
        if self.learning:  # a detector has no confidence to lose, and no decision that reads its scores
            found = Answers(self.reports_with_memories(runner, self.learning, part, values), [None] * len(part), set())
        else:
            reports, scores = self.reports(runner, part, values)
            found = Answers(reports, scores, self.roster.ranges_of(runner).check(devices, values, reports))
        self.roster.note_answers(devices, found.reports)
        return found

    def reports(
        self, runner: Runner, part: list[QueuedWindow], values: NDArray[np.float32]
    ) -> tuple[WindowAnswers, WindowScores]:
        """Runs the model. A window on which it fails gets None and acts as a gap. The others still get answers."""
        try:
            return self.reports_at_once(runner, part, values)
        except Exception as error:
            if len(values) > 1:
                singly = [self.reports(runner, [each], values[at : at + 1]) for at, each in enumerate(part)]
                return [report for (report,), _ in singly], [scores for _, (scores,) in singly]
            self.faults.failed("model_error", error)
            ((device, stream, _),) = part
            stream.carried.forget()
            self.faults.blame(device, "model_error", f"the model failed with {error!a:.300}", self.roster.clock())
            return [None], [None]

    def reports_at_once(
        self, runner: Runner, part: list[QueuedWindow], values: NDArray[np.float32]
    ) -> tuple[WindowAnswers, WindowScores]:
        """If this fails, no device's carried state has moved on."""
        if runner.interface.layout.states:
            carrying = Carrying(runner, [(stream.carried, window.first) for _, stream, window in part])
            outputs = runner.run(values, states=carrying.states, owners=carrying.owners)
            reports = self.alarms.reports(part, outputs)
            carrying.keep()
        else:
            devices = [device for device, _, _ in part]
            outputs = runner.run(values, devices=devices) if runner.is_live else runner.run(values)
            reports = self.alarms.reports(part, outputs)
        return reports, outputs.get("scores", [None] * len(part))  # a user's own network gives none

    def reports_with_memories(
        self, runner: Runner, learning: FleetLearning, part: list[QueuedWindow], values: NDArray[np.float32]
    ) -> WindowAnswers:
        """Answers and checks each window by its device's own normal, or else by the trained model."""
        devices = [device for device, _, _ in part]
        try:
            own = learning.answers(part, values)
        except Exception as error:  # no window is tried again, as it may have been learned
            self.faults.failed("model_error", error)
            return [None] * len(devices)
        ranges = self.roster.ranges_of(runner)
        trained = {}
        if rest := [at for at in range(len(devices)) if at not in own]:
            reports, _ = self.reports(runner, [part[at] for at in rest], values[rest])
            ranges.check([devices[at] for at in rest], values[rest], reports)
            trained = dict(zip(rest, reports, strict=True))
        for at, answer in own.items():
            ranges.follow_memory(devices[at], answer.outside)
        return [own[at].report if at in own else trained[at] for at in range(len(devices))]
