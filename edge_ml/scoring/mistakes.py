"""Says why each event was missed, and what each false one was."""

from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_ml.data import Examples, Recordings
from edge_ml.data.events import Event
from edge_ml.data.takes import TakeRows
from edge_ml.model import Model
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.scoring.events import Play


class Cause(StrEnum):
    NO_WINDOW = "no window"
    TRIGGER = "trigger"
    OUT_OF_RANGE = "out of range"
    THRESHOLD = "threshold"
    STREAK = "streak"
    PAUSE = "pause"
    ANOTHER_LABEL = "another label"
    REPEAT = "repeat"
    WRONG_LABEL = "wrong label"
    BACKGROUND = "background"


class Mistake(NamedTuple):
    label: int
    """This event was missed, or fired falsely."""
    rows: TakeRows
    """These rows of the stream hold the missed take, or the window at which the false event fired."""
    row: int
    """The take begins at this row, or the event fired at it."""
    cause: Cause
    detail: str


def longest_run(flags: NDArray[np.bool_]) -> int:
    return max((len(list(run)) for is_set, run in groupby(flags) if is_set), default=0)


def passes_with_no_trigger(model: Model, stream: Recordings, ends: NDArray[np.int64], label: int) -> bool:
    """Says whether the classifier would give these windows a full streak of the label, if it saw them all."""
    contract, rule = model.contract, model.event_rule
    outputs = Examples(stream, contract.window, contract.hop, ends - contract.window + 1, []).outputs(model)
    counts = (outputs["prediction"][:, 0] == label) & (outputs["confidence"][:, 0] >= rule.confidence)
    return longest_run(counts) >= rule.streak


def why_missed(
    model: Model, stream: Recordings, play: Play, span: tuple[int, int], label: int, events: list[Event]
) -> tuple[Cause, str]:
    """Returns what lost a take, from the answers in its span. `events` are the false ones that fired there."""
    rule = model.event_rule
    some = slice(*np.searchsorted(play.answers.ends, span))
    ends = play.answers.ends[some]
    values = {name: column[some] for name, column in play.answers.values.items()}
    triggered, confidences = values["triggered"] == 1, values["confidence"]
    own = triggered & (values["prediction"] == label)
    streak = longest_run(own & (confidences >= rule.confidence))
    if len(ends) < rule.streak:
        return Cause.NO_WINDOW, "It lies too near a gap, or an end of its recording, for a streak of windows."
    if not triggered.any():
        return Cause.TRIGGER, "No window swung enough for the classifier to run."
    if streak < rule.streak and not triggered.all() and passes_with_no_trigger(model, stream, ends, label):
        return Cause.TRIGGER, "The classifier would have caught it, but too few windows swung enough for it to run."
    if events:
        return Cause.ANOTHER_LABEL, f'It was taken for "{model.labels[events[0].label]}".'
    if streak >= rule.streak:
        return Cause.PAUSE, "It had its streak, but too soon after another event, or with no background between."
    if longest_run(own) >= rule.streak:
        if values[OUT_OF_RANGE][own].any():
            return Cause.OUT_OF_RANGE, "It lies far outside the training data, where the confidence is 0."
        held = np.lib.stride_tricks.sliding_window_view(confidences * own, rule.streak).min(axis=1).max()
        return Cause.THRESHOLD, f"Its best streak held {held}%, and the rule needs {rule.confidence}%."
    if own.any():
        return Cause.STREAK, f"At most {longest_run(own)} in a row had its label, and the rule needs {rule.streak}."
    others = np.bincount(values["prediction"][triggered])
    return Cause.ANOTHER_LABEL, f'No window had its label. Most were "{model.labels[others.argmax()]}".'


def misses_of(model: Model, stream: Recordings, play: Play, events: list[Event]) -> list[Mistake]:
    delays, false = play.matched(events)
    found = []
    for (take, label), (first, end) in zip(play.truth.items(), play.spans.tolist(), strict=True):
        if take not in delays:
            others = [event for event in false if first <= event.row < end]
            found.append(
                Mistake(label, take, take.first, *why_missed(model, stream, play, (first, end), label, others))
            )
    return found


def false_events_of(model: Model, play: Play, events: list[Event]) -> list[Mistake]:
    """Returns the false events, the surest first."""
    labels = np.array(list(play.truth.values()), np.int64)
    found = []
    for event in sorted(play.matched(events).false, key=lambda event: -event.confidence):
        near = labels[(play.spans[:, 0] <= event.row) & (event.row < play.spans[:, 1])].tolist()
        if event.label in near:
            cause, where = Cause.REPEAT, "for a take that had already given its event"
        elif near:
            cause, where = Cause.WRONG_LABEL, f'at a take of "{model.labels[near[-1]]}"'
        else:
            cause, where = Cause.BACKGROUND, "where no event is labelled"
        window = TakeRows(event.row + 1 - model.contract.window, event.row + 1)
        found.append(Mistake(event.label, window, event.row, cause, f"It fired at {event.confidence}%, {where}."))
    return found
