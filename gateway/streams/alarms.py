"""Gives each of a detector's answers its level, as `predict` does for one machine's history."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from edge_ml.engines.runner import Runner
from edge_ml.ir import Outputs
from edge_ml.model import Interface, Task
from edge_ml.model.alarm import LEVELS, USUAL_SENSITIVITY
from gateway.streams.alarm_state import AlarmState
from gateway.streams.window_queue import QueuedWindow
from gateway.streams.words import words_of

JUDGE_DIGITS = 16


class Sensitivity(msgspec.Struct, array_like=True, frozen=True):
    """Holds a route's sensitivity in percent. The journal stores it as an array."""

    configured: int = USUAL_SENSITIVITY
    """This is the route's setting, or else its model's."""
    percent: int = USUAL_SENSITIVITY
    """This one is in force. It differs after an order, until `configured` changes."""


class Alarms:
    """Runs a route's alarm. Its state lies in each stream, so it lasts across gaps, and the journal keeps it."""

    def __init__(self, setting: float | None) -> None:
        """Call `swap` before all else. `setting` is the route's sensitivity, if it has one."""
        self.setting = setting
        self.sensitivity = Sensitivity()

    def swap(self, runner: Runner) -> None:
        self.model = runner.interface
        self.model_id = runner.id[:JUDGE_DIGITS]
        self.detects = self.model.task is Task.ANOMALY
        if self.detects:
            self.run = runner.engine_for(self.model.alarming)
        self.follow_setting()

    def follow_setting(self) -> None:
        configured = round(USUAL_SENSITIVITY * self.setting) if self.setting else self.model.alarm.sensitivity
        if configured != self.sensitivity.configured:
            self.sensitivity = Sensitivity(configured, configured)

    def obey(self, percent: int) -> None:
        self.sensitivity = Sensitivity(self.sensitivity.configured, percent)

    def reports(
        self, part: Sequence[QueuedWindow], outputs: Outputs, learned: Interface | None = None
    ) -> list[dict[str, Any]]:
        """Returns the answers for some devices' next windows, from the trained model's outputs.

        With `learned`, the outputs are those of the devices' memories, and that interface reads them.
        """
        reader = learned or self.model
        answers = reader.reports(outputs)
        if not self.detects:
            return answers
        scores = reader.real(outputs).tolist()
        if learned:  # the function counts from the trained model's zero
            outputs = outputs | {"scores": outputs["scores"] - learned.zero_score + self.model.zero_score}
        states = self.states_of(part, f"{self.model_id} learned" if learned else self.model_id)
        decided = self.decide(states, outputs)
        levels = self.model.alarm.reports(self.model.contract, decided)
        worsts = decided["worst"][:, 0].tolist()
        for at, ((_, stream, window), state) in enumerate(zip(part, states, strict=True)):
            score, threshold = scores[at]
            arrived = stream.sampled_at
            state.note_level(levels[at]["level"], levels[at]["why"], LEVELS[worsts[at]], window.t, arrived)
            state.note_score(score, threshold, arrived)
            stream.alarm = state
            answers[at] |= state.report
        return answers

    def states_of(self, part: Sequence[QueuedWindow], judge: str) -> list[AlarmState]:
        """Returns the state of each window's device, which is a new one unless this judge has left it."""
        start = self.model.alarming.layout.first_words.tobytes()
        found: dict[int, AlarmState] = {}
        for _, stream, _ in part:
            state = stream.alarm
            if state and state.judge == judge and len(state.words) == len(start):
                found[id(stream)] = state
            else:
                found[id(stream)] = AlarmState(judge, start)
        return [found[id(stream)] for _, stream, _ in part]

    def decide(self, states: list[AlarmState], outputs: Outputs) -> Outputs:
        """Takes a step for each row of the outputs, with the words of the state in its place."""
        function = self.model.alarming
        distinct = {id(state): state for state in states}
        rows = {key: row for row, key in enumerate(distinct)}
        words = words_of(function.layout, [state.words for state in distinct.values()])
        arguments = function.arguments(outputs | {"sensitivity": np.full(len(states), self.sensitivity.percent)})
        decided = self.run(*arguments, states=words, owners=np.array([rows[id(state)] for state in states]))
        for state, row in zip(distinct.values(), words, strict=True):
            state.words = row.tobytes()
        return decided
