"""The events that a model finds in recordings, as a device would find them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data.windows import Examples
from edge_ml.ir import Ints, Outputs
from edge_ml.model import Interface
from edge_ml.model.events import NO_LABEL, EventRule, EventState
from edge_ml.model.guard import OUT_OF_RANGE


class Answers(NamedTuple):
    """What the state machine reads: one element for each window, in the order of time."""

    ends: Ints
    """The row of the window's last sample in the recordings."""
    first: NDArray[np.bool_]
    """Whether it is the first of its recording, or after a gap."""
    predictions: Ints
    confidences: Ints
    out_of_range: NDArray[np.bool_]


class Event(NamedTuple):
    row: int
    """The row in the recordings of the sample at which it fired."""
    label: int
    confidence: int
    out_of_range: bool


def answers_over_time(model: Interface, examples: Examples, run: Callable[[NDArray[Any]], Outputs]) -> Answers:
    """`run` takes real values. It sees only the windows that pass the trigger."""
    rule = model.event_rule
    examples = examples[np.argsort(examples.starts)]
    predictions = np.full(len(examples), rule.background)
    confidences = np.full(len(examples), 100)
    out_of_range = np.zeros(len(examples), bool)
    done = 0
    for values in examples.batches():
        active = np.flatnonzero(rule.triggered(model.contract.quantize(values)))
        if len(active):
            outputs = run(values[active])
            predictions[done + active] = outputs["prediction"][:, 0]
            out_of_range[done + active] = outputs[OUT_OF_RANGE][:, 0]
            if "confidence" in outputs:
                confidences[done + active] = outputs["confidence"][:, 0]
        done += len(values)
    first = np.isin(examples.starts, examples.recordings.stretches)
    return Answers(examples.starts + examples.window - 1, first, predictions, confidences, out_of_range)


def events_in(answers: Answers, rule: EventRule) -> list[Event]:
    events = []
    state = EventState()
    for end, first, prediction, confidence, is_out in zip(*(column.tolist() for column in answers), strict=True):
        state, label = rule.step(EventState() if first else state, prediction, confidence)
        if label != NO_LABEL:
            events.append(Event(end, label, confidence, is_out))
    return events
