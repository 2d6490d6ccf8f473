"""Picks the answers that are events, as NAME_event does on a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_ml.engines.runner import Runner
from edge_ml.ir import Ints
from edge_ml.model import Interface, Label
from edge_ml.model.events import NO_LABEL
from gateway.config import RouteSettings


class DecisionState(msgspec.Struct, gc=False):
    words: tuple[int, ...] | None = None
    """The model's `decide` keeps its state for one device here. It is None before the first answer."""


class Answered(NamedTuple):
    state: DecisionState
    answer: dict[str, Any] | None
    scores: Ints | None
    """These are the model's own integers, which an answer does not hold."""
    restarts: bool
    """Says whether a gap lies before its window."""


class EventFilter:
    """Runs a model's decision. Its state lies in each stream, so the journal keeps it across a crash."""

    def __init__(self, runner: Runner) -> None:
        model = runner.interface
        self.contract = model.contract
        self.decision = model.decision
        is_always_triggered = model.trigger.outputs["triggered"].bounds.lo.min() == 1
        self.trigger = None if is_always_triggered else runner.engine_for(model.trigger)
        self.decide = runner.engine_for(model.decision)
        self.labels = model.labels
        self.indices = {label: index for index, label in enumerate(model.labels)}

    def fired(self, answers: Sequence[Answered], windows: NDArray[np.float32]) -> dict[int, Label]:
        """Takes some devices' next answers, and returns each new event's label under its answer's index.

        A wake word fires on a mean, so its last answer may have another label. An answer that is no label, as while a
        device learns, starts its decision anew.
        """
        start = self.decision.layout.first_words
        words: list[Any] = []
        rows: dict[int, int] = {}  # for each state's identity, its row of words
        steps = []
        for at, (state, answer, _, restarts) in enumerate(answers):
            if answer is None:
                continue
            is_a_label = answer["prediction"] in self.indices
            if restarts or not is_a_label or id(state) not in rows:
                rows[id(state)] = len(words)
                words.append(state.words if state.words and is_a_label and not restarts else start)
            if is_a_label:
                confidence = round(100 * (answer["confidence"] or 0))
                steps.append((at, rows[id(state)], self.indices[answer["prediction"]], confidence))
        places, owners, predictions, confidences = np.array(steps, np.int64).reshape(-1, 4).T
        ones = np.ones_like(places)
        given = {"prediction": predictions, "confidence": confidences, "passed": ones, "triggered": ones}
        if self.trigger:
            given |= self.trigger(self.contract.quantize(windows[places]))
        if "scores" in self.decision.inputs:
            given["scores"] = np.array([answers[at].scores for at in places])
        states = np.reshape(words, (-1, len(start))).clip(*self.decision.layout.bounds).astype(start.dtype)
        events = self.decide(*self.decision.arguments(given), states=states, owners=owners)["event"][:, 0]
        for state, answer, _, _ in answers:
            if answer is not None:
                state.words = tuple(states[rows[id(state)]].tolist())
        pairs = zip(places.tolist(), events.tolist(), strict=True)
        return {at: self.labels[event] for at, event in pairs if event != NO_LABEL}


def publishes_events(model: Interface, settings: RouteSettings) -> bool:
    by_default = model.gives_events and not settings.whole_messages
    return by_default if settings.events is None else settings.events
