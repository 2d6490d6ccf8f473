"""Finds the takes of single gestures, knocks or words, and joins them into a stream with synthetic rest between."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data.labels import rearranged, run_starts
from edge_ml.data.origins import FIRST, LENGTH, PADDING, Origins, edges_of
from edge_ml.data.recordings import Recordings
from edge_ml.ir import Ints

Samples = NDArray[np.floating[Any]]
"""Samples are real values, with a column for each channel."""
NOISE_SHARES = (0.002, 0.15)
"""The noise of synthetic rest lies between these shares of a channel's standard deviation in the takes."""
NOISELESS = 0.15
"""This share of rests has no noise at all, as with a coarse sensor."""
DRIFTING = 0.4
"""This share of rests drifts from one level to another."""
PLAYED_FROM = "played_from"
"""In a played stream, this column of the origins holds each run's first row in the recordings, or -1 if made up."""


class TakeRows(NamedTuple):
    first: int
    end: int
    """`first` and `end` bound the take's rows in the recordings, as in a slice."""

    @property
    def length(self) -> int:
        return self.end - self.first


def takes_of(recordings: Recordings) -> list[TakeRows]:
    """Splits recordings into takes: runs of samples with no gap and no change of label."""
    edges = recordings.stretches
    if recordings.answers.shape[1]:
        edges = np.union1d(edges, run_starts(recordings.answers))
    return [TakeRows(*pair) for pair in pairwise(edges.tolist())]


class Rests:
    """Simulates what a sensor gives between takes. As that is not recorded, it draws from many kinds of rest."""

    def __init__(self, recordings: Recordings, takes: Sequence[TakeRows], rng: np.random.Generator) -> None:
        self.rng, self.rate = rng, recordings.rate_hz or 0
        values = recordings.values
        samples = np.concatenate([values[first:end] for first, end in takes])
        self.mean = samples.mean(axis=0, dtype=np.float64)
        self.spread = np.mean([values[first:end].std(axis=0) for first, end in takes], axis=0)
        self.edges = values[[row for first, end in takes for row in (first, end - 1)]]

    def any_level(self) -> Samples:
        """Draws a resting level: the first or last sample of some take, or the mean of all takes."""
        return np.asarray(self.edges[self.rng.integers(len(self.edges))] if self.rng.random() < 0.7 else self.mean)

    def noisy(self, path: Samples) -> Samples:
        if self.rng.random() < NOISELESS:
            return path
        share = np.exp(self.rng.uniform(*np.log(NOISE_SHARES)))
        return np.asarray(path + self.rng.normal(size=path.shape) * share * self.spread)

    def after(self, take: Samples, length: int) -> Samples:
        """Draws rest to follow a take. It starts at the take's last sample or at another level, and stays or drifts."""
        levels = [take[-1], take[-1], take.mean(axis=0), self.any_level(), self.any_level()]
        start = levels[self.rng.integers(len(levels))]
        end = start
        if self.rng.random() < DRIFTING:
            end = start + self.rng.uniform(0.2, 1) * (self.any_level() - start)
        return self.noisy(np.linspace(start, end, length))

    def before(self, take: Samples, length: int) -> Samples:
        return self.after(take[::-1], length)[::-1]

    def between(self, earlier: Samples, later: Samples, length: int) -> Samples:
        """Draws rest that drifts slowly from the end of one take to the start of the next."""
        return self.noisy(np.linspace(earlier[-1], later[0], length))


def made_up(
    recordings: Recordings, rows: Ints, lengths: Ints, values: Samples, labels: pd.DataFrame, **about: Any
) -> Recordings:
    """Builds recordings at the same rate from runs of these lengths. Each run has the file and subject of its row.

    `about` gives each run's `take`, and whether it is `parted` from the one before. `labels` are for each sample.
    """
    runs = recordings.origins.at(rows).filter(["file", "subject"]).reset_index(drop=True)
    return replace(
        recordings,
        values=values.astype(np.float32, copy=False),
        origins=Origins(runs.assign(**about), edges_of(lengths)),
        answers=labels,
        timing=None,
        stated_rate=recordings.stated_rate or recordings.rate_hz,
    )


def with_rest(
    recordings: Recordings, takes: Sequence[TakeRows], shortest: int, longest: int, seed: int, kind: type[Rests] = Rests
) -> Recordings:
    """Joins the takes in random order, with `shortest` to `longest` samples of unlabelled rest around each."""
    rng = np.random.default_rng(seed)
    rests = kind(recordings, takes, rng)
    order = [takes[at] for at in rng.permutation(len(takes))]
    pieces = [recordings.values[first:end] for first, end in order]
    lengths = np.empty(2 * len(order) + 1, np.int64)  # rests and takes in turn
    lengths[::2] = rng.integers(shortest, longest + 1, len(order) + 1)
    lengths[1::2] = [take.length for take in order]
    edges = edges_of(lengths)

    def with_takes(cells: NDArray[Any], between: int) -> NDArray[Any]:
        stream = np.full((edges[-1], *cells.shape[1:]), between, cells.dtype)
        for (first, end), at in zip(order, edges[1:-1:2], strict=True):
            stream[at : at + end - first] = cells[first:end]
        return stream

    values = with_takes(recordings.values, 0)
    neighbours = pairwise([pieces[0][:1], *pieces, pieces[-1][-1:]])
    for rest, (earlier, later) in zip(np.split(values, edges[1:-1])[::2], neighbours, strict=True):
        rest[:] = rests.between(earlier, later, len(rest))
    labels = rearranged(recordings.answers, len(values), partial(with_takes, between=-1))
    rows = np.full(len(lengths), len(recordings.values) - 1)
    rows[1::2] = [take.first for take in order]
    sources = np.where(np.arange(len(rows)) % 2, rows, -1)
    return made_up(recordings, rows, lengths, values, labels, take=0, parted=False, **{PLAYED_FROM: sources})


def padded(recordings: Recordings, window: int) -> Recordings:
    """Pads each stretch that is shorter than the window, by repeating its first and last sample."""
    lengths = np.diff(recordings.stretches)
    if lengths.min() >= window:
        return recordings
    missing = (window - lengths).clip(min=0)
    return recordings.refitted(-(missing // 2), lengths + missing, marks_padding=True)


def unpadded(recordings: Recordings) -> Recordings:
    origins = recordings.origins
    if PADDING not in origins:
        return recordings
    if origins.are_sound:
        return recordings.refitted(-origins.runs[FIRST].to_numpy(), origins.runs[LENGTH].to_numpy())
    real = np.flatnonzero(~recordings.about[PADDING].to_numpy(bool))
    run = np.searchsorted(recordings.stretches, real, "right")
    return recordings.of_rows(real, recordings.values[real], parted=np.diff(run, prepend=0) > 0)
