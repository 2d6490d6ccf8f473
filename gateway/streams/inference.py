"""Opens a route's model and runs it on windows, by each device's own normal where the route learns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Declaration, Runner, learning_of, open_runner
from edge_ml.errors import InputError
from edge_ml.model import Task
from gateway.config import RouteSettings
from gateway.streams.alarms import Alarms
from gateway.streams.events import publishes_events
from gateway.streams.faults import FaultBook
from gateway.streams.learning import FleetLearning
from gateway.streams.range_check import WindowAnswers
from gateway.streams.roster import Roster
from gateway.streams.window_queue import QueuedWindow


def runner_for(settings: RouteSettings, path: Path | None = None) -> Runner:
    channels = labels = None
    if settings.labels:  # only for a network that edge-ml did not make do the settings declare the channels
        channels = ",".join(settings.channels) or None
        labels = ",".join(settings.labels) or None
    declared = Declaration(channels, labels, settings.window, settings.hop, settings.layout)
    runner = open_runner(path or Path(settings.model), settings.engine, declared, settings.rate)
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

    def answer(
        self, runner: Runner, part: list[QueuedWindow], values: NDArray[np.float32]
    ) -> tuple[WindowAnswers, set[int]]:
        """Returns each window's answer, and the indices of the answers that deserve no confidence."""
        devices = [device for device, _, _ in part]
        if self.learning:
            answers = self.reports_with_memories(runner, self.learning, part, values)
            outside = set()  # a detector has no confidence to lose
        else:
            answers = self.reports(runner, part, values)
            outside = self.roster.ranges_of(runner).check(devices, values, answers)
        self.roster.note_answers(devices, answers)
        return answers, outside

    def reports(self, runner: Runner, part: list[QueuedWindow], values: NDArray[np.float32]) -> WindowAnswers:
        """Runs the model. A window on which it fails gets None, and the others still get their answers."""
        try:
            return self.alarms.reports(part, runner.run(values))
        except Exception as error:
            if len(values) > 1:
                return [self.reports(runner, [each], values[at : at + 1])[0] for at, each in enumerate(part)]
            self.faults.failed("model_error", error)
            ((device, _, _),) = part
            self.faults.blame(device, "model_error", f"the model failed with {error!a:.300}", self.roster.clock())
            return [None]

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
            reports = self.reports(runner, [part[at] for at in rest], values[rest])
            ranges.check([devices[at] for at in rest], values[rest], reports)
            trained = dict(zip(rest, reports, strict=True))
        for at, answer in own.items():
            ranges.follow_memory(devices[at], answer.outside)
        return [own[at].report if at in own else trained[at] for at in range(len(devices))]
