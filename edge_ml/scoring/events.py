"""Scores how well a model finds events in a stream: caught, missed, false ones an hour, and delay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edge_ml.data import Examples, Recordings, cut
from edge_ml.data.events import Answers, Event, answers_over_time, events_in
from edge_ml.data.labels import encode, encode_runs
from edge_ml.data.sounds import rests_for
from edge_ml.data.takes import TakeRows, takes_of, unpadded, with_rest
from edge_ml.data.windows import SHORT_WINDOWS
from edge_ml.ir import Ints, Outputs
from edge_ml.model import Model
from edge_ml.model.hosting import fastest
from edge_ml.model.metadata import EventCounts
from edge_ml.scoring.unfound import quoted

REST_SECONDS = (2, 4)
REST_WINDOWS = (1.25, 2.5)
"""Synthetic rest also lasts at least this many windows, which is the only rule where there is no rate."""
STATE_SECONDS = 1
"""A model with state sees further back than its window, so its event may come this long after a take."""
SECONDS_IN_AN_HOUR = 3600
NO_RATE = (
    "There is no figure for false events an hour, as that takes real background at a known rate. Record what the "
    "device will meet when no event happens, such as other movement, speech and noise, and add it to the data. "
    "train takes its label as --background."
)
UNLABELLED = "There are no labels, so all of it is taken for background, and every event for a false one."
MOST_NAMED = 10
TAIL = 0.025
"""An interval leaves out this much probability on each side."""


class Matches(NamedTuple):
    delays: dict[TakeRows, int]
    """Maps each take that was caught to the samples from its last one to the event, which is negative within it."""
    false: list[Event]


@dataclass(frozen=True)
class Play:
    """Holds a model's answers over one labelled stream, and the events that it should find there."""

    answers: Answers
    truth: dict[TakeRows, int]
    """Maps each take that should give an event to its label."""
    seconds: float | None
    """This is the stream's length, or None if it has no rate."""
    stretches: Ints
    """These are the stream's `stretches`."""
    grace: int
    """An event may come this many samples after the end of its take."""

    @cached_property
    def spans(self) -> Ints:
        """Returns, for each take, the first row at which an event catches it, and the row after the last."""
        firsts, ends = np.array(list(self.truth), np.int64).reshape(-1, 2).T
        next_gaps = self.stretches[np.searchsorted(self.stretches, firsts, "right")]
        return np.column_stack([firsts, np.minimum(ends + self.grace, next_gaps)])

    def matched(self, events: Sequence[Event]) -> Matches:
        """Matches events to takes. A take is caught by the first event of its label in its span."""
        nearby = np.searchsorted([event.row for event in events], self.spans).tolist()
        delays = {}
        used: set[int] = set()
        for (take, label), near in zip(self.truth.items(), nearby, strict=True):
            if right := [at for at in range(*near) if events[at].label == label and at not in used]:
                used.add(right[0])
                delays[take] = events[right[0]].row - (take.end - 1)
        return Matches(delays, [event for at, event in enumerate(events) if at not in used])


class Performance(NamedTuple):
    """Holds recordings as one stream, with the model's answers over it."""

    stream: Recordings
    play: Play
    takes: Recordings | None
    """The stream was made up of these recordings. It is None if it was recorded as it is."""
    hours: float | None
    """False events are counted against this much recorded time. It is None with no rate, or no real background."""


def span_of(model: Model) -> int:
    """Returns for how many samples an event may bear on the answers. State makes that longer than the window."""
    contract = model.contract
    return max(contract.window, round(STATE_SECONDS * (contract.rate_hz or 0)) if model.layout.states else 0)


def labelled_takes(model: Model, stream: Recordings) -> dict[TakeRows, int]:
    """Returns the takes that should give an event, with their labels. A label that the model lacks is background."""
    if not stream.answers.shape[1]:
        return {}
    takes = takes_of(stream)
    cells = stream.answers.iloc[:, 0].iloc[[take.first for take in takes]]
    labels = dict(zip(takes, encode(cells, model.labels, stream.from_files)[0].tolist(), strict=True))
    wanted = set(range(len(model.labels))) - {model.event_rule.background}
    return {take: label for take, label in labels.items() if label in wanted}


def played(model: Model, recordings: Recordings, takes: Sequence[TakeRows], seed: int = 0) -> Recordings:
    """Joins the takes into one stream, with synthetic rest between them."""
    contract = model.contract
    by_time = np.multiply(REST_SECONDS, contract.rate_hz or 0)
    shortest, longest = np.maximum(by_time, np.multiply(REST_WINDOWS, contract.window)).astype(int)
    return with_rest(recordings, takes, shortest, longest, seed, rests_for(recordings))


def answers_of(model: Model, stream: Recordings) -> Answers:
    contract = model.contract
    examples = cut(stream, contract.window, contract.hop, longest=contract.window)
    return answers_over_time(model, examples, lambda values, **state: model.engine(contract.quantize(values), **state))


def play_of(model: Model, stream: Recordings, answers: Answers | None = None) -> Play:
    """Plays a labelled stream to the model, unless its `answers` are at hand."""
    rate = model.contract.rate_hz or stream.rate_hz
    return Play(
        answers_of(model, stream) if answers is None else answers,
        labelled_takes(model, stream),
        len(stream.values) / rate if rate else None,
        stream.stretches,
        grace=max(model.contract.window * (1 if model.events else 2), span_of(model)),
    )


