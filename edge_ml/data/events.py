"""Finds a model's events in recordings, as a device would find them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edge_ml.data.windows import Examples
from edge_ml.ir import Engine, Function, Ints, Outputs
from edge_ml.model import Interface
from edge_ml.model.events import NO_LABEL
from edge_ml.model.guard import OUT_OF_RANGE
from edge_ml.model.hosting import fastest


class Answers(NamedTuple):
    """Holds the inputs of a decision, with one element for each window, in order of time."""

    ends: Ints
    """This is the row in the recordings of each window's last sample."""
    stretches: Ints
    """This numbers each window's stretch of samples. After each gap, a decision starts anew."""
    values: dict[str, Ints]
    """Maps the name of each of the decision's arguments to its values."""


class Event(NamedTuple):
    row: int
    """The event fired at this row of the recordings."""
    label: int
    confidence: int
    out_of_range: bool


def past_the_trigger(model: Interface, examples: Examples, run: Engine) -> Iterator[tuple[Ints, Outputs]]:
    """Yields the indices of windows that need the classifier, with its outputs for them, in batches."""
    if model.layout.states:
        yield np.arange(len(examples)), examples.answered(run, model.layout)
        return
    trigger = fastest(model.trigger) if model.event_rule.trigger else None
    done = 0
    for windows in examples.views():
        active = np.arange(len(windows))
        if trigger:
            active = np.flatnonzero(trigger(model.contract.quantize(windows))["triggered"])
        if len(active):
            yield done + active, run(windows if len(active) == len(windows) else windows[active])
        done += len(windows)


def answers_over_time(model: Interface, examples: Examples, run: Engine) -> Answers:
    """Runs the model over the windows in order of time. `run` gets real values, of windows that pass the trigger."""
    examples = examples[np.argsort(examples.starts)]
    outputs = [name for name in model.task.traits.outputs if name != "scores"]
    found = {name: np.zeros(len(examples), np.int64) for name in (*outputs, "triggered")}
    if "scores" in model.decision.inputs:
        found["scores"] = np.zeros((len(examples), model.possible_labels), np.int64)
        outputs.append("scores")
    for active, answers in past_the_trigger(model, examples, run):
        found["triggered"][active] = 1
        for name in outputs:
            found[name][active] = answers[name].reshape(len(active), *found[name].shape[1:])
    stretches = np.searchsorted(examples.recordings.stretches, examples.starts, "right") - 1
    return Answers(examples.starts + examples.window - 1, stretches, found | {"passed": np.ones_like(stretches)})


def events_at(answers: Answers, labels: Ints) -> list[Event]:
    """Lists the events among a decision's labels, of which each window has one."""
    at = np.flatnonzero(labels != NO_LABEL)
    confidences = answers.values.get("confidence", np.full(len(labels), 100))
    columns = answers.ends, labels, confidences, answers.values[OUT_OF_RANGE] == 1
    return list(map(Event, *(column[at].tolist() for column in columns)))


def events_in(answers: Answers, decision: Function) -> list[Event]:
    states = decision.layout.start(answers.stretches.max(initial=0) + 1)
    outputs = fastest(decision)(*decision.arguments(answers.values), states=states, owners=answers.stretches)
    return events_at(answers, outputs["event"][:, 0])
