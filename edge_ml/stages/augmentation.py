"""Data augmentation makes many training windows of each take: it places the take in them, and then varies them.

Takes of events, clips of sound and the batches of a network all go through these functions.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from edge_ml.data import Recordings
from edge_ml.data.clips import COPY
from edge_ml.data.labels import categorical
from edge_ml.data.takes import Samples, TakeRows, made_up
from edge_ml.model import Label

log = logging.getLogger(__name__)

LOUDNESS_DECIBELS = 14
HISS_DECIBELS = (-80, -40)
"""White noise lies this far under a window's peak."""
NOISELESS = 0.3
"""This share of the windows gets no white noise."""
GAIN_ERROR = 0.1
"""A channel's gain varies with this standard deviation."""
SOURCE_ROW = "source_row"
"""This column of the origins holds the row at which a window's take begins in the recordings."""

Variation = Callable[[Samples, Generator], Samples]
"""A variation changes one window at random, or each of a batch. Time and channels are the last two axes."""


def draws_for(windows: Samples, channels: int = 1) -> tuple[int, ...]:
    """Returns the shape of one random number for each window, or for each of its channels."""
    return (*windows.shape[:-2], 1, channels)


def at_any_loudness(windows: Samples, rng: Generator) -> Samples:
    """Makes all channels louder or softer alike, about their levels."""
    level = np.median(windows, axis=-2, keepdims=True)
    gain = 10 ** (rng.uniform(-LOUDNESS_DECIBELS, LOUDNESS_DECIBELS, draws_for(windows)) / 20)
    return np.asarray(level + (windows - level) * gain)


def clipping_at(limit: float) -> Variation:
    return lambda windows, _: windows.clip(-limit, limit)


def with_hiss(windows: Samples, rng: Generator) -> Samples:
    peak = np.ptp(windows, axis=-2, keepdims=True) / 2
    is_noisy = rng.random(draws_for(windows)) > NOISELESS
    share = is_noisy * 10 ** (rng.uniform(*HISS_DECIBELS, draws_for(windows)) / 20)
    return np.asarray(windows + rng.normal(size=windows.shape) * peak * share)


def with_gain_errors(windows: Samples, rng: Generator) -> Samples:
    """Gives each channel a gain of its own, as another sensor would have."""
    return windows * rng.normal(1, GAIN_ERROR, draws_for(windows, windows.shape[-1]))


def varied(windows: Samples, variations: Sequence[Variation], rng: Generator) -> Samples:
    for variation in variations:
        windows = variation(windows, rng)
    return windows.astype(np.float32)


class Placed(NamedTuple):
    """Holds one window that was made of a take."""

    take: TakeRows
    samples: Samples
    label: Label
    is_original: bool = False
    """An original is not varied. If there are any, validation scores them alone."""


class Augmentation(NamedTuple):
    placement: Callable[[Recordings, int, Generator], Iterable[Placed]]
    """It cuts or pads each take to windows of the given length, in the order of the takes."""
    variations: Sequence[Variation] = ()

    def of(self, recordings: Recordings, window: int, seed: int) -> Recordings:
        """Returns recordings of one window each. Those of a take share its number, so no fold parts them."""
        rng = np.random.default_rng(seed)
        made: list[tuple[int, Label, bool]] = []

        def windows() -> Iterator[Samples]:
            for take, samples, label, is_original in self.placement(recordings, window, rng):
                made.append((take.first, label, is_original))
                yield varied(samples, () if is_original else self.variations, rng)

        channels = len(recordings.channels)
        values: Any = np.fromiter(windows(), np.dtype((np.float32, (window, channels)))).reshape(-1, channels)
        firsts, answers, originals = zip(*made, strict=True)
        rows = np.array(firsts, np.int64)
        cells = categorical(np.array(answers, object)).repeat(window)
        labels = pd.DataFrame({recordings.answers.columns[0]: cells})
        numbers = np.unique(rows, return_inverse=True)[1]
        about = {"take": numbers, SOURCE_ROW: rows, "parted": True}
        if "subject" in recordings.origins:  # a long recording of no one, such as noise, may go to several folds
            subjects = recordings.origins.at(rows)["subject"].astype(object)
            about["subject"] = np.where(subjects.isna(), [f"take {number}" for number in numbers], subjects)
        if (is_original := np.array(originals)).any():
            about[COPY] = ~is_original
        log.info("Made %s windows of %d samples", f"{len(rows):,}", window)
        return made_up(recordings, rows, np.full(len(rows), window), values, labels, **about)