def answers_among(model: Model, examples: Examples, outputs: Outputs) -> Answers:
    """Returns what `answers_of` would, from the outputs for every window, so that the model need not run again."""
    order = np.argsort(examples.starts)
    ordered = examples[order]
    ones = np.ones(len(order), np.int64)
    has_trigger = bool(model.event_rule.trigger)
    triggered = ordered.run(model.contract, fastest(model.trigger))["triggered"][:, 0] if has_trigger else ones
    values = {name: column[order, 0] * triggered for name, column in outputs.items() if name != "scores"}
    if "scores" in model.decision.inputs:
        values["scores"] = outputs["scores"][order]
    stretches = np.searchsorted(examples.recordings.stretches, ordered.starts, "right") - 1
    return Answers(ordered.starts + examples.window - 1, stretches, values | {"triggered": triggered, "passed": ones})


def performance_of(model: Model, examples: Examples, outputs: Outputs | None = None) -> Performance:
    """Plays recordings to the model. Takes of single events are first joined; other recordings are streams already.

    `outputs` are the model's for the examples, if they are at hand.
    """
    recordings = examples.recordings
    recorded = unpadded(recordings)
    takes, truth = takes_of(recorded), labelled_takes(model, recorded)
    are_short = np.median(np.diff(recorded.stretches)) < SHORT_WINDOWS * model.contract.window
    are_takes = bool(model.events and (truth or are_short)) and len(takes) == len(recorded.stretches) - 1
    stream = played(model, recorded, takes) if are_takes else recordings
    background = len(recorded.values) - sum(take.length for take in truth)
    rate = model.contract.rate_hz or stream.rate_hz
    samples = background if are_takes else len(recorded.values)
    hours = samples / rate / SECONDS_IN_AN_HOUR if rate and (background or not model.events) else None
    answers = answers_among(model, examples, outputs) if outputs and not are_takes else None
    return Performance(stream, play_of(model, stream, answers), recorded if are_takes else None, hours)


def background_notes(model: Model, recordings: Recordings) -> list[str]:
    """Says what counts as background, though it does not have that label."""
    if not recordings.answers.shape[1]:
        return [UNLABELLED]
    labels = encode_runs(recordings.answers.iloc[:, 0], model.labels, recordings.from_files)[1]
    others = labels[len(model.labels) :]
    return [f"The model has no event {quoted(others[:MOST_NAMED])}, so that counts as background."] if others else []


def brevity_notes(model: Model, performance: Performance) -> list[str]:
    """Warns of takes that cannot be caught, as short ones among longer streams, which are not joined."""
    play = performance.play
    windows = np.diff(np.searchsorted(play.answers.ends, play.spans))
    if not model.events or not (count := int((windows < model.events.streak).sum())):
        return []
    return [
        f"{count:,} of {len(play.truth):,} takes count as missed, since their recordings are too short for a streak of "
        "windows. Give single takes apart from labelled streams, so that they can be joined."
    ]


def duration(hours: float) -> str:
    if hours >= 2:
        return f"{hours:,.1f} hours"
    seconds = hours * SECONDS_IN_AN_HOUR
    return f"{seconds / 60:.1f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"


def f1_of(caught: int, missed: int, false: int) -> float:
    return 2 * caught / (2 * caught + missed + false) if caught else 0.0


def poisson_interval(count: int) -> tuple[float, float]:
    """Returns the exact 95% interval for the mean of a Poisson count."""
    from scipy.special import gammaincinv

    return float(gammaincinv(count, TAIL)) if count else 0.0, float(gammaincinv(count + 1, 1 - TAIL))


def event_counts(caught: int, missed: int, false: int, hours: float | None) -> EventCounts:
    """Returns the counts with the scores that follow from them. A score that they cannot give is None."""
    expected = caught + missed
    return {
        "expected": expected,
        "caught": caught,
        "missed": missed,
        "false": false,
        "precision": caught / (caught + false) if expected and caught + false else None,
        "recall": caught / expected if expected else None,
        "f1": f1_of(caught, missed, false) if expected else None,
        "hours": hours or None,
        "false_per_hour": false / hours if hours else None,
        "false_per_hour_interval": [bound / hours for bound in poisson_interval(false)] if hours else None,
    }


def event_scores(model: Model, performance: Performance) -> dict[str, Any]:
    """Scores the events that the model's own rule gives."""
    stream, play, takes, hours = performance
    delays, false = play.matched(events_in(play.answers, model.decision))
    if not model.events:  # a lasting state is late from its start on
        delays = {take: delay + take.length - 1 for take, delay in delays.items()}
    rate = model.contract.rate_hz or stream.rate_hz
    delay = float(np.median(list(delays.values()))) if delays else None
    classes = []
    for index, label in enumerate(model.labels):
        if index != model.event_rule.background:
            own = [take for take in play.truth if play.truth[take] == index]
            caught = sum(take in delays for take in own)
            wrong = sum(event.label == index for event in false)
            classes.append({"label": label, "caught": caught, "missed": len(own) - caught, "false": wrong})
    return {
        **event_counts(len(delays), len(play.truth) - len(delays), len(false), hours),
        "delay_samples": delay,
        "delay_seconds": delay / rate if rate and delay is not None else None,
        "delay_from": "end" if model.events else "start",
        "samples": len(stream.values),
        "made_up_rest": takes is not None,
        "classes": classes,
    }
