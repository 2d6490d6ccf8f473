"""This module says what a model's ESPHome component takes and gives."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from edge_ml.model import Model
from edge_ml.model.contract import GAP_PERIODS

LEAST_SOUND_HZ = 8000
MOST_SOUND_CHANNELS = 2


class Component(NamedTuple):
    channels: list[str]
    """These are the channels' keys in the YAML."""
    labels: list[str]
    """These are the keys of the targets, or of the labels that hold side by side."""
    answers: list[str]
    """These are the labels as text."""
    events: list[str]
    hears: bool
    """It is true if a microphone can give the samples."""
    gap_ms: int
    """Samples that come further apart than this have a gap between them. It is 0 for a model that states no rate."""


def keys_for(names: Iterable[object], noun: str) -> list[str]:
    """Returns the names with only small letters, digits and _. If any two are then alike, all are numbered.

    ESPHome reads `${...}` in any string of its YAML as code, so users' text never stands there as it is.
    """
    keys = [re.sub(r"[^a-z0-9]+", "_", str(name).lower()).strip("_")[:40] for name in names]
    keys = [key if key[:1].isalpha() else f"{noun}_{key or at + 1}" for at, key in enumerate(keys)]
    return keys if len(set(keys)) == len(keys) else [f"{key}_{at + 1}" for at, key in enumerate(keys)]


def component_for(model: Model) -> Component:
    contract, rate = model.contract, model.contract.rate_hz or 0
    are_counts = not any(channel.unit or channel.states for channel in contract.channels)
    hears = are_counts and rate >= LEAST_SOUND_HZ and len(contract.channels) <= MOST_SOUND_CHANNELS
    gap_seconds = contract.gap_seconds or (GAP_PERIODS / rate if rate else 0)
    gap_ms = min(int(1000 * gap_seconds) + 1, 2**32 - 1) if gap_seconds else 0
    answers, events = list(map(str, model.labels)), list(map(str, model.event_labels)) if model.chooses else []
    channels, labels = keys_for(contract.names, "channel"), keys_for(model.labels, "label")
    return Component(channels, labels, answers, events, hears, gap_ms)
