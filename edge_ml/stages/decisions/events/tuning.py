"""Chooses a model's operating point, by playing held-out takes in held-out background to the validation's models."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge_ml.data import Recordings
from edge_ml.data.sounds import add_noise, bring_to_level, is_steady
from edge_ml.data.takes import Samples
from edge_ml.model import Label, Model
from edge_ml.model.events import MOST_WINDOWS, USUAL_CONFIDENCE, EventRule
from edge_ml.model.names import identity
from edge_ml.scoring.events import SECONDS_IN_AN_HOUR, play_of, played, span_of
from edge_ml.scoring.operating_points import chosen, operating_facts, rules_near, trade_off
from edge_ml.stages.augmentation import SOURCE_ROW
from edge_ml.stages.chain import Training
from edge_ml.stages.decisions.events.takes import NOTHING, Scene, Takes

log = logging.getLogger(__name__)

USUAL_STREAK = 0.35
"""Where nothing can be held out, the streak is this share of the hops in a window."""
STREAM_SAMPLES = 2**22
"""Scenes are played in streams of about this length, which bounds the memory."""
LONGEST_PAUSE_SECONDS = 1
"""A word may follow another of its kind after about this long, however long the window is."""


def usual_rule(model: Model, background: Label | None, trigger: tuple[int, ...]) -> EventRule:
    """Returns the rule that the choice starts from. Its streak and its pause together last a window."""
    contract = model.contract
    span = span_of(model)
    if not trigger and contract.rate_hz:
        span = min(span, round(LONGEST_PAUSE_SECONDS * contract.rate_hz))
    hops = min(math.ceil(span / contract.hop), MOST_WINDOWS)
    streak = 1 if model.facts.get("placed_by_end") else max(1, round(USUAL_STREAK * hops))
    index = list(map(identity, model.labels)).index(identity(NOTHING if background is None else background))
    return EventRule(USUAL_CONFIDENCE, streak, hops - streak, index, trigger)


def steady_noises(takes: Takes, scenes: list[Scene], shortest: int) -> list[Samples]:
    quiet = [takes.recordings.values[slice(*take)] for scene in scenes for take in scene.quiet]
    return [sound for sound in quiet if len(sound) >= shortest and is_steady(sound, takes.recordings.rate_hz or 0)]


def streams_of(model: Model, takes: Takes, scenes: list[Scene], seed: int) -> Iterator[Recordings]:
    """Joins the scenes by rest. Sound is then heard over those of them that are steady noise."""
    recordings, window = takes.recordings, model.contract.window
    rng = np.random.default_rng(seed)
    noises = steady_noises(takes, scenes, window) if takes.is_sound else []
    count = min(len(scenes), math.ceil(sum(scene.rows.length + 2 * window for scene in scenes) / STREAM_SAMPLES))
    for some in (scenes[first::count] for first in range(count)):
        stream = played(model, recordings, [scene.rows for scene in some], seed)
        if takes.is_sound:
            if all(len(scene.events) + len(scene.quiet) == 1 for scene in some):
                bring_to_level(stream, takes.loudness)
            add_noise(stream, noises, takes.loudness, rng)
        yield stream


def at_operating_point(model: Model, takes: Takes, training: Training, false_per_hour: float | None) -> Model:
    """Returns the model with the rule that does best on held-out scenes, and with that rule's scores."""
    scenes = takes.scenes(model.contract.window)
    sources = training.examples.about[SOURCE_ROW].to_numpy()
    plays = []
    heard: list[Scene] = []
    for held, fold_model in training.folds():
        trained_on = set(sources[~held].tolist())
        if unseen := [scene for scene in scenes if scene.rows.first not in trained_on]:
            fold_model = replace(fold_model, events=model.events)
            streams = streams_of(fold_model, takes, unseen, training.chain.seed)
            plays += [play_of(fold_model, stream) for stream in streams]
            heard += unseen
    if not any(scene.events for scene in heard):
        log.warning("There are too few takes to hold some out, so the model's events are neither tuned nor scored.")
        return model

    rate = model.contract.rate_hz
    recorded = sum(scene.rows.length for scene in heard if scene.quiet)
    hours = recorded / rate / SECONDS_IN_AN_HOUR if rate else None
    points = trade_off(rules_near(model), plays, len(model.labels))
    point = chosen(points, hours, false_per_hour)
    facts = operating_facts(points, point, hours, recorded > 0)
    return replace(model, events=point.rule, facts=model.facts | {"events": facts})
