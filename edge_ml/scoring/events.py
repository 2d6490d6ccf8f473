"""Scores how well a model finds events in a stream: caught, missed, false ones an hour, and delay."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edge_ml.data import Recordings, cut
from edge_ml.data.events import Answers, Event, answers_over_time, events_in
from edge_ml.data.labels import encode
from edge_ml.data.takes import TakeRows, takes_of, unpadded, with_rest
from edge_ml.model import Model

REST_SECONDS = (2, 4)
REST_WINDOWS = (1.25, 2.5)
"""Synthetic rest also lasts at least this many windows, which is the only rule where there is no rate."""
SECONDS_IN_AN_HOUR = 3600


class Matches(NamedTuple):
    delays: dict[TakeRows, int]
    """Maps each take that was caught to the samples from its last one to the event, which is negative within it."""
    false: list[Event]


def labelled_takes(model: Model, stream: Recordings) -> dict[TakeRows, int]:
    """Returns the takes that should give an event, with their labels. A label that the model lacks is background."""
    takes = takes_of(stream)
    cells = stream.answers.iloc[:, 0].iloc[[take.first for take in takes]]
    labels = dict(zip(takes, encode(cells, model.labels, stream.from_files)[0].tolist(), strict=True))
    wanted = set(range(len(model.labels))) - {model.event_rule.background}
    return {take: label for take, label in labels.items() if label in wanted}


def matched(truth: dict[TakeRows, int], events: Sequence[Event], stream: Recordings, window: int) -> Matches:
    """Matches events to takes.

    A take is caught by its label's first event, from its start to a window after its end.
    """
    rows = [event.row for event in events]
    delays = {}
    used: set[int] = set()
    for take, label in truth.items():
        next_gap = stream.stretches[np.searchsorted(stream.stretches, take.first, "right")]
        near = range(*np.searchsorted(rows, [take.first, min(take.end + window, next_gap)]))
        if right := [at for at in near if events[at].label == label and at not in used]:
            used.add(right[0])
            delays[take] = rows[right[0]] - (take.end - 1)
    return Matches(delays, [event for at, event in enumerate(events) if at not in used])


def played(model: Model, recordings: Recordings, takes: Sequence[TakeRows], seed: int = 0) -> Recordings:
    """Joins the takes into one stream, with synthetic rest between them."""
    contract = model.contract
    by_time = np.multiply(REST_SECONDS, contract.rate_hz or 0)
    shortest, longest = np.maximum(by_time, np.multiply(REST_WINDOWS, contract.window)).astype(int)
    return with_rest(recordings, takes, shortest, longest, seed)


def answers_of(model: Model, stream: Recordings) -> Answers:
    contract = model.contract
    examples = cut(stream, contract.window, contract.hop, longest=contract.window)
    return answers_over_time(model, examples, lambda values: model.graph.run(contract.quantize(values)))


def event_scores(model: Model, recordings: Recordings) -> dict[str, Any]:
    """Scores the model's events.

    Takes of single events are first joined by rest; other recordings are streams already.
    """
    stream = unpadded(recordings)
    takes = takes_of(stream)
    are_takes = len(takes) == len(stream.stretches) - 1 and bool(labelled_takes(model, stream))
    made_up_rest = are_takes and model.events is not None
    stream = played(model, stream, takes) if made_up_rest else recordings
    truth = labelled_takes(model, stream)
    events = events_in(answers_of(model, stream), model.decision)
    delays, false = matched(truth, events, stream, model.contract.window * (1 if model.events else 2))
    if not model.events:  # a lasting state is late from its start on
        delays = {take: delay + take.length - 1 for take, delay in delays.items()}
    rate = model.contract.rate_hz or stream.rate_hz
    delay = float(np.median(list(delays.values()))) if delays else None
    classes = []
    for index, label in enumerate(model.labels):
        if index != model.event_rule.background:
            own = [take for take in truth if truth[take] == index]
            caught = sum(take in delays for take in own)
            wrong = sum(event.label == index for event in false)
            classes.append({"label": label, "caught": caught, "missed": len(own) - caught, "false": wrong})
    return {
        "expected": len(truth),
        "caught": len(delays),
        "missed": len(truth) - len(delays),
        "false": len(false),
        "false_per_hour": len(false) * rate * SECONDS_IN_AN_HOUR / len(stream.values) if rate else None,
        "delay_samples": delay,
        "delay_seconds": delay / rate if rate and delay is not None else None,
        "delay_from": "end" if model.events else "start",
        "samples": len(stream.values),
        "made_up_rest": made_up_rest,
        "classes": classes,
    }
