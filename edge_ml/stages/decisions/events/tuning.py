"""Tunes the trigger and the event rule of a model that was trained on shifted takes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_ml.model import Contract, Label, Model
from edge_ml.model.events import MOST_WINDOWS, USUAL_CONFIDENCE, EventRule
from edge_ml.model.guard import WIDEST_SWING
from edge_ml.model.names import identity
from edge_ml.scoring.events import play_of, played
from edge_ml.scoring.operating_points import trade_off
from edge_ml.stages.decisions.events.takes import NOTHING, Takes

TRIGGER_SHARE = 0.4
"""The trigger lies at this share of the swing of the faintest takes."""
FAINTEST = 0.02
NOISE_SWING = 8
"""The peak-to-peak of white noise is less than this many of its typical steps from sample to sample."""
CONFIDENCES = (USUAL_CONFIDENCE, 70)
USUAL_STREAK = 0.35
"""The preferred streak is this share of the hops in a window."""
EQUAL_MISTAKES = 0.02
"""Rules count as equally good if their mistakes differ by this share of the takes, which the model has seen."""
MOST_STREAKS = 12
MOST_WINDOW_VALUES = 2**22
"""Tuning passes about this many values through the model, whatever the number of takes."""
FEWEST_TAKES = 30


def trigger_for(contract: Contract, takes: Takes) -> tuple[int, ...]:
    """Returns each channel's trigger level, all at one share of their usual swing. Channels of mere noise are off."""
    swings, typical_steps = np.empty((2, len(takes.events), len(contract.channels)))
    for at, (take, _) in enumerate(takes.events):
        counts = contract.quantize(takes.recordings.values[slice(*take)]).astype(np.int64)
        swings[at] = np.ptp(counts, axis=0)
        typical_steps[at] = np.median(np.abs(np.diff(counts, axis=0)), axis=0)
    steps = np.median(typical_steps, axis=0)
    labels = np.array([identity(label) for _, label in takes.events])
    usual = np.max([np.median(swings[labels == label], axis=0) for label in np.unique(labels)], axis=0)
    used = usual > NOISE_SWING * steps
    if not used.any():
        used = usual > 0
    if not used.any():
        return ()
    faintest = np.quantile((swings[:, used] / usual[used]).max(axis=1), FAINTEST)
    return tuple(np.where(used, TRIGGER_SHARE * faintest * usual, WIDEST_SWING).astype(int).tolist())


def hops_in_window(contract: Contract) -> int:
    return min(math.ceil(contract.window / contract.hop), MOST_WINDOWS)


def background_of(model: Model, background: Label | None) -> int:
    return list(map(identity, model.labels)).index(identity(NOTHING if background is None else background))


def usual_rule(model: Model, background: Label | None, counts: NDArray[Any]) -> EventRule:
    """Returns a rule that costs what a tuned one does, to a few bytes. Its trigger comes from these windows."""
    hops = hops_in_window(model.contract)
    streak = max(1, round(USUAL_STREAK * hops))
    trigger = (TRIGGER_SHARE * np.ptp(counts.astype(np.int64), axis=1).mean(axis=0)).astype(int)
    return EventRule(USUAL_CONFIDENCE, streak, hops - streak, background_of(model, background), tuple(trigger.tolist()))


def tuned(model: Model, takes: Takes, seed: int) -> EventRule:
    """Plays training takes with rest between them, and returns the most usual of the rules that make few mistakes."""
    contract = model.contract
    hops = hops_in_window(contract)
    plain = EventRule(USUAL_CONFIDENCE, 1, 0, background_of(model, takes.background), trigger_for(contract, takes))
    model = replace(model, events=plain)
    count = max(FEWEST_TAKES, MOST_WINDOW_VALUES // (2 * hops * contract.window * len(contract.channels)))
    some = np.resize(np.random.default_rng(seed).permutation(len(takes.events)), min(count, 4 * len(takes.events)))
    stream = played(model, takes.recordings, [takes.events[at][0] for at in some], seed)
    play = play_of(model, stream)
    streaks = np.unique(np.linspace(1, max(1, hops - 2), MOST_STREAKS).astype(int)).tolist()
    rules = [replace(plain, confidence=sure, streak=n, pause=hops - n) for n in streaks for sure in CONFIDENCES]
    counted = [point.missed + point.false for point in trade_off(rules, [play], len(model.labels))]
    best = [
        rule
        for rule, number in zip(rules, counted, strict=True)
        if number <= min(counted) + EQUAL_MISTAKES * len(play.truth)
    ]
    return min(best, key=lambda rule: (abs(rule.streak - USUAL_STREAK * hops), rule.confidence))
